//! The same clients and the same checker, before a primary and a replica that Sentinels watch.

use std::ops::Range;
use std::time::Duration;

use super::failover::{self, Loss};
use super::group::Group;
use super::history::now;
use super::{Tally, setting};
use crate::support::*;

/// Between a log's clock and the history's, in nanoseconds.
const CLOCK_ERROR: i64 = 2_000_000;

fn run(rounds: usize) -> Tally {
    let mut watched = Watched::start(None);
    let morsels = failover::start_morsels(|| Morsel::to(&watched.url()).short_grace());
    let ports = morsels.each_ref().map(Morsel::port);
    let tally = failover::run(rounds, &ports, |round, groups, rng| {
        let loss = [Some(Loss::Killed), Some(Loss::Frozen), None][round % 3];
        if let Some(loss) = loss {
            let groups: Vec<&Group> = groups.iter().collect();
            loss.inflict(&mut watched.primary, &mut watched.replica, &groups, &ports, rng);
            watched.await_failover();
            await_switch(&morsels, &watched.primary);
            loss.heal(&mut watched.replica);
        } else {
            // Even this loses writes: the old primary takes them until the Sentinels have seen the promotion.
            watched.begin_failover();
            let outage = await_switch(&morsels, &watched.replica);
            groups.iter().for_each(|group| group.note_outage(outage.clone()));
            watched.await_failover();
        }
        watched.settle();
        loss.map_or("PlannedFailover".to_owned(), |loss| format!("Primary({loss:?})"))
    });
    within(Duration::from_secs(90), "none of morsel's keys is left", || watched.primary.leftovers().is_empty());
    watched.replica.wait_until_reclaimed();
    tally
}

/// From when the first morsel left the old primary until the last did. Polling would leave too many requests in doubt.
fn await_switch(morsels: &[Morsel], new: &Redis) -> Range<i64> {
    let switched_at = |morsel: &Morsel| {
        let log = morsel.log();
        let line = log.lines().rfind(|line| line.contains("the Sentinels name a primary"))?;
        let time = line.split(' ').next().filter(|_| line.contains(&format!(":{} ", new.port())))?;
        let (before, age) = (now(), humantime::parse_rfc3339(time).ok()?.elapsed().ok()?.as_nanos() as i64);
        Some([before - age - CLOCK_ERROR, now() - age + CLOCK_ERROR])
    };
    eventually("every morsel uses the new primary", || morsels.iter().all(|it| switched_at(it).is_some()));
    let times = || morsels.iter().filter_map(switched_at).flatten();
    times().min().expect("a morsel")..times().max().expect("a morsel")
}

#[test]
fn failovers_lose_no_more_than_of_native_keys_and_leave_no_orphan() {
    run(3);
}

#[test]
#[ignore = "takes minutes: make faults"]
fn many_failovers_lose_no_more_than_of_native_keys_and_leave_no_orphan() {
    let tally = run(setting("ROUNDS", 30));
    assert!(tally["native writes lost"] > 0, "no replica was behind");
}
