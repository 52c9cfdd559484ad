//! `morsel scan`: finds the big keys.

use bytes::Bytes;

use super::database::Database;
use super::measure::{Gauge, Measured};
use super::replies::{checked, natural};
use super::report::{BigKey, Facts, Tally};
use super::{Error, Job, Result};
use crate::text::{self, Key};

/// Adds to `tally` as it goes, so that an interrupted scan has something to show.
pub async fn run(job: &Job, tally: &mut Tally) -> Result<()> {
    let databases = job.databases().await?;
    if let Some(map) = job.store.cluster().and_then(|cluster| cluster.known_map()) {
        tally.count_by_shard(&map);
    }
    let lazy_expiry = expires_lazily(job).await;
    let mut denied = 0;
    for database in databases {
        let mut gauge = Gauge::new(&database, job.settings.smallest_big_string()).await;
        if !gauge.has_memory_usage {
            tally.note("MEMORY USAGE is closed here, so collections are judged by their elements alone.");
        }
        let mut pages = database.keys();
        while let Some(keys) = pages.next().await? {
            let measured = gauge.measure(&database, keys).await?;
            measured.iter().for_each(|it| tally.add_key(&it.key, it.memory));
            big_among(&database, measured, lazy_expiry).await?.into_iter().for_each(|big| tally.add_big(big));
        }
        denied += gauge.denied;
        match list_chunked(&database, tally).await {
            Err(Error::Redis(error)) if error.contains("NOPERM") || error.contains("unknown command") => {
                tally.note("Chunked values are not listed: that takes EVAL, and the right to read morsel's keys.");
            }
            listed => listed?,
        }
    }
    if denied > 0 {
        tally.note(&format!("This leaves out {} that the user's ACL closes.", text::count(denied, "key")));
    }
    tally.complete();
    Ok(())
}

/// The big ones among a few keys of one database.
pub async fn look_at(job: &Job, db: u32, keys: Vec<Bytes>) -> Result<Vec<BigKey>> {
    let database = Database::shared(job, db);
    let measured = Gauge::new(&database, job.settings.smallest_big_string()).await.measure(&database, keys).await?;
    let has_collection = measured.iter().any(|it| it.elements().is_some());
    big_among(&database, measured, has_collection && expires_lazily(job).await).await
}

/// Where CONFIG is closed, this assumes Redis's default.
pub(super) async fn expires_lazily(job: &Job) -> bool {
    super::job::config(&job.store.own(0), "lazyfree-lazy-expire").await.is_some_and(|value| value == "yes")
}

pub(super) async fn big_among(database: &Database<'_>, keys: Vec<Measured>, lazy_expiry: bool) -> Result<Vec<BigKey>> {
    let settings = &database.job.settings;
    let mut big = Vec::new();
    for it in keys {
        let Some(detail) = &it.detail else { continue };
        let (elements, bytes) = (it.elements(), it.string_length().unwrap_or(it.memory));
        let is_big = it.string_length() > Some(settings.big_string_for(&it.key) as u64)
            || elements > Some(settings.audit.big_elements as u64)
            || bytes > settings.audit.big_bytes as u64;
        if is_big && !it.is_hyperloglog(database).await {
            let (db, key, kind) = (database.number, Key::from(&it.key[..]), detail.kind.clone());
            big.push(Facts { db, key, kind, elements, bytes: Some(bytes).filter(|&bytes| bytes > 0), ttl_ms: None });
        }
    }
    let ttls = database.each(&big, |wire, facts| wire.command(&[b"PTTL", &facts.key.0])).await;
    let judge =
        |(facts, ttl)| Ok(BigKey::judge(Facts { ttl_ms: natural(&checked(ttl)?), ..facts }, settings, lazy_expiry));
    big.into_iter().zip(ttls).map(judge).collect()
}

async fn list_chunked(database: &Database<'_>, tally: &mut Tally) -> Result<()> {
    if !database.has_ledger().await? {
        return Ok(());
    }
    database.held_values(|value| tally.add_chunked(value)).await
}
