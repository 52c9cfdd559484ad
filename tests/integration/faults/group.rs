//! A pair of keys in one slot, and the record of what clients did with them. No command joins two groups, so each is
//! judged alone.

use std::ops::Range;
use std::sync::Mutex;

use super::hashes::{self, HashStep};
use super::history::{self, History, Outcome, now};
use super::outage::Witness;
use super::steps::Step;
use crate::support::{Reply, Rng};

pub struct Group {
    pub db: usize,
    pub keys: [String; 2],
    pub has_hashes: bool,
    pub witness: Option<Witness>,
    history: Mutex<History>,
}

impl Group {
    pub fn new(number: usize) -> Self {
        let has_hashes = number % 8 >= 6;
        let keys = ["a", "b"].map(|name| format!("{}{name}{{{number}}}", if has_hashes { "hash:" } else { "" }));
        Self { db: number % 2, keys, has_hashes, witness: None, history: Mutex::default() }
    }

    /// For a run in which a primary may be lost.
    pub fn witnessed(number: usize) -> Self {
        Self { db: 0, witness: Some(Witness::new(format!("witness{{{number}}}"))), ..Self::new(number) }
    }

    /// The configuration that gives each kind of key its rule.
    pub fn rules() -> String {
        hashes::RULE.to_owned()
    }

    pub fn note_outage(&self, outage: Range<i64>) {
        self.witness.as_ref().expect("a witness").note_outage(outage);
    }

    pub fn random_step(&self, rng: &mut Rng) -> Step {
        if self.has_hashes { hashes::random(rng) } else { Step::random(rng) }
    }

    /// Reads all of one key.
    pub fn read(&self, key: usize) -> Step {
        if self.has_hashes { Step::Hash(key, HashStep::GetAll) } else { Step::Get(key) }
    }

    /// Notes a request that was sent at `call_time` and has just ended.
    pub fn record(&self, client: Option<usize>, call_time: i64, steps: Vec<(Step, Outcome)>, replies: &[Reply]) {
        let errors = replies.iter().filter(|reply| reply.is_error("")).map(|reply| format!("{reply:?}")).collect();
        let operation = history::operation(call_time..now(), steps, client, errors);
        self.history.lock().expect("a history").push(operation);
    }

    pub fn len(&self) -> usize {
        self.history.lock().expect("a history").len()
    }

    pub fn into_history(self) -> History {
        self.history.into_inner().expect("a history")
    }
}
