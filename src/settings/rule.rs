//! `[[rule]]`: how the keys that match a pattern are written. Reading never depends on a rule.

use serde::{Deserialize, Deserializer};

use super::{Error, values};
use crate::format::{Codec, Seal};

/// The default of `slice_above`, and its greatest value.
const MOST_PLAIN_MEMBERS: usize = 5000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A Redis glob.
    #[serde(rename = "match")]
    pub pattern: String,
    /// False keeps values whole, whatever their size.
    #[serde(default = "chunk_by_default")]
    pub chunk: bool,
    /// Replaces `storage.chunk_size`.
    #[serde(default, deserialize_with = "some_string_size")]
    pub chunk_size: Option<usize>,
    /// Applies to each chunk.
    #[serde(default, deserialize_with = "some_codec")]
    pub compress: Option<Codec>,
    /// True puts a value's chunks on all shards of a cluster.
    #[serde(default)]
    pub spread: bool,
    /// Writes that would take a collection past this many elements are refused.
    #[serde(default, deserialize_with = "some_count")]
    pub max_elements: Option<usize>,
    /// So are those that would make a string, or an element, longer than this. A manifest is always shorter.
    #[serde(default, deserialize_with = "some_string_size")]
    pub max_value_size: Option<usize>,
    /// True keeps large hashes and sets in slices.
    #[serde(default)]
    pub slice: bool,
    /// The number of members above which they are sliced.
    pub slice_above: Option<usize>,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            pattern: "*".to_owned(),
            chunk: chunk_by_default(),
            chunk_size: None,
            compress: None,
            spread: false,
            max_elements: None,
            max_value_size: None,
            slice: false,
            slice_above: None,
        }
    }
}

impl Rule {
    /// The number of members above which a hash or set is sliced, if it ever is.
    pub fn slice_limit(&self) -> Option<usize> {
        self.slice.then(|| self.slice_above.unwrap_or(MOST_PLAIN_MEMBERS))
    }

    pub fn seal(&self) -> Seal {
        Seal { codec: self.compress, spread: self.spread }
    }

    pub(super) fn check(&self, index: usize) -> Result<(), Error> {
        if self.pattern.is_empty() {
            return Err(Error::invalid(format!("rule[{index}].match"), "must not be empty; \"*\" matches every key"));
        }
        let on_chunks =
            [("chunk_size", self.chunk_size.is_some()), ("compress", self.compress.is_some()), ("spread", self.spread)];
        if let Some((name, _)) = on_chunks.iter().find(|(_, is_set)| *is_set && !self.chunk) {
            return Err(Error::invalid(format!("rule[{index}].{name}"), "contradicts chunk = false"));
        }
        match self.slice_above {
            Some(_) if !self.slice => Err(Error::invalid(format!("rule[{index}].slice_above"), "needs slice = true")),
            Some(limit) if limit > MOST_PLAIN_MEMBERS => {
                Err(Error::invalid(format!("rule[{index}].slice_above"), "must be at most 5000"))
            }
            _ => Ok(()),
        }
    }
}

fn chunk_by_default() -> bool {
    true
}

fn some_count<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    values::count(input).map(Some)
}

fn some_string_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    values::chunk_size(input).map(Some)
}

fn some_codec<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Codec>, D::Error> {
    values::parsed(input).map(Some)
}
