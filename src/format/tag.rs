//! The hash tag that puts morsel's keys for a value into its owner's slot.

use std::fmt;
use std::sync::LazyLock;

pub const SLOTS: u16 = 16_384;
/// So many that shards get nearly equal shares, and few enough for each to have a record.
pub const MOST_PARTS: usize = 64;
const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";

/// For each slot, the first four digits in base 36 that hash to it.
static TAGS: LazyLock<Vec<Tag>> = LazyLock::new(|| {
    let (mut tags, mut missing) = (vec![None; SLOTS.into()], SLOTS);
    let candidates = (0..36_usize.pow(4)).map(|number| [3, 2, 1, 0].map(|at| DIGITS[number / 36_usize.pow(at) % 36]));
    for digits in candidates {
        tags[usize::from(slot_of(&digits))].get_or_insert_with(|| {
            missing -= 1;
            Tag(digits)
        });
        if missing == 0 {
            break;
        }
    }
    tags.into_iter().flatten().collect()
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tag([u8; 4]);

/// Where one ledger is, with its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub db: u32,
    pub tag: Tag,
}

#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    redis_protocol::redis_keyslot(key)
}

impl Tag {
    /// The only one on a single server. In a cluster, also that of the keys which belong to no value.
    pub const HOME: Self = Self(*b"0000");

    pub fn of_slot(slot: u16) -> Self {
        TAGS[usize::from(slot)]
    }

    /// Where a part of a value from this slot lies. The slots are evenly spaced, and neighbouring parts are far apart.
    pub fn of_part(self, part: usize) -> Self {
        let (rank, gap) = ((part as u8).reverse_bits() >> 2, SLOTS / MOST_PARTS as u16);
        Self::of_slot((slot_of(&self.0) + gap / 2 + u16::from(rank) * gap) % SLOTS)
    }

    pub fn parse(digits: &[u8]) -> Option<Self> {
        digits.try_into().ok().filter(|_| digits.iter().all(|digit| DIGITS.contains(digit))).map(Self)
    }

    pub fn as_bytes(&self) -> &[u8; 4] {
        &self.0
    }

    pub fn at(self, db: u32) -> Place {
        Place { db, tag: self }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.0).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag_that_hashes_to_it() {
        assert!((0..SLOTS).all(|slot| slot_of(format!("morsel:{{{}}}due", Tag::of_slot(slot)).as_bytes()) == slot));
        assert_eq!(Tag::of_slot(slot_of(b"0000")), Tag::HOME);
    }
}
