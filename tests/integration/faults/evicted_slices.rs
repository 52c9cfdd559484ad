//! Sliced hashes and sets in a cache. A key may vanish at any moment, but only as a whole.

use std::thread::sleep;
use std::time::Duration;

use super::group::Group;
use super::history::{Outcome, judge, now};
use super::sets::SetStep;
use super::steps::Step;
use super::{GROUPS_A_ROUND, Tally, add, close, failover, race, setting};
use crate::support::*;

const EVICTIONS_A_ROUND: usize = 20;

struct Cache {
    morsels: [Morsel; 2],
    redis: Redis,
    rng: Rng,
    tally: Tally,
}

impl Cache {
    fn round(&mut self, round: usize, strike: fn(&mut Self)) {
        let groups: Vec<Group> = (round * GROUPS_A_ROUND..).take(GROUPS_A_ROUND).map(Group::evictable).collect();
        let ports = self.morsels.each_ref().map(Morsel::port);
        race(&ports, &groups, &mut Rng(self.rng.word()), || {
            eventually("the clients are under way", || groups.iter().all(|group| group.len() > 5));
            for _ in 0..EVICTIONS_A_ROUND {
                strike(self);
                sleep(Duration::from_millis(30));
            }
        });
        groups.into_iter().for_each(|group| close(group, self.rng.pick(&ports), &mut self.tally));
    }

    /// Takes a few headers, slices, chunks or parts of snapshots, and spares the ledger.
    fn lose_parts(&mut self) {
        let (parts, mut client) = (self.redis.keys("morsel:{*}c:*"), self.redis.client());
        for _ in 0..parts.len().min(4) {
            let (db, key) = &parts[self.rng.range(0..parts.len())];
            let replies = client.pipeline(&[cmd!("SELECT", db), cmd!("DEL", key)]);
            add(&mut self.tally, "parts taken", replies[1].int() as usize);
        }
    }

    /// The same, with other faults in between. What they leave behind stays until its lease has lapsed.
    fn lose_parts_and_more(&mut self) {
        self.lose_parts();
        match self.rng.range(0..EVICTIONS_A_ROUND) {
            0 => self.morsels[self.rng.range(0..2)].restart(),
            1 => self.redis.client().run("SCRIPT FLUSH"),
            2 => self.redis.client().run("CLIENT KILL TYPE normal"),
            _ => {}
        }
    }

    /// Has Redis itself evict, which takes the ledger and the record of rules too.
    fn squeeze(&mut self) {
        let mut client = self.redis.client();
        client.ok(cmd!("CONFIG SET maxmemory", self.redis.stat("used_memory") - 256 * KIB));
        sleep(Duration::from_millis(10));
        client.ok("CONFIG SET maxmemory 0");
    }
}

fn run(rounds: usize, lose_parts: fn(&mut Cache)) {
    let redis = Redis::with("--maxmemory-policy allkeys-random");
    let morsels = failover::start_morsels(|| Morsel::before(&redis).set("storage.grace", "100ms"));
    let mut cache = Cache { morsels, redis, rng: Rng(setting("SEED", 1) as u64), tally: Tally::new() };
    (0..rounds).for_each(|round| cache.round(round, lose_parts));
    within(Duration::from_secs(90), "none of morsel's keys is left", || cache.redis.leftovers().is_empty());
    // What has lost its record is left for Redis to evict as well, so no count of orphans follows these.
    (rounds..2 * rounds).for_each(|round| cache.round(round, Cache::squeeze));

    add(&mut cache.tally, "keys that Redis evicted", cache.redis.stat("evicted_keys"));
    println!("{:#?}", cache.tally);
    for what in ["parts taken", "keys that Redis evicted", "answers to HashGetAll", "answers to SetMembers"] {
        assert!(cache.tally[what] > 5 * rounds, "too few {what}");
    }
}

#[test]
fn eviction_takes_a_sliced_key_whole_and_leaves_no_orphan() {
    run(2, Cache::lose_parts);
}

#[test]
#[ignore = "takes minutes: make faults"]
fn long_eviction_takes_a_sliced_key_whole_and_leaves_no_orphan() {
    run(setting("ROUNDS", 40), Cache::lose_parts_and_more);
}

#[test]
fn the_checker_lets_a_key_vanish_but_not_a_member() {
    let is_legal = |seen: &[&str]| {
        let (group, members) = (Group::evictable(1), Reply::array(seen.iter().map(Reply::bulk)));
        for (step, reply) in [(SetStep::Add([1, 1, 1, 2, 2, 2]), Reply::Int(2)), (SetStep::Members, members)] {
            let step = Step::Members(0, step);
            group.record(Some(0), now(), vec![(step, Outcome::of(step, &reply))], &[]);
        }
        judge(&group.into_history()).is_ok()
    };
    assert!(is_legal(&["m2", "m1"]) && is_legal(&[]));
    assert!(!is_legal(&["m1"]) && !is_legal(&["m1", "m2", "m2"]));
}
