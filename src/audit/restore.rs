//! `morsel restore`: turns chunked values back into plain strings, and removes morsel's own keys.
//!
//! A small value is thawed by one script. A larger one streams through morsel; see `store/thaw.rs`.

use std::time::Duration;

use super::conversion::no_room;
use super::database::Database;
use super::ledger::Part;
use super::replies::{natural, parts};
use super::{Error, Event, Job, Outcome, Result};
use crate::format::{Manifest, Unreadable};
use crate::resp::frame;
use crate::store::{Loss, Miss};

/// A little more than the term of a lease, which a killed morsel may have left.
const LEASE_LAPSE: Duration = Duration::from_secs(32);

/// Returns the databases in which morsel's keys have to stay, if the job covers every key.
pub async fn run(job: &Job, dry_run: bool, mut tell: impl FnMut(Event)) -> Result<Vec<u32>> {
    if !dry_run {
        job.require_primary().await?;
        job.require_rights().await?;
    }
    _ = job.store.exchange_rules(false).await;
    let covers_all = job.scope.pattern.as_ref().is_none_or(|pattern| pattern.0 == b"*");
    let mut visited = Vec::new();
    for database in job.databases().await? {
        let mut part = if covers_all { Part::Whole } else { Part::none() };
        let mut tell_of_sliced = |event| {
            part = Part::Whole;
            tell(event);
        };
        let (mut pages, mut is_plain) = (database.strings(), database.join_all(dry_run, &mut tell_of_sliced).await?);
        while let Some(keys) = pages.next().await? {
            for (key, manifest) in database.manifests(keys).await? {
                let outcome = match manifest {
                    Err(unreadable) => Outcome::left(unreadable),
                    Ok(manifest) if dry_run => Outcome::Converted(manifest.length as u64),
                    Ok(_) => database.convert(&key, async || join(&database, &key).await).await?,
                };
                manifest.iter().for_each(|it| part.add(it));
                is_plain &= !matches!(outcome, Outcome::Left(_)) || manifest == Err(Unreadable::Prefix);
                tell(Event { db: database.number, key: key[..].into(), outcome });
            }
        }
        visited.push((database, is_plain, part));
    }
    let mut settled = Vec::new();
    for (database, is_plain, part) in visited.into_iter().filter(|_| !dry_run) {
        let left = database.settle(&part, if covers_all && is_plain { LEASE_LAPSE } else { Duration::ZERO }).await?;
        settled.push((database, is_plain && left.in_use + left.uploading + left.retired == 0));
    }
    // The rules in database 0 serve all the others.
    let keeps_rules = job.scope.db.is_some() || settled.iter().any(|(_, is_empty)| !is_empty);
    let mut kept = Vec::new();
    for (database, is_empty) in settled {
        if covers_all && !(is_empty && remove_own_keys(&database, keeps_rules).await?) {
            kept.push(database.number);
        }
    }
    Ok(kept)
}

async fn join(database: &Database<'_>, key: &[u8]) -> Result<Option<Outcome>> {
    let store = &database.job.store;
    store.wait_for_room().await;
    let reply = database.script(store.tag_of(key), "thaw_if_small", &[key]).await?;
    let Ok([thawed, garbage, manifest]) = parts(&reply) else { return Ok(Some(Outcome::Needless)) };
    let manifest = frame::bulk(manifest).and_then(|it| Manifest::decode(it, &store.namespace)?.ok());
    let manifest = manifest.ok_or(Error::Unexpected)?;
    let converted = Outcome::Converted(manifest.length as u64);
    if natural(thawed) == Some(1) {
        store.note_garbage(manifest.tag.at(database.number), frame::integer(garbage).unwrap_or(0));
        return Ok(Some(converted));
    }
    if database.lacks_room_for(manifest.length).await? {
        return Ok(Some(no_room()));
    }
    let is_redirect =
        |error: &[u8]| ["-MOVED", "-ASK", "-TRYAGAIN", "-EXECABORT"].iter().any(|it| error.starts_with(it.as_bytes()));
    match store.thaw(&database.lanes, key, manifest, async || database.job.rest().await.is_ok()).await {
        Ok(is_thawed) => Ok(is_thawed.then_some(converted)),
        // A slot that moves counts as a write to the key.
        Err(Miss::Refused(error)) if store.cluster().is_some() && is_redirect(&error) => Ok(None),
        Err(Miss::Refused(error)) => Err(error.into()),
        Err(Miss::Chunk) => {
            let is_damaged = store.explain_loss(&database.lanes, key, manifest).await? == Loss::Damaged;
            Ok(is_damaged.then(|| Outcome::left("it is damaged: a chunk is missing; delete or overwrite it")))
        }
    }
}

/// Returns false if a serving morsel has begun a new value.
async fn remove_own_keys(database: &Database<'_>, keeps_rules: bool) -> Result<bool> {
    database.job.note("removing morsel's keys");
    let mut pages = database.own_keys();
    while let Some((_, mut own)) = pages.next_with_own().await? {
        own.retain(|key| !keeps_rules || *key != database.job.store.namespace.rules());
        for batch in own.chunks(200) {
            if database.script_on_own("remove_own_keys", batch).await?.iter().any(|reply| natural(reply) != Some(1)) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
