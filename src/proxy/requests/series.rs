//! Like commands that follow one another in a pipeline share one script: starting it costs more than most of them do.

use super::emulation::Delivery;
use super::{ReplyMode, Requests, Taken};
use crate::command::{Args, Effect, Treatment};
use crate::format::Tag;
use crate::plan::{self, Plan};
use crate::proxy::expect::{Expect, Reading, Series};
use crate::proxy::rights::Chunking;
use crate::resp::{Request, RequestScanner, Scanned, Wire, frame};
use crate::store::Entry;

/// Fewer are quicker alone, where plain keys take a shortcut.
const FEWEST: usize = 3;
/// This keeps a script off the links for large requests.
const MOST_BYTES: usize = 32 * 1024;

impl Requests<'_> {
    /// The lengths of the requests in the input that may share a script with this one, if there are enough.
    pub(super) fn series_after(&self, first: &Taken, handler: &'static str) -> Option<Vec<usize>> {
        let (session, store, command) = (self.session, self.store, first.command);
        let is_usual = self.transaction.is_none() && self.reply_mode == ReplyMode::On && !self.muted;
        let is_usual = is_usual && !session.dedicated.get() && store.cluster().is_none() && !store.rules.has_seals();
        let most = plan::longest_series(command, handler);
        if !is_usual || most < FEWEST || self.likely_thaws_long(command, &first.args) {
            return None;
        }
        let (input, covers) = (&mut session.input.borrow_mut().buffer, store.rules.covers());
        let end = input.len().min(MOST_BYTES.checked_sub(first.raw.len())?);
        let (mut rest, mut scanner, mut lengths) = (&mut input[..end], RequestScanner::default(), Vec::new());
        while lengths.len() + 1 < most
            && let Ok(Scanned::Whole(length)) = scanner.scan(rest, self.limits())
        {
            let (next, plan) = (Request { raw: &rest[..length], spans: scanner.spans() }, Plan::Emulate(handler));
            if !next.at(0).eq_ignore_ascii_case(command.name.as_bytes())
                || !plan::joins_series(command, &first.args, &next, store.health.get().max_memory > 0)
                || self.plan_for(command, &next) != plan
                || self.likely_thaws_long(command, &next)
                || plan::sliced(&covers, command, &next, plan).is_some()
            {
                break;
            }
            lengths.push(length);
            rest = &mut rest[length..];
        }
        (lengths.len() + 1 >= FEWEST).then_some(lengths)
    }

    /// It must have been routed.
    pub(super) async fn call_series(
        &mut self,
        first: Taken,
        lengths: &[usize],
        handler: &'static str,
        rights: &Chunking,
    ) {
        let command = first.command;
        let (mut members, mut samples) = (vec![first.args], vec![self.sample.take()]);
        for &length in lengths {
            let args = frame::arguments(&self.session.input.borrow_mut().take(length));
            self.observe(command, &args, length);
            members.push(args);
            samples.push(self.sample.take());
        }
        if self.answer_by_guess(command, &members, &mut samples).await {
            return;
        }
        if command.treatment == Treatment::Aware("view_range") {
            self.reads_chunks |= members.iter().any(|args| self.reads_likely_chunked(command, args));
        }
        let mut series = Series { command, handler, members: members.into(), samples, awaited: false };
        let entry = Entry::Series(handler, plan::needs_memory(command));
        let read_only = command.effect == Effect::Reads && rights.has_read_only_scripts;
        let delivery = self.delivery_of(&self.store.script(entry).sha);
        if delivery == Delivery::ShaAwaited {
            let (members, samples) = (series.members.clone(), std::mem::take(&mut series.samples));
            self.send_series(Series { members, samples, awaited: true, ..series }, entry, (false, read_only));
            if !self.was_script_lost().await {
                return;
            }
        }
        self.send_series(series, entry, (delivery != Delivery::Sha, read_only));
    }

    fn send_series(&mut self, series: Series, entry: Entry, form: (bool, bool)) {
        let (count, mut wire) = (series.members.len().to_string(), Wire::default());
        let args = Vec::from_iter(series.members.iter().flatten().map(|arg| &arg[..]).chain([count.as_bytes()]));
        self.store.write_script(&mut wire, Tag::HOME.at(self.db()), entry, form, &args);
        let (request, repeatable) = (wire.into_bytes(), series.command.effect == Effect::Reads);
        self.has_written |= !repeatable;
        self.session.in_runs.update(|more| more + series.members.len() - 1);
        let epoch = repeatable.then(|| self.store.epochs.current());
        let expect = Expect { request: request.clone(), repeatable, epoch, ..Reading::Series(Box::new(series)).into() };
        self.send(expect, 1, |wire| wire.share(request));
    }
}
