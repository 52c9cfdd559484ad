//! `[[rule]]`: how the keys that match a pattern are written. Reading never depends on a rule.

use serde::{Deserialize, Deserializer};

use super::{Error, values};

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
    #[serde(default, deserialize_with = "own_chunk_size")]
    pub chunk_size: Option<usize>,
}

impl Default for Rule {
    fn default() -> Self {
        Self { pattern: "*".to_owned(), chunk: chunk_by_default(), chunk_size: None }
    }
}

impl Rule {
    pub(super) fn check(&self, index: usize) -> Result<(), Error> {
        if self.pattern.is_empty() {
            return Err(Error::invalid(format!("rule[{index}].match"), "must not be empty; \"*\" matches every key"));
        }
        if !self.chunk && self.chunk_size.is_some() {
            return Err(Error::invalid(format!("rule[{index}].chunk_size"), "contradicts chunk = false"));
        }
        Ok(())
    }
}

fn chunk_by_default() -> bool {
    true
}

fn own_chunk_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    values::chunk_size(input).map(Some)
}
