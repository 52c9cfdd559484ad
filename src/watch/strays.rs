//! Frees the chunks that evictions have left without a record.
//!
//! While Redis goes on evicting it takes them itself, so they are looked for only once it has stopped.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::duty::{Duty, LONGEST_RENEWAL};
use crate::audit::{Job, Scope, strays};
use crate::settings::{Mode, Settings};
use crate::store::{Eviction, Fitness, Store};

/// Longer than a janitor takes to learn of an eviction.
const QUIET: Duration = Duration::from_secs(8);
const BETWEEN_WALKS: Duration = Duration::from_secs(600);
/// The percentage of Redis's time that a walk takes.
const PACE: u32 = 2;

/// Never returns.
pub(super) async fn run(store: &Rc<Store>) {
    let (duty, mut dealt_with) = (Duty::new(store, "strays"), 0);
    loop {
        let before = store.health.get().evicted_keys;
        sleep(QUIET).await;
        let health = store.health.get();
        let may_leak = health.eviction == Eviction::AnyKey && store.current().storage.mode == Mode::Chunk;
        let may_work = health.fitness == Fitness::Fit && !health.is_replica;
        if may_leak && may_work && health.evicted_keys == before && before != dealt_with {
            // A morsel that has the lease sees to it for all.
            if duty.perform(|| Some(LONGEST_RENEWAL), walk(store)).await != Some(false) {
                dealt_with = before;
            }
            sleep(BETWEEN_WALKS).await;
        }
    }
}

/// Returns whether nothing is left for a later walk.
async fn walk(store: &Rc<Store>) -> bool {
    let mut job = Job::new(store.clone(), Scope::default());
    Rc::<Settings>::make_mut(&mut job.settings).audit.pace = PACE;
    let outcome = job.supervise(strays::run(&job, true)).await;
    match &outcome {
        Ok(strays) if strays.freed > 0 => tracing::info!(chunks = strays.freed, "freed what evictions left behind"),
        Ok(_) => {}
        Err(error) => tracing::warn!(%error, "cannot look for the chunks that evictions left behind"),
    }
    outcome.is_ok_and(|strays| !strays.is_unfinished)
}
