//! What the ledger does for a reader: it holds its lease, and knows why a chunk is missing.

use std::rc::Rc;

use bytes::Bytes;

use super::{Entry, Fitness, Keeper, Miss, Store};
use crate::format::Manifest;
use crate::resp::frame;
use crate::upstream::Lanes;

/// Why a chunk was missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The key has another value now, or none.
    Replaced,
    /// The key has another value now, and Redis evicted part of the old one.
    ReplacedAndEvicted,
    /// The key has been removed, as if Redis had evicted it whole.
    Evicted,
    Damaged,
}

impl Store {
    /// `None` where no lease can be written, as on a replica: the grace is then all that a reader has.
    pub(super) async fn lease(
        self: &Rc<Self>,
        reader: &Rc<Lanes>,
        Manifest { id, tag, .. }: Manifest,
    ) -> Result<Option<Rc<Keeper>>, Miss> {
        let db = reader.identity.db;
        if let Some(lease) = self.leases.borrow().get(&(db, id)).and_then(|lease| lease.upgrade()) {
            return Ok(Some(lease));
        }
        let lanes = self.upkeep_lanes(reader);
        match frame::integer(&self.run_in(&lanes, tag, Entry::Function("lease"), &[id.to_string().as_bytes()]).await) {
            Some(1) => {
                let lease = Rc::new(Keeper::start(self.clone(), lanes, tag, id, "release"));
                self.leases.borrow_mut().insert((db, id), Rc::downgrade(&lease));
                Ok(Some(lease))
            }
            Some(-1) => Err(Miss::Chunk),
            _ => Ok(None),
        }
    }

    /// Takes over a lease that a script counted for the reader.
    pub fn adopt_lease(self: &Rc<Self>, reader: &Rc<Lanes>, Manifest { id, tag, .. }: Manifest) -> Keeper {
        Keeper::start(self.clone(), self.upkeep_lanes(reader), tag, id, "release")
    }

    /// Finds out why a reader of `key` missed a chunk, and removes the key if Redis has evicted part of it.
    pub async fn explain_loss(&self, reader: &Rc<Lanes>, key: &[u8], manifest: Manifest) -> Result<Loss, Bytes> {
        let (lanes, tag, manifest) = (self.upkeep_lanes(reader), manifest.tag, manifest.encode(&self.namespace));
        let explain = async || self.run_in(&lanes, tag, Entry::Function("explain_loss"), &[&manifest, key]).await;
        let mut reply = explain().await;
        // The eviction policy may be newer than the last look at it.
        if frame::bulk(&reply) == Some(b"damaged") && self.check_health().await.is_ok() {
            reply = explain().await;
        }
        self.chores.note_write();
        match frame::bulk(&reply) {
            Some(b"replaced") => Ok(Loss::Replaced),
            Some(b"replaced and evicted") => Ok(Loss::ReplacedAndEvicted),
            Some(b"evicted") => Ok(Loss::Evicted),
            Some(_) => Ok(Loss::Damaged),
            None => Err(reply),
        }
    }

    /// The ledger is morsel's own business, so a reader needs no right to write it, as long as morsel has one.
    pub fn upkeep_lanes(&self, reader: &Rc<Lanes>) -> Rc<Lanes> {
        if self.health.get().fitness == Fitness::Unfit { reader.clone() } else { self.own(reader.identity.db) }
    }
}
