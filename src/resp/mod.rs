//! The Redis protocol as raw bytes: where frames end, and how to write a few. No I/O and no clock.
//!
//! Nothing here builds a tree of values, so what is forwarded is byte for byte what arrived.

pub mod frame;
pub mod info;
mod inline;
mod reply;
mod request;
mod wire;

pub use reply::{MalformedReply, ReplyScanner};
pub use request::{ProtocolError, Request, RequestLimits, RequestScanner, Scanned};
pub use wire::Wire;

/// The protocol version that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn nil(self) -> &'static [u8] {
        match self {
            Self::Resp2 => b"$-1\r\n",
            Self::Resp3 => b"_\r\n",
        }
    }
}

/// Reads an integer as strictly as Redis does: no plus sign, no spaces, no leading zeros.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    if !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    digits.iter().try_fold(0i64, |sum, &digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        sum.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// Reads the usual `123\r\n` at `at` in one pass: its value, and where the line ends.
#[inline(always)]
fn short_length(input: &[u8], at: usize) -> Option<(usize, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *input.get(at..)? {
        [a @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a), at + 3)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a) * 10 + digit(b), at + 4)),
        _ => None,
    }
}
