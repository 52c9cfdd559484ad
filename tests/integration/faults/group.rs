//! A pair of keys in one slot, and the record of what clients did with them. No command joins two groups, so each is
//! judged alone.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::hashes::{self, HashStep};
use super::history::{self, History, Outcome, now};
use super::outage::Witness;
use super::sealed;
use super::sets::{self, SetStep};
use super::steps::Step;
use crate::support::{Reply, Rng};

#[derive(Clone, Copy)]
enum Kind {
    Strings,
    Hashes,
    Sets,
}

pub struct Group {
    pub db: usize,
    pub keys: [String; 2],
    kind: Kind,
    is_evictable: bool,
    pub witness: Option<Witness>,
    has_lost_shard: AtomicBool,
    history: Mutex<History>,
}

impl Group {
    pub fn new(number: usize) -> Self {
        Self::of(if number % 8 < 6 { Kind::Strings } else { Self::sliced_kind(number) }, number)
    }

    /// Sliced keys in a cache.
    pub fn evictable(number: usize) -> Self {
        Self { is_evictable: true, ..Self::of(Self::sliced_kind(number), number) }
    }

    /// Every round has both kinds, and they take turns in the databases.
    fn sliced_kind(number: usize) -> Kind {
        [Kind::Hashes, Kind::Sets][(number + number / 8) % 2]
    }

    fn of(kind: Kind, number: usize) -> Self {
        let keys = ["a", "b"]
            .map(|name| format!("{}{name}{{{number}}}", [sealed::prefix(number), "hash:", "set:"][kind as usize]));
        Self {
            db: number % 2,
            keys,
            kind,
            is_evictable: false,
            witness: None,
            has_lost_shard: false.into(),
            history: Mutex::default(),
        }
    }

    /// For a run in which a primary may be lost.
    pub fn witnessed(number: usize) -> Self {
        Self { db: 0, witness: Some(Witness::new(format!("witness{{{number}}}"))), ..Self::new(number) }
    }

    /// The configuration that gives each kind of key its rule.
    pub fn rules() -> String {
        [hashes::RULE, sets::RULE, sealed::RULES].join("\n")
    }

    pub fn note_outage(&self, outage: Range<i64>) {
        self.witness.as_ref().expect("a witness").note_outage(outage);
    }

    /// Any shard of a cluster has lost its primary, with the latest writes.
    pub fn note_lost_shard(&self) {
        self.has_lost_shard.store(true, Ordering::Relaxed);
    }

    pub fn may_be_damaged(&self) -> bool {
        self.keys[0].starts_with("spread:") && self.has_lost_shard.load(Ordering::Relaxed)
    }

    pub fn random_step(&self, rng: &mut Rng) -> Step {
        match self.kind {
            Kind::Strings => Step::random(rng),
            Kind::Hashes => hashes::random(rng),
            Kind::Sets => sets::random(rng),
        }
    }

    /// Reads all of one key.
    pub fn read(&self, key: usize) -> Step {
        match self.kind {
            Kind::Strings => Step::Get(key),
            Kind::Hashes => Step::Hash(key, HashStep::GetAll),
            Kind::Sets => Step::Members(key, SetStep::Members),
        }
    }

    /// Notes a request that was sent at `call_time` and has just ended.
    pub fn record(&self, client: Option<usize>, call_time: i64, steps: Vec<(Step, Outcome)>, replies: &[Reply]) {
        let errors = replies.iter().filter(|reply| reply.is_error("")).map(|reply| format!("{reply:?}")).collect();
        let mut operation = history::operation(call_time..now(), steps, client, errors);
        operation.op.meets_eviction = self.is_evictable;
        self.history.lock().expect("a history").push(operation);
    }

    pub fn len(&self) -> usize {
        self.history.lock().expect("a history").len()
    }

    pub fn into_history(self) -> History {
        self.history.into_inner().expect("a history")
    }
}
