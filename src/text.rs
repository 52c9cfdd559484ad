//! Keys and numbers as people read them. No I/O and no clock.

use std::fmt::{self, Display, Write};
use std::time::Duration;

use serde::{Serialize, Serializer};

/// A key, which may hold any bytes. It displays as text that is safe in a terminal, a log and a spreadsheet, and that
/// [`Key::parse`] reads back: bare if it is plain, otherwise quoted and escaped as by redis-cli.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Vec<u8>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(r#"between double quotes, a backslash must start \xHH, \n, \r, \t, \" or \\"#)]
pub struct BadEscape;

impl Key {
    /// Bytes stand for themselves, unless double quotes enclose them.
    pub fn parse(text: &[u8]) -> Result<Self, BadEscape> {
        let [b'"', quoted @ .., b'"'] = text else { return Ok(Self(text.to_vec())) };
        let (mut rest, mut key) = (quoted, Vec::new());
        loop {
            let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8).ok_or(BadEscape);
            let (byte, length) = match *rest {
                [] => return Ok(Self(key)),
                [b'\\', b'x', high, low, ..] => (digit(high)? * 16 + digit(low)?, 4),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', b'a', ..] => (7, 2),
                [b'\\', b'b', ..] => (8, 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
                [b'\\', ..] => return Err(BadEscape),
                [byte, ..] => (byte, 1),
            };
            key.push(byte);
            rest = &rest[length..];
        }
    }

    /// At most `most` characters, for where a line must stay short.
    pub fn abridged(&self, most: usize) -> String {
        let text: Vec<char> = self.to_string().chars().collect();
        if text.len() <= most {
            return text.into_iter().collect();
        }
        // Keys of one family differ at the end.
        let tail = most / 3;
        text[..most - tail - 1].iter().chain(&['…']).chain(&text[text.len() - tail..]).collect()
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c == '\'' || c.escape_debug().len() == 1;
        // A spreadsheet would run such a start as a formula.
        let is_bare = |text: &&str| {
            !text.is_empty() && !text.starts_with(['=', '+', '-', '@']) && text.chars().all(|c| c != ' ' && is_plain(c))
        };
        if let Some(text) = str::from_utf8(&self.0).ok().filter(is_bare) {
            return f.write_str(text);
        }
        f.write_char('"')?;
        for part in self.0.utf8_chunks() {
            for c in part.valid().chars() {
                if is_plain(c) {
                    f.write_char(c)?;
                } else {
                    c.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().fmt(f)?;
                }
            }
            part.invalid().escape_ascii().fmt(f)?;
        }
        f.write_char('"')
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// `1.5 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// `1,234,567`.
pub fn number(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 key`, `2,000 keys`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// The two largest units: `3h 20m`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A TTL in milliseconds, if there is one.
pub fn ttl(milliseconds: Option<u64>) -> String {
    milliseconds.map_or_else(|| "none".to_owned(), |left| duration(Duration::from_millis(left)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_keys_are_shown_bare() {
        let keys: [&[u8]; 7] =
            [b"user:1", "caf\u{e9}".as_bytes(), b"", b"a b", b"=1+1", b"\x1b[2J\xff\n", "\u{202e}".as_bytes()];
        let shown =
            ["user:1", "caf\u{e9}", r#""""#, r#""a b""#, r#""=1+1""#, r#""\x1b[2J\xff\n""#, r#""\xe2\x80\xae""#];
        assert_eq!(keys.map(|key| Key::from(key).to_string()), shown);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn any_key_reads_back_from_its_text(key in proptest::string::bytes_regex(r#"(?s-u)(["'\\x0a]|.){0,8}"#).unwrap()) {
            let text = Key(key.clone()).to_string();
            proptest::prop_assert!(!text.contains(char::is_control));
            proptest::prop_assert_eq!(Key::parse(text.as_bytes()), Ok(Key(key)));
        }
    }
}
