//! Finds the ledgers of a cluster, and counts their keys.

use std::time::{Duration, Instant};

use super::{Entry, Store};
use crate::format::{Place, Tag};
use crate::resp::frame;
use crate::upstream::Lanes;

/// About a millisecond of Redis's time, or a few if they all have ledgers.
const SLOTS_A_SCRIPT: usize = 256;
const RECENT: Duration = Duration::from_secs(10);

/// What `survey` in `lua/cluster.lua` says of a ledger.
#[derive(Clone, Copy, Debug)]
pub struct Ledger {
    pub place: Place,
    /// By how many milliseconds the janitor is late; negative if nothing is due.
    pub late: i64,
    pub garbage: i64,
    pub chunks: i64,
    /// morsel's keys in the slot, and those of them that have a TTL.
    pub keys: [i64; 2],
}

/// How much a survey finds out. `lua/cluster.lua` knows the numbers.
#[derive(Clone, Copy)]
pub enum Detail {
    Schedule = 0,
    OwnKeys = 1,
    ClientKeys = 2,
}

pub struct Survey {
    pub ledgers: Vec<Ledger>,
    /// The slots that could not be seen, since they move or have moved.
    unseen: Vec<Tag>,
    /// `None` if morsel's user may not count the keys of a slot.
    client_keys: Option<i64>,
}

/// A database's count of morsel's keys, and of those with a TTL.
pub(super) struct Counted {
    at: Instant,
    db: u32,
    total: i64,
    keys: [i64; 2],
}

impl Store {
    /// All slots of a cluster, in groups that share a node.
    pub async fn slot_groups(&self) -> Result<Vec<Vec<Tag>>, String> {
        let Some(cluster) = self.cluster() else { return Ok(Vec::new()) };
        let map = cluster.map().await?;
        let shards = map.shards();
        let groups = shards.iter().flat_map(|(_, slots)| slots.chunks(SLOTS_A_SCRIPT));
        Ok(groups.map(|slots| slots.iter().copied().map(Tag::of_slot).collect()).collect())
    }

    /// Looks into slots that share a node.
    pub async fn survey(&self, lanes: &Lanes, tags: &[Tag], detail: Detail) -> Result<Survey, String> {
        let packed: Vec<u8> = tags.iter().flat_map(|tag| *tag.as_bytes()).collect();
        let (guide, args) = (tags[rand::random_range(0..tags.len())], [&packed[..], &[b'0' + detail as u8]]);
        let reply = self.run_in(lanes, guide, Entry::Function("survey"), &args).await;
        frame::error_text(&reply).map_or(Ok(()), Err)?;
        let (mut ledgers, mut unseen) = (Vec::new(), Vec::new());
        for row in frame::elements(&reply) {
            let Some(tag) = frame::elements(row).next().and_then(frame::bulk).and_then(Tag::parse) else { continue };
            match frame::elements(row).filter_map(frame::integer).collect::<Vec<_>>()[..] {
                [late, garbage, chunks, keys, expiring] => {
                    let place = tag.at(lanes.identity.db);
                    ledgers.push(Ledger { place, late, garbage, chunks, keys: [keys, expiring] });
                }
                _ => unseen.push(tag),
            }
        }
        Ok(Survey { ledgers, unseen, client_keys: frame::elements(&reply).last().and_then(frame::integer) })
    }

    /// Every ledger of a cluster's database. It waits for slots that are moving.
    pub async fn ledgers(&self, lanes: &Lanes) -> Result<Vec<Ledger>, String> {
        Ok(self.survey_all(lanes, Detail::OwnKeys).await?.ledgers)
    }

    async fn survey_all(&self, lanes: &Lanes, detail: Detail) -> Result<Survey, String> {
        let mut groups = self.slot_groups().await?;
        let mut all = Survey { ledgers: Vec::new(), unseen: Vec::new(), client_keys: Some(0) };
        while let Some(group) = groups.pop() {
            let Survey { ledgers, unseen, client_keys } = self.survey(lanes, &group, detail).await?;
            if unseen.len() == group.len() {
                return Err(format!("NOPERM the user lacks the ACL rule {}", self.acl_rule(b"keys")));
            }
            all.ledgers.extend(ledgers);
            all.client_keys = all.client_keys.zip(client_keys).map(|(sum, more)| sum + more);
            groups.extend((!unseen.is_empty()).then_some(unseen));
        }
        Ok(all)
    }

    /// How many of the `total` keys of a cluster's database are morsel's, and how many of those have a TTL.
    /// With `roughly`, a recent count will do if the total has moved by no more than 1% of the clients' keys.
    pub async fn count_own_keys(&self, db: u32, total: i64, roughly: bool) -> Result<[i64; 2], String> {
        let (asked, mut last) = (Instant::now(), self.counted.lock().await);
        let is_near =
            |it: &Counted| it.at.elapsed() < RECENT && it.total.abs_diff(total) as i64 * 100 <= total - it.keys[0];
        match last.as_ref().filter(|it| it.db == db) {
            // It is the clients' keys that were counted exactly, whatever the total was.
            Some(it) if it.at > asked => return Ok([it.keys[0] + total - it.total, it.keys[1]]),
            Some(it) if roughly && is_near(it) => return Ok(it.keys),
            _ => {}
        }
        let (at, all) = (Instant::now(), self.survey_all(&self.own(db), Detail::ClientKeys).await?);
        let [own, expiring] = [0, 1].map(|kind| all.ledgers.iter().map(|ledger| ledger.keys[kind]).sum());
        let keys = [all.client_keys.map_or(own, |clients| total - clients), expiring];
        *last = Some(Counted { at, db, total, keys });
        Ok(keys)
    }
}
