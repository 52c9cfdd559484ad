//! `morsel delete`.

use std::process::ExitCode;

use morsel::audit::delete;
use morsel::text::{self, Key};

use super::Common;
use super::common::Sweep;
use super::terminal::Terminal;

const EXAMPLES: &str = "\
Examples:
  morsel delete --match 'tmp:*'               List the keys, in every database
  morsel delete --match 'tmp:*' --db 2 --yes  Remove those of database 2

The keys go to standard output, each after its database, and the summary to standard error.";

/// Remove matching keys without stalling Redis
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("match", |glob| glob.required(true)))]
pub struct Delete {
    #[command(flatten)]
    sweep: Sweep,

    /// Remove the keys; without this they are only listed
    #[arg(long)]
    yes: bool,
}

impl Delete {
    pub fn run(self, common: Common) -> anyhow::Result<ExitCode> {
        let terminal = Terminal::new(common.load_settings([self.sweep.pace()])?, self.sweep.scope())?;
        let mut count = 0;
        let outcome = terminal.run(delete::run(&terminal.job, self.yes, |db, keys| {
            count += keys.len() as u64;
            if !keys.is_empty() {
                terminal
                    .print(Vec::from_iter(keys.iter().map(|key| format!("{db}\t{}", Key::from(&key[..])))).join("\n"));
            }
        }));
        let keys = text::count(count, "key");
        match outcome {
            Ok(Ok(())) if count == 0 => eprintln!("No key matches."),
            Ok(Ok(())) if !self.yes => {
                eprintln!("Found {keys}, and removed nothing. Add --yes to remove what matches.")
            }
            _ if self.yes && count > 0 => eprintln!("Removed {keys}."),
            _ => {}
        }
        outcome??;
        Ok(ExitCode::SUCCESS)
    }
}
