//! Each way that morsel treats a command, on small values and on chunked ones, with and without pipelining.

mod cases;
mod conversations;

use std::cell::LazyCell;
use std::sync::Arc;

use crate::figures::Row;
use crate::load::{Clients, pipelined};
use crate::report;
use crate::runner::Runner;
use crate::stack::Front;
use crate::support::{KIB, payload};
use cases::{CASES, Fixture};

const CLIENTS: usize = 4;
const DEPTH: usize = 16;

pub fn run(runner: &Runner) {
    for size in [64, 128 * KIB] {
        for (depth, manner) in [(1, "unpipelined".to_owned()), (DEPTH, format!("pipelined by {DEPTH}"))] {
            let title = format!("Commands on values of {}, {manner}", report::size(size));
            let note = format!("{CLIENTS} clients, each with keys of its own, unless a row says otherwise.");
            report::costs(&title, &note, &measure(runner, &payload(0, size), depth));
        }
    }
}

fn measure(runner: &Runner, value: &[u8], depth: usize) -> Vec<Row> {
    let duration = runner.options.duration / 5;
    let mut rows = Vec::new();
    // Pipelined, its replies would measure how fast Redis can allocate most of a gigabyte.
    let is_too_much = |name: &str| name.starts_with("MGET") && depth > 1 && value.len() > KIB;
    for (name, fronts, case) in CASES.iter().filter(|(name, ..)| !is_too_much(name)) {
        let routine = |client| {
            let mut routine = case(&Fixture::new(client, value));
            routine.timed = pipelined(&routine.timed, depth);
            Arc::new(routine)
        };
        let routines = LazyCell::new(|| (0..CLIENTS).map(routine).collect::<Vec<_>>());
        rows.extend(runner.measure(name, fronts, |stack| Clients::measure(stack, &routines, duration)));
    }

    let fronts = Front::BUT_TWEMPROXY;
    let name = "PUBLISH, one client to one subscriber";
    rows.extend(runner.measure(name, fronts, |stack| conversations::publish(stack, value, depth, duration)));
    if depth == 1 {
        let name = format!("SCAN through {} keys, one client", conversations::SCANNED_KEYS);
        rows.extend(runner.measure(&name, fronts, |stack| conversations::scan(stack, value, duration)));
        let name = "connect, HELLO 3, GET, one client";
        rows.extend(runner.measure(name, fronts, |stack| conversations::connect(stack, value, duration)));
    }
    rows
}
