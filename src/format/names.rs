//! The names of morsel's own keys.

use super::{Id, manifest};

/// All of morsel's keys on a standalone server carry this hash tag, so each database has one ledger.
const TAG: &str = "0000";
/// Changes with the layout of a script's context, which a wrapped script must understand.
const SCRIPT_MAP: &str = "s:1:";

/// Where morsel's keys live.
#[derive(Clone, Debug)]
pub struct Namespace {
    prefix_len: usize,
    base: String,
    stamp: [u8; 8],
}

impl Namespace {
    pub fn new(prefix: &str) -> Self {
        let mut stamp = [0; 8];
        stamp[..4].copy_from_slice(TAG.as_bytes());
        stamp[4..].copy_from_slice(&manifest::check::<4>(prefix.as_bytes()));
        Self { prefix_len: prefix.len(), base: format!("{prefix}{{{TAG}}}"), stamp }
    }

    /// What every key of morsel's starts with, whatever its tag. Clients may use other keys under the prefix.
    #[inline]
    pub fn reserved(&self) -> &[u8] {
        &self.base.as_bytes()[..=self.prefix_len]
    }

    #[inline]
    pub fn owns(&self, key: &[u8]) -> bool {
        key.get(self.prefix_len) == Some(&b'{') && key.starts_with(self.reserved())
    }

    /// The prefix and the tag.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// The tag and a check of the prefix. A morsel with another prefix would take the chunks for evicted; this tells it.
    pub fn stamp(&self) -> &[u8; 8] {
        &self.stamp
    }

    /// The keys of a value's chunks, by index.
    pub fn chunks(&self, id: Id) -> ChunkKeys {
        let key = format!("{}c:{id}:", self.base).into_bytes();
        ChunkKeys { stem: key.len(), key }
    }

    /// The totals and the list of shards. A database with neither has no chunked value.
    pub fn ledger_roots(&self) -> [String; 2] {
        ["totals", "due"].map(|name| format!("{}{name}", self.base))
    }

    /// Written and removed again, to give WAIT something to wait for.
    pub fn marker(&self) -> String {
        format!("{}marker", self.base)
    }

    /// In database 0: the slicing rules that every morsel adopts.
    pub fn slicing_rules(&self) -> String {
        format!("{}s:rules", self.base)
    }

    /// Never exists.
    pub fn absent(&self) -> String {
        format!("{}absent", self.base)
    }

    /// One of 16 hashes from clients' script SHAs, by their first digit, to those of the wrapped scripts.
    pub fn script_map(&self, digit: u8) -> String {
        format!("{}{SCRIPT_MAP}{}", self.base, char::from(digit))
    }
}

pub struct ChunkKeys {
    key: Vec<u8>,
    stem: usize,
}

impl ChunkKeys {
    pub fn at(&mut self, index: usize) -> &[u8] {
        self.key.truncate(self.stem);
        self.key.extend_from_slice(itoa::Buffer::new().format(index).as_bytes());
        &self.key
    }
}
