//! What the runs before a cluster and before Sentinels share: rounds with one fault each, and the loss of a primary.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::group::Group;
use super::history::now;
use super::{GROUPS_A_ROUND, Tally, add, close, race};
use crate::support::*;

/// Lets the clients build up values before a fault, and use them after it.
const CALM: Duration = Duration::from_millis(400);

pub fn start_morsels(builder: impl Fn() -> MorselBuilder) -> [Morsel; 2] {
    let start = |size| builder().set("storage.chunk_size", size).config(&Group::rules()).tolerate("").start();
    let morsels = ["10KiB", "64KiB"].map(start);
    morsels.iter().for_each(super::sealed::await_rules);
    morsels
}

/// `strike` gets the number of its round, and returns the name of its fault.
pub fn run(rounds: usize, ports: &[u16], mut strike: impl FnMut(usize, &[Group], &mut Rng) -> String) -> Tally {
    let (mut rng, mut tally) = (Rng(super::setting("SEED", 1) as u64), Tally::new());
    for round in 0..rounds {
        let groups: Vec<Group> = (round * GROUPS_A_ROUND..).take(GROUPS_A_ROUND).map(Group::witnessed).collect();
        race(ports, &groups, &mut Rng(rng.word()), || {
            eventually("the clients are under way", || groups.iter().all(|group| group.len() > 5));
            sleep(CALM);
            add(&mut tally, format!("fault: {}", strike(round, &groups, &mut rng)), 1);
            sleep(CALM);
        });
        groups.into_iter().for_each(|group| close(group, rng.pick(ports), &mut tally));
    }
    println!("{tally:#?}");
    assert!(tally["commands answered"] > 40 * rounds, "the clients hardly ran");
    tally
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Killed,
    Frozen,
}

impl Loss {
    /// Leaves the replica behind, takes the primary away, and returns when no morsel waits on it any more.
    /// The primary has the keys of `groups`.
    pub fn inflict(self, primary: &mut Redis, replica: &mut Redis, groups: &[&Group], ports: &[u16], rng: &mut Rng) {
        // A slot that has just come here is not in the order of its writes.
        let written = primary.stat("master_repl_offset");
        eventually("the replica has caught up", || replica.stat("slave_repl_offset") >= written);
        replica.process.signal("STOP");
        // Otherwise the stream ends wherever the sockets' buffers are full.
        if !rng.one_in(4) {
            primary.client().run("CLIENT KILL TYPE replica");
        }
        let requests = || groups.iter().map(|group| group.len()).sum::<usize>();
        let (enough, began) = (requests() + rng.range(20..100), Instant::now());
        eventually("the replica is behind", || requests() > enough || began.elapsed() > Duration::from_secs(1));

        let mut probes: Vec<Client> = ports.iter().map(|&port| Client::connect(port)).collect();
        let from = now();
        match self {
            Self::Killed => primary.process.kill(),
            Self::Frozen => primary.process.signal("STOP"),
        }
        let outage = from..now();
        groups.iter().for_each(|group| group.note_outage(outage.clone()));
        replica.process.signal("CONT");
        probes.iter_mut().for_each(|probe| probe.send(cmd!("EXISTS", groups[0].keys[0])));
        probes.iter_mut().for_each(|probe| drop(probe.read()));
    }

    pub fn heal(self, former_primary: &mut Redis) {
        match self {
            Self::Killed => former_primary.restart(),
            Self::Frozen => former_primary.process.signal("CONT"),
        }
    }
}
