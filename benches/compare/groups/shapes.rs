//! Traffic that a loopback benchmark of small commands never shows.

use std::cell::LazyCell;
use std::sync::Arc;

use super::sizes::Access;
use crate::load::{Clients, Exchange, Routine, reply};
use crate::report;
use crate::runner::Runner;
use crate::stack::{Front, Stack};
use crate::support::{KIB, MIB, cmd};

pub fn run(runner: &Runner) {
    let duration = runner.options.duration.mul_f64(0.4);

    let routines = LazyCell::new(|| [Arc::new(long_list())]);
    let row = runner
        .measure("LRANGE of a million elements", Front::ALL, |stack| Clients::measure(stack, &*routines, duration));
    report::costs("A long reply", "One client.", row.as_slice());

    let mut rows = Vec::new();
    for size in [64, 128 * KIB, MIB, 16 * MIB] {
        for access in Access::BOTH {
            let name = format!("{} of {}", access.name(), report::size(size));
            let routines = LazyCell::new(|| access.routines(1, size));
            let turn = |stack: &Stack| Clients::measure(stack, &routines, duration);
            rows.extend(runner.measure_on(Stack::start_distant, &name, Front::ALL, turn));
        }
    }
    report::costs("Redis 1 ms away", "One client, so that each extra round trip to Redis shows.", &rows);
}

fn long_list() -> Routine {
    const BATCH: usize = 1000;
    let elements: Vec<_> = (0..1_000_000).map(|index| format!("element:{index}")).collect();
    let pushes = elements.chunks(BATCH).zip(1..);
    let push = |(batch, count): (&[String], usize)| {
        Exchange::new(cmd!("RPUSH list", batch.join(" ")), reply::int(count * BATCH))
    };
    let all: Vec<_> = elements.iter().map(|element| reply::bulk(element.as_bytes())).collect();
    let timed = vec![Exchange::new(cmd!("LRANGE list 0 -1"), reply::array(&all))];
    Routine { setup: pushes.map(push).collect(), timed, ..Routine::default() }
}
