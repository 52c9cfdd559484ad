//! Renews a lease in Redis for as long as something in this proxy holds it.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Entry, Store};
use crate::format::{Id, LEASE_TERM, Tag};
use crate::resp::frame;
use crate::upstream::Lanes;

const RENEWAL: Duration = Duration::from_millis(LEASE_TERM as u64 / 3);
/// An upload's record goes over another link, so the end of its lease can overtake it.
const ENTRY_UNDER_WAY: Duration = Duration::from_secs(1);

/// Dropping it ends the lease. If the proxy dies first, the lease lapses.
pub struct Keeper {
    _alive: oneshot::Sender<()>,
}

impl Keeper {
    /// `ending` is the Lua function that gives the lease up.
    pub(super) fn start(store: Rc<Store>, lanes: Rc<Lanes>, tag: Tag, id: Id, ending: &'static str) -> Self {
        let (alive, mut dropped) = oneshot::channel();
        tokio::task::spawn_local(async move {
            let (db, hex) = (lanes.identity.db, id.to_string());
            while tokio::time::timeout(RENEWAL, &mut dropped).await.is_err() {
                store.run_in(&lanes, tag, Entry::Function("renew"), &[hex.as_bytes()]).await;
            }
            if store.leases.borrow().get(&(db, id)).is_some_and(|lease| lease.strong_count() == 0) {
                store.leases.borrow_mut().remove(&(db, id));
            }
            let end = async || store.run_in(&lanes, tag, Entry::Function(ending), &[hex.as_bytes()]).await;
            let mut garbage = end().await;
            if frame::is_nil(&garbage) {
                tokio::time::sleep(ENTRY_UNDER_WAY).await;
                garbage = end().await;
            }
            store.note_garbage(tag.at(db), frame::integer(&garbage).unwrap_or(0));
        });
        Self { _alive: alive }
    }
}
