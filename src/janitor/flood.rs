//! Takes the values that flights have replaced, once the shortest grace is over.
//!
//! If they come so fast that they alone pass the garbage budget, that grace is all they would get. They are then freed
//! without being retired first, which nearly halves the janitor's work when Redis is busiest.

use tokio::time::{sleep, sleep_until};

use super::{GRACE_FLOOR, UNDER_PRESSURE, ask};
use crate::store::{Store, Written};

/// In chunks and records, as `allowance` in `lua/janitor.lua`.
const WORK_A_SCRIPT: usize = 128;

pub(super) async fn run(store: &Store) {
    let (chores, floor) = (&store.chores, GRACE_FLOOR.min(store.settings.storage.grace));
    loop {
        let oldest = chores.oldest_replaced().await;
        store.epochs.cut();
        sleep_until((oldest + floor).into()).await;
        let is_flood = chores.replaced_bytes() > store.garbage_budget();
        let (mut batch, mut work) = (Vec::<Written>::new(), 0);
        while let Some((seen, value)) = chores.take_replaced(floor) {
            let cost = value.replaced.unwrap_or(0) + 2;
            if !is_flood || cost > WORK_A_SCRIPT || !store.epochs.are_over_since(seen) {
                chores.look_at([value]);
                continue;
            }
            if work + cost > WORK_A_SCRIPT || batch.first().is_some_and(|first| first.place != value.place) {
                free(store, std::mem::take(&mut batch)).await;
                work = 0;
                store.epochs.cut();
            }
            batch.push(value);
            work += cost;
        }
        free(store, batch).await;
        sleep(UNDER_PRESSURE).await;
    }
}

/// A value that cannot be freed at once goes the usual way.
async fn free(store: &Store, batch: Vec<Written>) {
    let Some(first) = batch.first() else { return };
    let ids: Vec<String> = batch.iter().map(|value| value.id.to_string()).collect();
    let freed = ask(store, first.place, "free_replaced", &ids).await.unwrap_or_default();
    let left = batch.iter().enumerate().filter(|(at, _)| freed.get(*at) != Some(&1));
    left.for_each(|(_, value)| store.chores.look_at([*value]));
}
