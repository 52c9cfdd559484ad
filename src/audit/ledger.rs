//! Reads and tidies a database's ledger, through `store/lua/audit.lua`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;

use super::database::Database;
use super::replies::{natural, naturals, parts};
use super::report::{ChunkedValue, Kind};
use super::{Error, Result};
use crate::format::{Manifest, Tag};
use crate::glob;
use crate::resp::frame;

const SETTLE: &str = "settle_ledger";
/// Between looks at leases.
const RETRY: Duration = Duration::from_millis(500);
/// As in `audit.lua`.
const SHARD_BITS: u32 = 12;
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

    pub fn add(&mut self, value: &Manifest) {
        let Self::Shards(shards, _) = self else { return };
        let parts = (0..value.parts()).filter(|_| value.seal.spread).map(|part| value.tag.of_part(part));
        shards.extend(parts.chain([value.tag]).map(|tag| (tag, (value.id.0 >> (u128::BITS - SHARD_BITS)) as u64)));
        if shards.len() > MOST_TRACED {
            *self = Self::Whole;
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
        manifests.into_iter().filter_map(|(_, manifest)| manifest.ok()).for_each(|it| part.add(&it));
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
                let shard = shard.to_string();
                let args = [shard.as_bytes(), time.as_bytes()];
                let reply = match function {
                    SETTLE => self.chore(tag, function, &args).await?,
                    _ => self.script(tag, function, &args).await?,
                };
                from = natural(frame::elements(&reply).next().ok_or(Error::Unexpected)?);
                take(&reply)?;
            }
        }
        Ok(())
    }

    /// Gives `visit` each chunked value and sliced key in the job's scope.
    pub async fn held_values(&self, mut visit: impl FnMut(ChunkedValue)) -> Result<()> {
        let (db, mut others, mut unmeasured) = (self.number, HashMap::default(), Vec::new());
        let take = |reply: &Bytes| {
            let [_, values] = parts(reply)?;
            for value in frame::elements(values) {
                let [key, mark, ttl, stored, spread] = parts(value)?;
                let Some(key) = frame::bulk(key).filter(|key| self.job.covers(key)) else { continue };
                if let Some(Ok(manifest)) =
                    frame::bulk(mark).and_then(|it| Manifest::decode(it, &self.job.store.namespace))
                {
                    let (bytes, chunks) = (manifest.length as u64, manifest.chunks() as u64);
                    let value = ChunkedValue {
                        stored_bytes: natural(stored).unwrap_or(bytes).min(bytes),
                        compress: manifest.seal.codec.map(|codec| codec.to_string()),
                        spread: natural(spread) == Some(1),
                        ..ChunkedValue::plain(db, key, Kind::String, bytes, chunks, natural(ttl))
                    };
                    // The script cannot see chunks in other slots.
                    if value.spread && value.compress.is_some() {
                        unmeasured.push((value, manifest));
                    } else {
                        visit(value);
                    }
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
        for (value, manifest) in unmeasured {
            visit(ChunkedValue { stored_bytes: self.estimate_parts(&manifest).await?, ..value });
        }
        for it in self.collections(&others.keys().cloned().collect::<Vec<_>>()).await? {
            let Some((kind, sizes)) = Kind::named(it.kind.as_bytes()).zip(it.sizes) else { continue };
            let plain = ChunkedValue::plain(db, &it.key, kind, sizes.bytes, sizes.slices, others[&it.key]);
            visit(ChunkedValue { elements: Some(sizes.members), ..plain });
        }
        Ok(())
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
            self.walk_ledger(part, SETTLE, grace, add).await?;
            let since = *first_walk_ended.get_or_insert_with(Instant::now);
            let waited = began.saturating_duration_since(since);
            let awaits_grace = left.retired > 0 && waited <= grace;
            let awaits_leases = left.in_use == 0 && left.retired + left.uploading > 0 && waited < patience;
            if !awaits_grace && !awaits_leases {
                self.job.note("");
                return Ok(left);
            }
            let until = if awaits_grace { since + grace } else { Instant::now() + RETRY };
            while let Some(left) = until.checked_duration_since(Instant::now()) {
                self.job.pause(left.min(RETRY)).await?;
            }
        }
    }
}
