//! One huge hash: as it is in plain Redis, and sliced by `morsel migrate`.
//!
//! Filling Redis is slow, so it happens once for each front, and only the rates and medians are taken in rounds.

use std::io::{BufRead, Write};
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::figures::median;
use crate::options::Options;
use crate::report;
use crate::runner::Runner;
use crate::stack::{Front, cpu_time, time_and_stall};
use crate::support::{Client, MIB, Morsel, Process, Redis, Reply, cmd, within};

const RULE: &str = "[[rule]]\nmatch = 'cart:*'\nslice = true";
const FILL: &[u8] = b"for n = 0 + ARGV[1], ARGV[2] - 1 do \
    redis.call('HSET', KEYS[1], string.format('field:%012d', n), string.format('value:%d', n)) end";
const PATIENCE: Duration = Duration::from_secs(600);
/// More than the keys of a ledger with few records.
const LEDGER_KEYS: i64 = 20;

/// A Redis with the hashes `cart:big` and `cart:small`, and how clients reach it.
struct Side {
    morsel: Option<Morsel>,
    redis: Redis,
}

/// Each figure with its values: direct, and through morsel.
#[derive(Default)]
struct Table(Vec<(String, [Option<f64>; 2])>);

pub fn run(runner: &Runner) {
    let options = &runner.options;
    if !options.fronts.contains(&Front::Morsel) {
        return;
    }
    eprintln!("measuring slices");
    let mut table = Table::default();
    runner.attempt("slices", || measure(options, &mut table));
    let line = |(figure, [direct, morsel]): (String, [Option<f64>; 2])| {
        let ratio = direct.zip(morsel).map(|(direct, morsel)| format!("{:.4}", morsel / direct));
        let show = |value: f64| if value < 1.0 { format!("{value:.3}") } else { report::number(value) };
        [Some(figure), direct.map(show), morsel.map(show), ratio].map(Option::unwrap_or_default).into()
    };
    let note = format!(
        "{} fields. A stall is the slowest command or other event that Redis's latency monitor saw, and at least 1 ms.",
        report::count(options.fields)
    );
    report::table("A sliced hash", &note, &["Figure", "direct", "morsel", "ratio"], table.0.into_iter().map(line));
}

fn measure(options: &Options, table: &mut Table) {
    let fields = options.fields;
    let sides = thread::scope(|scope| {
        let starting = [false, true].map(|sliced| scope.spawn(move || Side::start(fields, sliced)));
        starting.map(|side| side.join().expect("a full Redis"))
    });
    let [_, sliced] = &sides;

    let mut memory_of_migrate = 0;
    let [seconds, stall] = sliced.timed(|side| memory_of_migrate = side.migrate());
    table.add_for_morsel("migrate: seconds", seconds);
    table.add_for_morsel("migrate: stall, ms", stall);
    table.add_for_morsel("migrate: its peak MiB", mebibytes(memory_of_migrate));
    table.add("Redis MiB", sides.each_ref().map(|side| mebibytes(side.redis.stat("used_memory"))));

    table.add_timed("HGETALL", &sides, |side| read_all(&mut side.client(), fields));
    table.add_timed("HSCAN, COUNT 1000", &sides, |side| scan_all(&mut side.client(), fields));
    // No field has a value of this length, so each first write also changes the collection's size.
    for (name, rest) in [("HGET", ""), ("HSET", "changed")] {
        let command = |key, fields| format!("-r {fields} {name} {key} field:__rand_int__ {rest}");
        let [_, latency, _] = in_rounds(options, &sides, 1, &command("cart:big", fields));
        table.add(format!("{name}: median ms"), latency);
        let [_, latency, _] = in_rounds(options, &sides, 1, &command("cart:small", fields.div_ceil(100)));
        table.add(format!("{name}, a hundredth of the size: median ms"), latency);
        let [rate, _, cpu] = in_rounds(options, &sides, 50, &command("cart:big", fields));
        table.add(format!("{name}, 50 clients: ops/s"), rate);
        table.add(format!("{name}, 50 clients: Redis µs/op"), cpu);
    }
    sides.iter().for_each(|side| assert_eq!(side.client().call("HLEN cart:big"), Reply::Int(fields as i64)));

    sides.iter().for_each(|side| side.client().run("DEL cart:small"));
    table.add_timed("COPY", &sides, |side| side.client().run("COPY cart:big cart:copy"));
    table.add_timed("DEL, until it is freed", &sides, |side| side.free("DEL cart:copy", 1));
    table.add_timed("Expiry, until it is freed", &sides, |side| side.free("PEXPIRE cart:big 1", 0));
    let proxy = &sliced.morsel.as_ref().expect("a morsel").process;
    table.add_for_morsel("Proxy's peak MiB", mebibytes(proxy.peak_memory()));
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / MIB as f64
}

