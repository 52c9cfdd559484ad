//! How much collections have grown since they were last measured, as far as the traffic shows. No I/O and no clock.

use foldhash::HashMap;

use super::Place;
use crate::command::Command;

const CAPACITY: usize = 4096;
/// A collection is measured each time it has grown by this part of the limit.
const STEPS_TO_THE_LIMIT: u64 = 10;

/// What one sample says about a collection.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    Added(u64),
    /// A push answers with the list's length.
    Length(u64),
}

#[derive(Default)]
pub(super) struct Growth(HashMap<Place, Signs>);

#[derive(Clone, Copy, Default)]
struct Signs {
    added: u64,
    length: u64,
}

/// `answer` is the reply, if that was a number.
pub(super) fn estimate(command: &Command, arguments: usize, answer: Option<i64>, weight: u32) -> Sign {
    let added = match (command.name, answer.and_then(|number| u64::try_from(number).ok())) {
        ("lpush" | "rpush" | "lpushx" | "rpushx" | "linsert", Some(length)) => return Sign::Length(length),
        ("hset" | "hsetnx" | "sadd" | "smove" | "zadd" | "geoadd", Some(added)) => added,
        ("xadd", _) => 1,
        _ => (arguments as u64 / 2).saturating_sub(1).max(1),
    };
    Sign::Added(added * u64::from(weight))
}

impl Growth {
    pub fn add(&mut self, place: &Place, sign: Sign) {
        if self.0.len() >= CAPACITY {
            let mut all: Vec<u64> = self.0.values().map(|signs| signs.added + signs.length).collect();
            let median = *all.select_nth_unstable(CAPACITY / 2).1;
            self.0.retain(|_, signs| signs.added + signs.length > median);
        }
        let signs = self.0.entry(place.clone()).or_default();
        match sign {
            Sign::Added(count) => signs.added += count,
            Sign::Length(length) => signs.length = length,
        }
    }

    /// The collections that may have passed `limit`, the likeliest first.
    pub fn past(&self, limit: usize) -> Vec<Place> {
        let weight = |signs: &Signs| (signs.added * STEPS_TO_THE_LIMIT).max(signs.length);
        let mut grown: Vec<_> = self.0.iter().filter(|(_, signs)| weight(signs) > limit as u64).collect();
        grown.sort_unstable_by_key(|(_, signs)| std::cmp::Reverse(weight(signs)));
        grown.into_iter().map(|(place, _)| place.clone()).collect()
    }

    pub fn forget(&mut self, place: &Place) {
        self.0.remove(place);
    }
}
