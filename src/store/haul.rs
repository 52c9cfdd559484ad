//! Stages a value of a few MiB in one transaction, on a link of its own: an MSET for each window, then its ledger entry.
//!
//! Redis runs no script for it, and answers once a window instead of once a chunk. One that ends early leaves nothing.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Entry, Flight, Store};
use crate::format::{Manifest, uploading_record};
use crate::resp::{self, frame};
use crate::upstream::{Lane, Lanes, Loan};

/// Redis holds a haul's bytes in its buffers for as long as the client stalls, and then stores them all in one step.
const LONGEST: usize = 8 << 20;
const MOST_CHUNKS: usize = 1024;
const MOST_AT_ONCE: usize = 8;
const VERDICT_TERM: Duration = Duration::from_mins(10);

pub(super) struct Hauls {
    turns: Arc<Semaphore>,
    /// Whether Redis lets a connection queue that much, and when that was found.
    verdict: Cell<Option<(bool, Instant)>>,
}

impl Hauls {
    pub fn new() -> Self {
        Self { turns: Arc::new(Semaphore::new(MOST_AT_ONCE)), verdict: Cell::default() }
    }

    /// Where CONFIG is closed, only a lost link can say no.
    async fn are_welcome(&self, store: &Store) -> bool {
        if let Some((verdict, _)) = self.verdict.get().filter(|(_, at)| at.elapsed() < VERDICT_TERM) {
            return verdict;
        }
        let lanes = store.own(0);
        let is_closed = frame::integer(&store.run(&lanes, Entry::Function("may_read_config"), &[]).await).is_none();
        let link = lanes.shared(Lane::Small);
        let setting = async |name: &[u8]| {
            let reply = link.call(&[b"CONFIG", b"GET", name]).await;
            frame::elements(&reply).nth(1).and_then(frame::bulk).map(<[u8]>::to_vec)
        };
        let is_roomy = |limit: Vec<u8>| resp::integer(&limit) >= Some(2 * LONGEST as i64);
        let verdict = is_closed
            || setting(b"client-query-buffer-limit").await.is_none_or(is_roomy)
                && setting(b"maxmemory-clients").await.is_none_or(|limit| limit == b"0");
        self.verdict.set(Some((verdict, Instant::now())));
        verdict
    }
}

pub(super) struct Haul {
    /// Its transaction is open there.
    pub loan: Loan,
    /// Redis's time, and when it was that.
    begun: (i64, Instant),
    _turn: OwnedSemaphorePermit,
}

impl Haul {
    /// `None` if the value has to be staged by scripts.
    pub async fn begin(store: &Store, lanes: &Rc<Lanes>, manifest: &Manifest) -> Option<Self> {
        let is_short = manifest.length <= LONGEST && manifest.chunks() <= MOST_CHUNKS;
        let begun = (store.time_for_flight(manifest).filter(|_| is_short)?, Instant::now());
        let _turn = store.hauls.turns.clone().try_acquire_owned().ok()?;
        let loan = store.hauls.are_welcome(store).await.then(|| Loan::from(lanes))?;
        // Outside a transaction, chunks could be written and their record not.
        frame::checked(loan.call(&[b"MULTI"]).await).ok()?;
        Some(Self { loan, begun, _turn })
    }

    /// The requests that follow the last window.
    pub fn ending(&self, store: &Store, manifest: &Manifest, owner: &[u8]) -> Flight {
        let (now, mut ending) = (self.begun.0 + self.begun.1.elapsed().as_millis() as i64, Flight::default());
        store.enter(&mut ending, manifest, &uploading_record(manifest, owner, now), now, false);
        ending.add(&[b"EXEC"]);
        ending
    }

    pub fn end(self, store: &Store, has_run: bool) {
        if self.loan.is_dead() {
            // Redis may have closed it for its size, so the client's next try is staged by scripts.
            store.hauls.verdict.set(Some((false, Instant::now())));
        } else if has_run {
            self.loan.give_back();
        }
    }
}
