//! Says what the replies half should expect of a command, and what the janitor should hear of.

use super::Requests;
use crate::command::{Args, Command, Effect};
use crate::plan::Plan;
use crate::proxy::expect::{Expect, Reading};
use crate::store::{Download, Snapshot, Written};

impl Requests<'_> {
    /// What to expect of a command that Redis runs itself.
    #[inline]
    pub(super) fn expect_for(&mut self, command: &'static Command, plan: Plan, args: &impl Args) -> Expect {
        let mut expect = Expect::from(match plan {
            Plan::Join => Reading::Values,
            Plan::Hide => Reading::Listing(command),
            _ => Reading::Plain,
        });
        if plan == Plan::Join {
            self.note_read(command, args, &mut expect);
        }
        self.note_effect(command, args, &mut expect);
        expect
    }

    #[inline]
    pub(super) fn reads_likely_chunked(&self, command: &Command, args: &impl Args) -> bool {
        let hints = &self.store.hints;
        !hints.is_empty() && command.keys.positions(args).any(|at| hints.get(self.db(), args.at(at)).is_some())
    }

    /// Prepares for manifests in the reply.
    #[inline]
    pub(super) fn note_read(&mut self, command: &Command, args: &impl Args, expect: &mut Expect) {
        expect.epoch = Some(self.store.epochs.current());
        let (db, hints) = (self.db(), &self.store.hints);
        if let Some(transaction) = &mut self.transaction {
            command.keys.positions(args).for_each(|at| transaction.note_read(db, args.at(at)));
        } else if !hints.is_empty() {
            let likely = command.keys.positions(args).filter_map(|at| hints.get(db, args.at(at)));
            let download = |manifest| Download::new(self.store, &self.session.lanes(), Snapshot::whole(manifest));
            expect.likely = likely.map(download).collect();
            self.reads_chunks |= !expect.likely.is_empty();
        }
    }

    #[inline]
    pub(super) fn note_effect(&mut self, command: &Command, args: &impl Args, expect: &mut Expect) {
        expect.repeatable = command.effect == Effect::Reads && self.transaction.is_none() && !self.after_caching;
        if command.effect != Effect::Reads {
            self.has_written = true;
            self.note_written(command, args, &mut expect.written);
        }
    }

    #[inline]
    pub(super) fn note_written(&self, command: &Command, args: &impl Args, written: &mut Vec<Written>) {
        let hints = &self.store.hints;
        if !hints.is_empty() {
            written.extend(command.keys.positions(args).filter_map(|at| hints.written(self.db(), args.at(at))));
        }
    }
}
