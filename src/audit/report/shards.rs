//! How a cluster's keys are shared among its shards, and which keys weigh most on each.

use std::cmp::Reverse;

use serde::Serialize;

use crate::format::{MOST_PARTS, SLOTS, Tag, slot_of};
use crate::text::{self, Key};
use crate::upstream::Map;

const MOST_NAMED: usize = 3;

#[derive(Debug, Serialize)]
pub struct Shard {
    pub primary: String,
    pub slots: u64,
    pub keys: u64,
    /// With the bytes of chunked values.
    pub bytes: u64,
    /// The largest first.
    pub largest: Vec<Heavy>,
}

#[derive(Debug, Serialize)]
pub struct Heavy {
    pub key: Key,
    pub bytes: u64,
}

#[derive(Default)]
pub(super) struct Shards {
    pub all: Vec<Shard>,
    /// For each slot, a place in `all`.
    owners: Vec<Option<usize>>,
}

impl Shards {
    pub fn new(map: &Map) -> Self {
        let mut shards = Self { all: Vec::new(), owners: vec![None; SLOTS.into()] };
        for (address, slots) in map.shards() {
            slots.iter().for_each(|&slot| shards.owners[usize::from(slot)] = Some(shards.all.len()));
            let (primary, slots) = (address.to_string(), slots.len() as u64);
            shards.all.push(Shard { primary, slots, keys: 0, bytes: 0, largest: Vec::new() });
        }
        shards
    }

    /// Such a value weighs on no shard in particular.
    pub fn add_spread(&mut self, key: &[u8], chunks: u64, bytes: u64) {
        let (home, parts) = (Tag::of_slot(slot_of(key)), chunks.min(MOST_PARTS as u64));
        for slot in (0..parts).map(|part| slot_of(home.of_part(part as usize).as_bytes())) {
            if let Some(&Some(place)) = self.owners.get(usize::from(slot)) {
                self.all[place].bytes += bytes / parts;
            }
        }
    }

    pub fn add(&mut self, key: &[u8], keys: u64, bytes: u64) {
        let Some(&Some(place)) = self.owners.get(usize::from(slot_of(key))) else { return };
        let shard = &mut self.all[place];
        (shard.keys, shard.bytes) = (shard.keys + keys, shard.bytes + bytes);
        if bytes > shard.largest.get(MOST_NAMED - 1).map_or(0, |last| last.bytes) {
            shard.largest.retain(|heavy| heavy.key.0 != key);
            shard.largest.push(Heavy { key: key.into(), bytes });
            shard.largest.sort_by_key(|heavy| Reverse(heavy.bytes));
            shard.largest.truncate(MOST_NAMED);
        }
    }
}

impl Shard {
    pub(super) fn share(&self, of: u64) -> String {
        format!("{:.1}%", 100.0 * self.bytes as f64 / of.max(1) as f64)
    }

    pub(super) fn largest_keys(&self) -> String {
        let named =
            self.largest.iter().map(|heavy| format!("{} ({})", heavy.key.abridged(30), text::size(heavy.bytes)));
        named.collect::<Vec<_>>().join(", ")
    }
}
