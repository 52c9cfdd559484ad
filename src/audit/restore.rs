//! `morsel restore`: turns chunked values back into plain strings, and removes morsel's own keys.
//!
//! A small value is thawed by one script. A larger one streams through morsel into a single SET, under WATCH. Redis
//! reads such a request piece by piece and keeps the buffer as the string, so no command has to copy it.

use std::time::Duration;

use bytes::Bytes;

use super::conversion::{executed, no_room};
use super::database::Database;
use super::ledger::Part;
use super::replies::{checked, natural, parts};
use super::{Error, Event, Job, Outcome, Result};
use crate::format::{Manifest, Unreadable};
use crate::resp::{Protocol, Wire, frame};
use crate::store::{Download, Loss, Miss, Snapshot};
use crate::upstream::Replies;

/// A little more than the term of a lease, which a killed morsel may have left.
const LEASE_LAPSE: Duration = Duration::from_secs(32);
const MOST_UNSENT: usize = 1 << 20;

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
    let reply = database.watch_and_run("thaw_if_small", key).await?;
    let Ok([thawed, garbage, manifest]) = parts(&reply) else { return Ok(Some(Outcome::Needless)) };
    let manifest = frame::bulk(manifest).and_then(|it| Manifest::decode(it, &store.namespace)?.ok());
    let manifest = manifest.ok_or(Error::Unexpected)?;
    let converted = |garbage: &[u8]| {
        store.note_garbage(manifest.tag.at(database.number), frame::integer(garbage).unwrap_or(0));
        Outcome::Converted(manifest.length as u64)
    };
    if natural(thawed) == Some(1) {
        return Ok(Some(converted(garbage)));
    }
    if database.lacks_room_for(manifest.length).await? {
        return Ok(Some(no_room()));
    }
    let streamed = match database.at_node_of(key) {
        Some(node) => stream_to_node(&node, key, manifest).await,
        None => stream_into_place(database, key, manifest).await,
    };
    match streamed? {
        Ok(reply) => Ok(executed(reply)?.and_then(|[set, garbage]| (set == frame::OK).then(|| converted(&garbage)))),
        Err(Miss::Refused(error)) => Err(error.into()),
        Err(Miss::Chunk) => {
            let is_damaged = store.explain_loss(&database.lanes, key, manifest).await? == Loss::Damaged;
            Ok(is_damaged.then(|| Outcome::left("it is damaged: a chunk is missing; delete or overwrite it")))
        }
    }
}

/// A link to a whole cluster would hold the value in memory. A slot that moves counts as a write to the key.
async fn stream_to_node(
    node: &Database<'_>,
    key: &[u8],
    manifest: Manifest,
) -> Result<std::result::Result<Bytes, Miss>> {
    let is_redirect = |error: &str| ["MOVED", "ASK", "TRYAGAIN", "EXECABORT"].iter().any(|it| error.starts_with(it));
    let changed = || Ok(Ok(Protocol::Resp2.nil().into()));
    let streamed = async {
        node.call(&[b"WATCH", key]).await?;
        if node.manifests(vec![Bytes::copy_from_slice(key)]).await?.pop().is_none_or(|(_, now)| now != Ok(manifest)) {
            return changed();
        }
        stream_into_place(node, key, manifest).await
    };
    match streamed.await {
        Err(Error::Redis(error)) if is_redirect(&error) => changed(),
        outcome => outcome,
    }
}

/// Returns the reply to EXEC. If this ends in mid-request, the job does too, and Redis drops the request.
async fn stream_into_place(
    database: &Database<'_>,
    key: &[u8],
    manifest: Manifest,
) -> Result<std::result::Result<Bytes, Miss>> {
    let (store, link) = (&database.job.store, database.link());
    let mut download = Download::new(store, &database.lanes, Snapshot::whole(manifest));
    if let Err(miss) = download.lease().await {
        return Ok(Err(miss));
    }
    // Outside a transaction, the SET would overwrite a concurrent write.
    database.call(&[b"MULTI"]).await?;
    let set = link.request(1, |wire| {
        wire.header(b'*', 5);
        wire.bulk(b"SET");
        wire.bulk(key);
        wire.header(b'$', manifest.length);
    });
    let miss = send_value(database, &set, download).await?;
    link.request_more(&set, 0, |wire| wire.put(b"\r\n$2\r\nXX\r\n$7\r\nKEEPTTL\r\n"));
    let queued = checked(set.next().await);
    if miss.is_some() || queued.is_err() {
        let discarded = database.call(&[b"DISCARD"]).await;
        return queued.and(discarded).map(|reply| miss.map_or(Ok(reply), Err));
    }
    database.exec_after("retire_joined", manifest, key).await.map(Ok)
}

/// Sends as many bytes as the value has: after a missing chunk, zeros, so that the request can be ended and discarded.
async fn send_value(database: &Database<'_>, set: &Replies, mut download: Download) -> Result<Option<Miss>> {
    let (link, mut left, mut miss) = (database.link(), download.snapshot.range.len(), None);
    while left > 0 {
        let mut piece = Wire::default();
        if miss.is_none() {
            miss = download.read_chunk(&mut piece).await.err();
        } else {
            piece.share(vec![0; left.min(MOST_UNSENT)].into());
        }
        left -= piece.len();
        link.request_more(set, 0, |wire| wire.append(piece));
        link.unsent_below(MOST_UNSENT).await;
        database.job.rest().await?;
    }
    Ok(miss)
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
