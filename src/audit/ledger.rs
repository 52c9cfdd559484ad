//! Reads and tidies a database's ledger, through `store/lua/audit.lua`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;

use super::database::{Database, natural, naturals, parts};
use super::report::{ChunkedValue, Kind};
use super::{Error, Result};
use crate::format::{Id, Manifest, Tag};
use crate::glob;
use crate::resp::frame;

const RETRY: Duration = Duration::from_millis(250);
/// As in `audit.lua`.
const SHARD_BITS: u32 = 12;
const CHUNKS_A_STEP: usize = 500;
const VALUES_A_STEP: usize = 50;
/// For more values than this, the whole ledger is walked.
const MOST_TRACED: usize = 1000;

/// How much of the ledgers a job concerns.
pub(super) enum Part {
    Whole,
    /// These shards, which hold what is known of so many keys.
    Shards(BTreeSet<(Tag, u64)>, usize),
}

impl Part {
    pub fn none() -> Self {
        Self::Shards(BTreeSet::new(), 0)
    }

    pub fn add(&mut self, tag: Tag, Id(id): Id) {
        match self {
            Self::Shards(shards, _) if shards.len() < MOST_TRACED => {
                shards.insert((tag, (id >> (u128::BITS - SHARD_BITS)) as u64));
            }
            _ => *self = Self::Whole,
        }
    }

    /// The first of its shards in a ledger, from number `from` on.
    fn next_shard(&self, tag: Tag, from: u64) -> Option<u64> {
        match self {
            Self::Whole => Some(from),
            Self::Shards(shards, _) => shards.range((tag, from)..=(tag, u64::MAX)).next().map(|(_, shard)| *shard),
        }
    }
}

/// The state of one value's chunks.
#[derive(Debug, Default)]
pub(super) struct Examined {
    pub missing: u64,
    pub is_evictable: bool,
    pub is_recorded: bool,
    pub readers: u64,
}

/// The values that are left in a ledger.
#[derive(Default)]
pub(super) struct Left {
    pub in_use: u64,
    pub uploading: u64,
    pub retired: u64,
}

