//! Finds values that eviction has broken, and frees their remains.
//!
//! To make room for one value, Redis takes a chunk from each of many. Until their other chunks are freed it goes on
//! breaking more, so the hit rate depends on how soon they are found. Finds pay for the search: it is quick while it is
//! worth it, and otherwise takes about 1% of Redis's time.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::time::sleep;

use super::ask;
use crate::format::Place;
use crate::store::Store;

/// Values that may be looked at: for each second, for each broken one that is found, and at most in a row.
const LOOKS_A_SECOND: f64 = 1000.0;
const LOOKS_A_FIND: f64 = 60.0;
const MOST_LOOKS: f64 = 5000.0;
/// Redis is asked about evictions this many times in a span as long as that since the last find.
const ASKS_A_SPAN: u32 = 16;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Hunter<'a> {
    store: &'a Store,
    looks: f64,
    paid_at: Instant,
    found_at: Option<Instant>,
    rounds: HashMap<Place, Round>,
}

/// One pass through a ledger.
#[derive(Clone, Copy, Default)]
struct Round {
    rank: i64,
    /// Redis's count when it began.
    evicted_keys: u64,
}

impl<'a> Hunter<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, looks: MOST_LOOKS, paid_at: Instant::now(), found_at: None, rounds: HashMap::default() }
    }

    /// Spends about `duration` on these ledgers, or asleep.
    pub async fn watch(&mut self, places: &[Place], duration: Duration) {
        let end = Instant::now() + duration;
        loop {
            for &place in places {
                self.hunt(place, end).await;
            }
            let pause = self.found_at.map_or(duration, |at| (at.elapsed() / ASKS_A_SPAN).max(SHORTEST_PAUSE));
            let pause = pause.max(Duration::from_secs_f64((-self.looks).max(0.0) / LOOKS_A_SECOND));
            let left = end.saturating_duration_since(Instant::now());
            if places.is_empty() || pause >= left {
                return sleep(left).await;
            }
            sleep(pause).await;
            _ = self.store.check_health().await;
        }
    }

    async fn hunt(&mut self, place: Place, end: Instant) {
        let earned = std::mem::replace(&mut self.paid_at, Instant::now()).elapsed().as_secs_f64() * LOOKS_A_SECOND;
        self.looks = (self.looks + earned).min(MOST_LOOKS);
        let (round, evicted_keys) = (self.rounds.entry(place).or_default(), self.store.health.get().evicted_keys);
        while self.looks > 0.0 && (round.rank > 0 || round.evicted_keys != evicted_keys) {
            if round.rank == 0 {
                round.evicted_keys = evicted_keys;
            }
            let report = ask(self.store, place, "hunt", &[round.rank.to_string()]).await;
            let Some(&[rank, seen, found, garbage]) = report.as_deref() else { return };
            self.store.note_garbage(place, garbage);
            round.rank = rank;
            self.looks += found as f64 * LOOKS_A_FIND - seen as f64;
            if found > 0 {
                self.found_at = Some(Instant::now());
            }
            if Instant::now() > end {
                return;
            }
        }
    }
}
