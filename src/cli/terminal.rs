//! Runs a subcommand's job: results on standard output, progress on standard error, and Ctrl-C.

use std::cell::RefCell;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use morsel::audit::{self, Job, Scope};
use morsel::settings::Settings;
use morsel::store::Store;
use morsel::upstream::{Pool, Target};
use tokio::signal::unix::{SignalKind, signal};

use super::runtime;

const REDRAW: Duration = Duration::from_millis(100);
const BAR: &str = "{bar:30} {percent:>3}% of {human_len} keys, {elapsed} {wide_msg}";

pub struct Terminal {
    pub job: Job,
    bar: ProgressBar,
    /// Why standard output takes no more.
    broken: RefCell<Option<io::Error>>,
}

impl Terminal {
    /// Opens no connection.
    pub fn new(settings: Settings, scope: Scope) -> anyhow::Result<Self> {
        let pool = Pool::new(Target::new(&settings.upstream, settings.upstream.connector()?));
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(BAR)?);
        Ok(Self { job: Job::new(Store::new(settings, pool), scope), bar, broken: RefCell::default() })
    }

    /// Work that nobody would hear of must not go on, so a failure to print stops the job.
    pub fn print(&self, line: impl Display) {
        let mut out = io::stdout().lock();
        let shares_screen = out.is_terminal();
        let mut write = || writeln!(out, "{line}");
        if let Err(error) = if shares_screen { self.bar.suspend(write) } else { write() } {
            self.broken.borrow_mut().get_or_insert(error);
            self.job.stop();
        }
    }

    /// The outer error is this process's, and the inner one the job's.
    pub fn run<T>(&self, work: impl Future<Output = audit::Result<T>>) -> anyhow::Result<audit::Result<T>> {
        let outcome = runtime::block_on(async {
            tokio::select! {
                // The handlers must be in place before the work starts.
                biased;
                signals = self.attend() => signals.context("cannot handle signals").map(|()| Err(audit::Error::Interrupted)),
                outcome = self.job.supervise(work) => Ok(outcome),
            }
        })?;
        self.bar.finish_and_clear();
        self.broken.take().map_or(outcome, |error| Err(error.into()))
    }

    /// Draws the progress. A first signal lets the job tidy up, and a second makes this return.
    async fn attend(&self) -> io::Result<()> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut redraw = tokio::time::interval_at(tokio::time::Instant::now() + REDRAW, REDRAW);
        loop {
            let is_signal = tokio::select! {
                _ = interrupt.recv() => true,
                _ = terminate.recv() => true,
                _ = redraw.tick() => false,
            };
            if is_signal && self.job.stop() {
                return Ok(());
            }
            let progress = &self.job.progress;
            self.bar.update(|state| {
                state.set_len(progress.total.get());
                state.set_pos(progress.done.get());
            });
            self.bar.set_message(progress.note.borrow().clone());
        }
    }
}
