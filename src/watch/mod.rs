//! What a serving morsel learns on the side: metrics, hot keys, collections that grow too big, and scheduled scans.
//!
//! The proxy tells a [`Watch`] of each request and reply. For most that is one count and one comparison: only large
//! ones and a random sample are looked into. Redis is asked about a key only when the traffic has made it suspect.

mod duty;
mod growth;
mod hot;
mod sampling;
mod schedule;
mod strays;
mod suspects;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use self::growth::Growth;
use self::hot::Heat;
pub use self::hot::HotKey;
use self::sampling::Sampler;
pub use self::sampling::{Sample, may_hold_large_reply};
pub use self::schedule::Schedule;
use self::suspects::Suspects;
use crate::audit::report::BigKey;
use crate::command::Lookup;
use crate::metrics::Metrics;
use crate::store::{Loss, Store};
use crate::text::Key;

const TICK: Duration = Duration::from_secs(1);

/// A key, after its database.
type Place = (u32, Key);

pub struct Watch {
    pub metrics: Metrics,
    pub schedule: Schedule,
    store: Rc<Store>,
    commands: Lookup,
    sampler: Sampler,
    heat: RefCell<Heat>,
    growth: RefCell<Growth>,
    suspects: Suspects,
}

impl Watch {
    pub fn new(store: Rc<Store>) -> Self {
        Self {
            metrics: Metrics::default(),
            schedule: Schedule::default(),
            commands: Lookup::default(),
            sampler: Sampler::new(&store.current()),
            heat: RefCell::default(),
            growth: RefCell::default(),
            suspects: Suspects::default(),
            store,
        }
    }

    /// Never returns.
    pub async fn run(&self) {
        tokio::join!(
            self.keep_time(),
            self.look_at_suspects(),
            self.schedule.run(&self.store),
            strays::run(&self.store)
        );
    }

    pub fn count_loss(&self, loss: Loss) {
        let misses = &self.metrics.misses;
        match loss {
            Loss::Replaced => misses.replaced.add(1),
            Loss::Evicted | Loss::ReplacedAndEvicted => misses.evicted.add(1),
            Loss::Damaged => misses.damaged.add(1),
        }
    }

    /// The busiest keys by commands and by bytes, whether or not they are past the limits.
    pub fn busiest_keys(&self) -> Vec<HotKey> {
        let mut keys = self.heat.borrow().busiest(&self.store.current().audit);
        for it in &mut keys {
            it.big = self.suspects.is_big(&(it.db, it.key.clone()));
            it.chunked = self.store.hints.get(it.db, &it.key.0).is_some();
        }
        keys
    }

    /// The big keys that the traffic has shown, the most severe first.
    pub fn big_keys(&self) -> Vec<BigKey> {
        self.suspects.big_keys()
    }

    async fn keep_time(&self) {
        let (mut last, mut counted) = (Instant::now(), 0);
        loop {
            sleep(TICK).await;
            let (passed, total) =
                (std::mem::replace(&mut last, Instant::now()).elapsed(), self.metrics.total_commands());
            let commands = total - std::mem::replace(&mut counted, total);
            self.sampler.adjust(commands as f64 / passed.as_secs_f64(), &self.store.current());
            self.heat.borrow_mut().cool(passed);
        }
    }

    /// Apart from `keep_time`, which must not wait for Redis.
    async fn look_at_suspects(&self) {
        loop {
            sleep(TICK).await;
            let hot: Vec<HotKey> = self.busiest_keys().into_iter().filter(|it| it.hot).collect();
            let grown = self.growth.borrow().past(self.store.current().audit.big_elements);
            let seen = self.suspects.look(&self.store, &hot, &grown).await;
            seen.iter().for_each(|place| self.growth.borrow_mut().forget(place));
        }
    }
}
