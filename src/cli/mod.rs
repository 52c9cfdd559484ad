//! The command line: one file for each subcommand, which does all of that subcommand's wiring.
//!
//! Flags stay text here and are parsed with the other settings, so a mistake reads the same wherever it was made.

mod common;
mod completions;
mod conversion;
mod delete;
mod doctor;
mod inspect;
mod logging;
mod migrate;
mod ready;
mod reload;
mod restore;
mod runtime;
mod scan;
mod serve;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use morsel::settings;

use self::common::Common;

/// The code that clap gives wrong usage, too.
const WRONG_USAGE: u8 = 2;
/// `scan` or `doctor` has something to report.
const FOUND: u8 = 3;

const EXAMPLES: &str = "\
Examples:
  morsel serve                                  Serve 127.0.0.1:6380 in front of the Redis on 127.0.0.1:6379
  morsel serve --upstream rediss://cache:6379   Reach Redis on another host, over TLS
  morsel serve --config morsel.toml             Take settings and rules from a file
  morsel scan                                   Find the big keys that a Redis has now
  morsel migrate --dry-run                      See which of them morsel would split

Flags override MORSEL__SECTION__NAME variables, which override the file.
Exit codes: 0 done, 1 failed, 2 wrong usage or a wrong setting, 3 scan or doctor found something.";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Scan(scan::Scan),
    Migrate(migrate::Migrate),
    Restore(restore::Restore),
    Delete(delete::Delete),
    Inspect(inspect::Inspect),
    Doctor(doctor::Doctor),
    Ready(ready::Ready),
    Completions(completions::Completions),
}

pub fn run() -> ExitCode {
    let Cli { command, common } = Cli::try_parse().unwrap_or_else(|error| without_passwords(error).exit());
    let outcome = match command {
        Command::Serve(serve) => serve.run(common),
        Command::Scan(scan) => scan.run(common),
        Command::Migrate(migrate) => migrate.run(common),
        Command::Restore(restore) => restore.run(common),
        Command::Delete(delete) => delete.run(common),
        Command::Inspect(inspect) => inspect.run(common),
        Command::Doctor(doctor) => doctor.run(common),
        Command::Ready(ready) => ready.run(common),
        Command::Completions(completions) => completions.run(),
    };
    outcome.unwrap_or_else(|error| {
        // The reader has seen enough, as with `| head`.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            eprintln!("error: {error:#}");
        }
        if error.is::<settings::Error>() { ExitCode::from(WRONG_USAGE) } else { ExitCode::FAILURE }
    })
}

/// clap quotes a stray argument, and the likeliest one is a URL whose `--upstream` was forgotten.
fn without_passwords(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(argument)) = error.get(kind)
            && let Some((_, host)) = argument.rsplit_once('@')
        {
            error.insert(kind, ContextValue::String(format!("…@{host}")));
        }
    }
    error
}
