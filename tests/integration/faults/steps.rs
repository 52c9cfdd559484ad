//! The model: commands on a pair of keys, and what one Redis would answer to each.

use super::hashes::{self, HashStep};
use super::sets::{self, SetStep};
use super::values::{self, MARK, Piece};
use crate::support::*;

const SWAP: &[u8] = b"local a, b = unpack(redis.call('MGET', KEYS[1], KEYS[2])) \
    return a and b and redis.call('MSET', KEYS[1], b, KEYS[2], a)";

/// What a pair of keys holds.
pub type Pair = [Option<Vec<Piece>>; 2];

/// A number names one key of the pair; a command on two keys takes the other as its second.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Get(usize),
    GetRange(usize),
    GetPersist(usize),
    MGet,
    Strlen(usize),
    Set(usize, Piece),
    SetEx(usize, Piece),
    SetNx(usize, Piece),
    GetSet(usize, Piece),
    MSet([Piece; 2]),
    Append(usize, Piece),
    Thaw(usize),
    Del(usize),
    GetDel(usize),
    Rename(usize),
    Copy(usize),
    SwapInScript,
    Flush,
    Hash(usize, HashStep),
    Members(usize, SetStep),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Ok,
    Nil,
    Int(i64),
    Value(Vec<Piece>),
    Many(Vec<Answer>),
}

impl Step {
    pub fn random(rng: &mut Rng) -> Self {
        let (key, piece) = (rng.range(0..2), Piece::new(rng));
        match rng.range(0..28) {
            0..6 => Self::Get(key),
            6 => Self::GetRange(key),
            7 => Self::GetPersist(key),
            8..11 => Self::MGet,
            11 => Self::Strlen(key),
            12..15 => Self::Set(key, piece),
            15 => Self::SetEx(key, piece),
            16 => Self::SetNx(key, piece),
            17 => Self::GetSet(key, piece),
            18..20 => Self::MSet([piece, Piece::new(rng)]),
            20..22 => Self::Append(key, piece),
            22 => Self::Thaw(key),
            23 => Self::Del(key),
            24 => Self::GetDel(key),
            25 => Self::Rename(key),
            26 => Self::Copy(key),
            _ => Self::SwapInScript,
        }
    }

    pub fn name(&self) -> String {
        let name = match self {
            Self::Hash(_, step) => format!("Hash{step:?}"),
            Self::Members(_, step) => format!("Set{step:?}"),
            _ => format!("{self:?}"),
        };
        name.split('(').next().unwrap_or_default().to_owned()
    }

    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Get(_) | Self::GetRange(_) | Self::GetPersist(_) | Self::MGet | Self::Strlen(_))
            || matches!(self, Self::Hash(_, step) if step.only_reads())
            || matches!(self, Self::Members(_, step) if step.only_reads())
    }

    pub fn command(self, keys: &[String; 2]) -> Command {
        match self {
            Self::Get(at) => cmd!("GET", keys[at]),
            Self::GetRange(at) => cmd!("GETRANGE", keys[at], "0 -1"),
            Self::GetPersist(at) => cmd!("GETEX", keys[at], "PERSIST"),
            Self::MGet => cmd!("MGET", keys[0], keys[1]),
            Self::Strlen(at) => cmd!("STRLEN", keys[at]),
            Self::Set(at, piece) => cmd!("SET", keys[at], piece.bytes()),
            Self::SetEx(at, piece) => cmd!("SETEX", keys[at], 86_400, piece.bytes()),
            Self::SetNx(at, piece) => cmd!("SET", keys[at], piece.bytes(), "NX"),
            Self::GetSet(at, piece) => cmd!("SET", keys[at], piece.bytes(), "GET"),
            Self::MSet([first, second]) => cmd!("MSET", keys[0], first.bytes(), keys[1], second.bytes()),
            Self::Append(at, piece) => cmd!("APPEND", keys[at], piece.bytes()),
            Self::Thaw(at) => cmd!("SETRANGE", keys[at], 0, [MARK]),
            Self::Del(at) => cmd!("DEL", keys[at]),
            Self::GetDel(at) => cmd!("GETDEL", keys[at]),
            Self::Rename(at) => cmd!("RENAME", keys[at], keys[1 - at]),
            Self::Copy(at) => cmd!("COPY", keys[at], keys[1 - at], "REPLACE"),
            Self::SwapInScript => cmd!("EVAL", SWAP, 2, keys[0], keys[1]),
            Self::Flush => cmd!("FLUSHDB"),
            Self::Hash(at, step) => step.command(&keys[at], &keys[1 - at]),
            Self::Members(at, step) => step.command(&keys[at], &keys[1 - at]),
        }
    }

    pub fn apply(self, pair: &mut Pair) -> Answer {
        let value = |held: Option<Vec<Piece>>| held.map_or(Answer::Nil, Answer::Value);
        let length = |held: &[Piece]| Answer::Int(held.iter().map(|piece| i64::from(piece.len)).sum());
        match self {
            Self::Get(at) | Self::GetRange(at) | Self::GetPersist(at) => return value(pair[at].clone()),
            Self::Hash(at, step) => return step.apply(at, pair),
            Self::Members(at, step) => return step.apply(at, pair),
            Self::MGet => return Answer::Many(pair.clone().map(value).into()),
            Self::Strlen(at) => return length(pair[at].as_deref().unwrap_or_default()),
            Self::GetSet(at, piece) => return value(pair[at].replace(vec![piece])),
            Self::GetDel(at) => return value(pair[at].take()),
            Self::Del(at) => return Answer::Int(pair[at].take().is_some().into()),
            Self::Thaw(at) => return length(pair[at].get_or_insert_with(|| vec![Piece::BARE])),
            Self::Append(at, piece) => {
                let held = pair[at].get_or_insert_default();
                held.push(piece);
                return length(held);
            }
            Self::Copy(at) => {
                pair[1 - at] = pair[at].clone().or(pair[1 - at].take());
                return Answer::Int(pair[at].is_some().into());
            }
            Self::SetNx(at, _) if pair[at].is_some() => return Answer::Nil,
            Self::Rename(at) if pair[at].is_none() => return Answer::Nil,
            Self::SwapInScript if pair.contains(&None) => return Answer::Nil,
            Self::Set(at, piece) | Self::SetEx(at, piece) | Self::SetNx(at, piece) => pair[at] = Some(vec![piece]),
            Self::MSet(pieces) => *pair = pieces.map(|piece| Some(vec![piece])),
            Self::Rename(at) => pair[1 - at] = pair[at].take(),
            Self::SwapInScript => pair.swap(0, 1),
            Self::Flush => *pair = Pair::default(),
        }
        Answer::Ok
    }

    /// `None` for an error, and for bytes that nobody wrote.
    pub fn understand(self, reply: &Reply) -> Option<Answer> {
        Some(match (self, reply) {
            (Self::Rename(_), _) if reply.is_error("no such key") => Answer::Nil,
            (Self::GetRange(_), Reply::Bulk(bytes)) if bytes.is_empty() => Answer::Nil,
            (Self::Hash(..), Reply::Many(_, items)) => hashes::understand_all(items)?,
            (Self::Members(..), Reply::Many(_, items)) => sets::understand_all(items)?,
            (_, Reply::Status(text)) if text == "OK" => Answer::Ok,
            (_, Reply::Nil(_)) => Answer::Nil,
            (_, Reply::Int(number)) => Answer::Int(*number),
            (_, Reply::Bulk(bytes)) => Answer::Value(values::parse(bytes)?),
            (_, Reply::Many(_, items)) => {
                Answer::Many(items.iter().map(|it| self.understand(it)).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}
