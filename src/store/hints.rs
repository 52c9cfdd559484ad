//! Keys that were chunked when this proxy last saw them. A hint may be stale or missing; it only saves time.

use std::cell::RefCell;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use crate::format::{Id, Manifest, Place};

/// About 3 MiB of hints.
const CAPACITY: usize = 50_000;

#[derive(Default)]
pub struct Hints {
    hasher: RandomState,
    known: RefCell<HashMap<u64, Manifest>>,
}

/// A chunked value whose owner a client has written to, and that the janitor should look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Written {
    pub place: Place,
    pub id: Id,
    pub length: usize,
    /// Its number of chunks, if a flight has replaced it.
    pub replaced: Option<usize>,
    slot: u64,
}

impl Hints {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.known.borrow().is_empty()
    }

    #[inline]
    pub fn get(&self, db: u32, key: &[u8]) -> Option<Manifest> {
        self.known.borrow().get(&self.hasher.hash_one((db, key))).copied()
    }

    #[inline]
    pub fn written(&self, db: u32, key: &[u8]) -> Option<Written> {
        self.get(db, key).map(|manifest| self.value_of(db, key, manifest, false))
    }

    pub fn value_of(&self, db: u32, key: &[u8], manifest: Manifest, is_replaced: bool) -> Written {
        let (Manifest { tag, id, length, .. }, replaced) = (manifest, is_replaced.then(|| manifest.chunks()));
        Written { place: tag.at(db), id, length, replaced, slot: self.hasher.hash_one((db, key)) }
    }

    pub fn remember(&self, db: u32, key: &[u8], manifest: Manifest) {
        let mut known = self.known.borrow_mut();
        if known.len() >= CAPACITY {
            known.retain(|_, _| rand::random());
        }
        known.insert(self.hasher.hash_one((db, key)), manifest);
    }

    pub fn forget(&self, written: &Written) {
        let mut known = self.known.borrow_mut();
        if known.get(&written.slot).is_some_and(|manifest| manifest.id == written.id) {
            known.remove(&written.slot);
        }
    }
}
