//! Measures the keys that the traffic has made suspect, remembers the big ones, and warns of each.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;

use super::{HotKey, Place};
use crate::audit::report::BigKey;
use crate::audit::{Job, Scope, scan};
use crate::store::Store;
use crate::text;

/// A key is measured at most this often, and a big one until it no longer is.
const WHEN_GROWING: Duration = Duration::from_secs(5);
const OTHERWISE: Duration = Duration::from_secs(30);
const MOST_A_LOOK: usize = 8;
const MOST_BIG_KEYS: usize = 100;
/// No key is warned of twice in this time, and there are no more warnings than this.
const QUIET: Duration = Duration::from_secs(600);
const MOST_WARNINGS: usize = 100;

#[derive(Default)]
pub(super) struct Suspects {
    measured: RefCell<HashMap<Place, Instant>>,
    big: RefCell<HashMap<Place, BigKey>>,
    warned: RefCell<HashMap<(Place, Topic), Instant>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Topic {
    Big,
    Hot,
    BigAndHot,
    Oversized,
}

impl Suspects {
    pub fn is_big(&self, place: &Place) -> bool {
        self.big.borrow().contains_key(place)
    }

    pub fn big_keys(&self) -> Vec<BigKey> {
        let mut keys: Vec<BigKey> = self.big.borrow().values().cloned().collect();
        keys.sort_by_key(|big| Reverse((big.severity, big.facts.bytes, big.facts.elements)));
        keys
    }

    pub fn note_oversized(&self, place: Place, bytes: usize) {
        if self.is_news(&place, Topic::Oversized) {
            tracing::warn!(db = place.0, key = %place.1, bytes, "big key: a collection was sent an oversized element");
        }
    }

    /// Measures those that are due, and returns them.
    pub async fn look(&self, store: &Rc<Store>, hot: &[HotKey], grown: &[Place]) -> Vec<Place> {
        self.warned.borrow_mut().retain(|_, at| at.elapsed() < QUIET);
        let due = self.choose(hot, grown);
        for same_db in due.chunk_by(|a, b| a.0 == b.0) {
            let (job, db) = (Job::new(store.clone(), Scope::default()), same_db[0].0);
            let keys = same_db.iter().map(|(_, key)| Bytes::copy_from_slice(&key.0)).collect();
            match job.supervise(scan::look_at(&job, db, keys)).await {
                Ok(big) => self.learn(same_db, big),
                Err(error) => tracing::debug!(%error, "cannot measure keys"),
            }
        }
        hot.iter().for_each(|it| self.tell_of(it));
        due
    }

    fn choose(&self, hot: &[HotKey], grown: &[Place]) -> Vec<Place> {
        let (mut measured, big) = (self.measured.borrow_mut(), self.big.borrow());
        measured.retain(|_, at| at.elapsed() < OTHERWISE);
        let hot: Vec<Place> = hot.iter().map(|it| (it.db, it.key.clone())).collect();
        let growing = grown.iter().filter(|place| !big.contains_key(place)).map(|place| (place, WHEN_GROWING));
        let mut due = Vec::new();
        for (place, pause) in hot.iter().chain(big.keys()).map(|place| (place, OTHERWISE)).chain(growing) {
            if due.len() < MOST_A_LOOK && measured.get(place).is_none_or(|at| at.elapsed() >= pause) {
                measured.insert(place.clone(), Instant::now());
                due.push(place.clone());
            }
        }
        due.sort_unstable();
        due
    }

    fn learn(&self, measured: &[Place], found: Vec<BigKey>) {
        let mut known = self.big.borrow_mut();
        let before: Vec<&Place> = measured.iter().filter(|place| known.remove(place).is_some()).collect();
        for big in found {
            let (facts, place) = (&big.facts, (big.facts.db, big.facts.key.clone()));
            if !before.contains(&&place) && self.is_news(&place, Topic::Big) {
                let (kind, elements, bytes, advice) = (&facts.kind, facts.elements, facts.bytes, &*big.advice);
                tracing::warn!(db = place.0, key = %place.1, r#type = %kind, elements, bytes, advice, "big key: it is past the limit");
            }
            known.insert(place, big);
        }
        while known.len() > MOST_BIG_KEYS
            && let Some(least) =
                known.iter().min_by_key(|(_, big)| (big.severity, big.facts.bytes)).map(|it| it.0.clone())
        {
            known.remove(&least);
        }
    }

    fn tell_of(&self, hot: &HotKey) {
        let place = (hot.db, hot.key.clone());
        let (db, key, commands_per_second) = (hot.db, &hot.key, hot.commands_per_second as u64);
        let traffic = format!("{}/s", text::size(hot.bytes_per_second as u64));
        if self.is_big(&place) && self.is_news(&place, Topic::BigAndHot) {
            tracing::warn!(db, %key, commands_per_second, traffic, "big key: it is hot too");
        } else if !self.is_big(&place) && self.is_news(&place, Topic::Hot) {
            tracing::info!(db, %key, commands_per_second, traffic, "hot key");
        }
    }

    fn is_news(&self, place: &Place, topic: Topic) -> bool {
        let (mut warned, subject) = (self.warned.borrow_mut(), (place.clone(), topic));
        !warned.contains_key(&subject)
            && warned.keys().filter(|(_, earlier)| *earlier == topic).count() < MOST_WARNINGS
            && warned.insert(subject, Instant::now()).is_none()
    }
}
