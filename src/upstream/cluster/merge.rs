//! Makes one reply of those that several nodes gave.

use bytes::Bytes;
use foldhash::HashSet;

use crate::resp::{Wire, frame};

/// The fields of INFO that are added up. All others are the first node's.
const SUMMED: &str = "used_memory used_memory_rss maxmemory evicted_keys expired_keys keyspace_hits keyspace_misses \
    total_commands_processed instantaneous_ops_per_sec";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Merge {
    Same,
    /// One success is enough.
    Any,
    /// These two take numbers, or arrays that differ only in their numbers.
    Sum,
    Least,
    /// Arrays, whose elements are each kept once.
    Union,
    /// Arrays, whose elements go back to the places of their keys.
    ByKey,
    Info,
}

impl Merge {
    /// `places` has, for each key of a split request, the number of its part.
    pub fn outcome(self, replies: &[Bytes], places: &[usize]) -> Bytes {
        let reply = self.apply(replies, places);
        match frame::error_text(&reply) {
            // One node's "was not run" is not true of a write that others ran.
            Some(error) if matches!(self, Self::Same | Self::Sum) && !replies.iter().all(|it| frame::is_error(it)) => {
                frame::error(format_args!("{error} (morsel: that is one shard's answer; others have run their part)"))
            }
            _ => reply,
        }
    }

    /// Writes the sum or the least of the frames, or the first if they are no numbers.
    fn combine(self, frames: &[&[u8]], wire: &mut Wire) {
        let numbers = frames.iter().filter_map(|it| frame::integer(it));
        match numbers.reduce(|a, b| if self == Self::Least { a.min(b) } else { a + b }) {
            Some(number) => wire.header(b':', number),
            None => wire.put(frames.first().unwrap_or(&&b":0\r\n"[..])),
        }
    }

    fn apply(self, replies: &[Bytes], places: &[usize]) -> Bytes {
        let mut wire = Wire::default();
        let (errors, answers): (Vec<&Bytes>, Vec<&Bytes>) = replies.iter().partition(|it| frame::is_error(it));
        match (self, &errors[..], &answers[..]) {
            (Self::Any, _, [answer, ..]) | (Self::Same, [], [answer, ..]) => return (*answer).clone(),
            // Clients ask for it when they connect, and one shard that is down must not keep them from the others.
            (Self::Info, _, [first, ..]) => return info(&answers).unwrap_or_else(|| (*first).clone()),
            (_, [first, ..], _) => {
                return (*errors.iter().find(|it| !it.starts_with(b"-NOTBUSY")).unwrap_or(first)).clone();
            }
            (Self::Sum | Self::Least, _, [first, ..]) if first.starts_with(b"*") => {
                let mut arrays: Vec<_> = answers.iter().map(|reply| frame::elements(reply)).collect();
                let count = frame::elements(first).count();
                wire.header(b'*', count);
                for _ in 0..count {
                    self.combine(&arrays.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>(), &mut wire);
                }
            }
            (Self::Union, ..) => {
                let mut seen = HashSet::default();
                let all: Vec<_> =
                    answers.iter().flat_map(|it| frame::elements(it)).filter(|&it| seen.insert(it)).collect();
                wire.header(b'*', all.len());
                all.into_iter().for_each(|element| wire.put(element));
            }
            (Self::ByKey, ..) => {
                let mut arrays: Vec<_> = answers.iter().map(|reply| frame::elements(reply)).collect();
                wire.header(b'*', places.len());
                for &part in places {
                    let Some(element) = arrays[part].next() else { return frame::error("ERR morsel: a short reply") };
                    wire.put(element);
                }
            }
            _ => self.combine(&answers.iter().map(|reply| &reply[..]).collect::<Vec<_>>(), &mut wire),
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
