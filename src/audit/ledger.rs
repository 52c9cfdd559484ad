//! Reads and tidies a database's ledger, through `store/lua/audit.lua`.

use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;

use super::database::{Database, natural, naturals, parts};
use super::report::{ChunkedValue, Kind};
use super::{Error, Result};
use crate::format::{Manifest, Tag};
use crate::resp::frame;

const RETRY: Duration = Duration::from_millis(250);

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

    /// Calls a function that walks a ledger, on each, until it is through. Each reply starts with where to go on.
    pub async fn walk_ledger(
        &self,
        function: &'static str,
        time: Duration,
        mut take: impl FnMut(&Bytes) -> Result<()>,
    ) -> Result<()> {
        let (store, time) = (&self.job.store, time.as_millis().to_string());
        let tags = match store.cluster() {
            Some(_) => store.ledgers(&self.lanes).await.map_err(Error::Redis)?.iter().map(|it| it.place.tag).collect(),
            None => vec![Tag::HOME],
        };
        for tag in tags {
            let mut from = Some(0);
            while let Some(shard) = from {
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
        self.walk_ledger("list_values", Duration::ZERO, take).await?;
        for it in self.collections(&others.keys().cloned().collect::<Vec<_>>()).await? {
            let Some((kind, sizes)) = Kind::named(it.kind.as_bytes()).zip(it.sizes) else { continue };
            let (key, elements, ttl_ms) = (it.key[..].into(), Some(sizes.members), others[&it.key]);
            visit(ChunkedValue { db, key, kind, elements, bytes: sizes.bytes, chunks: sizes.slices, ttl_ms });
        }
        Ok(())
    }

    /// `None` if the key holds another value by now.
    pub async fn examine(&self, key: &[u8], manifest: Manifest) -> Result<Option<Examined>> {
        let (encoded, mut from) = (manifest.encode(&self.job.store.namespace), 0);
        let mut examined = Examined::default();
        while from < manifest.chunks() as u64 {
            self.job.rest().await?;
            let reply =
                self.script(manifest.tag, "examine_value", &[&encoded, key, from.to_string().as_bytes()]).await?;
            let Ok([seen, missing, evictable, recorded, readers]) = naturals(&reply) else { return Ok(None) };
            let missing = examined.missing + missing;
            examined = Examined { missing, is_evictable: evictable == 1, is_recorded: recorded == 1, readers };
            from += seen;
        }
        Ok(Some(examined))
    }

    /// Frees the chunks that no key holds, waiting out their grace, so that it takes no running morsel.
    /// `patience` is how much longer to wait for leases to lapse, if nothing else keeps the ledger.
    pub async fn settle(&self, patience: Duration) -> Result<Left> {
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
            self.walk_ledger("settle_ledger", grace, add).await?;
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
