//! What serving clients leaves for the janitor, and how the janitor makes writers wait.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use super::{Store, Written};

/// Writers wait once the garbage is this many budgets.
const HARD_LIMIT: usize = 4;
/// Garbage that cannot be freed slows writers down, but never stops them.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Chores {
    /// Values to look at now.
    pub written: RefCell<HashSet<Written>>,
    /// Bytes of retired values, for each database that has some.
    pub garbage: RefCell<HashMap<u32, usize>>,
    /// Scripts that may have made a chunked value, since the last sweep.
    pub writes: Cell<usize>,
    pub wake_reclaimer: Notify,
    pub wake_sweeper: Notify,
    room: Notify,
}

impl Chores {
    pub fn look_at(&self, written: impl IntoIterator<Item = Written>) {
        self.written.borrow_mut().extend(written);
        self.wake_reclaimer.notify_one();
    }

    pub fn note_write(&self) {
        if self.writes.replace(self.writes.get() + 1) == 0 {
            self.wake_sweeper.notify_one();
        }
    }

    pub fn total_garbage(&self) -> usize {
        self.garbage.borrow().values().sum()
    }

    /// Takes the janitor's own count, which is exact.
    pub fn set_garbage(&self, db: u32, bytes: usize) {
        if bytes == 0 {
            self.garbage.borrow_mut().remove(&db);
        } else {
            self.garbage.borrow_mut().insert(db, bytes);
        }
        self.room.notify_waiters();
    }
}

impl Store {
    /// Takes the count that a script gave in passing; zero means that it did not look.
    pub fn note_garbage(&self, db: u32, bytes: i64) {
        let Ok(bytes @ 1..) = usize::try_from(bytes) else { return };
        let is_new = self.chores.garbage.borrow_mut().insert(db, bytes).is_none();
        if is_new || self.chores.total_garbage() > self.garbage_budget() {
            self.chores.wake_reclaimer.notify_one();
        }
    }

    /// How much garbage may wait out the full grace: none once Redis nears its memory limit.
    pub fn garbage_budget(&self) -> usize {
        let health = self.health.get();
        if health.max_memory > 0 && health.used_memory > health.max_memory / 4 * 3 { 0 } else { self.usual_budget() }
    }

    fn usual_budget(&self) -> usize {
        let share_of_limit = Some(self.health.get().max_memory / 32).filter(|&share| share > 0);
        self.current().storage.garbage_budget.min(share_of_limit.unwrap_or(usize::MAX))
    }

    /// Waits while values are retired faster than even the shortest grace lets them go.
    pub async fn wait_for_room(&self) {
        let is_full = || self.chores.total_garbage() > self.usual_budget().saturating_mul(HARD_LIMIT);
        if is_full() {
            let wait = async {
                while is_full() {
                    self.chores.room.notified().await;
                }
            };
            _ = tokio::time::timeout(LONGEST_WAIT, wait).await;
        }
    }
}
