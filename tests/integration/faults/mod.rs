//! Many clients race through three morsels while faults strike, and a library checker judges what they saw.
//!
//! The seed fixes the order of the faults and each client's choices, but not the timing. `SEED`, `FAULTS` and `ROUNDS`
//! change the long runs. To cover another data type, add its commands to `steps.rs`.

mod clients;
mod cluster;
mod evicted_slices;
mod failover;
mod group;
mod hashes;
mod history;
mod nemesis;
mod outage;
mod rig;
mod sealed;
mod sentinel;
mod sets;
mod steps;
mod values;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use self::clients::{CLIENTS, Worker};
use self::group::Group;
use self::history::Outcome;
use self::nemesis::Nemesis;
use self::rig::Rig;
use self::steps::{Answer, Step};
use crate::support::*;

const GROUPS_A_ROUND: usize = 8;
const FAULTS_A_ROUND: usize = 10;
/// A round's keys lie untouched through this many later rounds, and must then still be whole.
const ROUNDS_AT_REST: usize = 2;

type Tally = BTreeMap<String, usize>;

fn add(tally: &mut Tally, what: impl Into<String>, more: usize) {
    *tally.entry(what.into()).or_default() += more;
}

fn count(tally: &mut Tally, what: impl Into<String>) {
    add(tally, what, 1);
}

fn setting(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

/// Runs the clients on `groups` for as long as `meanwhile` takes.
fn race(ports: &[u16], groups: &[Group], rng: &mut Rng, meanwhile: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stop = &AtomicBool::new(false);
    thread::scope(|scope| {
        for number in 0..CLIENTS {
            let worker = Worker::new(number, Rng(rng.word()));
            scope.spawn(move || worker.work(ports, groups, stop));
        }
        let _stop = StopOnDrop(stop);
        meanwhile();
    });
}

/// Reads a group's keys a last time, deletes them, and judges its history.
fn close(mut group: Group, port: u16, tally: &mut Tally) {
    Worker::new(CLIENTS, Rng(0)).empty(port, &group);
    let (may_be_damaged, witness, history) = (group.may_be_damaged(), group.witness.take(), group.into_history());
    let is_damage = |error: &String| error.contains(sealed::DAMAGE);
    let damage = history.iter().find(|operation| operation.op.errors.iter().any(is_damage));
    assert!(may_be_damaged || damage.is_none(), "{damage:?}");
    for operation in &history {
        operation.op.errors.iter().for_each(|error| count(tally, format!("error {error:.90}")));
        for (step, outcome) in &operation.op.steps {
            count(tally, format!("commands {}", outcome.name()));
            if matches!(outcome, Outcome::Answered(_)) {
                count(tally, format!("answers to {}", step.name()));
            }
        }
    }
    let verdict = witness.map_or_else(|| history::judge(&history), |witness| witness.judge(&history, port, tally));
    if let Err(complaint) = verdict {
        panic!("{complaint}");
    }
}

fn run(seed: u64, faults: usize, is_long: bool) -> Tally {
    println!("seed {seed}");
    let (mut rig, mut rng, mut tally) = (Rig::start(), Rng(seed), Tally::new());
    let (mut nemesis, ports, mut open) = (Nemesis::new(Rng(rng.word()), is_long), rig.ports(), VecDeque::new());
    for round in 0..faults.div_ceil(FAULTS_A_ROUND) {
        open.extend((0..GROUPS_A_ROUND).map(|number| Group::new(round * GROUPS_A_ROUND + number)));
        let groups = &*open.make_contiguous();
        race(&ports, &groups[groups.len() - GROUPS_A_ROUND..], &mut rng, || {
            (0..FAULTS_A_ROUND).for_each(|_| nemesis.strike(&mut rig, groups, &mut tally));
        });
        for group in open.drain(..open.len().saturating_sub(ROUNDS_AT_REST * GROUPS_A_ROUND)) {
            close(group, rng.pick(&ports), &mut tally);
        }
    }
    open.into_iter().for_each(|group| close(group, rng.pick(&ports), &mut tally));

    let emptied = Instant::now();
    rig.wait_until_empty(Duration::from_secs(90));
    println!("{tally:#?}\nno key was left after {:.0?}", emptied.elapsed());
    assert!(tally["commands answered"] > 10 * faults, "the clients hardly ran");
    tally
}

#[test]
fn a_history_under_faults_is_linearizable_and_leaves_no_orphan() {
    run(1, 30, false);
}

#[test]
#[ignore = "takes minutes: make faults"]
fn a_thousand_faults_strike_every_stage_and_nothing_is_lost() {
    let tally = run(setting("SEED", 2) as u64, setting("FAULTS", 1000), true);
    for (stage, ..) in nemesis::STAGES {
        assert!(tally.contains_key(&format!("struck {stage}")), "no fault struck {stage}");
    }
}

#[test]
fn the_checker_accepts_a_history_of_plain_redis_and_rejects_it_with_one_stale_read() {
    let (redis, groups) = (Redis::start(), std::array::from_fn::<_, GROUPS_A_ROUND, _>(Group::new));
    race(&[redis.port()], &groups, &mut Rng(1), || eventually("there is a history", || groups[0].len() > 200));
    let [group, ..] = groups;
    let mut history = group.into_history();
    assert_eq!(history::judge(&history), Ok(()));

    let mut reads = history.iter_mut().flat_map(|operation| &mut operation.op.steps).filter_map(|step| match step {
        (Step::Get(_), Outcome::Answered(Answer::Value(value))) => Some(value),
        _ => None,
    });
    let (first, last) = (reads.next().expect("a read"), reads.last().expect("a later read"));
    last.clone_from(first);
    assert!(history::judge(&history).is_err_and(|complaint| complaint.contains("Illegal")));
}
