//! `[storage]`: how values are kept in Redis.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

use super::values::{self, KIB, MIB};

/// The prefix is repeated in the name of every chunk.
const LONGEST_PREFIX: usize = 64;

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// The largest string that morsel leaves in Redis.
    #[serde(deserialize_with = "values::chunk_size")]
    pub chunk_size: usize,
    #[serde(deserialize_with = "values::parsed")]
    pub mode: Mode,
    /// Starts the name of each of morsel's own keys.
    #[serde(deserialize_with = "prefix")]
    pub prefix: String,
    /// How long overwritten chunks stay for readers.
    #[serde(deserialize_with = "values::duration")]
    pub grace: Duration,
    /// Past this many bytes of overwritten chunks, the grace shortens.
    #[serde(deserialize_with = "values::size")]
    pub garbage_budget: usize,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            chunk_size: 64 * KIB,
            mode: Mode::default(),
            prefix: "morsel:".to_owned(),
            grace: Duration::from_secs(5),
            garbage_budget: 32 * MIB,
        }
    }
}

fn prefix<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let prefix = String::deserialize(input)?;
    if prefix.is_empty() || prefix.len() > LONGEST_PREFIX {
        return Err(Error::custom(format!("must be 1 to {LONGEST_PREFIX} bytes long")));
    }
    if prefix.contains(['{', '}']) {
        return Err(Error::custom("must not contain { or }, which would change the hash slot of the chunks"));
    }
    Ok(prefix)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Split large values, and join them again.
    #[default]
    Chunk,
    /// Join chunked values, and make none.
    Read,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "chunk" => Ok(Self::Chunk),
            "read" => Ok(Self::Read),
            _ => Err("expected \"chunk\" or \"read\""),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chunk => "chunk",
            Self::Read => "read",
        })
    }
}
