//! The names of morsel's own keys.

use super::{Id, MOST_PARTS, Manifest, Tag, manifest};

/// Changes with the layout of a script's context, which a wrapped script must understand.
const SCRIPT_MAP: &str = "s:1:";

/// Where morsel's keys live.
#[derive(Clone, Debug)]
pub struct Namespace {
    prefix_len: usize,
    base: String,
    check: [u8; 4],
}

impl Namespace {
    pub fn new(prefix: &str) -> Self {
        let check = manifest::check(prefix.as_bytes());
        Self { prefix_len: prefix.len(), base: format!("{prefix}{{{}}}", Tag::HOME), check }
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

    /// The prefix and [`Tag::HOME`].
    pub fn base(&self) -> &str {
        &self.base
    }

    /// A check of the prefix. A morsel with another prefix would take the chunks for evicted; this tells it.
    pub fn check(&self) -> &[u8; 4] {
        &self.check
    }

    pub fn key(&self, tag: Tag, name: impl std::fmt::Display) -> String {
        format!("{}{tag}}}{name}", &self.base[..=self.prefix_len])
    }

    /// The tag of one of morsel's keys, and what follows it.
    pub fn split<'a>(&self, key: &'a [u8]) -> Option<(Tag, &'a [u8])> {
        let (tag, rest) = key.strip_prefix(self.reserved())?.split_at_checked(4)?;
        Some((Tag::parse(tag)?, rest.strip_prefix(b"}")?))
    }

    /// The keys of a value's chunks, by index.
    pub fn chunks(&self, tag: Tag, id: Id) -> ChunkKeys {
        let key = self.key(tag, format_args!("c:{id}:")).into_bytes();
        ChunkKeys { stem: key.len(), key, spread_from: None }
    }

    /// The same, but for a spread value, those in its parts.
    pub fn stored_chunks(&self, manifest: &Manifest) -> ChunkKeys {
        let spread_from = manifest.seal.spread.then_some((manifest.tag, self.prefix_len + 1));
        ChunkKeys { spread_from, ..self.chunks(manifest.tag, manifest.id) }
    }

    /// The totals and the list of shards. A database with neither has no chunked value.
    pub fn ledger_roots(&self, tag: Tag) -> [String; 2] {
        ["totals", "due"].map(|name| self.key(tag, name))
    }

    /// Written and removed again, to give WAIT something to wait for.
    pub fn marker(&self, tag: Tag) -> String {
        self.key(tag, "marker")
    }

    /// In database 0: the slicing rules that every morsel adopts.
    pub fn rules(&self) -> String {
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
    /// The value's own tag, and where a tag stands in the key.
    spread_from: Option<(Tag, usize)>,
}

impl ChunkKeys {
    pub fn at(&mut self, mut index: usize) -> &[u8] {
        if let Some((home, at)) = self.spread_from {
            self.key[at..at + 4].copy_from_slice(home.of_part(index % MOST_PARTS).as_bytes());
            index /= MOST_PARTS;
        }
        self.key.truncate(self.stem);
        self.key.extend_from_slice(itoa::Buffer::new().format(index).as_bytes());
        &self.key
    }
}
