//! Finds the ledgers of a cluster that have work, by going round its slots.
//!
//! No list of them could be kept true: a script cannot write it together with a value, and slots move. Only one morsel
//! goes round, so that a hundred cost what one does.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::PATIENCE;
use crate::format::{Place, Tag};
use crate::resp::frame;
use crate::store::{Detail, Entry, Store};

/// Several times what passes between two claims.
const TERM_MILLIS: &[u8] = b"10000";
/// The pause after a look into some slots is this many times as long as the look, within these bounds.
const REST: u32 = 30;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Surveyor {
    /// The rest of this round.
    ahead: Vec<(u32, Vec<Tag>)>,
}

#[derive(Default)]
pub(super) struct Sighting {
    pub ledgers: Vec<Place>,
    pub due: Vec<Place>,
    pub pause: Duration,
}

impl Surveyor {
    pub async fn is_on_duty(store: &Store, name: &str) -> bool {
        let (lanes, args) = (store.own(0), [name.as_bytes(), TERM_MILLIS, b"survey"]);
        let claim = timeout(PATIENCE, store.run(&lanes, Entry::Function("claim_duty"), &args)).await;
        // While the claim's own shard is away, the others still need a janitor.
        claim.ok().and_then(|reply| frame::integer(&reply)) != Some(0)
    }

    /// Looks into the next slots.
    pub async fn look(&mut self, store: &Store, databases: &[u32]) -> Sighting {
        if self.ahead.is_empty() {
            let groups = store.slot_groups().await.unwrap_or_default();
            self.ahead = databases.iter().flat_map(|&db| groups.iter().map(move |tags| (db, tags.clone()))).collect();
        }
        let mut sighting = Sighting { pause: LONGEST_PAUSE, ..Sighting::default() };
        let (Some((db, tags)), began) = (self.ahead.pop(), Instant::now()) else { return sighting };
        let Ok(Ok(survey)) = timeout(PATIENCE, store.survey(&store.own(db), &tags, Detail::Schedule)).await else {
            return sighting;
        };
        sighting.pause = (began.elapsed() * REST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        for ledger in survey.ledgers {
            store.note_garbage(ledger.place, ledger.garbage);
            sighting.ledgers.push(ledger.place);
            sighting.due.extend((ledger.late >= 0).then_some(ledger.place));
        }
        sighting
    }
}
