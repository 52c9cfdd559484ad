//! Gives memory back. It keeps time and asks; the rule itself is in `store/lua/janitor.lua`, by Redis's clock.
//!
//! The sweeper works through the ledger's schedule, which only one morsel at a time does; between sweeps, that morsel's
//! hunter follows Redis's evictions. The reclaimer looks at values that this proxy saw written, and frees retired ones.

mod hunter;
mod reclaimer;
mod sweeper;

use bytes::Bytes;

use crate::resp::frame;
use crate::store::{Entry, Store};

/// Never returns.
pub async fn run(store: &Store) {
    tokio::join!(sweeper::run(store), reclaimer::run(store));
}

/// Runs one of the janitor's scripts, which answer with a list of numbers.
async fn ask(store: &Store, db: u32, function: &'static str, args: &[String]) -> Option<Vec<i64>> {
    let args: Vec<&[u8]> = args.iter().map(String::as_bytes).collect();
    let reply: Bytes = store.run(&store.own(db), Entry::Function(function), &args).await;
    let Some(error) = frame::error_text(&reply) else {
        return Some(frame::elements(&reply).filter_map(frame::integer).collect());
    };
    tracing::debug!(db, function, error, "the janitor will try again");
    // If its rights are gone, chunking must stop.
    _ = store.check_own_rights().await;
    None
}
