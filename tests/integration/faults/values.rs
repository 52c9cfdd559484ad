//! Values that say which writes made them, so that every byte of a read is checked and the history stays small.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::{KIB, MIB, Rng, json, payload};

/// Starts every piece, so that writing it at offset 0 thaws a value and changes nothing.
pub const MARK: u8 = b'[';
const HEADER_LEN: usize = 10;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    // Some chunks are worth compressing, and some are not.
    (0..16).flat_map(|seed| [json(seed, 192 * KIB), payload(seed, 64 * KIB)]).flatten().collect()
});

/// The bytes of one write. A value is one piece, and those appended to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Piece {
    pub id: u32,
    pub len: u32,
}

impl Piece {
    /// The mark alone, which SETRANGE leaves in a key that did not exist.
    pub const BARE: Self = Self { id: 0, len: 1 };

    /// Native, chunked and sent whole, or streamed.
    pub fn new(rng: &mut Rng) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let lengths = match rng.range(0..20) {
            0..5 => HEADER_LEN..100,
            5..12 => KIB..20 * KIB,
            12..19 => 64 * KIB..200 * KIB,
            _ => MIB..3 * MIB,
        };
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), len: rng.range(lengths) as u32 }
    }

    pub fn bytes(self) -> Vec<u8> {
        [&[MARK, b'#'][..], &self.id.to_be_bytes(), &self.len.to_be_bytes(), self.body().expect("a length")].concat()
    }

    fn body(self) -> Option<&'static [u8]> {
        NOISE[self.id as usize % MIB..].get(..(self.len as usize).checked_sub(HEADER_LEN)?)
    }
}

/// `None` if any byte is not what some write sent.
pub fn parse(mut bytes: &[u8]) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    loop {
        let (piece, rest) = match *bytes {
            [] if !pieces.is_empty() => return Some(pieces),
            [MARK, b'#', a, b, c, d, e, f, g, h, ref rest @ ..] => {
                let piece = Piece { id: u32::from_be_bytes([a, b, c, d]), len: u32::from_be_bytes([e, f, g, h]) };
                (piece, rest.strip_prefix(piece.body()?)?)
            }
            [MARK, ref rest @ ..] if pieces.is_empty() => (Piece::BARE, rest),
            _ => return None,
        };
        pieces.push(piece);
        bytes = rest;
    }
}

#[test]
fn a_part_or_a_mix_of_values_does_not_parse() {
    let [first, second] = [1, 2].map(|id| Piece { id, len: 1000 });
    assert_eq!(parse(&[first.bytes(), second.bytes()].concat()), Some(vec![first, second]));
    assert_eq!(parse(&first.bytes()[..999]), None);
    assert_eq!(parse(&[&first.bytes()[..500], &second.bytes()[500..]].concat()), None);
}