impl Database<'_> {
    pub async fn has_ledger(&self) -> Result<bool> {
        if self.job.store.cluster().is_some() {
            return Ok(true);
        }
        let [totals, shards] = self.job.store.namespace.ledger_roots(Tag::HOME);
        Ok(natural(&self.call(&[b"EXISTS", totals.as_bytes(), shards.as_bytes()]).await?) > Some(0))
    }

    /// Adds to `part` where the values of these keys are recorded.
    pub async fn trace(&self, keys: &[Bytes], part: &mut Part) -> Result<()> {
        let Part::Shards(_, traced) = part else { return Ok(()) };
        *traced += keys.len();
        // The values in a sliced key have ids of their own.
        if *traced > MOST_TRACED || !self.collections(keys).await?.is_empty() {
            *part = Part::Whole;
            return Ok(());
        }
        let manifests = self.manifests(keys.to_vec()).await?;
        manifests.into_iter().filter_map(|(_, manifest)| manifest.ok()).for_each(|it| part.add(it.tag, it.id));
        Ok(())
    }

    /// Calls a function that walks a ledger, on each, until it is through. Each reply starts with where to go on.
    pub async fn walk_ledger(
        &self,
        part: &Part,
        function: &'static str,
        time: Duration,
        mut take: impl FnMut(&Bytes) -> Result<()>,
    ) -> Result<()> {
        let (store, time) = (&self.job.store, time.as_millis().to_string());
        let tags: BTreeSet<Tag> = match part {
            Part::Shards(shards, _) => shards.iter().map(|(tag, _)| *tag).collect(),
            Part::Whole if store.cluster().is_none() => [Tag::HOME].into(),
            Part::Whole => {
                store.ledgers(&self.lanes).await.map_err(Error::Redis)?.iter().map(|it| it.place.tag).collect()
            }
        };
        for tag in tags {
            let mut from = Some(0);
            while let Some(shard) = from.and_then(|from| part.next_shard(tag, from)) {
                self.job.rest().await?;
                let reply = self.script(tag, function, &[shard.to_string().as_bytes(), time.as_bytes()]).await?;
                from = natural(frame::elements(&reply).next().ok_or(Error::Unexpected)?);
                take(&reply)?;
            }
        }
        Ok(())
    }

    /// Gives `visit` each chunked value and sliced key in the job's scope.
    pub async fn held_values(&self, mut visit: impl FnMut(ChunkedValue)) -> Result<()> {
        let (db, mut others) = (self.number, HashMap::default());
        let take = |reply: &Bytes| {
            let [_, values] = parts(reply)?;
            for value in frame::elements(values) {
                let [key, mark, ttl] = parts(value)?;
                let Some(key) = frame::bulk(key).filter(|key| self.job.covers(key)) else { continue };
                if let Some(Ok(manifest)) =
                    frame::bulk(mark).and_then(|it| Manifest::decode(it, &self.job.store.namespace))
                {
                    let (bytes, chunks) = (manifest.length as u64, manifest.chunks() as u64);
                    let (key, kind, ttl_ms) = (key.into(), Kind::String, natural(ttl));
                    visit(ChunkedValue { db, key, kind, elements: None, bytes, chunks, ttl_ms });
                } else if frame::is_nil(mark) {
                    others.insert(Bytes::copy_from_slice(key), natural(ttl));
                }
            }
            Ok(())
        };
        let mut part = Part::Whole;
        if let Some(key) = self.job.scope.pattern.as_ref().and_then(|pattern| glob::literal(&pattern.0)) {
            part = Part::none();
            self.trace(&[key.into()], &mut part).await?;
        }
        self.walk_ledger(&part, "list_values", Duration::ZERO, take).await?;
        for it in self.collections(&others.keys().cloned().collect::<Vec<_>>()).await? {
            let Some((kind, sizes)) = Kind::named(it.kind.as_bytes()).zip(it.sizes) else { continue };
            let (key, elements, ttl_ms) = (it.key[..].into(), Some(sizes.members), others[&it.key]);
            visit(ChunkedValue { db, key, kind, elements, bytes: sizes.bytes, chunks: sizes.slices, ttl_ms });
        }
        Ok(())
    }

    /// Gives `None` for a key that holds another value by now.
    pub async fn examine(&self, values: &[(Bytes, Manifest)]) -> Result<Vec<Option<Examined>>> {
        let mut all: Vec<_> = values.iter().map(|_| Some(Examined::default())).collect();
        let pieces_of = |(at, (_, manifest)): (usize, &(Bytes, Manifest))| {
            let chunks = manifest.chunks();
            (0..chunks).step_by(CHUNKS_A_STEP).map(move |from| (at, from, CHUNKS_A_STEP.min(chunks - from)))
        };
        let mut pieces = values.iter().enumerate().flat_map(pieces_of).peekable();
        while pieces.peek().is_some() {
            let (mut step, mut chunks) = (Vec::new(), 0);
            while chunks < CHUNKS_A_STEP
                && step.len() < VALUES_A_STEP
                && let Some((at, from, count)) = pieces.next()
            {
                let manifest = values[at].1.encode(&self.job.store.namespace);
                step.push((at, manifest, from.to_string(), (from + count).to_string()));
                chunks += count;
            }
            let calls = step.iter().map(|(at, manifest, from, to)| {
                (values[*at].1.tag, [&manifest[..], &values[*at].0, from.as_bytes(), to.as_bytes()])
            });
            self.job.rest().await?;
            for ((at, ..), reply) in step.iter().zip(self.scripts("examine_value", &Vec::from_iter(calls)).await?) {
                all[*at] = all[*at].take().zip(naturals(&reply).ok()).map(|(before, found)| {
                    let [missing, evictable, recorded, readers] = found;
                    let missing = before.missing + missing;
                    Examined { missing, is_evictable: evictable == 1, is_recorded: recorded == 1, readers }
                });
            }
        }
        Ok(all)
    }

    /// Frees the chunks that no key holds, waiting out their grace, so that it takes no running morsel.
    /// `patience` is how much longer to wait for leases to lapse, if nothing else keeps the ledger.
    pub async fn settle(&self, part: &Part, patience: Duration) -> Result<Left> {
        let grace = self.job.settings.storage.grace;
        let mut first_walk_ended = None;
        self.job.note("freeing chunks");
        loop {
            let (mut left, began) = (Left::default(), Instant::now());
            let add = |reply: &Bytes| {
                let [_, in_use, uploading, retired] = naturals(reply)?;
                left.in_use += in_use;
                left.uploading += uploading;
                left.retired += retired;
                Ok(())
            };
            self.walk_ledger(part, "settle_ledger", grace, add).await?;
            let waited = began.saturating_duration_since(*first_walk_ended.get_or_insert_with(Instant::now));
            let awaits_grace = left.retired > 0 && waited <= grace;
            let awaits_leases = left.in_use == 0 && left.retired + left.uploading > 0 && waited < patience;
            if !awaits_grace && !awaits_leases {
                self.job.note("");
                return Ok(left);
            }
            self.job.pause(RETRY).await?;
        }
    }
}
