//! Markdown on standard output, and plots in files.

pub mod plot;
mod table;
mod units;

use std::{fs, thread};

use crate::options::Options;
use crate::support::Redis;
pub use table::{cell, costs, table};
pub use units::{count, number, size};

/// Says what the figures were measured on.
pub fn preamble(options: &Options) {
    let redis = Redis::start();
    let version = |field| redis.client().info(field);
    let valkey = version("valkey_version").map(|version| format!("Valkey {version}"));
    let server = valkey.unwrap_or_else(|| format!("Redis {}", version("redis_version").unwrap_or_default()));
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let cores = thread::available_parallelism().map_or(1, usize::from);

    println!("{server}, on {cores} cores ({}) shared by clients, proxy and server.", model.unwrap_or("unknown model"));
    println!("Medians, with `--rounds {} --seconds {}`.", options.rounds, options.duration.as_secs_f64());
    println!("µs/op is CPU time, and proxy MiB is peak resident memory. A front that lacks a command has no figure.");
    if cfg!(debug_assertions) {
        println!("\n**This is a debug build: its figures mean nothing.**");
    }
}
