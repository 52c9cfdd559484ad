//! `morsel migrate`: splits the big strings that a Redis already has, while they are in use.
//!
//! A small one is split by one script. A larger or sealed one is copied by ranges under WATCH, read back, and switched in a
//! transaction, so any write to the key meanwhile wins.

use bytes::{Buf, Bytes};

use super::conversion::{executed, no_room};
use super::database::Database;
use super::measure::Gauge;
use super::replies::{natural, naturals, of_its_type};
use super::{Event, Job, Outcome, Result};
use crate::resp::{Wire, frame};
use crate::store::{Download, Miss, Snapshot, Upload};

pub async fn run(job: &Job, dry_run: bool, mut tell: impl FnMut(Event)) -> Result<()> {
    if dry_run {
        // It needs no right to morsel's keys.
        _ = job.store.assume_rules().await;
    } else {
        job.require_primary().await?;
        job.require_rights().await?;
        job.store.establish_rules().await?;
    }
    for database in job.databases().await? {
        database.slice_all(dry_run, &mut tell).await?;
        let mut gauge = Gauge::new(&database, job.store.smallest_chunk_size()).await;
        let mut pages = database.strings();
        while let Some(keys) = pages.next().await? {
            for it in gauge.measure(&database, keys).await? {
                let Some((length, limit)) = it.string_length().zip(job.store.chunk_size_for(&it.key)) else { continue };
                if length <= limit as u64 || it.is_hyperloglog(&database).await {
                    continue;
                }
                let outcome = if dry_run {
                    Outcome::Converted(length)
                } else {
                    database.convert(&it.key, async || split(&database, &it.key).await).await?
                };
                tell(Event { db: database.number, key: it.key[..].into(), outcome });
            }
        }
    }
    Ok(())
}

async fn split(database: &Database<'_>, key: &Bytes) -> Result<Option<Outcome>> {
    // No script can seal a value.
    let function = if database.job.store.seal_for(key, true).is_set() { "length_to_split" } else { "split_if_small" };
    let length = match naturals(&database.watch_and_run(function, key).await?)? {
        [_, 0] => return Ok(Some(Outcome::Needless)),
        [1, length] => return Ok(Some(Outcome::Converted(length))),
        [_, length] => length as usize,
    };
    if database.lacks_room_for(length).await? {
        return Ok(Some(no_room()));
    }
    let mut upload = Upload::begin(&database.job.store, database.lanes.clone(), key.clone(), length);
    let (tag, id) = (upload.manifest.tag, upload.manifest.id.to_string());
    let switched = copy_and_switch(database, &mut upload).await;
    if matches!(switched, Ok(true)) {
        return Ok(Some(Outcome::Converted(length as u64)));
    }
    // No janitor may be running, so the copy goes now, also after Ctrl-C.
    _ = upload.finish().await;
    while database.chore(tag, "discard_copy", &[id.as_bytes()]).await.is_ok_and(|more| natural(&more) == Some(1)) {}
    switched.map(|_| None)
}

async fn copy_and_switch(database: &Database<'_>, upload: &mut Upload) -> Result<bool> {
    let Some(checksum) = copy(database, upload).await? else { return Ok(false) };
    if read_back(database, upload).await? != Some(checksum) {
        return Ok(false);
    }
    // Outside a transaction, the switch would overwrite a concurrent write.
    database.call(&[b"MULTI"]).await?;
    let reply = database.exec_after("switch_to_chunks", upload.manifest, &upload.owner).await?;
    Ok(executed(reply)?.is_some_and(|[switched]| natural(&switched) == Some(1)))
}

/// Returns the checksum of what it copied, or `None` if the string has become shorter or another type.
async fn copy(database: &Database<'_>, upload: &mut Upload) -> Result<Option<u32>> {
    let (mut checksum, mut offset) = (crc32fast::Hasher::new(), 0);
    while let wanted @ 1.. = upload.wanted() {
        let [first, last] = [offset, offset + wanted - 1].map(|at| at.to_string());
        let reply = database.link().call(&[b"GETRANGE", &upload.owner, first.as_bytes(), last.as_bytes()]).await;
        let Some(reply) = of_its_type(reply)? else { return Ok(None) };
        let Some(window) = frame::bulk(&reply).filter(|window| window.len() == wanted) else { return Ok(None) };
        checksum.update(window);
        upload.push(reply.slice_ref(window)).await;
        offset += wanted;
        database.job.rest().await?;
    }
    upload.finish().await?;
    Ok(Some(checksum.finalize()))
}

/// The checksum of the chunks, or `None` if one is missing.
async fn read_back(database: &Database<'_>, upload: &Upload) -> Result<Option<u32>> {
    let mut download = Download::new(&database.job.store, &database.lanes, Snapshot::whole(upload.manifest));
    let (mut checksum, mut chunk) = (crc32fast::Hasher::new(), Wire::default());
    loop {
        match download.read_chunk(&mut chunk).await {
            Ok(true) => database.job.rest().await?,
            Ok(false) => return Ok(Some(checksum.finalize())),
            Err(Miss::Chunk) => return Ok(None),
            Err(Miss::Refused(error)) => return Err(error.into()),
        }
        while chunk.has_remaining() {
            checksum.update(chunk.chunk());
            chunk.advance(chunk.chunk().len());
        }
    }
}
