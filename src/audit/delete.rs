//! `morsel delete`: removes the matching keys without a stall.

use std::time::Duration;

use super::database::{checked, natural};
use super::{Job, Result};
use crate::text::Key;

/// UNLINK frees strings and small collections on the spot, so a step is short.
const KEYS_A_STEP: usize = 100;

/// Tells each key with its database: once it is gone if `remove` is set, and otherwise as it is found.
pub async fn run(job: &Job, remove: bool, mut tell: impl FnMut(u32, Key)) -> Result<()> {
    if remove {
        job.require_primary().await?;
    }
    for database in job.databases().await? {
        let (mut pages, mut has_removed) = (database.keys(), false);
        while let Some(keys) = pages.next().await? {
            if !remove {
                keys.iter().for_each(|key| tell(database.number, key[..].into()));
                continue;
            }
            for batch in keys.chunks(KEYS_A_STEP) {
                let replies = database.each(batch, |wire, key| wire.command(&[b"UNLINK", key])).await;
                for (key, _) in batch.iter().zip(&replies).filter(|(_, reply)| natural(reply) == Some(1)) {
                    has_removed = true;
                    tell(database.number, key[..].into());
                }
                replies.into_iter().try_for_each(|reply| checked(reply).map(drop))?;
                job.rest().await?;
            }
        }
        // A janitor would take up to ten minutes to notice. A user without the rights has to leave it to one.
        if has_removed && database.has_ledger().await.unwrap_or(false) && job.require_rights().await.is_ok() {
            database.settle(Duration::ZERO).await?;
        }
    }
    Ok(())
}
