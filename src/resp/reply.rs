//! Finds where replies end, in RESP2 and RESP3, resuming where the last read ended.

use super::{integer, short_length};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server's reply is not RESP")]
pub struct MalformedReply;

/// Nesting costs nothing: only the number of values still owed matters.
#[derive(Debug, Default)]
pub struct ReplyScanner {
    owed: u64,
    payload_left: usize,
}

impl ReplyScanner {
    /// Scans bytes that it has not consumed before. Returns how many it consumed, and whether they end a reply.
    #[inline]
    pub fn scan(&mut self, input: &[u8]) -> Result<(usize, bool), MalformedReply> {
        let mut at = 0;
        if self.owed == 0 && self.payload_left == 0 {
            self.owed = 1;
        }
        loop {
            let skipped = self.payload_left.min(input.len() - at);
            at += skipped;
            self.payload_left -= skipped;
            if self.payload_left > 0 || self.owed == 0 {
                return Ok((at, self.payload_left == 0));
            }
            let Some(&kind) = input.get(at) else { return Ok((at, false)) };
            let (number, end) = match short_length(input, at + 1) {
                Some((number, end)) => (Some(number as i64), end),
                None if input[at..].starts_with(b"+OK\r\n") => (None, at + 5),
                None => match memchr::memchr(b'\n', &input[at..]) {
                    None => return Ok((at, false)),
                    Some(0 | 1) => return Err(MalformedReply),
                    Some(offset) => (integer(&input[at + 1..at + offset - 1]), at + offset + 1),
                },
            };
            at = end;
            let children = match (kind, number) {
                (b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(', _) | (b'$' | b'*', Some(-1)) => 0,
                (b'$' | b'=' | b'!', Some(size @ 0..)) => {
                    self.payload_left = (size as usize).saturating_add(2);
                    0
                }
                (b'*' | b'~' | b'>', Some(count @ 0..)) => count as u64,
                (b'%', Some(count @ 0..)) => count as u64 * 2,
                // An attribute belongs to the value that follows it.
                (b'|', Some(count @ 0..)) => count as u64 * 2 + 1,
                _ => return Err(MalformedReply),
            };
            self.owed = (self.owed - 1).checked_add(children).ok_or(MalformedReply)?;
        }
    }
}
