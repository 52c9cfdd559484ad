//! Ways to load a stack. Each panics at a wrong reply.

mod clients;
mod exchange;
mod probe;
mod redis_benchmark;

use std::time::{Duration, Instant};

use crate::figures::Figures;
use crate::stack::{Meter, Stack};
pub use clients::{Clients, Routine};
pub use exchange::{Exchange, pipelined, reply};
pub use probe::p99_of_small_gets;
pub use redis_benchmark::RedisBenchmark;

/// Repeats `work`, which tells how many operations it did: for replies that cannot be known beforehand.
pub fn repeat(stack: &Stack, duration: Duration, mut work: impl FnMut() -> usize) -> Figures {
    let mut meter = Meter::new(stack);
    meter.add(|| {
        let deadline = Instant::now() + duration;
        let mut operations = work();
        while Instant::now() < deadline {
            operations += work();
        }
        operations
    });
    meter.figures()
}
