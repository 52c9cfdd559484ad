//! The model for a pair of keys that hold sliced sets. A member is a piece without bytes, and its id is its name.

use std::collections::BTreeSet;

use super::steps::{Answer, Pair, Step};
use super::values::Piece;
use crate::support::*;

/// Slices of two members, as for hashes.
pub const RULE: &str = "[[rule]]\nmatch = 'set:*'\nslice = true\nslice_above = 2";
const MEMBERS: usize = 24;

/// A command on two keys takes the other key of the pair as its second, and stores in its first.
#[derive(Clone, Copy, Debug)]
pub enum SetStep {
    Members,
    Has(u32),
    Count,
    Union,
    Inter,
    Add([u32; 6]),
    AddOne(u32),
    Remove([u32; 3]),
    RemoveOne(u32),
    Move(u32),
    StoreUnion,
    StoreDiff,
}

pub fn random(rng: &mut Rng) -> Step {
    let key = rng.range(0..2);
    let members @ [first, second, third, ..] = [(); 6].map(|()| rng.range(0..MEMBERS) as u32);
    let step = match rng.range(0..44) {
        0 => return Step::Del(key),
        1 => return Step::Rename(key),
        2 => return Step::Copy(key),
        3..10 => SetStep::Members,
        10..15 => SetStep::Has(first),
        15..17 => SetStep::Count,
        17 => SetStep::Union,
        18 => SetStep::Inter,
        19..26 => SetStep::Add(members),
        26..30 => SetStep::AddOne(first),
        30..34 => SetStep::Remove([first, second, third]),
        34..38 => SetStep::RemoveOne(first),
        38..42 => SetStep::Move(first),
        42 => SetStep::StoreUnion,
        _ => SetStep::StoreDiff,
    };
    Step::Members(key, step)
}

impl SetStep {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Members | Self::Has(_) | Self::Count | Self::Union | Self::Inter)
    }

    pub fn command(self, key: &str, other: &str) -> Command {
        let name = |member: u32| format!("m{member}");
        match self {
            Self::Members => cmd!("SMEMBERS", key),
            Self::Has(member) => cmd!("SISMEMBER", key, name(member)),
            Self::Count => cmd!("SCARD", key),
            Self::Union => cmd!("SUNION", key, other),
            Self::Inter => cmd!("SINTER", key, other),
            Self::Add(members) => cmd!("SADD", key, members.map(name).join(" ")),
            Self::AddOne(member) => cmd!("SADD", key, name(member)),
            Self::Remove(members) => cmd!("SREM", key, members.map(name).join(" ")),
            Self::RemoveOne(member) => cmd!("SREM", key, name(member)),
            Self::Move(member) => cmd!("SMOVE", key, other, name(member)),
            Self::StoreUnion => cmd!("SUNIONSTORE", key, key, other),
            Self::StoreDiff => cmd!("SDIFFSTORE", key, key, other),
        }
    }

    pub fn apply(self, at: usize, pair: &mut Pair) -> Answer {
        let members = |at: usize| pair[at].iter().flatten().map(|piece| piece.id).collect::<BTreeSet<_>>();
        let (mut set, mut other) = (members(at), members(1 - at));
        let number = match self {
            Self::Members => return Answer::Value(pieces(set)),
            Self::Union => return Answer::Value(pieces(&set | &other)),
            Self::Inter => return Answer::Value(pieces(&set & &other)),
            Self::Has(member) => set.contains(&member).into(),
            Self::Count => set.len(),
            Self::Add(members) => members.into_iter().filter(|&member| set.insert(member)).count(),
            Self::AddOne(member) => set.insert(member).into(),
            Self::Remove(members) => members.iter().filter(|member| set.remove(member)).count(),
            Self::RemoveOne(member) => set.remove(&member).into(),
            Self::Move(member) => set.take(&member).map(|member| other.insert(member)).is_some().into(),
            Self::StoreUnion | Self::StoreDiff => {
                set = if matches!(self, Self::StoreUnion) { &set | &other } else { &set - &other };
                set.len()
            }
        };
        [pair[at], pair[1 - at]] = [set, other].map(|set| (!set.is_empty()).then(|| pieces(set)));
        Answer::Int(number as i64)
    }
}

/// A reply that lists members. `None` if one is nothing that anyone wrote; one that comes twice stays twice.
pub fn understand_all(items: &[Reply]) -> Option<Answer> {
    let mut members = items.iter().map(|it| it.text().strip_prefix('m')?.parse().ok()).collect::<Option<Vec<u32>>>()?;
    members.sort_unstable();
    Some(Answer::Value(pieces(members)))
}

fn pieces(members: impl IntoIterator<Item = u32>) -> Vec<Piece> {
    members.into_iter().map(|id| Piece { id, len: 0 }).collect()
}
