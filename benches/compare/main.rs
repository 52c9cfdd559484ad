//! Measures morsel beside direct Redis and twemproxy, and prints Markdown. See `cargo bench -- --help`. Linux only.
//!
//! - `groups`: the workloads, a file for each group.
//! - `runner`: lets the fronts take turns, and takes medians.
//! - `load`: clients that check their replies, so that an error never counts as speed.
//! - `stack`: a fresh Redis with one front, and what they cost.
//! - `report`: tables and plots.

mod figures;
mod groups;
mod load;
mod options;
mod report;
mod runner;
mod stack;
#[path = "../../tests/integration/support/mod.rs"]
mod support;

use std::process::ExitCode;

use clap::Parser;

use options::Options;
use runner::Runner;

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, but without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    // For thousands of connections. The servers inherit it.
    rlimit::increase_nofile_limit(16_384).expect("raise the limit on open files");

    let runner = Runner::new(Options::parse());
    report::preamble(&runner.options);
    for group in &runner.options.groups {
        group.run(&runner);
    }
    let failures = runner.into_failures();
    for failure in &failures {
        eprintln!("failed: {failure}");
    }
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
