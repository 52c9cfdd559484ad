//! Polling, so that tests wait for a condition and not for a guess at how long it takes.

use std::time::{Duration, Instant};

/// Polls until `condition` holds. The limit is generous: it is there to end a hang.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    within(Duration::from_secs(60), what, condition);
}

/// Polls until `condition` holds, where the limit is itself a promise.
#[track_caller]
pub fn within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}");
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}
