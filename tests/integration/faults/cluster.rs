//! The same clients and the same checker, before three shards with replicas. `FAULTS` makes the runs longer.

use std::thread::sleep;
use std::time::Duration;

use super::history::Group;
use super::{GROUPS_A_ROUND, Tally, close, count, race};
use crate::support::*;

/// Strikes `faults` times while the clients race, judges what they saw, and waits until no key is left.
fn run(faults: usize, mut strike: impl FnMut(&mut Cluster, &mut [Morsel; 2], &str, &mut Rng) -> &'static str) -> Tally {
    let faults = std::env::var("FAULTS").map_or(faults, |text| text.parse().expect("a number"));
    let (mut cluster, mut rng, mut tally) = (Cluster::with(true, ""), Rng(1), Tally::new());
    let mut morsels =
        ["10KiB", "64KiB"].map(|size| cluster.morsel().set("storage.chunk_size", size).tolerate("").start());
    let ports = morsels.each_ref().map(Morsel::port);
    for round in 0..faults.div_ceil(6) {
        let group = |number: usize| {
            let mut group = Group::new(number);
            group.keys = group.keys.map(|key| format!("{{{number}}}{key}"));
            group.db = 0;
            group
        };
        let groups: Vec<Group> = (round * GROUPS_A_ROUND..).take(GROUPS_A_ROUND).map(group).collect();
        race(&ports, &groups, &mut Rng(rng.word()), || {
            for _ in 0..6 {
                sleep(Duration::from_millis(200));
                let key = &groups[rng.range(0..groups.len())].keys[0];
                count(&mut tally, strike(&mut cluster, &mut morsels, key, &mut rng));
            }
        });
        groups.into_iter().for_each(|group| close(group, ports[0], &mut tally));
    }
    within(Duration::from_secs(90), "none of morsel's keys is left", || cluster.leftovers().is_empty());
    println!("{tally:#?}");
    assert!(tally["commands answered"] > 10 * faults, "the clients hardly ran");
    tally
}

fn move_slot(cluster: &Cluster, key: &str) -> &'static str {
    let mut moving = cluster.begin_move(key);
    while moving.step(10) {}
    moving.finish();
    cluster.settle();
    "slot moved"
}

#[test]
fn resharding_alone_gives_clients_no_error() {
    let tally = run(12, |cluster, _, key, _| move_slot(cluster, key));
    // RENAME has that answer natively.
    let is_fault =
        |what: &&String| what.starts_with("error") && !what.ends_with("no such key") || *what == "commands in doubt";
    assert_eq!(tally.keys().find(is_fault), None);
}

#[test]
fn a_history_through_failovers_and_resharding_is_linearizable_and_leaves_no_orphan() {
    let mut turn = 0;
    run(6, |cluster, morsels, key, rng| {
        turn += 1;
        match turn % 4 {
            0 => move_slot(cluster, key),
            1 => {
                cluster.fail_over(cluster.owner(key));
                "failover"
            }
            2 => {
                let mut moving = cluster.begin_move(key);
                moving.step(5);
                morsels[rng.range(0..2)].restart();
                moving.finish();
                cluster.settle();
                "morsel killed while a slot moves"
            }
            _ => {
                cluster.primaries[cluster.owner(key)].client().run("SCRIPT FLUSH; CLIENT KILL TYPE normal");
                "connections and scripts lost"
            }
        }
    });
}
