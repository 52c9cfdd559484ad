//! The same clients and the same checker, before three shards with replicas.

use std::time::Duration;

use redis_protocol::redis_keyslot as slot_of;

use super::failover::{self, Loss};
use super::group::Group;
use super::{Tally, setting};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Those of two parts of spread values and of three groups, one after another.
    SlotsMoved,
    MorselKilledWhileASlotMoves,
    ScriptsAndConnectionsLost,
    PlannedFailover,
    Primary(Loss),
}

const FAULTS: [Fault; 6] = [
    Fault::MorselKilledWhileASlotMoves,
    Fault::Primary(Loss::Killed),
    Fault::ScriptsAndConnectionsLost,
    Fault::Primary(Loss::Frozen),
    Fault::PlannedFailover,
    Fault::SlotsMoved,
];

fn run(faults: &[Fault], rounds: usize) -> Tally {
    let mut cluster = Cluster::with(true, "");
    let mut morsels = failover::start_morsels(|| cluster.morsel());
    let ports = morsels.each_ref().map(Morsel::port);
    let mut parts = 0;
    let tally = failover::run(rounds, &ports, |round, groups, rng| {
        let fault = faults[round % faults.len()];
        strike(fault, &mut cluster, &mut morsels, groups, rng);
        cluster.settle();
        parts += cluster.primaries.iter().flat_map(parts_on).count();
        format!("{fault:?}")
    });
    assert!(parts > 0, "no value was spread");
    within(Duration::from_secs(90), "none of morsel's keys is left", || cluster.leftovers().is_empty());
    eventually("none is left on a replica", || cluster.replicas.iter().all(|node| node.leftovers().is_empty()));
    tally
}

/// Chunks in the slot of no key.
fn parts_on(node: &Redis) -> Vec<String> {
    let owners = node.keys("*").into_iter().map(|(_, key)| key).filter(|key| !key.starts_with(PREFIX.as_bytes()));
    let slots: Vec<u16> = owners.map(|key| slot_of(&key)).collect();
    let parts = node.chunks().into_iter().filter(|chunk| !slots.contains(&slot_of(chunk)));
    parts.map(|chunk| String::from_utf8(chunk).expect("a name in ASCII")).collect()
}

fn strike(fault: Fault, cluster: &mut Cluster, morsels: &mut [Morsel; 2], groups: &[Group], rng: &mut Rng) {
    let mut any_key = || &groups[rng.range(0..groups.len())].keys[0];
    let key = any_key();
    let shard = cluster.owner(key);
    match fault {
        Fault::SlotsMoved => {
            let parts: Vec<String> = cluster.primaries.iter().flat_map(parts_on).collect();
            for key in parts.iter().take(2).chain([key, any_key(), any_key()]) {
                cluster.begin_move(key).finish();
                cluster.settle();
            }
        }
        Fault::MorselKilledWhileASlotMoves => {
            let mut moving = cluster.begin_move(key);
            moving.step(5);
            morsels[rng.range(0..2)].restart();
            moving.finish();
        }
        Fault::ScriptsAndConnectionsLost => {
            cluster.primaries[shard].client().run("SCRIPT FLUSH; CLIENT KILL TYPE normal");
        }
        Fault::PlannedFailover => cluster.fail_over(shard),
        Fault::Primary(loss) => {
            groups.iter().for_each(Group::note_lost_shard);
            let struck: Vec<&Group> = groups.iter().filter(|group| cluster.owner(&group.keys[0]) == shard).collect();
            let ports = morsels.each_ref().map(Morsel::port);
            loss.inflict(&mut cluster.primaries[shard], &mut cluster.replicas[shard], &struck, &ports, rng);
            cluster.await_takeover(shard);
            loss.heal(&mut cluster.replicas[shard]);
        }
    }
}

fn reshard(rounds: usize) {
    let tally = run(&[Fault::SlotsMoved], rounds);
    // RENAME has that answer natively.
    let is_fault =
        |what: &&String| what.starts_with("error") && !what.ends_with("no such key") || *what == "commands in doubt";
    assert_eq!(tally.keys().find(is_fault), None);
}

#[test]
fn resharding_alone_gives_clients_no_error() {
    reshard(3);
}

#[test]
#[ignore = "takes minutes: make faults"]
fn long_resharding_gives_clients_no_error() {
    reshard(setting("ROUNDS", 30));
}

#[test]
fn failovers_lose_no_more_than_of_native_keys_and_leave_no_orphan() {
    run(&FAULTS, FAULTS.len());
}

#[test]
#[ignore = "takes minutes: make faults"]
fn many_failovers_lose_no_more_than_of_native_keys_and_leave_no_orphan() {
    let tally = run(&FAULTS, setting("ROUNDS", 60));
    assert!(tally["native writes lost"] > 0, "no replica was behind");
}
