//! SETs and then as many GETs from `redis-benchmark`, so that anyone can repeat a figure with the usual tool.

use std::process::Command;
use std::time::Duration;

use crate::figures::{Figure, Figures};
use crate::stack::{Meter, Stack};
use crate::support::{Process, cmd, within};

pub struct RedisBenchmark {
    pub clients: usize,
    pub depth: usize,
    pub size: usize,
    pub keys: usize,
    /// About what a slow front does in a second. The tool stops after a count, not after a time.
    pub pace: usize,
}

impl RedisBenchmark {
    pub fn run(&self, stack: &Stack, duration: Duration) -> Figures {
        let Self { clients, depth, size, keys, pace } = *self;
        // Enough to write most keys, and whole pipelines only.
        let count = ((pace as f64 * duration.as_secs_f64()) as usize).max(keys).next_multiple_of(clients * depth);
        let arguments = format!(
            "-h 127.0.0.1 -p {} -t set,get --csv -n {count} -c {clients} -P {depth} -d {size} -r {keys}",
            stack.port
        );
        let (mut meter, mut csv) = (Meter::new(stack), String::new());
        meter.add(|| {
            let mut process = Process::spawn(Command::new("redis-benchmark").args(arguments.split(' ')));
            within(Duration::from_secs(60) + 20 * duration, "redis-benchmark ends", || process.exit_status().is_some());
            // It fails at the first error reply.
            assert!(process.wait_for_exit().success(), "redis-benchmark failed: {}", process.stderr());
            csv = process.stdout();
            2 * count
        });
        self.check_values(stack);

        // Its own clock leaves out its start and our polling.
        let rate = 2.0 / (rate_of("SET", &csv).recip() + rate_of("GET", &csv).recip());
        let mut figures = meter.figures();
        figures.insert(Figure::Rate, rate);
        figures
    }

    /// The tool does not look at what a GET returns.
    fn check_values(&self, stack: &Stack) {
        let gets: Vec<_> = (0..50).map(|index| cmd!("GET", format!("key:{index:012}"))).collect();
        let values: Vec<_> = stack.client().pipeline(&gets).into_iter().filter(|reply| !reply.is_nil()).collect();
        assert!(values.len() >= 10, "only {} of 50 keys were stored", values.len());
        assert!(values.iter().all(|value| value.bytes().len() == self.size && *value == values[0]), "{values:?}");
    }
}

fn rate_of(command: &str, csv: &str) -> f64 {
    let fields = csv.lines().find_map(|line| line.strip_prefix(&format!("\"{command}\",\"")));
    let rate = fields.and_then(|fields| fields.split('"').next()?.parse().ok());
    rate.unwrap_or_else(|| panic!("no rate for {command} in {csv:?}"))
}
