//! What `migrate` and `restore` print: a line for each key, and a summary.

use morsel::audit::{self, Event, Outcome};
use morsel::text;

use super::terminal::Terminal;

pub struct Journal<'a> {
    terminal: &'a Terminal,
    /// Such as `split` or `would split`.
    verb: &'static str,
    converted: u64,
    bytes: u64,
    left: u64,
}

impl<'a> Journal<'a> {
    pub fn new(terminal: &'a Terminal, verb: &'static str) -> Self {
        Self { terminal, verb, converted: 0, bytes: 0, left: 0 }
    }

    pub fn record(&mut self, Event { db, key, outcome }: Event) {
        match outcome {
            Outcome::Converted(bytes) => {
                self.converted += 1;
                self.bytes += bytes;
                self.terminal.print(format_args!("{}  db {db}  {:>10}  {key}", self.verb, text::size(bytes)));
            }
            Outcome::Needless => {}
            Outcome::Left(reason) => {
                self.left += 1;
                self.terminal.print(format_args!("LEFT  db {db}  {key}: {reason}"));
            }
        }
    }

    /// Prints the summary, also of a job that ended early. Fails if the job did, or if it left a key.
    pub fn close<T>(self, noun: &str, outcome: audit::Result<T>) -> anyhow::Result<T> {
        let has_lines = self.converted + self.left > 0;
        if has_lines || outcome.is_ok() {
            let (first, rest) = self.verb.split_at(1);
            let (count, size) = (text::count(self.converted, noun), text::size(self.bytes));
            let gap = if has_lines { "\n" } else { "" };
            self.terminal.print(format_args!("{gap}{}{rest} {count}, {size}.", first.to_uppercase()));
        }
        let (done, left) = (outcome?, text::count(self.left, "key"));
        anyhow::ensure!(self.left == 0, "left {left} unchanged; the lines marked LEFT say why");
        Ok(done)
    }
}
