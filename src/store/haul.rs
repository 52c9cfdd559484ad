//! Stages a value of a few MiB in one transaction, on a link of its own: an MSET for each window, then its ledger entry.
//!
//! Redis runs no script for it, and answers once a window instead of once a chunk. One that ends early leaves nothing.

use std::rc::Rc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use super::{Flight, Store};
use crate::format::{Manifest, uploading_record};
use crate::resp::frame;
use crate::upstream::{Lanes, Loan};

/// Redis holds a haul's bytes in its buffers for as long as the client stalls, and then stores them all in one step.
const LONGEST: usize = 8 << 20;
const MOST_CHUNKS: usize = 1024;
pub(super) const MOST_AT_ONCE: usize = 8;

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
        let (_turn, loan) = (store.hauls.clone().try_acquire_owned().ok()?, Loan::from(lanes));
        // Outside a transaction, chunks could be written and their record not.
        frame::checked(loan.link.call(&[b"MULTI"]).await).ok()?;
        Some(Self { loan, begun, _turn })
    }

    /// The requests that follow the last window.
    pub fn ending(&self, store: &Store, manifest: &Manifest, owner: &[u8]) -> Flight {
        let (now, mut ending) = (self.begun.0 + self.begun.1.elapsed().as_millis() as i64, Flight::default());
        store.enter(&mut ending, manifest, &uploading_record(manifest, owner, now), now, false);
        ending.add(&[b"EXEC"]);
        ending
    }
}
