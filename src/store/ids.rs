//! Ids for new values. Those made one after another share a shard of the ledger, so that the janitor can strike many
//! with one command, and Redis need not make and drop two keys for each.

use std::cell::Cell;

use crate::format::Id;

/// `new_id` in `lua/manifest.lua` has the same.
const IDS_A_SHARD: u32 = 64;
const SHARD_BITS: u32 = 12;

pub(super) struct Ids(Cell<u32>);

impl Ids {
    pub fn new() -> Self {
        Self(Cell::new(rand::random()))
    }

    /// The shards take turns, so they stay even.
    pub fn next(&self) -> Id {
        let shard = self.0.replace(self.0.get().wrapping_add(1)) / IDS_A_SHARD;
        Id(u128::from(shard) << (u128::BITS - SHARD_BITS) | rand::random::<u128>() >> SHARD_BITS)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_round_gives_every_shard_as_many_ids() {
        let (ids, mut counts) = (super::Ids::new(), [0; 4096]);
        (0..4096 * 64).for_each(|_| counts[(ids.next().0 >> 116) as usize] += 1);
        assert_eq!(counts, [64; 4096]);
    }
}
