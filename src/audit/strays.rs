//! Chunks that neither a key nor the ledger knows: Redis evicted a value's record, and then the value was deleted.
//!
//! A missing record alone never means free, so it takes a walk through all keys to see that none holds the id. A key
//! that is renamed past the walk gets its record back by that, and the script that frees looks once more.

use bytes::Bytes;
use foldhash::HashSet;

use super::database::Database;
use super::replies::natural;
use super::{Job, Result};
use crate::format::{Id, Unreadable};
use crate::resp::frame;

const CHUNKS_A_SCRIPT: usize = 200;
/// Bounds the memory.
const MOST_UNRECORDED: usize = 200_000;

#[derive(Default)]
pub struct Strays {
    pub freed: u64,
    pub left: u64,
    /// Some chunks are still without a record, so a later run may find more.
    pub is_unfinished: bool,
}

/// With `repair`, it frees them, and gives the values that are in use their records back.
pub async fn run(job: &Job, repair: bool) -> Result<Strays> {
    let mut strays = Strays::default();
    for database in job.databases().await? {
        let mut chunks = database.unrecorded_chunks().await?;
        strays.is_unfinished |= chunks.len() == MOST_UNRECORDED;
        let mut unheld: HashSet<Id> = chunks.iter().map(|(id, _)| *id).collect();
        let all_readable = database.strike_strings(&mut unheld, repair, &mut strays).await?;
        database.strike_collections(&mut unheld, &mut strays).await?;
        chunks.retain(|(id, _)| unheld.contains(id));
        // A manifest of a newer format may be what holds them.
        if !(repair && all_readable) {
            strays.left += chunks.len() as u64;
            continue;
        }
        for batch in Vec::from_iter(chunks.into_iter().map(|(_, key)| key)).chunks(CHUNKS_A_SCRIPT) {
            job.rest().await?;
            let replies = database.script_on_own("remove_unrecorded_chunks", batch).await?;
            strays.freed += replies.iter().filter_map(|reply| natural(reply)).sum::<u64>();
        }
    }
    Ok(strays)
}

impl Database<'_> {
    async fn unrecorded_chunks(&self) -> Result<Vec<(Id, Bytes)>> {
        let id_in = |key: &[u8]| {
            let name = self.job.store.namespace.split(key)?.1.strip_prefix(b"c:")?;
            Id::parse(name.split(|&byte| byte == b':').next()?)
        };
        let (mut pages, mut unrecorded) = (self.own_keys(), Vec::new());
        while let Some((_, mut own)) = pages.next_with_own().await? {
            own.retain(|key| id_in(key).is_some());
            for batch in own.chunks(CHUNKS_A_SCRIPT) {
                let replies = self.script_on_own("unrecorded_chunks", batch).await?;
                let keys = replies.iter().flat_map(|reply| frame::elements(reply)).filter_map(frame::bulk);
                let found = keys.filter_map(|key| Some((id_in(key)?, Bytes::copy_from_slice(key))));
                unrecorded.extend(found.take(MOST_UNRECORDED - unrecorded.len()));
            }
        }
        Ok(unrecorded)
    }

    /// Takes out of `ids` those that a string holds. Returns false if it met a newer format.
    async fn strike_strings(&self, ids: &mut HashSet<Id>, repair: bool, strays: &mut Strays) -> Result<bool> {
        let (mut pages, mut all_readable) = (self.strings(), true);
        while !ids.is_empty()
            && let Some(keys) = pages.next().await?
        {
            for (key, manifest) in self.manifests(keys).await? {
                all_readable &= manifest != Err(Unreadable::Format);
                let Some(held) = manifest.ok().filter(|it| ids.remove(&it.id)) else { continue };
                strays.is_unfinished |= held.seal.spread;
                if repair {
                    self.script(held.tag, "record_again", &[&key]).await?;
                }
            }
        }
        Ok(all_readable)
    }

    /// The same for sliced keys.
    async fn strike_collections(&self, ids: &mut HashSet<Id>, strays: &mut Strays) -> Result<()> {
        let before = ids.len();
        for mut pages in self.hashes_and_sets() {
            while !ids.is_empty()
                && let Some(keys) = pages.next().await?
            {
                for collection in self.collections(&keys).await? {
                    let held = self.examine_parts(&collection).await?.unrecorded;
                    held.iter().filter_map(|id| Id::parse(id)).for_each(|id| _ = ids.remove(&id));
                }
            }
        }
        strays.is_unfinished |= ids.len() < before;
        Ok(())
    }
}
