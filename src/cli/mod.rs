//! The command line: one file for each subcommand, which does all of that subcommand's wiring.
//!
//! Flags stay text here and are parsed with the other settings, so a mistake reads the same wherever it was made.

mod common;
mod logging;
mod serve;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use morsel::settings;

use self::common::Common;

/// The code that clap gives wrong usage, too.
const WRONG_USAGE: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  morsel serve                                  Serve 127.0.0.1:6380 in front of the Redis on 127.0.0.1:6379
  morsel serve --upstream rediss://cache:6379   Reach Redis on another host, over TLS
  morsel serve --config morsel.toml             Take settings and rules from a file

Flags override MORSEL__SECTION__NAME variables, which override the file.
Exit codes: 0 done, 1 failed, 2 wrong usage or a wrong setting.";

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
}

pub fn run() -> ExitCode {
    let Cli { command, common } = Cli::try_parse().unwrap_or_else(|error| without_passwords(error).exit());
    let outcome = match command {
        Command::Serve(serve) => serve.run(common),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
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
