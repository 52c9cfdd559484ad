//! `[audit]`: what counts as a big key, and how hard morsel looks for them.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

use super::values::{self, MIB};

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// A longer string, or element of a collection, is big. Without it, the key's chunk size decides.
    #[serde(deserialize_with = "values::some_size")]
    pub big_string: Option<usize>,
    /// A collection with more elements is big.
    #[serde(deserialize_with = "values::count")]
    pub big_elements: usize,
    /// A key of any type with more bytes is big.
    #[serde(deserialize_with = "values::size")]
    pub big_bytes: usize,
    /// A key with more commands a second through one morsel is hot.
    #[serde(deserialize_with = "values::count")]
    pub hot_commands: usize,
    /// So is one with more bytes a second.
    #[serde(deserialize_with = "values::size")]
    pub hot_bytes: usize,
    /// The share of the time, in percent, for which a subcommand keeps Redis busy.
    #[serde(deserialize_with = "percent")]
    pub pace: u32,
    /// How often `serve` scans for big keys.
    #[serde(deserialize_with = "interval")]
    pub scan_interval: Option<Duration>,
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            big_string: None,
            big_elements: 5000,
            big_bytes: MIB,
            hot_commands: 1000,
            hot_bytes: 10 * MIB,
            pace: 25,
            scan_interval: None,
        }
    }
}

fn percent<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    let percent = String::deserialize(input)?.trim().trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| (1..=100).contains(percent))
        .ok_or_else(|| Error::custom("expected a percentage, 1 to 100"))
}

fn interval<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    match values::duration(input)? {
        interval if interval < Duration::from_secs(1) => Err(Error::custom("must be at least 1s")),
        interval => Ok(Some(interval)),
    }
}
