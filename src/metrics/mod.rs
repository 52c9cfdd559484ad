//! Counters for Prometheus, and its text format. No I/O and no clock.
//!
//! Everything runs on one thread, so counting is one plain addition. No label holds anything that a client chose.

mod exposition;
mod histogram;

use std::cell::Cell;

pub use self::exposition::Exposition;
pub use self::histogram::Histogram;
use crate::command::{COMMANDS, Command};
use crate::resp::frame;

const SECONDS: &[f64] = &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
/// From 64 bytes to 64 MiB.
const BYTES: &[f64] =
    &[64.0, 256.0, 1024.0, 4096.0, 16384.0, 65536.0, 262_144.0, 1_048_576.0, 4_194_304.0, 16_777_216.0, 67_108_864.0];

#[derive(Default)]
pub struct Counter(Cell<u64>);

pub struct Metrics {
    /// By row of the command table, and last all other commands.
    commands: Box<[Counter]>,
    pub latency: Histogram,
    pub values_read: Histogram,
    pub values_written: Histogram,
    pub chunked_reads: Transfers,
    pub chunked_writes: Transfers,
    pub misses: Misses,
    pub thaws: Counter,
    pub oversized_elements: Counter,
    refused_by_rule: Counter,
}

#[derive(Default)]
pub struct Transfers {
    values: Counter,
    bytes: Counter,
}

/// Reads that found a chunk missing, by why.
#[derive(Default)]
pub struct Misses {
    pub replaced: Counter,
    pub evicted: Counter,
    pub damaged: Counter,
}

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.0.set(self.0.get().wrapping_add(count));
    }

    pub fn get(&self) -> u64 {
        self.0.get()
    }
}

impl Transfers {
    pub fn add(&self, bytes: usize) {
        self.values.add(1);
        self.bytes.add(bytes as u64);
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            commands: (0..=COMMANDS.len()).map(|_| Counter::default()).collect(),
            latency: Histogram::new(SECONDS),
            values_read: Histogram::new(BYTES),
            values_written: Histogram::new(BYTES),
            chunked_reads: Transfers::default(),
            chunked_writes: Transfers::default(),
            misses: Misses::default(),
            thaws: Counter::default(),
            oversized_elements: Counter::default(),
            refused_by_rule: Counter::default(),
        }
    }
}

impl Metrics {
    #[inline]
    pub fn count_command(&self, command: &Command) {
        self.commands[COMMANDS.element_offset(command).unwrap_or(COMMANDS.len())].add(1);
    }

    /// For an error that morsel or its scripts gave.
    pub fn count_error(&self, error: &[u8]) {
        self.refused_by_rule.add(frame::contains(error, b"the key's rule has max_").into());
    }

    pub fn total_commands(&self) -> u64 {
        self.commands.iter().map(Counter::get).sum()
    }

    pub fn expose(&self, out: &mut Exposition) {
        let names = COMMANDS.iter().map(|command| command.name).chain(["other"]);
        let used = names.zip(self.commands.iter().map(Counter::get)).filter(|(_, count)| *count > 0);
        out.family("commands_total", "Commands received from clients.").by("command", used);
        let help = "From a request's arrival to its reply, estimated from a sample.";
        self.latency.expose(&mut out.histogram("command_duration_seconds", help), None);
        let mut sizes = out.histogram("value_size_bytes", "Requests and replies that carry whole string values.");
        self.values_read.expose(&mut sizes, Some(("direction", "read")));
        self.values_written.expose(&mut sizes, Some(("direction", "write")));
        let chunked = [("read", &self.chunked_reads), ("write", &self.chunked_writes)];
        out.family("chunked_values_total", "Chunked values read and written.")
            .by("direction", chunked.map(|(direction, it)| (direction, it.values.get())));
        out.family("chunked_bytes_total", "Bytes of chunked values read and written.")
            .by("direction", chunked.map(|(direction, it)| (direction, it.bytes.get())));
        let Misses { replaced, evicted, damaged } = &self.misses;
        out.family("chunk_misses_total", "Reads that found a chunk missing.")
            .by("cause", [("replaced", replaced.get()), ("evicted", evicted.get()), ("damaged", damaged.get())]);
        out.family("thaws_total", "Chunked values made plain for a command that works in place.").set(self.thaws.get());
        out.family("oversized_elements_total", "Writes that put an oversized element into a collection.")
            .set(self.oversized_elements.get());
        out.family("refused_writes_total", "Writes refused by max_elements or max_value_size of a rule.")
            .set(self.refused_by_rule.get());
    }
}
