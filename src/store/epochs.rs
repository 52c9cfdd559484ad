//! Keeps the janitor from freeing what one of this proxy's unanswered reads may need.
//!
//! A read holds the epoch in which it was sent until its chunks are fetched or leased. Whenever the janitor learns
//! Redis's time, the epoch ends. A read sent later cannot meet a value retired before that time, so once the ended
//! epochs have no holders, all such values are safe to free.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

/// A read that is stuck for longer must not make Redis run out of memory.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// A janitor that has a ledger learns Redis's time more often than this.
const FRESH_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Epoch(Rc<()>);

#[derive(Default)]
pub struct Epochs {
    current: RefCell<Epoch>,
    ended: RefCell<VecDeque<(Weak<()>, i64, Instant)>>,
    safe: Cell<i64>,
    /// When the last epoch without holders ended.
    over: Cell<Option<Instant>>,
    latest: Cell<Option<(i64, Instant)>>,
}

impl Epochs {
    #[inline]
    pub fn current(&self) -> Epoch {
        self.current.borrow().clone()
    }

    pub fn end(&self, redis_time: i64) {
        self.latest.set(Some((redis_time, Instant::now())));
        self.cut();
    }

    /// Ends the epoch with the last time that is known.
    pub fn cut(&self) {
        let time = self.latest.get().map_or(0, |(time, _)| time);
        self.ended.borrow_mut().push_back((Rc::downgrade(&self.current.take().0), time, Instant::now()));
        self.safe_before();
    }

    /// Whether every read that was sent until then has its chunks.
    pub fn are_over_since(&self, then: Instant) -> bool {
        self.safe_before();
        self.over.get().is_some_and(|over| over > then)
    }

    /// About what Redis's clock says now: good for when to look at a value, and not for when to free one.
    pub fn redis_time(&self) -> Option<i64> {
        let (time, age) = self.latest.get().map(|(time, at)| (time, at.elapsed()))?;
        (age < FRESH_TIME).then(|| time + age.as_millis() as i64)
    }

    /// Values retired before this time, by Redis's clock, may be freed.
    pub fn safe_before(&self) -> i64 {
        let mut ended = self.ended.borrow_mut();
        let is_over = |(holders, _, at): &mut (Weak<()>, i64, Instant)| {
            holders.strong_count() == 0 || at.elapsed() > LONGEST_HOLD
        };
        while let Some((_, time, at)) = ended.pop_front_if(is_over) {
            self.safe.set(time);
            self.over.set(Some(at));
        }
        self.safe.get()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_unanswered_read_holds_back_its_epoch_and_all_later_ones() {
        let epochs = super::Epochs::default();
        epochs.end(10);
        let read = epochs.current();
        epochs.end(20);
        epochs.end(30);
        assert_eq!(epochs.safe_before(), 10);
        drop(read);
        assert_eq!(epochs.safe_before(), 30);
    }

    #[test]
    fn a_moment_is_over_once_a_later_epoch_has_ended_and_earlier_reads_are_answered() {
        let (epochs, then) = (super::Epochs::default(), super::Instant::now() - super::Duration::from_millis(1));
        assert!(!epochs.are_over_since(then));
        let read = epochs.current();
        epochs.cut();
        assert!(!epochs.are_over_since(then));
        drop(read);
        assert!(epochs.are_over_since(then));
    }
}
