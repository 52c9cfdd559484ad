//! `morsel migrate`.

use std::process::ExitCode;

use morsel::audit::migrate;
use morsel::settings::{self, Mode};

use super::Common;
use super::common::Sweep;
use super::conversion::Journal;
use super::terminal::Terminal;

const EXAMPLES: &str = "\
Examples:
  morsel migrate --dry-run
  morsel migrate --config morsel.toml --match 'report:*'

Give it the settings that your morsels serve with. Exit codes: 0 done, 1 failed or left a key unsplit.";

const NOTICE: &str = "\
A client that connects to Redis directly will read a 56-byte manifest in place of each split value,
and get WRONGTYPE for each sliced hash or set.
Every client of these keys must go through morsel first. `morsel restore` undoes this.
";

/// Split the big strings that Redis already has, and slice its big hashes and sets, while they are in use
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Migrate {
    #[command(flatten)]
    sweep: Sweep,

    /// List the keys and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Strings larger than this are split [default: 64KiB]
    #[arg(long, value_name = "SIZE")]
    chunk_size: Option<String>,
}

impl Migrate {
    pub fn run(self, common: Common) -> anyhow::Result<ExitCode> {
        let settings = common.load_settings([self.sweep.pace(), ("storage.chunk_size", self.chunk_size)])?;
        if settings.storage.mode == Mode::Read {
            let reason = "is \"read\", which makes no chunked values; move the fleet to \"chunk\" before you migrate";
            return Err(settings::Error::invalid("storage.mode", reason).into());
        }
        let terminal = Terminal::new(settings, self.sweep.scope())?;
        terminal.print(NOTICE);
        let mut journal = Journal::new(&terminal, if self.dry_run { "would split" } else { "split" });
        let outcome = terminal.run(migrate::run(&terminal.job, self.dry_run, |event| journal.record(event)))?;
        let noun = if terminal.job.store.rules.covers().is_empty() { "string" } else { "key" };
        journal.close(noun, outcome)?;
        Ok(ExitCode::SUCCESS)
    }
}
