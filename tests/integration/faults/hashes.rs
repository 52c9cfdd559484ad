//! The model for a pair of keys that hold sliced hashes. A hash is a list of pieces, and a piece's id names its field.

use super::steps::{Answer, Pair, Step};
use super::values::{self, Piece};
use crate::support::*;

/// Slices of two fields, so that nearly every write splits or merges one, and HGETALL takes a snapshot.
pub const RULE: &str = "[[rule]]\nmatch = 'hash:*'\nslice = true\nslice_above = 2";
const FIELDS: u32 = 24;

/// Moves a field to the other hash.
const MOVE: &[u8] = b"local value = redis.call('HGET', KEYS[1], ARGV[1]) \
    return value and redis.call('HDEL', KEYS[1], ARGV[1]) + redis.call('HSET', KEYS[2], ARGV[1], value)";

#[derive(Clone, Copy, Debug)]
pub enum HashStep {
    GetAll,
    Get(u32),
    Len,
    Set([Piece; 4]),
    SetOne(Piece),
    Del([u32; 3]),
    DelOne(u32),
    MoveInScript(u32),
}

fn field_of(piece: &Piece) -> u32 {
    piece.id % FIELDS
}

pub fn random(rng: &mut Rng) -> Step {
    let key = rng.range(0..2);
    let fields = [(); 3].map(|()| rng.range(0..FIELDS as usize) as u32);
    // Mostly short, or a hash would take megabytes.
    let piece = |rng: &mut Rng| Piece { len: 20, ..Piece::new(rng) };
    let step = match rng.range(0..46) {
        0 => return Step::Del(key),
        1 => return Step::Rename(key),
        2..4 => return Step::Copy(key),
        4..12 => HashStep::GetAll,
        12..18 => HashStep::Get(fields[0]),
        18..20 => HashStep::Len,
        20..27 => HashStep::Set([(); 4].map(|()| piece(rng))),
        27..31 => HashStep::Set([piece(rng), piece(rng), piece(rng), Piece::new(rng)]),
        31..37 => HashStep::Del(fields),
        37..41 => HashStep::SetOne(piece(rng)),
        41..43 => HashStep::DelOne(fields[0]),
        _ => HashStep::MoveInScript(fields[0]),
    };
    Step::Hash(key, step)
}

impl HashStep {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::GetAll | Self::Get(_) | Self::Len)
    }

    pub fn command(self, key: &str, other: &str) -> Command {
        let name = |field: u32| format!("f{field}");
        match self {
            Self::GetAll => cmd!("HGETALL", key),
            Self::Get(field) => cmd!("HGET", key, name(field)),
            Self::Len => cmd!("HLEN", key),
            Self::Set(pieces) => {
                pieces.iter().fold(cmd!("HSET", key), |all, it| cmd!(all, name(field_of(it)), it.bytes()))
            }
            Self::SetOne(piece) => cmd!("HSET", key, name(field_of(&piece)), piece.bytes()),
            Self::DelOne(field) => cmd!("HDEL", key, name(field)),
            Self::Del(fields) => cmd!("HDEL", key, fields.map(name).join(" ")),
            Self::MoveInScript(field) => cmd!("EVAL", MOVE, 2, key, other, name(field)),
        }
    }

    pub fn apply(self, at: usize, pair: &mut Pair) -> Answer {
        let held = pair[at].as_deref().unwrap_or_default();
        match self {
            Self::GetAll => Answer::Value(held.to_vec()),
            Self::Get(field) => {
                held.iter().find(|it| field_of(it) == field).map_or(Answer::Nil, |it| Answer::Value(vec![*it]))
            }
            Self::Len => Answer::Int(held.len() as i64),
            Self::Set(pieces) => Answer::Int(pieces.into_iter().map(|piece| put(&mut pair[at], piece)).sum()),
            Self::SetOne(piece) => Answer::Int(put(&mut pair[at], piece)),
            Self::DelOne(field) => Answer::Int(take(&mut pair[at], field).is_some().into()),
            Self::Del(fields) => {
                Answer::Int(fields.into_iter().filter_map(|it| take(&mut pair[at], it)).count() as i64)
            }
            Self::MoveInScript(field) => {
                take(&mut pair[at], field).map_or(Answer::Nil, |piece| Answer::Int(1 + put(&mut pair[1 - at], piece)))
            }
        }
    }
}

/// The reply to HGETALL. `None` if a field has another's value, or bytes that nobody wrote.
pub fn understand_all(items: &[Reply]) -> Option<Answer> {
    let piece = |pair: &[Reply]| match values::parse(pair[1].bytes())?[..] {
        [piece] if pair[0].text() == format!("f{}", field_of(&piece)) => Some(piece),
        _ => None,
    };
    let mut pieces = items.chunks(2).map(piece).collect::<Option<Vec<_>>>()?;
    pieces.sort_by_key(field_of);
    Some(Answer::Value(pieces))
}

fn take(hash: &mut Option<Vec<Piece>>, field: u32) -> Option<Piece> {
    let taken = hash.as_mut()?.extract_if(.., |piece| field_of(piece) == field).next();
    hash.take_if(|pieces| pieces.is_empty());
    taken
}

/// Returns 1 if the field is new.
fn put(hash: &mut Option<Vec<Piece>>, piece: Piece) -> i64 {
    let is_new = take(hash, field_of(&piece)).is_none();
    let pieces = hash.get_or_insert_default();
    pieces.push(piece);
    pieces.sort_by_key(field_of);
    is_new.into()
}
