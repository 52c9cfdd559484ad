//! Looks at values whose owners this proxy saw written, and frees retired values when their grace is over.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::ask;
use crate::store::{Store, Written};

/// The shortest grace: time for another morsel that has just read a manifest to ask for the chunks.
const GRACE_FLOOR: Duration = Duration::from_millis(50);
const UNDER_PRESSURE: Duration = Duration::from_millis(5);
const AT_LEISURE: Duration = Duration::from_millis(500);
const LOOKS_A_SCRIPT: usize = 32;

pub(super) async fn run(store: &Store) {
    let chores = &store.chores;
    loop {
        if chores.total_garbage() == 0 {
            chores.wake_reclaimer.notified().await;
        } else if chores.total_garbage() <= store.garbage_budget() {
            _ = timeout(AT_LEISURE, chores.wake_reclaimer.notified()).await;
        }
        look(store).await;
        let databases: Vec<u32> = chores.garbage.borrow().keys().copied().collect();
        for &db in &databases {
            reclaim(store, db, store.garbage_budget() / databases.len()).await;
        }
        sleep(UNDER_PRESSURE).await;
    }
}

async fn look(store: &Store) {
    let mut written: Vec<Written> = store.chores.written.take().into_iter().collect();
    written.sort_unstable_by_key(|value| value.db);
    for batch in written.chunk_by(|a, b| a.db == b.db).flat_map(|same_db| same_db.chunks(LOOKS_A_SCRIPT)) {
        let (db, ids): (_, Vec<String>) = (batch[0].db, batch.iter().map(|value| value.id.to_string()).collect());
        let report = ask(store, db, "look_now", &ids).await;
        let Some([garbage, ended @ ..]) = report.as_deref() else { continue };
        store.note_garbage(db, *garbage);
        batch.iter().zip(ended).filter(|(_, ended)| **ended == 1).for_each(|(value, _)| store.hints.forget(value));
    }
}

async fn reclaim(store: &Store, db: u32, budget: usize) {
    let grace = store.settings.storage.grace;
    loop {
        let (floor, grace) = (GRACE_FLOOR.min(grace).as_millis() as i64, grace.as_millis() as i64);
        let args = [store.epochs.safe_before(), floor, grace, budget as i64].map(|number| number.to_string());
        let Some(&[now, garbage, more]) = ask(store, db, "reclaim", &args).await.as_deref() else {
            // The sweeper will report the garbage again once Redis answers.
            return store.chores.set_garbage(db, 0);
        };
        store.epochs.end(now);
        store.chores.set_garbage(db, garbage.max(0) as usize);
        if more == 0 {
            return;
        }
    }
}
