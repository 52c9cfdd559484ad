//! Checks of the data: values that lack chunks, and chunks that no key holds.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;

use super::Finding;
use crate::audit::database::{Database, natural, naturals};
use crate::audit::ledger::Part;
use crate::audit::{Job, Result};
use crate::resp::frame;
use crate::text::{self, Key};

/// A janitor that is this late is taken for absent.
const SLACK: Duration = Duration::from_secs(60);
const EXAMPLES: usize = 5;
const CHUNKS_A_SCRIPT: usize = 200;
/// Bounds the memory. A second run finds the rest.
const MOST_STRAYS: usize = 200_000;

#[derive(Default)]
struct Census {
    whole: u64,
    bytes: u64,
    /// Whole sliced keys, and their members.
    sliced: [u64; 2],
    evicted: u64,
    broken: Named,
    unreadable: Named,
    /// Values that no key holds, and their bytes.
    orphans: [u64; 2],
    /// Those of them that a janitor should have freed by now.
    overdue: [u64; 2],
    /// Chunks that neither a key nor the ledger knows.
    strays: u64,
    freed: u64,
}

/// A count of keys, and the first few.
#[derive(Default)]
struct Named {
    count: u64,
    examples: String,
}

pub(super) async fn check(job: &Job, repair: bool) -> Result<Vec<Finding>> {
    job.learn_health().await?;
    _ = job.store.exchange_slicing_rules(false).await;
    let mut census = Census::default();
    for database in job.databases().await? {
        let unreadable_before = census.unreadable.count;
        let strays = census.walk_keys(&database).await?;
        // A manifest that this morsel cannot read may be what holds them.
        if repair && census.unreadable.count == unreadable_before {
            census.free_strays(&database, &strays).await?;
        } else {
            census.strays += strays.len() as u64;
        }
        if database.has_ledger().await? {
            if repair {
                database.settle(&Part::Whole, Duration::ZERO).await?;
            }
            census.walk_ledger(&database).await?;
        }
    }
    Ok(census.findings())
}

impl Census {
    /// Examines every chunked value, and returns the stray chunks.
    async fn walk_keys(&mut self, database: &Database<'_>) -> Result<Vec<Bytes>> {
        let id_in = |key: &[u8]| {
            let name = database.job.store.namespace.split(key)?.1.strip_prefix(b"c:")?;
            name.split(|&byte| byte == b':').next().map(Vec::from)
        };
        let (mut unrecorded, mut held) = (Vec::new(), HashSet::default());
        let [hashes, sets] = database.hashes_and_sets();
        let mut walks = vec![hashes, sets, database.strings()];
        while let Some(pages) = walks.last_mut() {
            let Some((mut keys, own)) = pages.next_with_own().await? else {
                walks.pop();
                continue;
            };
            if walks.len() < 3 {
                held.extend(self.examine_sliced(database, &std::mem::take(&mut keys)).await?);
            }
            let mut values = Vec::new();
            for (key, manifest) in database.manifests(keys).await? {
                match manifest {
                    Ok(manifest) => values.push((key, manifest)),
                    Err(_) => self.unreadable.add(database, &key),
                }
            }
            for ((key, manifest), examined) in values.iter().zip(database.examine(&values).await?) {
                let Some(examined) = examined else { continue };
                held.extend((!examined.is_recorded).then(|| manifest.id.to_string().into_bytes()));
                match examined.missing {
                    0 => (self.whole, self.bytes) = (self.whole + 1, self.bytes + manifest.length as u64),
                    _ if examined.is_evictable => self.evicted += 1,
                    _ => self.broken.add(database, key),
                }
            }
            let chunks: Vec<Bytes> = own.into_iter().filter(|key| id_in(key).is_some()).collect();
            for batch in chunks.chunks(CHUNKS_A_SCRIPT) {
                let replies = database.script_on_own("unrecorded_chunks", batch).await?;
                let found = replies
                    .iter()
                    .flat_map(|reply| frame::elements(reply))
                    .filter_map(frame::bulk)
                    .map(Bytes::copy_from_slice);
                unrecorded.extend(found.take(MOST_STRAYS - unrecorded.len()));
            }
        }
        unrecorded.retain(|key| !id_in(key).is_some_and(|id| held.contains(&id)));
        Ok(unrecorded)
    }

