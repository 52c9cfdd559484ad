//! One huge hash: as it is in plain Redis, and sliced by `morsel migrate`.
//!
//! Filling Redis is slow, so it happens once for each front, and only the rates are taken in rounds.

use std::io::{BufRead, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::figures::median;
use crate::options::Options;
use crate::report;
use crate::runner::Runner;
use crate::stack::Front;
use crate::support::{Client, MIB, Morsel, Redis, Reply, cmd, within};

const RULE: &str = "[[rule]]\nmatch = 'cart:*'\nslice = true";
const FILL: &[u8] = b"for n = 0 + ARGV[1], ARGV[2] - 1 do \
    redis.call('HSET', KEYS[1], string.format('field:%012d', n), string.format('value:%d', n)) end";
const PATIENCE: Duration = Duration::from_secs(600);

type Column = Vec<(String, String)>;

pub fn run(runner: &Runner) {
    let options = &runner.options;
    if !options.fronts.contains(&Front::Morsel) {
        return;
    }
    eprintln!("measuring slices");
    let [plain, sliced] = [false, true].map(|sliced| runner.attempt("slices", || measure(options, sliced)));
    let line = |(figure, value): (String, String)| {
        let native = plain.iter().flatten().find(|(other, _)| *other == figure).map(|(_, value)| value.clone());
        vec![figure, native.unwrap_or_default(), value]
    };
    let note =
        format!("{} fields. A stall is the longest that Redis's latency monitor saw.", report::count(options.fields));
    report::table("A sliced hash", &note, &["Figure", "direct", "morsel"], sliced.into_iter().flatten().map(line));
}

fn measure(options: &Options, sliced: bool) -> Column {
    let (redis, fields, mut column) = (Redis::with("--latency-monitor-threshold 1"), options.fields, Column::new());
    let hashes = [("cart:big", fields, ""), ("cart:small", fields.div_ceil(100), ", a hundredth of the size")];
    hashes.iter().for_each(|&(key, fields, _)| fill(&redis, key, fields));
    let morsel = sliced.then(|| Morsel::before(&redis).config(RULE).start());
    let port = morsel.as_ref().map_or(redis.port(), Morsel::port);
    let mut client = Client::connect(port);
    client.set_timeout(PATIENCE);

    if sliced {
        timed(&redis, "migrate", &mut column, || {
            let output = Morsel::command().args(["migrate", "--pace", "100", "--upstream", &redis.url()]).output();
            assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{output:?}");
        });
    }
    within(PATIENCE, "the old hash is freed", || redis.stat("lazyfree_pending_objects") == 0);
    column.push(("Redis MiB".to_owned(), report::number(redis.stat("used_memory") as f64 / MIB as f64)));
    timed(&redis, "HGETALL", &mut column, || read_all(&mut client, fields));
    timed(&redis, "HSCAN, COUNT 1000", &mut column, || scan_all(&mut client, fields));
    for (name, rest) in [("HGET", ""), ("HSET", "value:changed")] {
        for (key, fields, size) in hashes {
            let command = format!("-r {fields} {name} {key} field:__rand_int__ {rest}");
            let [_, latency] = benchmark(options, port, 1, &command);
            column.push((format!("{name}{size}: median ms"), format!("{latency:.3}")));
        }
        let [rate, _] = benchmark(options, port, 50, &format!("-r {fields} {name} cart:big field:__rand_int__ {rest}"));
        column.push((format!("{name}, 50 clients: ops/s"), report::number(rate)));
    }
    assert_eq!(client.call("HLEN cart:big"), Reply::Int(fields as i64));

    client.run("DEL cart:small; COPY cart:big cart:copy");
    let mut keys = redis.client();
    keys.set_timeout(PATIENCE);
    let ledger = if sliced { 20 } else { 0 };
    let one_hash = keys.call("DBSIZE").int() / 2;
    for (name, command, left) in [("DEL", "DEL cart:copy", one_hash + ledger), ("Expiry", "PEXPIRE cart:big 1", ledger)]
    {
        timed(&redis, &format!("{name}, until it is freed"), &mut column, || {
            client.run(command);
            within(PATIENCE, "the hash is freed", || keys.call("DBSIZE").int() <= left);
        });
    }
    let memory = |morsel: &Morsel| report::number(morsel.process.peak_memory() as f64 / MIB as f64);
    column.extend(morsel.as_ref().map(|morsel| ("Peak MiB of morsel".to_owned(), memory(morsel))));
    column
}

fn fill(redis: &Redis, key: &str, fields: usize) {
    let mut client = redis.client();
    for first in (0..fields).step_by(50_000) {
        assert!(client.call(cmd!("EVAL", FILL, 1, key, first, fields.min(first + 50_000))).is_nil());
    }
}

fn timed(redis: &Redis, name: &str, column: &mut Column, work: impl FnOnce()) {
    redis.client().call("LATENCY RESET");
    let start = Instant::now();
    work();
    column.push((format!("{name}: seconds"), report::number(start.elapsed().as_secs_f64())));
    let longest = redis.client().call("LATENCY LATEST").items().iter().map(|event| event.items()[3].int()).max();
    column.push((format!("{name}: stall, ms"), longest.map_or("under 1".to_owned(), |it| report::count(it as usize))));
}

/// Takes the reply line by line, and checks that each field has its value and that the numbers add up.
fn read_all(client: &mut Client, fields: usize) {
    client.stream().get_mut().write_all(&cmd!("HGETALL cart:big").encode()).expect("send HGETALL");
    let mut line = String::new();
    let mut number_after = |skipped: usize, prefix: &str| -> usize {
        for _ in 0..=skipped {
            line.clear();
            client.stream().read_line(&mut line).expect("read HGETALL");
        }
        line.trim_end().strip_prefix(prefix).and_then(|it| it.parse().ok()).expect("a part of the hash")
    };
    assert_eq!(number_after(0, "*"), 2 * fields);
    let mut sum = 0;
    for _ in 0..fields {
        let number = number_after(1, "field:");
        assert_eq!(number_after(1, "value:"), number);
        sum += number;
    }
    assert_eq!(sum, fields * (fields - 1) / 2);
}

fn scan_all(client: &mut Client, fields: usize) {
    let (mut cursor, mut seen) = ("0".to_owned(), 0);
    loop {
        let page = client.call(cmd!("HSCAN cart:big", cursor, "COUNT 1000"));
        (cursor, seen) = (page.items()[0].text(), seen + page.items()[1].items().len() / 2);
        if cursor == "0" {
            return assert!(seen >= fields);
        }
    }
}

/// The rate, and the median latency in milliseconds. The tool fails at the first error reply.
fn benchmark(options: &Options, port: u16, clients: usize, command: &str) -> [f64; 2] {
    let count = (options.duration.as_secs_f64() * if clients == 1 { 5000.0 } else { 50_000.0 }).ceil();
    let round = |_| {
        let arguments = format!("-h 127.0.0.1 -p {port} --csv -n {count} -c {clients} {command}");
        let output =
            Command::new("redis-benchmark").args(arguments.split_whitespace()).output().expect("redis-benchmark");
        assert!(output.status.success(), "{output:?}");
        let csv = String::from_utf8_lossy(&output.stdout).replace('"', "");
        let row: Vec<&str> = csv.lines().last().expect("a result").split(',').collect();
        [1, 4].map(|at| row[at].parse::<f64>().expect("a number"))
    };
    let rounds: Vec<[f64; 2]> = (0..options.rounds).map(round).collect();
    [0, 1].map(|at| median(rounds.iter().map(|round| round[at]).collect()))
}
