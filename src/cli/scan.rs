//! `morsel scan`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use morsel::audit::report::Tally;
use morsel::audit::{self, scan};

use super::common::Sweep;
use super::terminal::Terminal;
use super::{Common, FOUND};

const EXAMPLES: &str = "\
Examples:
  morsel scan --upstream redis://cache:6379
  morsel scan --format html > report.html
  morsel scan --match 'session:*' --big-string 10KiB --format csv

It only reads, so a replica will do. Exit codes: 0 no big key, 3 big keys found, 1 failed.";

/// Find big keys, and say what to do about each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Scan {
    /// What to write on standard output
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    #[command(flatten)]
    sweep: Sweep,

    /// List at most this many keys; the totals count all [default: 25 in a table, otherwise 10000]
    #[arg(long, value_name = "NUMBER")]
    top: Option<usize>,

    /// A longer string is big [default: the chunk size, 64KiB]
    #[arg(long, value_name = "SIZE")]
    big_string: Option<String>,

    /// A collection with more elements is big [default: 5000]
    #[arg(long, value_name = "NUMBER")]
    big_elements: Option<String>,

    /// A key of any type with more bytes is big [default: 1MiB]
    #[arg(long, value_name = "SIZE")]
    big_bytes: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Html,
}

impl Scan {
    pub fn run(self, common: Common) -> anyhow::Result<ExitCode> {
        let settings = common.load_settings([
            self.sweep.pace(),
            ("audit.big_string", self.big_string),
            ("audit.big_elements", self.big_elements),
            ("audit.big_bytes", self.big_bytes),
        ])?;
        let terminal = Terminal::new(settings, self.sweep.scope())?;
        let most_listed = self.top.unwrap_or(if self.format == Format::Table { 25 } else { 10_000 });
        let mut tally = Tally::new(&terminal.job, most_listed);
        let outcome = match terminal.run(scan::run(&terminal.job, &mut tally))? {
            Err(error) if !matches!(error, audit::Error::Interrupted) => return Err(error.into()),
            outcome => outcome,
        };
        let (report, mut out) = (tally.finish(), BufWriter::new(io::stdout().lock()));
        match self.format {
            Format::Table => report.write_table(&mut out),
            Format::Json => report.write_json(&mut out),
            Format::Csv => report.write_csv(&mut out),
            Format::Html => out.write_all(report.html().as_bytes()),
        }?;
        out.flush()?;
        if self.format == Format::Csv {
            // The other forms have a place for these.
            report.notes.iter().for_each(|note| eprintln!("{note}"));
            if report.totals.big_keys.max(report.chunked.count) > most_listed as u64 {
                eprintln!("There are more keys than are listed; raise --top.");
            }
        }
        outcome?;
        Ok(if report.totals.big_keys > 0 { FOUND.into() } else { ExitCode::SUCCESS })
    }
}
