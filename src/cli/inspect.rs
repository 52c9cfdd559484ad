//! `morsel inspect`.

use std::process::ExitCode;

use morsel::audit::{Scope, inspect};
use morsel::text::Key;

use super::Common;
use super::common::key_parser;
use super::terminal::Terminal;

const EXAMPLES: &str = r#"Examples:
  morsel inspect report:2024
  morsel inspect '"\xac\xed\x00\x05key"'   A key in double quotes, as scan prints it

Exit codes: 0 shown, 1 no such key, or failed."#;

/// Show how one key is stored
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// The key, bare or in double quotes with \xHH escapes
    #[arg(value_parser = key_parser())]
    key: Key,

    /// Only this database [default: each that has the key]
    #[arg(long, value_name = "NUMBER")]
    db: Option<u32>,
}

impl Inspect {
    pub fn run(self, common: Common) -> anyhow::Result<ExitCode> {
        let settings = common.load_settings([])?;
        let terminal = Terminal::new(settings, Scope { pattern: None, db: self.db })?;
        let found = terminal.run(inspect::run(&terminal.job, &self.key))??;
        let place = self.db.map_or_else(|| "any database".to_owned(), |db| format!("database {db}"));
        anyhow::ensure!(!found.is_empty(), "there is no key {} in {place}", self.key);
        for (index, description) in found.iter().enumerate() {
            if index > 0 {
                terminal.print("");
            }
            description.iter().for_each(|(label, fact)| terminal.print(format_args!("{label:<12}{fact}")));
        }
        Ok(ExitCode::SUCCESS)
    }
}
