//! How far away Redis is, and so how much more of a large value must be under way to keep it busy.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

/// The usual windows cover a round trip of this length.
const NEAR: Duration = Duration::from_micros(200);
/// Twice what Redis moves in a microsecond, since a window is refilled when it is half empty.
const BYTES_A_MICROSECOND: usize = 4096;
const MOST_FOR_ONE: usize = 8 << 20;
/// Clients that stop reading keep their windows full, so all transfers together get no more than this.
const MOST_FOR_ALL: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Distance {
    round_trip: Cell<Option<Duration>>,
    lent: Rc<Cell<usize>>,
}

/// Bytes that one transfer may add to its window.
pub(super) struct Headroom {
    pub bytes: usize,
    lent: Rc<Cell<usize>>,
}

impl Distance {
    /// A slow answer most often means a busy Redis, so the estimate falls at once and rises slowly.
    pub fn note(&self, round_trip: Duration) {
        self.round_trip.update(|known| Some(known.map_or(round_trip, |known| round_trip.min(known + known / 8))));
    }

    pub fn headroom(&self) -> Headroom {
        let beyond = self.round_trip.get().unwrap_or_default().saturating_sub(NEAR).as_micros() as usize;
        let bytes = beyond.saturating_mul(BYTES_A_MICROSECOND).min(MOST_FOR_ONE).min(MOST_FOR_ALL - self.lent.get());
        self.lent.update(|lent| lent + bytes);
        Headroom { bytes, lent: self.lent.clone() }
    }
}

impl Drop for Headroom {
    fn drop(&mut self) {
        self.lent.update(|lent| lent - self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stall_widens_no_window() {
        let distance = Distance::default();
        [100, 500_000].into_iter().for_each(|micros| distance.note(Duration::from_micros(micros)));
        assert_eq!(distance.headroom().bytes, 0);
    }

    #[test]
    fn transfers_share_a_bounded_headroom_and_give_it_back() {
        let distance = Distance::default();
        distance.note(Duration::from_millis(50));
        let taken = Vec::from_iter((0..100).map(|_| distance.headroom()));
        assert_eq!(taken.iter().map(|headroom| headroom.bytes).sum::<usize>(), MOST_FOR_ALL);
        drop(taken);
        assert_eq!(distance.headroom().bytes, MOST_FOR_ONE);
    }
}
