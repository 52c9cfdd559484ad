//! The path of small commands. Neighbours in a pipeline go to Redis as one run of bytes, with one expectation.

use bytes::Bytes;

use super::routing::LARGE_REQUEST;
use super::{MOST_UNANSWERED, ReplyMode, Requests, Stop, Taken};
use crate::command::{Args, Effect};
use crate::plan::{self, Plan};
use crate::proxy::expect::{Expect, Reading};
use crate::proxy::input::Input;
use crate::resp::{Request, Scanned, frame};
use crate::store::Written;
use crate::upstream::Lane;
use crate::watch::Sample;

/// Whole requests at the start of the input, which Redis is to get as they are.
#[derive(Default)]
struct Run {
    length: usize,
    count: usize,
    gives_values: bool,
    writes: bool,
    written: Vec<Written>,
    /// Each with the number of commands up to and with its own.
    samples: Vec<(usize, Box<Sample>)>,
}

impl Requests<'_> {
    /// Sends requests on until one needs more than that.
    pub(super) fn forward_run(&mut self) -> Stop {
        let session = self.session;
        let input = &mut *session.input.borrow_mut();
        input.fresh = false;
        if input.buffer.is_empty() {
            return Stop::Starved(None);
        }
        if self.is_congested() {
            return Stop::Congested;
        }
        let (limits, policy, covers) = (self.limits(), Self::policy(self.store), self.store.rules.covers());
        let ordinary = limits.admitted && self.reply_mode == ReplyMode::On && !session.only_listens();
        let ordinary = ordinary && !self.after_caching && self.try_route(Lane::Small);
        self.muted = false;
        let limited = Some(self.store.current()).filter(|settings| settings.has_limits());
        let (mut scanner, mut run) = (std::mem::take(&mut self.scanner), Run::default());
        let mut room = MOST_UNANSWERED.saturating_sub(session.unanswered());
        let stop = loop {
            let Some(less) = room.checked_sub(1) else { break Stop::Congested };
            room = less;
            let rest = &mut input.buffer[run.length..];
            let length = match scanner.scan(rest, limits) {
                Ok(Scanned::Whole(length)) => length,
                Ok(Scanned::Inline(length, raw)) => {
                    self.send_run(&mut run, input);
                    input.take(length);
                    match self.taken(raw) {
                        Some(request) => {
                            self.observe(request.command, &request.args, length);
                            break Stop::Other(request);
                        }
                        None => continue,
                    }
                }
                Ok(Scanned::Partial(argument)) => break Stop::Starved(argument),
                Err(error) => break Stop::Malformed(error),
            };
            let request = Request { raw: &rest[..length], spans: scanner.spans() };
            if request.count() == 0 {
                self.send_run(&mut run, input);
                input.take(length);
                continue;
            }
            let command = session.proxy.commands.find(request.at(0));
            self.observe(command, &request, length);
            let (plan, only_reads) = (plan::plan(command, &request, &policy), command.effect == Effect::Reads);
            let is_simple = match plan {
                Plan::Forward if plan::sliced(&covers, command, &request, plan).is_some() => false,
                Plan::Forward => true,
                Plan::Join => !self.reads_likely_chunked(command, &request),
                Plan::Unlink => session.rights().unlinks.get() == Some(true),
                _ => false,
            };
            let is_simple = is_simple && ordinary && length < LARGE_REQUEST && (only_reads || !self.reads_chunks);
            let is_simple =
                is_simple && limited.as_ref().is_none_or(|it| plan::limited(command, &request, it).is_none());
            if is_simple && plan != Plan::Unlink && self.transaction.is_none() {
                (run.length, run.count) = (run.length + length, run.count + 1);
                run.gives_values |= plan == Plan::Join;
                if let Some(sample) = self.sample.take() {
                    run.samples.push((run.count, sample));
                }
                if !only_reads {
                    run.writes = true;
                    self.note_written(command, &request, &mut run.written);
                }
                continue;
            }
            self.send_run(&mut run, input);
            let raw = input.take(length);
            if !is_simple {
                let args = scanner.spans().iter().map(|span| raw.slice(span.clone())).collect();
                break Stop::Other(Taken { command, raw, args });
            }
            let expect = self.expect_for(command, plan, &Request { raw: &raw, spans: scanner.spans() });
            self.forward(expect, plan, raw);
        };
        self.send_run(&mut run, input);
        self.scanner = scanner;
        stop
    }

    #[inline]
    fn send_run(&mut self, run: &mut Run, input: &mut Input) {
        if run.count == 0 {
            return;
        }
        let Run { length, count, gives_values, writes, written, samples } = std::mem::take(run);
        let request = input.take(length);
        self.has_written |= writes;
        self.session.in_runs.update(|more| more + count - 1);
        let expect = Expect {
            reading: Reading::Run { left: count, gives_values },
            request: request.clone(),
            repeatable: !writes,
            epoch: gives_values.then(|| self.store.epochs.current()),
            written,
            samples: samples.into_iter().rev().map(|(place, sample)| (count - place, sample)).collect(),
            ..Expect::default()
        };
        self.send(expect, count, |wire| wire.share(request));
    }

    /// `None` for a request with no arguments.
    fn taken(&self, raw: Bytes) -> Option<Taken> {
        let args = frame::arguments(&raw);
        Some(Taken { command: self.session.proxy.commands.find(args.first()?), raw, args })
    }
}
