//! Makes one reply of those that several nodes gave.

use bytes::Bytes;

use super::map::Map;
use crate::resp::{Wire, frame};

/// The fields of INFO that are added up. All others are the first node's.
const SUMMED: &str = "used_memory used_memory_rss maxmemory evicted_keys expired_keys keyspace_hits keyspace_misses \
    total_commands_processed instantaneous_ops_per_sec";
/// A cursor holds a primary's place and the map's fingerprint, in this many bits each, below that primary's cursor.
const CURSOR_FIELD: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Merge {
    Same,
    /// One success is enough.
    Any,
    Sum,
    /// Of numbers, or of arrays of them.
    Least,
    Joined,
    /// Arrays, whose elements go back to the places of their keys.
    ByKey,
    Info,
}

impl Merge {
    /// `places` has, for each key of a split request, the number of its part.
    pub fn apply(self, replies: &[Bytes], places: &[usize]) -> Bytes {
        let mut wire = Wire::default();
        let (errors, answers): (Vec<&Bytes>, Vec<&Bytes>) = replies.iter().partition(|it| frame::is_error(it));
        let numbers = || answers.iter().filter_map(|reply| frame::integer(reply));
        match (self, &errors[..], &answers[..]) {
            (Self::Any, _, [answer, ..]) | (Self::Same, [], [answer, ..]) => return (*answer).clone(),
            // Clients ask for it when they connect, and one shard that is down must not keep them from the others.
            (Self::Info, _, [first, ..]) => return info(&answers).unwrap_or_else(|| (*first).clone()),
            (_, [first, ..], _) => {
                return (*errors.iter().find(|it| !it.starts_with(b"-NOTBUSY")).unwrap_or(first)).clone();
            }
            (Self::Least, _, [first, ..]) if first.starts_with(b"*") => {
                let mut arrays: Vec<_> = answers.iter().map(|reply| frame::elements(reply)).collect();
                wire.header(b'*', frame::elements(first).count());
                while let Some(least) = arrays.iter_mut().filter_map(|it| frame::integer(it.next()?)).min() {
                    wire.header(b':', least);
                }
            }
            (Self::Least, ..) => wire.header(b':', numbers().min().unwrap_or(0)),
            (Self::Joined, ..) => {
                let arrays = || answers.iter().filter_map(|reply| frame::header(reply));
                wire.header(b'*', arrays().map(|(count, _)| count).sum::<i64>());
                arrays().for_each(|(_, elements)| wire.put(elements));
            }
            (Self::ByKey, ..) => {
                let mut arrays: Vec<_> = answers.iter().map(|reply| frame::elements(reply)).collect();
                wire.header(b'*', places.len());
                for &part in places {
                    let Some(element) = arrays[part].next() else { return frame::error("ERR morsel: a short reply") };
                    wire.put(element);
                }
            }
            _ => wire.header(b':', numbers().sum::<i64>()),
        }
        wire.into_bytes()
    }
}

fn info(replies: &[&Bytes]) -> Option<Bytes> {
    let texts = replies.iter().map(|reply| Some(String::from_utf8_lossy(frame::bulk(reply)?)));
    let texts: Vec<_> = texts.collect::<Option<_>>()?;
    let fields = || texts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once(':'));
    let values = |name: &str| fields().filter(|field| field.0 == name).map(|field| field.1).collect::<Vec<_>>();
    let is_database = |name: &str| name.strip_prefix("db").is_some_and(|db| db.parse::<u32>().is_ok());
    let mut merged = String::new();
    for line in texts[0].split_inclusive('\n') {
        match line.split_once(':') {
            Some((name, _)) if is_database(name) => {}
            Some((name, _)) if SUMMED.split(' ').any(|summed| summed == name) => {
                let sum: u64 = values(name).iter().filter_map(|value| value.parse::<u64>().ok()).sum();
                merged += &format!("{name}:{sum}\r\n");
            }
            _ => merged += line,
        }
        if line.ends_with("# Keyspace\r\n") {
            let databases: std::collections::BTreeSet<&str> = fields().map(|field| field.0).collect();
            for db in databases.into_iter().filter(|name| is_database(name)) {
                let parts = || values(db).into_iter().flat_map(|value| value.split(','));
                let sum = |name| parts().filter_map(|it| it.strip_prefix(name)?.parse::<u64>().ok()).sum::<u64>();
                merged += &format!("{db}:keys={},expires={},avg_ttl=0\r\n", sum("keys="), sum("expires="));
            }
        }
    }
    Some(format!("{}{}\r\n{merged}\r\n", char::from(replies[0][0]), merged.len()).into())
}

/// The primary to scan, and its own cursor. Once slots have moved, a scan begins again, so that it misses no key.
pub(super) fn split_cursor(cursor: u64, map: &Map) -> (usize, u64) {
    let place = (cursor % (1 << CURSOR_FIELD)) as usize;
    let is_current = place < map.primaries.len() && join_cursor(place, cursor >> (2 * CURSOR_FIELD), map) == cursor;
    if is_current { (place, cursor >> (2 * CURSOR_FIELD)) } else { (0, 0) }
}

pub(super) fn join_cursor(place: usize, cursor: u64, map: &Map) -> u64 {
    // Never zero, which would end the scan.
    let fingerprint = u64::from(map.fingerprint % ((1 << CURSOR_FIELD) - 1)) + 1;
    (cursor << CURSOR_FIELD | fingerprint) << CURSOR_FIELD | place as u64
}

impl Map {
    /// The share of a SCAN that is done at this cursor.
    pub fn scanned(&self, cursor: u64) -> f64 {
        let (place, cursor) = split_cursor(cursor, self);
        (place as f64 + cursor.reverse_bits() as f64 / u64::MAX as f64) / self.primaries.len() as f64
    }
}