    /// Returns the ids that these keys hold and the ledger lacks.
    async fn examine_sliced(&mut self, database: &Database<'_>, keys: &[Bytes]) -> Result<Vec<Vec<u8>>> {
        let mut unrecorded = Vec::new();
        for collection in database.collections(keys).await? {
            let parts = database.examine_parts(&collection).await?;
            match parts.missing {
                0 => self.sliced = [self.sliced[0] + 1, self.sliced[1] + collection.sizes.map_or(0, |it| it.members)],
                _ if parts.is_evictable => self.evicted += 1,
                _ => self.broken.add(database, &collection.key),
            }
            unrecorded.extend(parts.unrecorded);
        }
        Ok(unrecorded)
    }

    async fn free_strays(&mut self, database: &Database<'_>, strays: &[Bytes]) -> Result<()> {
        for batch in strays.chunks(CHUNKS_A_SCRIPT) {
            database.job.rest().await?;
            let replies = database.script_on_own("remove_unrecorded_chunks", batch).await?;
            self.freed += replies.iter().filter_map(|reply| natural(reply)).sum::<u64>();
        }
        Ok(())
    }

    async fn walk_ledger(&mut self, database: &Database<'_>) -> Result<()> {
        let add = |reply: &Bytes| {
            let [_, orphans, bytes, overdue, overdue_bytes] = naturals(reply)?;
            self.orphans = [self.orphans[0] + orphans, self.orphans[1] + bytes];
            self.overdue = [self.overdue[0] + overdue, self.overdue[1] + overdue_bytes];
            Ok(())
        };
        database.walk_ledger(&Part::Whole, "count_orphans", database.job.settings.storage.grace + SLACK, add).await
    }

    fn findings(&self) -> Vec<Finding> {
        let values =
            |[count, bytes]: [u64; 2]| format!("{} ({})", text::count(count, "chunked value"), text::size(bytes));
        let mut whole = format!("{} whole", values([self.whole, self.bytes]));
        if let [keys @ (1..), members] = self.sliced {
            whole += &format!("; {} ({}) whole", text::count(keys, "sliced key"), text::count(members, "element"));
        }
        if self.evicted > 0 {
            whole += &format!("; {} more lost a chunk to eviction, and read as missing", text::number(self.evicted));
        }
        let mut findings = vec![Finding::fine("values", whole)];
        if let Named { count: count @ 1.., examples } = &self.broken {
            let text = format!(
                "{} with chunks missing that Redis cannot have evicted{examples}",
                text::count(*count, "broken value")
            );
            let fix = "Delete or overwrite them, or load a backup. Then find what removed the chunks: a client that\n\
                       deletes by pattern round morsel, or a tool that copied only some keys.";
            findings.push(Finding::failure("values", text, fix));
        }
        if let Named { count: count @ 1.., examples } = &self.unreadable {
            let text = format!(
                "{} under another storage.prefix, or from a newer morsel{examples}",
                text::count(*count, "value")
            );
            findings.push(Finding::warning(
                "values",
                text,
                "Run this with the --config of the morsel that wrote them.",
            ));
        }
        let unheld = |orphans| format!("{} that no key holds", values(orphans));
        findings.push(match (self.overdue[0], self.orphans[0]) {
            (1.., _) => {
                let text = format!("{}, and that no janitor has freed", unheld(self.overdue));
                Finding::warning("orphans", text, "Keep a morsel serve running, or: morsel doctor --repair")
            }
            (_, 1..) => Finding::fine("orphans", format!("{}, which a janitor will free", unheld(self.orphans))),
            _ => Finding::fine("orphans", "none in the ledger"),
        });
        if self.strays > 0 {
            let text = format!("{} that neither a key nor the ledger knows", text::count(self.strays, "chunk"));
            findings.push(Finding::warning("orphans", text, "morsel doctor --repair"));
        }
        if self.freed > 0 {
            findings.push(Finding::fine("orphans", format!("freed {}", text::count(self.freed, "stray chunk"))));
        }
        findings
    }
}

impl Named {
    fn add(&mut self, database: &Database<'_>, key: &[u8]) {
        self.count += 1;
        if self.count <= EXAMPLES as u64 {
            self.examples += &format!("\n  db {}  {}", database.number, Key::from(key).abridged(80));
        }
    }
}
