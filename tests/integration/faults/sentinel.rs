//! The same clients and the same checker, before a primary and a replica that Sentinels watch.

use std::ops::Range;
use std::time::Duration;

use super::failover::{self, Loss};
use super::group::Group;
use super::history::now;
use super::{Tally, setting};
use crate::support::*;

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
            await_switch(&ports, &watched.primary, now());
            loss.heal(&mut watched.replica);
        } else {
            // Even this loses writes: the old primary takes them until the Sentinels have seen the promotion.
            let began = now();
            watched.begin_failover();
            let outage = await_switch(&ports, &watched.replica, began);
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

/// From when all morsels were last seen with the old primary, until all are with the new.
fn await_switch(ports: &[u16], new: &Redis, mut from: i64) -> Range<i64> {
    let (mut clients, name) = (ports.iter().map(|&port| Client::connect(port)).collect::<Vec<_>>(), new.port());
    let has_switched = |client: &mut Client| {
        let info = client.call("INFO server");
        (!info.is_error("")).then(|| info.text().contains(&format!("tcp_port:{name}\r")))
    };
    eventually("every morsel uses the new primary", || {
        let (asked, answers) = (now(), clients.iter_mut().map(has_switched).collect::<Vec<_>>());
        if answers.iter().all(|answer| *answer == Some(false)) {
            from = asked;
        }
        answers.iter().all(|answer| *answer == Some(true))
    });
    from..now()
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
