//! Reads Redis's replies to a job's commands.

use bytes::Bytes;

use super::{Error, Result};
use crate::resp::frame;

/// From a reply that is not the one that was wanted.
impl From<Bytes> for Error {
    fn from(reply: Bytes) -> Self {
        let text = frame::error_text(&reply);
        text.map_or(Self::Unexpected, |text| Self::Redis(text.trim_start_matches("ERR morsel: ").to_owned()))
    }
}

pub(super) fn checked(reply: Bytes) -> Result<Bytes> {
    Ok(frame::checked(reply)?)
}

/// The ACL forbids the key, not the command.
pub(super) fn is_closed_key(reply: &[u8]) -> bool {
    reply.starts_with(b"-NOPERM") && frame::contains(reply, b"to access")
}

/// `None` if the key has been replaced by one of another type.
pub(super) fn of_its_type(reply: Bytes) -> Result<Option<Bytes>> {
    if reply.starts_with(b"-WRONGTYPE") { Ok(None) } else { checked(reply).map(Some) }
}

/// The elements of an array that must have `N`.
pub(super) fn parts<const N: usize>(reply: &[u8]) -> Result<[&[u8]; N]> {
    frame::elements(reply).collect::<Vec<_>>().try_into().map_err(|_| Error::Unexpected)
}

/// `None` for nil or a negative number, which is how Redis says that there is none.
pub(super) fn natural(reply: &[u8]) -> Option<u64> {
    frame::integer(reply)?.try_into().ok()
}

pub(super) fn naturals<const N: usize>(reply: &[u8]) -> Result<[u64; N]> {
    Ok(parts(reply)?.map(|part| natural(part).unwrap_or(0)))
}
