//! Sizes of keys, without reading their values.
//!
//! MEMORY USAGE alone shows that most keys are small, and it does not make them look used. Only the others are asked
//! for their type and length.

use bytes::Bytes;

use super::Result;
use super::database::Database;
use super::replies::{is_closed_key, natural, of_its_type};
use super::report::Kind;
use crate::resp::frame;

/// Redis estimates a collection from this many elements. One that has more takes more than `SURELY_SMALL`.
const FIRST_SAMPLES: u64 = 128;
const SURELY_SMALL: u64 = 2048;
/// So that one huge element among small ones is not missed, collections up to this size are measured exactly.
const MOST_SAMPLES: u64 = 5000;
/// A dense HyperLogLog has this length, whatever it counts.
const HYPERLOGLOG_LEN: u64 = 12_304;

pub(super) struct Measured {
    pub key: Bytes,
    /// What it takes in Redis. Where MEMORY is closed, a string's length and otherwise 0.
    pub memory: u64,
    /// Only for keys that might be big.
    pub detail: Option<Detail>,
}

pub(super) struct Detail {
    pub kind: Kind,
    /// Bytes of a string, or elements of a collection.
    pub length: Option<u64>,
}

pub(super) struct Gauge {
    pub has_memory_usage: bool,
    /// Keys that the user's ACL closes.
    pub denied: u64,
    smallest_big_string: u64,
    surely_small: u64,
}

impl Gauge {
    pub async fn new(database: &Database<'_>, smallest_big_string: usize) -> Self {
        let audit = &database.job.settings.audit;
        let absent = database.job.store.namespace.absent();
        let probe = database.link().call(&[b"MEMORY", b"USAGE", absent.as_bytes()]).await;
        // Packed elements take two bytes or more, and Redis's estimate may be low.
        let limits = [smallest_big_string, audit.big_bytes, audit.big_elements / 2].map(|limit| limit as u64);
        Self {
            has_memory_usage: !frame::is_error(&probe) || is_closed_key(&probe),
            denied: 0,
            smallest_big_string: limits[0].min(limits[1]),
            surely_small: limits.into_iter().fold(SURELY_SMALL, u64::min),
        }
    }

    /// Takes no key for small.
    pub async fn exact(database: &Database<'_>) -> Self {
        Self::new(database, 0).await
    }

    /// Leaves out the keys that are gone.
    pub async fn measure(&mut self, database: &Database<'_>, keys: Vec<Bytes>) -> Result<Vec<Measured>> {
        let mut all: Vec<Measured> = keys.into_iter().map(|key| Measured { key, memory: 0, detail: None }).collect();
        let mut suspects = if self.has_memory_usage {
            self.weigh(database, &mut all, FIRST_SAMPLES).await?;
            all.extract_if(.., |it| it.memory > self.surely_small).collect()
        } else {
            std::mem::take(&mut all)
        };
        let types = database.each(&suspects, |wire, it| wire.command(&[b"TYPE", &it.key])).await;
        self.apply(&mut suspects, types, |it, reply| {
            it.detail = Kind::named(reply[1..].trim_ascii_end()).map(|kind| Detail { kind, length: None });
            it.detail.is_some()
        })?;
        let length_command = |it: &Measured| {
            let kind = &it.detail.as_ref()?.kind;
            let is_short = *kind == Kind::String && self.has_memory_usage && it.memory <= self.smallest_big_string;
            kind.length_command().filter(|_| !is_short)
        };
        all.extend(suspects.extract_if(.., |it| length_command(it).is_none()));
        let lengths =
            database.each(&suspects, |wire, it| wire.command(&[length_command(it).unwrap_or_default(), &it.key])).await;
        self.apply(&mut suspects, lengths, |it, reply| {
            if let Some(detail) = &mut it.detail {
                detail.length = natural(reply);
                it.memory = it.memory.max(detail.length.filter(|_| detail.kind == Kind::String).unwrap_or(0));
            }
            true
        })?;
        all.extend(suspects.extract_if(.., |it| !self.has_memory_usage || it.samples() <= FIRST_SAMPLES));
        while !suspects.is_empty() {
            let mut samples = 0;
            let fit = suspects.iter().rev().take_while(|it| {
                samples += it.samples();
                samples <= 2 * MOST_SAMPLES
            });
            let mut batch = suspects.split_off(suspects.len() - fit.count());
            database.job.rest().await?;
            self.weigh(database, &mut batch, MOST_SAMPLES).await?;
            all.append(&mut batch);
        }
        Ok(all)
    }

    async fn weigh(&mut self, database: &Database<'_>, keys: &mut Vec<Measured>, samples: u64) -> Result<()> {
        let samples = samples.to_string();
        let replies = database
            .each(keys, |wire, it| wire.command(&[b"MEMORY", b"USAGE", &it.key, b"SAMPLES", samples.as_bytes()]))
            .await;
        self.apply(keys, replies, |it, reply| natural(reply).map(|memory| it.memory = memory).is_some())
    }

    /// Gives each key its reply, and keeps those for which `take` says so.
    fn apply(
        &mut self,
        keys: &mut Vec<Measured>,
        replies: Vec<Bytes>,
        take: impl Fn(&mut Measured, &[u8]) -> bool,
    ) -> Result<()> {
        for (mut it, reply) in std::mem::replace(keys, Vec::with_capacity(replies.len())).into_iter().zip(replies) {
            if is_closed_key(&reply) {
                self.denied += 1;
            } else if of_its_type(reply)?.is_some_and(|reply| take(&mut it, &reply)) {
                keys.push(it);
            }
        }
        Ok(())
    }
}

impl Measured {
    /// A string's length, if it is known.
    pub fn string_length(&self) -> Option<u64> {
        self.detail.as_ref().filter(|detail| detail.kind == Kind::String)?.length
    }

    pub fn elements(&self) -> Option<u64> {
        self.detail.as_ref().filter(|detail| detail.kind != Kind::String)?.length
    }

    fn samples(&self) -> u64 {
        self.elements().unwrap_or(0).min(MOST_SAMPLES)
    }

    /// Such a string is never split, and never grows. Only a string of just that length has its header read.
    pub async fn is_hyperloglog(&self, database: &Database<'_>) -> bool {
        if self.string_length() != Some(HYPERLOGLOG_LEN) {
            return false;
        }
        frame::bulk(&database.link().call(&[b"GETRANGE", &self.key, b"0", b"3"]).await) == Some(b"HYLL")
    }
}
