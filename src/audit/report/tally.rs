//! Adds keys up into a report, keeping only the worst of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use super::prefixes::Prefixes;
use super::shards::Shards;
use super::{BigKey, BigKeysOfType, Bucket, ChunkedValue, Kind, Limits, Report, Totals};
use crate::audit::Job;
use crate::upstream::Map;

/// Each bucket of the histogram ends at four times the one before.
const FIRST_BUCKET: u64 = 64;

pub struct Tally {
    report: Report,
    began: Instant,
    most_listed: usize,
    prefixes: Prefixes,
    shards: Shards,
    by_type: BTreeMap<Kind, (u64, u64)>,
}

impl Tally {
    /// Lists at most `most_listed` big keys, and as many chunked values. The totals count all.
    pub fn new(job: &Job, most_listed: usize) -> Self {
        let settings = &job.settings;
        let report = Report {
            upstream: settings.upstream.to_string(),
            pattern: job.scope.pattern.clone(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            limits: Limits {
                string: settings.audit.big_string.unwrap_or(settings.storage.chunk_size) as u64,
                elements: settings.audit.big_elements as u64,
                bytes: settings.audit.big_bytes as u64,
            },
            ..Report::default()
        };
        Self {
            report,
            began: Instant::now(),
            most_listed,
            prefixes: Prefixes::default(),
            shards: Shards::default(),
            by_type: BTreeMap::new(),
        }
    }

    pub(in crate::audit) fn count_by_shard(&mut self, map: &Map) {
        self.shards = Shards::new(map);
    }

    pub(in crate::audit) fn add_key(&mut self, key: &[u8], bytes: u64) {
        self.add(key, Totals { keys: 1, bytes, ..Totals::default() });
        let histogram = &mut self.report.histogram;
        while histogram.last().is_none_or(|last| last.up_to < bytes) {
            let up_to = histogram.last().map_or(FIRST_BUCKET, |last| last.up_to.saturating_mul(4));
            histogram.push(Bucket { up_to, keys: 0, bytes: 0 });
        }
        if let Some(bucket) = histogram.iter_mut().find(|bucket| bytes <= bucket.up_to && bytes > 0) {
            bucket.keys += 1;
            bucket.bytes += bytes;
        }
    }

    pub(in crate::audit) fn add_big(&mut self, big: BigKey) {
        let bytes = big.facts.bytes.unwrap_or(0);
        self.add(&big.facts.key.0, Totals { big_keys: 1, big_bytes: bytes, ..Totals::default() });
        let of_type = self.by_type.entry(big.facts.kind.clone()).or_default();
        *of_type = (of_type.0 + 1, of_type.1 + bytes);
        self.report.big_keys.push(big);
        if self.report.big_keys.len() > self.most_listed.saturating_mul(2) {
            self.shorten_big_keys();
        }
    }

    pub(in crate::audit) fn add_chunked(&mut self, value: ChunkedValue) {
        let (key, totals) = (&value.key.0, Totals { bytes: value.stored_bytes, ..Totals::default() });
        if value.spread {
            self.report.totals.add(totals);
            self.prefixes.add(key, totals);
            self.shards.add_spread(key, value.chunks, totals.bytes);
        } else {
            self.add(key, totals);
        }
        let chunked = &mut self.report.chunked;
        chunked.count += 1;
        chunked.bytes += value.bytes;
        chunked.values.push(value);
        if chunked.values.len() > self.most_listed.saturating_mul(2) {
            self.shorten_chunked();
        }
    }

    pub(in crate::audit) fn note(&mut self, note: &str) {
        if !self.report.notes.iter().any(|known| known == note) {
            self.report.notes.push(note.to_owned());
        }
    }

    pub(in crate::audit) fn complete(&mut self) {
        self.report.complete = true;
    }

    pub fn finish(mut self) -> Report {
        self.shorten_big_keys();
        self.shorten_chunked();
        if !self.report.complete {
            self.note("The scan was interrupted, so this covers only some of the keys.");
        }
        let by_type = self.by_type.into_iter().map(|(kind, (keys, bytes))| BigKeysOfType { kind, keys, bytes });
        Report {
            seconds: self.began.elapsed().as_millis() as f64 / 1000.0,
            prefixes: self.prefixes.finish(),
            shards: self.shards.all,
            big_keys_by_type: by_type.collect(),
            ..self.report
        }
    }

    fn add(&mut self, key: &[u8], totals: Totals) {
        self.report.totals.add(totals);
        self.prefixes.add(key, totals);
        self.shards.add(key, totals.keys, totals.bytes);
    }

    fn shorten_big_keys(&mut self) {
        let keys = &mut self.report.big_keys;
        // SCAN repeats keys while Redis shrinks its table.
        keys.sort_by(|a, b| (a.facts.db, &a.facts.key).cmp(&(b.facts.db, &b.facts.key)));
        keys.dedup_by(|a, b| (a.facts.db, &a.facts.key) == (b.facts.db, &b.facts.key));
        keys.sort_by_key(|big| Reverse((big.severity, big.facts.bytes, big.facts.elements)));
        keys.truncate(self.most_listed);
    }

    fn shorten_chunked(&mut self) {
        let values = &mut self.report.chunked.values;
        values.sort_by(|a, b| (Reverse(a.bytes), a.db, &a.key).cmp(&(Reverse(b.bytes), b.db, &b.key)));
        values.truncate(self.most_listed);
    }
}
