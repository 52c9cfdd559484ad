//! Looks into one whole reply without copying it.

use bytes::{Buf, Bytes};

use super::ReplyScanner;

pub const OK: &[u8] = b"+OK\r\n";
pub const QUEUED: &[u8] = b"+QUEUED\r\n";
/// A request that no server knows. Within a transaction, it makes EXEC run nothing.
pub const SPOILER: &[u8] = b"*1\r\n$14\r\nMORSEL-REFUSED\r\n";

/// An error reply. Line breaks in `text` would end it early, so they become spaces, as in Redis.
pub fn error(text: impl std::fmt::Display) -> Bytes {
    format!("-{}\r\n", text.to_string().replace(['\r', '\n'], " ")).into()
}

pub fn is_error(frame: &[u8]) -> bool {
    frame.first() == Some(&b'-')
}

pub fn is_push(frame: &[u8]) -> bool {
    frame.first() == Some(&b'>')
}

pub fn is_nil(frame: &[u8]) -> bool {
    matches!(frame, b"$-1\r\n" | b"*-1\r\n" | b"_\r\n")
}

/// The text of an error reply.
pub fn error_text(frame: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(frame.strip_prefix(b"-")?.trim_ascii_end()).into_owned())
}

/// The number in the first line, and what follows that line.
pub fn header(frame: &[u8]) -> Option<(i64, &[u8])> {
    let end = memchr::memchr(b'\n', frame)?;
    Some((super::integer(frame.get(1..end.checked_sub(1)?)?)?, &frame[end + 1..]))
}

pub fn integer(frame: &[u8]) -> Option<i64> {
    frame.starts_with(b":").then(|| header(frame))?.map(|(number, _)| number)
}

/// The payload of a bulk or verbatim string.
pub fn bulk(frame: &[u8]) -> Option<&[u8]> {
    let (size, rest) = matches!(frame.first(), Some(b'$' | b'=')).then(|| header(frame))??;
    rest.get(..usize::try_from(size).ok()?)
}

/// The elements of an array, set or push, or a map's keys and values. Other replies have none.
pub fn elements(frame: &[u8]) -> impl Iterator<Item = &[u8]> {
    let aggregate = matches!(frame.first(), Some(b'*' | b'~' | b'>' | b'%'));
    sequence(aggregate.then(|| header(frame)).flatten().map_or(&[][..], |(_, rest)| rest))
}

/// Returns what precedes `element`, which must lie within `rest`, and leaves what follows it in `rest`.
pub fn cut_out(rest: &mut Bytes, element: &[u8]) -> Bytes {
    let place = rest.subslice_range(element).expect("an element of this reply");
    let before = rest.split_to(place.start);
    rest.advance(element.len());
    before
}

/// The value under `name` in a map, or in an array of names and values.
pub fn field<'a>(map: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let mut elements = elements(map);
    std::iter::from_fn(|| elements.next().zip(elements.next())).find(|(key, _)| bulk(key) == Some(name)).map(|it| it.1)
}

/// Whole frames that follow one another.
pub fn sequence(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (size, true) = ReplyScanner::default().scan(rest).ok()? else { return None };
        rest.split_off(..size)
    })
}

/// The arguments of a request that is known to be well formed.
pub fn arguments(request: &Bytes) -> Vec<Bytes> {
    elements(request).filter_map(bulk).map(|arg| request.slice_ref(arg)).collect()
}

pub fn contains(frame: &[u8], needle: &[u8]) -> bool {
    memchr::memmem::find(frame, needle).is_some()
}

/// A whole reply, with an error reply as the error.
pub fn checked(reply: Bytes) -> Result<Bytes, Bytes> {
    if is_error(&reply) { Err(reply) } else { Ok(reply) }
}

/// The same, and for a list such as EXEC's, its first error.
pub fn checked_all(reply: Bytes) -> Result<Bytes, Bytes> {
    let error = elements(&reply).find(|it| is_error(it)).map(|it| reply.slice_ref(it));
    error.map_or_else(|| checked(reply), Err)
}
