//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::groups::Group;
use crate::stack::Front;

/// Measures morsel beside direct Redis and twemproxy. REDIS_SERVER names another server binary.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Options {
    /// The groups to run
    #[arg(value_enum, default_values_t = Group::value_variants().to_vec())]
    pub groups: Vec<Group>,
    /// Turns that each front takes at a workload; a figure is their median
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// Length of a headline turn; the other groups scale with it
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub duration: Duration,
    /// Run only the workloads whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub only: String,
    /// The fronts to compare
    #[arg(long, value_delimiter = ',', default_value = "direct,twemproxy,morsel")]
    pub fronts: Vec<Front>,
    /// Chunked values that the janitors look after
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    pub values: u64,
    /// Fields of the hash that is sliced
    #[arg(long, default_value_t = 8_000_000)]
    pub fields: usize,
    /// Write SVG plots of headline, sizes and connections
    #[arg(long, value_name = "FOLDER", num_args = 0..=1, require_equals = true, default_missing_value = "docs/plots")]
    pub plots: Option<PathBuf>,
    /// Passed by Cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected 0.001 to 600")
}
