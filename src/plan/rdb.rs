//! Just enough of DUMP's format to tell how long a restored string will be.

use bytes::Buf;

const STRING_TYPE: u8 = 0;
const COMPRESSED: u8 = 0xC3;

/// `None` if the payload is no string, or is a number.
pub fn string_length(payload: &[u8]) -> Option<usize> {
    match payload {
        [STRING_TYPE, COMPRESSED, lengths @ ..] => {
            let mut rest = lengths;
            length(&mut rest)?;
            length(&mut rest)
        }
        [STRING_TYPE, rest @ ..] => length(&mut &*rest),
        _ => None,
    }
}

fn length(input: &mut &[u8]) -> Option<usize> {
    match input.try_get_u8().ok()? {
        short @ 0..0x40 => Some(short.into()),
        high @ 0x40..0x80 => Some(usize::from(high & 0x3F) << 8 | usize::from(input.try_get_u8().ok()?)),
        0x80 => input.try_get_u32().ok()?.try_into().ok(),
        0x81 => input.try_get_u64().ok()?.try_into().ok(),
        _ => None,
    }
}
