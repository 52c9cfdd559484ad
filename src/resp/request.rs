//! Finds the arguments of clients' requests, resuming where the last read ended.

use std::ops::Range;

use bytes::Bytes;

use super::{Wire, inline, integer, short_length};

/// Redis's own bound on an inline command or a length line.
const LINE_LIMIT: usize = 64 * 1024;

/// What a client did wrong. The texts are Redis's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    LongInline,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    LongCount,
    #[error("invalid multibulk length")]
    BadCount,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("too big bulk count string")]
    LongLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("invalid bulk length")]
    BadLength,
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
}

#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub argument_size: usize,
    /// Until then, Redis's tight limits for strangers apply.
    pub admitted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Scanned {
    /// A whole request of this many bytes. It may have no arguments, and then gets no reply.
    Whole(usize),
    /// An inline request of this many bytes, and the same request in the usual form.
    Inline(usize, Bytes),
    /// More input is needed: if known, the payload that is arriving.
    Partial(Option<Range<usize>>),
}

/// A whole request, borrowed from the buffer in which it arrived.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub raw: &'a [u8],
    pub spans: &'a [Range<usize>],
}

/// Positions are counted from the start of the request, which the caller keeps at the start of `input`.
#[derive(Debug, Default)]
pub struct RequestScanner {
    spans: Vec<Range<usize>>,
    /// Arguments still to come.
    left: usize,
    at: usize,
}

impl RequestScanner {
    /// The arguments that have arrived whole.
    #[inline]
    pub fn spans(&self) -> &[Range<usize>] {
        &self.spans
    }

    pub fn arguments_left(&self) -> usize {
        self.left
    }

    /// Forgets what was scanned, which the caller has taken out of the buffer. With `and_next`, the caller has
    /// taken the argument that was arriving too.
    pub fn restart(&mut self, and_next: bool) {
        self.spans.clear();
        self.at = 0;
        self.left -= usize::from(and_next);
    }

    /// Like Redis, this takes any byte for the line feed that ends a line or a payload. It puts the right bytes there,
    /// so that a stricter server has no reason to close a connection that others share.
    #[inline]
    pub fn scan(&mut self, input: &mut [u8], limits: RequestLimits) -> Result<Scanned, ProtocolError> {
        if self.left == 0 {
            self.restart(false);
            match input.first() {
                None => return Ok(Scanned::Partial(None)),
                Some(b'*') => {}
                Some(_) => return scan_inline(input),
            }
            let Some((count, end)) = length(input, 1, ProtocolError::LongCount, ProtocolError::BadCount)? else {
                return Ok(Scanned::Partial(None));
            };
            match count {
                0x8000_0000.. => return Err(ProtocolError::BadCount),
                11.. if !limits.admitted => return Err(ProtocolError::UnauthenticatedCount),
                _ => (self.left, self.at) = (count.max(0) as usize, end),
            }
        }
        while self.left > 0 {
            match input.get(self.at) {
                Some(b'$') => {}
                Some(&other) if line_end(input, self.at, ProtocolError::LongLength)?.is_some() => {
                    return Err(ProtocolError::NotBulk(other));
                }
                _ => return Ok(Scanned::Partial(None)),
            }
            let Some((size, start)) = length(input, self.at + 1, ProtocolError::LongLength, ProtocolError::BadLength)?
            else {
                return Ok(Scanned::Partial(None));
            };
            let end = match usize::try_from(size) {
                Ok(size) if size > limits.argument_size => return Err(ProtocolError::BadLength),
                Ok(16385..) if !limits.admitted => return Err(ProtocolError::UnauthenticatedLength),
                Ok(size) => start + size,
                Err(_) => return Err(ProtocolError::BadLength),
            };
            let Some(ending) = input.get_mut(end..end + 2) else {
                return Ok(Scanned::Partial(Some(start..end)));
            };
            ending.copy_from_slice(b"\r\n");
            self.spans.push(start..end);
            self.at = end + 2;
            self.left -= 1;
        }
        Ok(Scanned::Whole(self.at))
    }
}

#[inline(always)]
fn length(
    input: &mut [u8],
    at: usize,
    too_long: ProtocolError,
    invalid: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    if let Some((value, end)) = short_length(input, at) {
        return Ok(Some((value as i64, end)));
    }
    let Some(end) = line_end(input, at, too_long)? else { return Ok(None) };
    input[end + 1] = b'\n';
    Ok(Some((integer(&input[at..end]).ok_or(invalid)?, end + 2)))
}

/// Where the carriage return is, once a byte has followed it.
fn line_end(input: &[u8], at: usize, too_long: ProtocolError) -> Result<Option<usize>, ProtocolError> {
    match memchr::memchr(b'\r', &input[at..]) {
        Some(offset) => Ok((at + offset + 1 < input.len()).then_some(at + offset)),
        None if input.len() - at > LINE_LIMIT => Err(too_long),
        None => Ok(None),
    }
}

fn scan_inline(input: &[u8]) -> Result<Scanned, ProtocolError> {
    // Redis looks for the line's end as C does, so a NUL hides it.
    let Some(end) = memchr::memchr2(b'\n', 0, input).filter(|&end| input[end] == b'\n') else {
        return if input.len() > LINE_LIMIT { Err(ProtocolError::LongInline) } else { Ok(Scanned::Partial(None)) };
    };
    let words = inline::split(&input[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
    let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
    Ok(Scanned::Inline(end + 1, Wire::of(&words).into_bytes()))
}
