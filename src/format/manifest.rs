//! The short string that stands in a client's key for a chunked value.

use bytes::{Buf, BufMut};

use super::{Codec, MOST_PARTS, Namespace, Tag};

pub const MANIFEST_LEN: usize = 56;
/// No UTF-8 text starts with 0xF5.
pub const MAGIC: &[u8; 8] = b"\xF5morsel\0";
/// Format version 1, and a string.
const FORM: [u8; 2] = [1, 0];
const CHECKED_LEN: usize = 48;

/// Names one stored value. It is random, and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u128);

impl Id {
    /// From hex, as scripts give it.
    pub fn parse(hex: &[u8]) -> Option<Self> {
        u128::from_str_radix(str::from_utf8(hex).ok()?, 16).ok().map(Self)
    }
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manifest {
    pub id: Id,
    pub tag: Tag,
    pub length: usize,
    /// The length of every chunk but the last.
    pub stride: usize,
    pub seal: Seal,
}

/// What keeps a script from simply reading the chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seal {
    pub codec: Option<Codec>,
    /// The chunks are in parts in other slots, until they are gathered.
    pub spread: bool,
}

impl Seal {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    fn decode(codec: u8, flags: u8) -> Option<Self> {
        let codec = if codec == 0 { None } else { Some(Codec::numbered(codec)?) };
        (flags <= 1).then_some(Self { codec, spread: flags == 1 })
    }
}

/// A true manifest whose chunks this morsel cannot find or understand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("this value was stored in a format that only a newer morsel reads")]
    Format,
    #[error("this value was stored under another storage.prefix")]
    Prefix,
}

#[inline]
pub fn is_manifest(bytes: &[u8]) -> bool {
    bytes.len() == MANIFEST_LEN && bytes.starts_with(MAGIC) && bytes[CHECKED_LEN..] == check::<8>(&bytes[..CHECKED_LEN])
}

/// SHA-1 in hex, because that is the one digest that Redis gives to Lua.
pub(super) fn check<const DIGITS: usize>(bytes: &[u8]) -> [u8; DIGITS] {
    let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
    std::array::from_fn(|at| b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)])
}

impl Manifest {
    pub fn chunks(&self) -> usize {
        self.length.div_ceil(self.stride)
    }

    pub fn chunk_length(&self, index: usize) -> usize {
        self.stride.min(self.length - index * self.stride)
    }

    /// Of a spread value. Chunk `i` is chunk `i / MOST_PARTS` of part `i % MOST_PARTS`.
    pub fn parts(&self) -> usize {
        self.chunks().min(MOST_PARTS)
    }

    pub fn encode(&self, namespace: &Namespace) -> [u8; MANIFEST_LEN] {
        let mut bytes = [0; MANIFEST_LEN];
        let mut rest = &mut bytes[..];
        rest.put_slice(MAGIC);
        rest.put_slice(&FORM);
        rest.put_slice(&[self.seal.codec.map_or(0, |codec| codec as u8), self.seal.spread.into()]);
        rest.put_u128(self.id.0);
        rest.put_slice(self.tag.as_bytes());
        rest.put_slice(namespace.check());
        rest.put_u64(self.length as u64);
        rest.put_u32(self.stride as u32);
        let check: [u8; MANIFEST_LEN - CHECKED_LEN] = check(&bytes[..CHECKED_LEN]);
        bytes[CHECKED_LEN..].copy_from_slice(&check);
        bytes
    }

    /// `None` for an ordinary value.
    pub fn decode(bytes: &[u8], namespace: &Namespace) -> Option<Result<Self, Unreadable>> {
        let mut rest = is_manifest(bytes).then(|| &bytes[MAGIC.len()..])?;
        let (form, seal) = (rest.get_u16().to_be_bytes(), Seal::decode(rest.get_u8(), rest.get_u8()));
        let (id, stamp) = (Id(rest.get_u128()), rest.get_u64().to_be_bytes());
        let (length, stride) = (rest.get_u64() as usize, rest.get_u32() as usize);
        let Some(seal) = seal.filter(|_| form == FORM && stride > 0) else { return Some(Err(Unreadable::Format)) };
        let tag = Tag::parse(&stamp[..4]).filter(|_| stamp.ends_with(namespace.check()));
        Some(tag.map(|tag| Self { id, tag, length, stride, seal }).ok_or(Unreadable::Prefix))
    }
}
