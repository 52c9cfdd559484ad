//! How sizes, durations and other values are spelled, as functions for `#[serde(deserialize_with)]`.
//!
//! Each starts from text, so a value reads the same in the file, in a variable and after a flag.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use secrecy::SecretString;
use serde::de::{Deserialize, Deserializer, Error};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// No wait here is useful beyond a day. The bound also catches `5M`, which `humantime` reads as five months.
const LONGEST_DURATION: Duration = Duration::from_secs(24 * 60 * 60);

/// Anything with a `FromStr`.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(input: D) -> Result<T, D::Error> {
    String::deserialize(input)?.trim().parse().map_err(Error::custom)
}

/// A number of things, at least one.
pub fn count<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    let count = String::deserialize(input)?.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| Error::custom("expected a whole number above zero"))
}

/// A number of bytes, at least one. Zero is refused because redis.conf users would take it for "no limit".
pub fn size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    match parse_size(&String::deserialize(input)?) {
        Some(0) => Err(Error::custom("must be above zero")),
        Some(bytes) => Ok(bytes),
        None => Err(Error::custom("expected a whole number of bytes, KiB, MiB or GiB, such as 10240 or \"10KiB\"")),
    }
}

pub fn some_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    size(input).map(Some)
}

/// A size from 64 bytes to Redis's largest string.
pub fn chunk_size<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    let bytes = size(input)?;
    if (64..=512 * MIB).contains(&bytes) { Ok(bytes) } else { Err(Error::custom("must be from 64 bytes to 512MiB")) }
}

/// A duration with its unit. May be zero.
pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    match humantime::parse_duration(String::deserialize(input)?.trim()) {
        Ok(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Ok(_) => Err(Error::custom("must be at most 24h (minutes are \"m\"; \"M\" means months)")),
        Err(_) => Err(Error::custom("expected a duration with its unit, such as \"500ms\", \"5s\" or \"2m\"")),
    }
}

/// A duration after which something fails, so not zero.
pub fn timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Some(duration(input)?).filter(|timeout| !timeout.is_zero()).ok_or_else(|| Error::custom("must be above zero"))
}

/// The text of a file that holds a secret. The path is left out of errors, in case the secret itself was put there.
pub fn read_secret(setting: &str, path: &Path) -> Result<SecretString, super::Error> {
    let refuse = |reason| super::Error::invalid(setting, reason);
    let text = fs::read_to_string(path).map_err(|cause| refuse(format!("cannot read the file: {cause}")))?;
    // Editors add a byte order mark and a final newline. Spaces may belong to the secret.
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(refuse("the file is empty".to_owned())),
        secret => Ok(secret.into()),
    }
}

/// The units of redis.conf, and the IEC ones. Size crates read `1mb` as 1,000,000, where Redis means 1,048,576.
fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" => 1_000,
        "m" => 1_000_000,
        "g" => 1_000_000_000,
        "kb" | "ki" | "kib" => KIB,
        "mb" | "mi" | "mib" => MIB,
        "gb" | "gi" | "gib" => GIB,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_units_mean_what_they_mean_in_redis_conf() {
        let sizes = [("64", 64), ("1k", 1_000), ("1kb", 1_024), ("1m", 1_000_000), ("1mb", 1_048_576), ("1GB", GIB)];
        for (text, bytes) in sizes.into_iter().chain([("10KiB", 10_240), (" 10 KB ", 10_240), ("2Mi", 2 * MIB)]) {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
    }

    #[test]
    fn a_size_that_is_ambiguous_or_overflows_is_refused() {
        for text in ["", "kb", "-1", "1.5mb", "1,024", "10 parsecs", "99999999999999999999", "99999999999gb"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
