//! `morsel delete`: removes the matching keys without a stall.

use std::time::Duration;

use bytes::Bytes;

use super::ledger::Part;
use super::replies::{checked, natural};
use super::{Error, Job, Result};

/// UNLINK frees strings and small collections on the spot, so a step is short.
const KEYS_A_STEP: usize = 100;

/// Tells the keys, some at a time, with their database: once they are gone if `remove` is set, and otherwise as they are
/// found.
pub async fn run(job: &Job, remove: bool, mut tell: impl FnMut(u32, &[Bytes])) -> Result<()> {
    if remove {
        job.require_primary().await?;
    }
    for database in job.databases().await? {
        // A janitor would take up to ten minutes to notice. A user without the rights has to leave the chunks to one.
        let frees_chunks = remove && database.has_ledger().await.unwrap_or(false) && job.require_rights().await.is_ok();
        let (mut pages, mut part) = (database.keys(), Part::none());
        while let Some(keys) = pages.next().await? {
            if !remove {
                tell(database.number, &keys);
                continue;
            }
            for batch in keys.chunks(KEYS_A_STEP) {
                if frees_chunks {
                    match database.trace(batch, &mut part).await {
                        Err(Error::Redis(_)) => part = Part::Whole,
                        traced => traced?,
                    }
                }
                let replies = database.each(batch, |wire, key| wire.command(&[b"UNLINK", key])).await;
                let removed = batch.iter().zip(&replies).filter(|(_, reply)| natural(reply) == Some(1));
                tell(database.number, &Vec::from_iter(removed.map(|(key, _)| key.clone())));
                replies.into_iter().try_for_each(|reply| checked(reply).map(drop))?;
                job.rest().await?;
            }
        }
        database.settle(&part, Duration::ZERO).await?;
    }
    Ok(())
}
