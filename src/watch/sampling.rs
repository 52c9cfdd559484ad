//! The proxy's two calls: one for each request, and one for each reply.
//!
//! Small commands are sampled at random, and each sample stands for as many as were skipped on average. Large requests
//! and replies are few and weigh much, so each of those counts, for itself alone.

use std::cell::Cell;
use std::time::Instant;

use bytes::Bytes;

use super::{Place, Watch, growth};
use crate::command::{Args, Command, Treatment};
use crate::plan;
use crate::resp::frame;
use crate::settings::Settings;

/// A millisecond or two of work a second, however much traffic there is.
const SAMPLES_A_SECOND: u32 = 500;
const LARGE: usize = 16 * 1024;
/// Of one command.
const MOST_KEYS: usize = 32;
const LONGEST_KEY: usize = 1024;

pub(super) struct Sampler {
    skip: Cell<u32>,
    /// The mean distance between samples.
    weight: Cell<u32>,
    /// Since the weight last changed.
    taken: Cell<u32>,
    /// A larger request is always looked into.
    large_request: Cell<usize>,
}

/// A request that waits for its reply.
pub struct Sample {
    command: &'static Command,
    weight: u32,
    began: Instant,
    /// `None` if it was large, and has been counted.
    request: Option<Uncounted>,
}

struct Uncounted {
    keys: Vec<Place>,
    size: usize,
    arguments: usize,
}

/// Whether so many replies, of so many bytes together, are worth taking apart for [`Watch::reply`].
#[inline]
pub fn may_hold_large_reply(bytes: usize, replies: usize) -> bool {
    bytes > LARGE && bytes > 64 * replies
}

impl Sampler {
    pub fn new(settings: &Settings) -> Self {
        let sampler = Self { skip: 0.into(), weight: 1.into(), taken: 0.into(), large_request: 0.into() };
        sampler.adjust(0.0, settings);
        sampler
    }

    pub fn adjust(&self, commands_a_second: f64, settings: &Settings) {
        self.large_request.set(LARGE.min(settings.smallest_big_string()));
        self.set_weight((commands_a_second as u32 / SAMPLES_A_SECOND).max(1));
    }

    fn set_weight(&self, weight: u32) {
        self.weight.set(weight);
        self.taken.set(0);
        self.draw();
    }

    /// At random, so that no pattern in the traffic falls into step with it.
    fn draw(&self) {
        self.skip.set(rand::random_range(0..self.weight.get().saturating_mul(2) - 1));
    }

    /// The weight of this command as a sample, if it is one.
    fn take(&self) -> Option<u32> {
        if let Some(skip) = self.skip.get().checked_sub(1) {
            self.skip.set(skip);
            return None;
        }
        let weight = self.weight.get();
        // A burst must not wait for the next adjustment.
        if self.taken.replace(self.taken.get() + 1) > 2 * SAMPLES_A_SECOND {
            self.set_weight(weight.saturating_mul(4));
        } else {
            self.draw();
        }
        Some(weight)
    }
}

impl Watch {
    /// `size` is the request's bytes. A sample must come back with the reply, if there is one.
    #[inline]
    pub fn request(
        &self,
        command: &'static Command,
        args: &impl Args,
        size: usize,
        db: impl FnOnce() -> u32,
    ) -> Option<Box<Sample>> {
        self.metrics.count_command(command);
        let sampler = &self.sampler;
        if sampler.skip.get() > 0 && size <= sampler.large_request.get() {
            sampler.skip.set(sampler.skip.get() - 1);
            return None;
        }
        self.look_into(command, args, size, db())
    }

    /// `request` is as it went to Redis, or empty if it was not kept. `head` is how the reply starts.
    #[inline]
    pub fn reply(
        &self,
        sample: Option<Box<Sample>>,
        request: &Bytes,
        head: &[u8],
        size: usize,
        db: impl FnOnce() -> u32,
    ) {
        let is_large = size > LARGE && !request.is_empty();
        if is_large {
            self.count_large_reply(request, size, db());
        }
        if let Some(sample) = sample {
            self.finish(*sample, head, (!is_large).then_some(size));
        }
    }

    #[cold]
    fn look_into(&self, command: &'static Command, args: &impl Args, size: usize, db: u32) -> Option<Box<Sample>> {
        let weight = self.sampler.take();
        let mut request = Some(Uncounted { keys: keys_of(command, args, db), size, arguments: args.count() });
        if let Some(large) = request.take_if(|_| size > self.sampler.large_request.get()) {
            self.check_elements(command, args, db);
            self.count(command, large, None, 0, 1);
        }
        Some(Box::new(Sample { command, weight: weight?, began: Instant::now(), request }))
    }

    #[cold]
    fn count_large_reply(&self, request: &Bytes, size: usize, db: u32) {
        let args = frame::arguments(request);
        let command = self.commands.find(args.at(0));
        let mut keys = keys_of(command, &args, db);
        // In a cluster, a script that stands in for a command declares the guard too.
        keys.retain(|(_, key)| !self.store.namespace.owns(&key.0));
        self.count(command, Uncounted { keys, size: 0, arguments: args.len() }, None, size, 1);
    }

    /// `size` is the reply's, unless it has been counted.
    #[cold]
    fn finish(&self, Sample { command, weight, began, request }: Sample, head: &[u8], size: Option<usize>) {
        use Treatment::*;
        if !matches!(command.treatment, Blocking | Wait | Subscription | Monitor | Unknown) {
            self.metrics.latency.observe(began.elapsed().as_secs_f64(), weight);
        }
        if let Some((request, size)) = request.zip(size).filter(|_| !frame::is_error(head)) {
            self.count(command, request, frame::integer(head), size, weight);
        }
    }

    fn count(&self, command: &Command, request: Uncounted, answer: Option<i64>, reply_size: usize, weight: u32) {
        match command.treatment {
            Treatment::Put => self.metrics.values_written.observe(request.size as f64, weight),
            Treatment::Get | Treatment::GetEx if reply_size > b"$-1\r\n".len() => {
                self.metrics.values_read.observe(reply_size as f64, weight);
            }
            _ => {}
        }
        if let Some(place) = plan::added_to(command).and_then(|at| request.keys.get(at - 1)) {
            self.growth.borrow_mut().add(place, growth::estimate(command, request.arguments, answer, weight));
        }
        let (mut heat, bytes) = (self.heat.borrow_mut(), (request.size + reply_size) / request.keys.len().max(1));
        request.keys.into_iter().for_each(|place| heat.add(place, bytes, weight));
    }

    fn check_elements(&self, command: &Command, args: &impl Args, db: u32) {
        let Some(at) = plan::added_to(command) else { return };
        let (key, longest) = (args.at(at), (at + 1..args.count()).map(|at| args.at(at).len()).max().unwrap_or(0));
        if command.name.starts_with('h') && self.store.rules.includes(key) {
            return;
        }
        let settings = self.store.current();
        // A rule's own limit takes the place of the warning.
        if longest > settings.big_string_for(key) && settings.rule_for(key).is_none_or(|it| it.max_value_size.is_none())
        {
            self.metrics.oversized_elements.add(1);
            self.suspects.note_oversized((db, key[..key.len().min(LONGEST_KEY)].into()), longest);
        }
    }
}

fn keys_of(command: &Command, args: &impl Args, db: u32) -> Vec<Place> {
    let keys = command.keys.positions(args).map(|at| args.at(at)).take(MOST_KEYS);
    keys.take_while(|key| key.len() <= LONGEST_KEY).map(|key| (db, key.into())).collect()
}
