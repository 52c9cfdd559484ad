//! Random programs go to a plain Redis and, through two morsels, to another. The replies must agree.
//!
//! Every program comes from its own seed, and a quick run always takes the same ones. `MORSEL_SEED=n` starts at
//! program `n`, and `MORSEL_SECONDS=s` goes on for that long, from a random seed unless one is given.

mod arena;
mod compare;
mod generate;
mod grammar;
mod program;

use std::time::{Duration, Instant, SystemTime};

use crate::support::KIB;
use arena::Arena;
use generate::Generator;
use program::Program;

/// Leaks are looked for after this many programs, because each look waits for the janitor.
const ROUND: u64 = 400;
/// A run goes on after a failure, so that one fault does not hide the next.
const MAX_FAILURES: usize = 5;
const PLAIN: [&str; 2] = [""; 2];
const SHRINK_TIME: Duration = Duration::from_secs(10);

#[test]
fn random_programs_get_native_replies_at_tiny_chunk_sizes() {
    run([64, 100], ROUND, false, PLAIN);
}

#[test]
fn random_programs_get_native_replies_at_real_chunk_sizes() {
    run([64 * KIB, 10 * KIB], ROUND / 3, false, PLAIN);
}

#[test]
fn random_programs_get_native_replies_from_a_cluster() {
    run([64, 100], ROUND / 4, true, PLAIN);
}

#[test]
fn random_programs_get_native_replies_from_compressed_values() {
    run([2 * KIB, 100], ROUND / 4, false, ["compress = 'zstd'", "compress = 'lz4'"]);
}

/// The second morsel has no rule.
#[test]
fn random_programs_get_native_replies_from_spread_values() {
    run([100, 64], ROUND / 8, true, ["spread = true\ncompress = 'lz4'", ""]);
}

/// `seals` is what each morsel's rule for all keys says.
fn run(chunk_sizes: [usize; 2], quick_count: u64, in_cluster: bool, seals: [&str; 2]) {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a number"));
    let deadline = variable("MORSEL_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("the time").as_micros() as u64;
    let first = variable("MORSEL_SEED").unwrap_or(if deadline.is_some() { now } else { 0 });
    let is_due = |seed: &u64| deadline.map_or(seed - first < quick_count, |deadline| Instant::now() < deadline);

    let mut arena = Arena::start(chunk_sizes, in_cluster, seals);
    let generator = Generator::new(chunk_sizes, arena.oracle(), in_cluster.then(|| arena::TAG.to_owned()));
    let (mut count, mut failures) = (0, Vec::new());
    for seed in (first..).take_while(is_due) {
        let program = generator.program(seed);
        if let Err(difference) = arena.run(&program) {
            let (program, difference) = shrink(&mut arena, program, difference);
            failures.push(format!("MORSEL_SEED={seed}\n{program}{difference}\n"));
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
        count += 1;
        if (seed + 1) % ROUND == 0 && failures.is_empty() {
            arena.assert_no_leak(seed);
        }
    }
    assert!(failures.is_empty(), "morsel and Redis differ:\n\n{}", failures.join("\n"));
    arena.assert_no_leak(first + count);
    assert!(arena.met_a_manifest(), "no program had a value chunked");
    println!("{count} programs from seed {first} agree");
}

/// Cuts out whatever the program can lose and still fail.
fn shrink(arena: &mut Arena, mut program: Program, mut difference: String) -> (Program, String) {
    let deadline = Instant::now() + SHRINK_TIME;
    let mut skip = 0;
    while Instant::now() < deadline {
        let Some(simpler) = program.simplifications().nth(skip) else { break };
        match arena.run(&simpler) {
            Err(found) => (program, difference, skip) = (simpler, found, 0),
            Ok(()) => skip += 1,
        }
    }
    (program, difference)
}
