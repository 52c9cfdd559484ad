//! Checks of the data: values that lack chunks, and chunks that no key holds.

use std::time::Duration;

use bytes::Bytes;

use super::Finding;
use crate::audit::database::Database;
use crate::audit::ledger::Part;
use crate::audit::replies::naturals;
use crate::audit::strays::{self, Strays};
use crate::audit::{Job, Result};
use crate::text::{self, Key};

/// A janitor that is this late is taken for absent.
const SLACK: Duration = Duration::from_secs(60);
const EXAMPLES: usize = 5;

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
    strays: Strays,
}

/// A count of keys, and the first few.
#[derive(Default)]
struct Named {
    count: u64,
    examples: String,
}

pub(super) async fn check(job: &Job, repair: bool) -> Result<Vec<Finding>> {
    job.learn_health().await?;
    _ = job.store.exchange_rules(false).await;
    let mut census = Census { strays: strays::run(job, repair).await?, ..Census::default() };
    for database in job.databases().await? {
        census.examine_strings(&database).await?;
        census.examine_sliced(&database).await?;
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
    async fn examine_strings(&mut self, database: &Database<'_>) -> Result<()> {
        let mut pages = database.strings();
        while let Some(keys) = pages.next().await? {
            let mut values = Vec::new();
            for (key, manifest) in database.manifests(keys).await? {
                match manifest {
                    Ok(manifest) => values.push((key, manifest)),
                    Err(_) => self.unreadable.add(database, &key),
                }
            }
            for ((key, manifest), examined) in values.iter().zip(database.examine(&values).await?) {
                let Some(examined) = examined else { continue };
                match examined.missing {
                    0 => (self.whole, self.bytes) = (self.whole + 1, self.bytes + manifest.length as u64),
                    _ if examined.is_evictable => self.evicted += 1,
                    _ => self.broken.add(database, key),
                }
            }
        }
        Ok(())
    }

    async fn examine_sliced(&mut self, database: &Database<'_>) -> Result<()> {
        for mut pages in database.hashes_and_sets() {
            while let Some(keys) = pages.next().await? {
                for collection in database.collections(&keys).await? {
                    let (parts, [keys, members]) = (database.examine_parts(&collection).await?, self.sliced);
                    match parts.missing {
                        0 => self.sliced = [keys + 1, members + collection.sizes.map_or(0, |it| it.members)],
                        _ if parts.is_evictable => self.evicted += 1,
                        _ => self.broken.add(database, &collection.key),
                    }
                }
            }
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
        if self.strays.left > 0 {
            let text = format!("{} that neither a key nor the ledger knows", text::count(self.strays.left, "chunk"));
            findings.push(Finding::warning("orphans", text, "morsel doctor --repair"));
        }
        if self.strays.freed > 0 {
            findings.push(Finding::fine("orphans", format!("freed {}", text::count(self.strays.freed, "stray chunk"))));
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
