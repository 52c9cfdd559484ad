//! What compression costs and saves, on values that it shrinks and on values that it cannot.

use std::sync::Arc;
use std::thread;

use crate::figures::{Figure, median};
use crate::load::{Clients, Exchange, Routine, p99_of_small_gets};
use crate::report;
use crate::runner::Runner;
use crate::stack::Stack;
use crate::support::{MIB, cmd, json, payload};

const CLIENTS: usize = 4;

pub fn run(runner: &Runner) {
    let mut lines = Vec::new();
    for codec in ["none", "lz4", "zstd"] {
        let rule = if codec == "none" { String::new() } else { format!("[[rule]]\nmatch = '*'\ncompress = '{codec}'") };
        for (data, value) in [("JSON", json as fn(u64, usize) -> Vec<u8>), ("random bytes", payload)] {
            let name = format!("{data}, {codec}");
            let figures = runner.attempt(&name, || measure(runner, &Stack::start_with_rules(&rule), value));
            lines.extend(figures.map(|figures| [vec![name], figures.map(report::number).to_vec()].concat()));
        }
    }
    let header =
        ["Values", "SET MiB/s", "GET MiB/s", "Redis bytes a byte stored", "p99 ms of small GETs beside the SETs"];
    report::table("Codecs", "Through morsel, with 4 clients and values of 1 MiB.", &header, lines.into_iter());
}

fn measure(runner: &Runner, stack: &Stack, value: fn(u64, usize) -> Vec<u8>) -> [f64; 4] {
    let (duration, before) = (runner.options.duration.mul_f64(0.5), stack.redis.stat("used_memory"));
    let values = Vec::from_iter((0..32).map(|seed| (format!("value:{seed}"), value(seed, MIB))));
    values.iter().for_each(|(key, value)| stack.client().ok(cmd!("SET", key, value)));
    let footprint = (stack.redis.stat("used_memory") - before) as f64 / (values.len() * MIB) as f64;
    let rate = |exchange: fn(&str, &[u8]) -> Exchange, duration| {
        let routine =
            |(key, value): &(String, Vec<u8>)| Routine { timed: vec![exchange(key, value)], ..Routine::default() };
        let routines = Vec::from_iter(values.iter().take(CLIENTS).map(routine).map(Arc::new));
        Clients::measure(stack, &routines, duration)[&Figure::Rate]
    };
    let [set, get] = [Exchange::set, Exchange::get]
        .map(|it| median((0..runner.options.rounds).map(|_| rate(it, duration)).collect()));
    let (port, duration) = (stack.port, runner.options.duration);
    let p99 = thread::scope(|scope| {
        let probe = scope.spawn(move || p99_of_small_gets(port, duration));
        rate(Exchange::set, duration.mul_f64(1.1));
        probe.join().expect("the probe")
    });
    [set, get, footprint, p99]
}
