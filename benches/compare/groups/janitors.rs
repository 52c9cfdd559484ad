//! What idle morsels cost a Redis full of chunked values, and how large morsel's own keys get there.
//!
//! Filling Redis is slow, so it happens once: here a round is one more spell of watching.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use crate::figures::median;
use crate::load::{Clients, Exchange, Routine, pipelined};
use crate::options::Options;
use crate::report;
use crate::runner::Runner;
use crate::stack::{Front, cpu_time};
use crate::support::{MIB, Morsel, PREFIX, Redis, Reply, cmd, payload};

const CHUNK_SIZE: usize = 64;
const VALUE_SIZE: usize = 80;
const WRITERS: u64 = 16;
const FLEET: usize = 20;

pub fn run(runner: &Runner) {
    if runner.options.fronts.contains(&Front::Morsel) {
        eprintln!("measuring janitors");
        let lines = runner.attempt("janitors", || measure(&runner.options)).unwrap_or_default();
        let values = report::count(runner.options.values as usize);
        let note = format!("{values} values of {VALUE_SIZE} bytes, just written with `--chunk-size {CHUNK_SIZE}`.");
        report::table("Janitors", &note, &["Figure", "Value"], lines.into_iter().map(Vec::from));
    }
}

fn measure(options: &Options) -> Vec<[String; 2]> {
    let redis = Redis::start();
    let start_morsel = || Morsel::before(&redis).flags(&format!("--chunk-size {CHUNK_SIZE}")).start();
    let line = |figure: &str, value: String| [figure.to_owned(), value];

    let mut lines = vec![line("Writes a second", report::number(fill(&start_morsel(), options.values)))];
    let mut fleet = Vec::new();
    for (size, name) in
        [(0, "no morsel".into()), (1, "one idle morsel".into()), (FLEET, format!("{FLEET} idle morsels"))]
    {
        fleet.resize_with(size, start_morsel);
        let share = format!("{:.2}%", 100.0 * share_of_a_core(&redis, options));
        lines.push(line(&format!("Share of a core that Redis uses with {name}"), share));
    }
    let memory = fleet.iter().map(|morsel| morsel.process.peak_memory()).max().unwrap_or(0);
    lines.push(line("Peak MiB of the largest idle morsel", report::number(memory as f64 / MIB as f64)));

    // A janitor that had freed live values would have little left to do.
    let mut client = fleet[0].client();
    for index in (0..options.values).step_by(997) {
        assert_eq!(client.call(cmd!("GET", index)), Reply::Bulk(payload(index, VALUE_SIZE)));
    }
    drop(fleet);

    let (elements, bytes) = largest_keys(&redis);
    assert!(elements > 0, "found no ledger, so nothing was chunked");
    lines.push(line("Most elements in one of morsel's keys", report::count(elements)));
    lines.push(line("Most bytes in one of morsel's strings", report::count(bytes)));
    lines
}

/// Writes the values, and tells how many a second.
fn fill(morsel: &Morsel, values: u64) -> f64 {
    let routine = |writer| {
        let indices = (writer..values).step_by(WRITERS as usize);
        let sets: Vec<_> =
            indices.map(|index| Exchange::set(&index.to_string(), &payload(index, VALUE_SIZE))).collect();
        Arc::new(Routine { setup: pipelined(&sets, 100), ..Routine::default() })
    };
    let routines: Vec<_> = (0..WRITERS).map(routine).collect();
    let start = Instant::now();
    Clients::set_up(morsel.port(), &routines);
    values as f64 / start.elapsed().as_secs_f64()
}

fn share_of_a_core(redis: &Redis, options: &Options) -> f64 {
    // What a morsel does once, as it starts, is not idling.
    thread::sleep(options.duration);
    let spell = |_| {
        let (before, start) = (cpu_time(&redis.process), Instant::now());
        thread::sleep(4 * options.duration);
        (cpu_time(&redis.process) - before).div_duration_f64(start.elapsed())
    };
    median((0..options.rounds).map(spell).collect())
}

fn largest_keys(redis: &Redis) -> (usize, usize) {
    let (mut client, mut cursor, mut elements, mut bytes) = (redis.client(), "0".to_owned(), 0, 0);
    loop {
        let page = client.call(cmd!("EVAL", include_bytes!("largest_keys.lua"), 0, cursor, format!("{PREFIX}*")));
        cursor = page.items()[0].text();
        elements = elements.max(page.items()[1].int() as usize);
        bytes = bytes.max(page.items()[2].int() as usize);
        if cursor == "0" {
            return (elements, bytes);
        }
    }
}
