//! Logs on standard error, which leaves standard output to a subcommand's results.

use std::env;
use std::io::{self, IsTerminal};

use morsel::settings::{Log, LogFormat};

pub fn start(log: &Log) {
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let logger = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(log.level)
        .with_target(false)
        // Reporting a failed write on the same broken pipe would panic, and a lost log reader must not stop the proxy.
        .log_internal_errors(false);
    match log.format {
        LogFormat::Text => logger.with_ansi(colour).init(),
        LogFormat::Json => logger.with_ansi(false).json().flatten_event(true).init(),
    }
}
