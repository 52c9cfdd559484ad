//! Gives memory back. It keeps time and asks; the rule itself is in `store/lua/janitor.lua`, by Redis's clock.
//!
//! The sweeper works through the ledger's schedule, which only one morsel at a time does; between sweeps, that morsel's
//! hunter follows Redis's evictions. The reclaimer looks at values that this proxy saw written, and frees retired ones.
//! `flood` comes before it, for values that flights have replaced.

mod flood;
mod hunter;
mod reclaimer;
mod surveyor;
mod sweeper;

use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use crate::format::Place;
use crate::resp::frame;
use crate::store::Store;

/// The shortest grace: time for another morsel that has just read a manifest to ask for the chunks.
const GRACE_FLOOR: Duration = Duration::from_millis(50);
const UNDER_PRESSURE: Duration = Duration::from_millis(5);
/// In a cluster, a slot that moves or a shard that is away must not keep the janitor from the others.
const PATIENCE: Duration = Duration::from_secs(1);

/// Never returns.
pub async fn run(store: &Store) {
    tokio::join!(sweeper::run(store), reclaimer::run(store), flood::run(store));
}

/// Runs one of the janitor's scripts, which answer with a list of numbers.
async fn ask(store: &Store, Place { db, tag }: Place, function: &'static str, args: &[String]) -> Option<Vec<i64>> {
    let args: Vec<&[u8]> = args.iter().map(String::as_bytes).collect();
    let lanes = store.own(db);
    let asked = store.run_chore(&lanes, tag, function, &args);
    let reply: Bytes = if store.cluster().is_some() { timeout(PATIENCE, asked).await.ok()? } else { asked.await };
    let Some(error) = frame::error_text(&reply) else {
        return Some(frame::elements(&reply).filter_map(frame::integer).collect());
    };
    tracing::debug!(db, function, error, "the janitor will try again");
    // If its rights are gone, chunking must stop.
    _ = store.check_own_rights().await;
    None
}