impl Table {
    fn add(&mut self, figure: impl Into<String>, values: [f64; 2]) {
        self.0.push((figure.into(), values.map(Some)));
    }

    fn add_for_morsel(&mut self, figure: &str, value: f64) {
        self.0.push((figure.to_owned(), [None, Some(value)]));
    }

    fn add_timed(&mut self, name: &str, sides: &[Side; 2], work: impl Fn(&Side)) {
        let [direct, sliced] = sides.each_ref().map(|side| side.timed(&work));
        self.add(format!("{name}: seconds"), [direct[0], sliced[0]]);
        self.add(format!("{name}: stall, ms"), [direct[1], sliced[1]]);
    }
}

impl Side {
    fn start(fields: usize, sliced: bool) -> Self {
        let redis = Redis::start();
        let morsel = sliced.then(|| Morsel::before(&redis).config(RULE).spawn());
        let mut client = redis.client();
        for (key, fields) in [("cart:big", fields), ("cart:small", fields.div_ceil(100))] {
            for first in (0..fields).step_by(50_000) {
                assert!(client.call(cmd!("EVAL", FILL, 1, key, first, fields.min(first + 50_000))).is_nil());
            }
        }
        let mut side = Self { morsel, redis };
        side.morsel.iter_mut().for_each(|morsel| {
            let port = morsel.port();
            morsel.process.wait_until_serving(port);
        });
        side
    }

    fn port(&self) -> u16 {
        self.morsel.as_ref().map_or(self.redis.port(), Morsel::port)
    }

    fn client(&self) -> Client {
        patient_client(self.port())
    }

    fn timed(&self, work: impl FnOnce(&Self)) -> [f64; 2] {
        time_and_stall(&self.redis, || work(self))
    }

    /// Lasts until Redis has freed the plain hash. Returns the command's peak memory.
    fn migrate(&self) -> usize {
        let arguments = ["migrate", "--pace", "100", "--upstream", &self.redis.url()];
        let (mut process, mut peak) = (Process::spawn(Morsel::command().args(arguments)), 0);
        within(6 * PATIENCE, "migrate ends", || {
            peak = process.try_peak_memory().unwrap_or(peak);
            process.exit_status().is_some()
        });
        assert!(process.wait_for_exit().success(), "{}", process.stderr());
        assert_eq!(self.redis.client().call("TYPE cart:big"), Reply::status("set"), "the hash was not sliced");
        within(PATIENCE, "the old hash is freed", || self.redis.stat("lazyfree_pending_objects") == 0);
        peak
    }

    /// Removes a hash, and waits until only the keys of so many others of its size are left.
    fn free(&self, command: &str, others: i64) {
        let mut direct = patient_client(self.redis.port());
        let spare = if self.morsel.is_some() { LEDGER_KEYS } else { 0 };
        let left = direct.call("DBSIZE").int() * others / (others + 1) + spare;
        self.client().run(command);
        within(PATIENCE, "the hash is freed", || direct.call("DBSIZE").int() <= left);
    }

    /// The rate, the median latency in milliseconds, and Redis's CPU in microseconds. An error reply fails the tool.
    fn benchmark(&self, clients: usize, count: f64, command: &str) -> [f64; 3] {
        let arguments = format!("-h 127.0.0.1 -p {} --csv -n {count} -c {clients} {command}", self.port());
        let cpu_before = cpu_time(&self.redis.process);
        let output =
            Command::new("redis-benchmark").args(arguments.split_whitespace()).output().expect("redis-benchmark");
        let cpu = cpu_time(&self.redis.process) - cpu_before;
        assert!(output.status.success(), "{output:?}");
        let csv = String::from_utf8_lossy(&output.stdout).replace('"', "");
        let row: Vec<&str> = csv.lines().last().expect("a result").split(',').collect();
        let [rate, latency] = [1, 4].map(|at| row[at].parse::<f64>().expect("a number"));
        [rate, latency, cpu.as_secs_f64() * 1e6 / count]
    }
}

fn patient_client(port: u16) -> Client {
    let mut client = Client::connect(port);
    client.set_timeout(PATIENCE);
    client
}

/// The medians of [`Side::benchmark`]'s figures. The sides take turns, so that a change in the machine's mood hits both.
fn in_rounds(options: &Options, sides: &[Side; 2], clients: usize, command: &str) -> [[f64; 2]; 3] {
    let count = (options.duration.as_secs_f64() * if clients == 1 { 5000.0 } else { 50_000.0 }).ceil();
    let round = |_| sides.each_ref().map(|side| side.benchmark(clients, count, command));
    let rounds: Vec<_> = (0..options.rounds).map(round).collect();
    [0, 1, 2].map(|figure| [0, 1].map(|side| median(rounds.iter().map(|round| round[side][figure]).collect())))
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
