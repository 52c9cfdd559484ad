//! RESP2 and RESP3 replies. Parsing is strict and loses nothing, so equal replies were equal bytes.

use std::fmt;
use std::io::{self, BufRead};

use super::command::abridge;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Status(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    /// `$-1`, `*-1` or `_`, by its first byte.
    Nil(char),
    /// An array, set, push or map (keys and values in turn), by its first byte.
    Many(char, Vec<Reply>),
    /// A double, boolean, big number, verbatim string or blob error, by its first byte.
    Other(char, Vec<u8>),
}

impl Reply {
    pub fn ok() -> Self {
        Self::status("OK")
    }

    pub fn status(text: &str) -> Self {
        Self::Status(text.to_owned())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub fn array(items: impl IntoIterator<Item = Reply>) -> Self {
        Self::Many('*', items.into_iter().collect())
    }

    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        from.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, format!("not RESP: {}", abridge(&line)));
        let [kind, body @ .., b'\r', b'\n'] = line.as_slice() else { return Err(malformed()) };
        // One char a byte, because an error may quote bytes that are not UTF-8.
        let text: String = body.iter().copied().map(char::from).collect();
        let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
        Ok(match (char::from(*kind), number) {
            ('+', _) => Self::Status(text),
            ('-', _) => Self::Error(text),
            (':', Some(number)) => Self::Int(number),
            (kind @ ('$' | '*'), Some(-1)) => Self::Nil(kind),
            ('_', _) if body.is_empty() => Self::Nil('_'),
            (kind @ (',' | '#' | '('), _) => Self::Other(kind, body.to_vec()),
            (kind @ ('$' | '=' | '!'), Some(len @ 0..)) => {
                let mut bytes = vec![0; len as usize + 2];
                from.read_exact(&mut bytes)?;
                if bytes.split_off(len as usize) != b"\r\n" {
                    return Err(malformed());
                }
                if kind == '$' { Self::Bulk(bytes) } else { Self::Other(kind, bytes) }
            }
            (kind @ ('*' | '~' | '>' | '%'), Some(len @ 0..)) => {
                let count = if kind == '%' { 2 * len } else { len };
                Self::Many(kind, (0..count).map(|_| Self::read(from)).collect::<io::Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil(_))
    }

    pub fn is_push(&self) -> bool {
        matches!(self, Self::Many('>', _))
    }

    /// Whether this is an error whose text contains `part`.
    pub fn is_error(&self, part: &str) -> bool {
        matches!(self, Self::Error(text) if text.contains(part))
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        let Self::Int(number) = self else { panic!("expected an integer, got {self:?}") };
        *number
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Status(text) => text.as_bytes(),
            Self::Other('=', bytes) => &bytes["txt:".len()..],
            _ => panic!("expected a string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        let Self::Many(_, items) = self else { panic!("expected an aggregate, got {self:?}") };
        items
    }

    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    /// The value after `name` in a map, or in the flat array that stands for one in RESP2.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Reply {
        let pair = self.items().chunks(2).find(|pair| pair[0].bytes() == name.as_bytes());
        let Some([_, value]) = pair else { panic!("no field {name} in {self:?}") };
        value
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(text) => write!(f, "+{text}"),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Int(number) => write!(f, ":{number}"),
            Self::Bulk(bytes) => write!(f, "${}", abridge(bytes)),
            Self::Nil(kind) => write!(f, "{kind}nil"),
            Self::Many(kind, items) if items.len() > 40 => write!(f, "{kind}{:?} of {}", &items[..40], items.len()),
            Self::Many(kind, items) => write!(f, "{kind}{items:?}"),
            Self::Other(kind, bytes) => write!(f, "{kind}{}", abridge(bytes)),
        }
    }
}
