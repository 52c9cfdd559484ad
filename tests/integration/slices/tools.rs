//! The subcommands on sliced keys.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;
use crate::tools::{Ran, held_at, run, tool};

/// Changes and reads `sh` and `ss` on both servers alike, for as long as `work` takes.
fn while_in_use(stack: &Stack, oracle: &Redis, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let (mut client, mut oracle, is_done) = (stack.client(), oracle.client(), &is_done);
        scope.spawn(move || {
            let mut rng = Rng(7);
            for _ in (0..200_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let member = format!("f{}", rng.range(0..30_000));
                let command = match rng.range(0..200) {
                    0 => cmd!("HSET sh", member, payload(rng.word(), 70 * KIB)),
                    1..30 => cmd!("HSET sh", member, rng.range(0..100)),
                    30..60 => cmd!("HINCRBY sh", member, 1),
                    60..90 => cmd!("HDEL sh", member),
                    90..110 => cmd!("HGET sh", member),
                    110..140 => cmd!("SADD ss", member),
                    140..170 => cmd!("SREM ss", member),
                    170..180 => cmd!("SMOVE ss plain", member),
                    _ => {
                        cmd!("EVAL", b"return redis.call('HSET', 'sh', ARGV[1], redis.call('SCARD', 'ss'))", 0, member)
                    }
                };
                assert_eq!(client.call(&command), oracle.call(&command), "{command:?}");
                std::thread::sleep(Duration::from_micros(300));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

#[track_caller]
fn assert_same(mut client: Client, oracle: &Redis) {
    let mut oracle = oracle.client();
    assert!(fields_of(&client.call("HGETALL sh")) == fields_of(&oracle.call("HGETALL sh")));
    assert!(client.call("SORT ss ALPHA") == oracle.call("SORT ss ALPHA"));
    assert!(client.call("TTL sh").int() > 0 && client.call("TTL ss").int() < 0);
}

fn kill_once(stack: &Stack, words: &str, has_begun: impl Fn() -> bool) {
    let mut process = Process::spawn(&mut tool(&stack.redis.url(), words));
    eventually("the copy has begun", has_begun);
    process.kill();
}

#[test]
fn keys_in_use_are_sliced_and_restored_and_a_killed_run_loses_nothing() {
    let (mut stack, oracle) = (sliced_stack("", 5000), Redis::start());
    for mut client in [stack.direct(), oracle.client()] {
        fill(&mut client, "HSET sh", 0..25_000);
        fill(&mut client, "SADD ss", 0..25_000);
        client.run("HSET session big $big; HSET small f v; HSET sh big $big; EXPIRE sh 10000");
    }
    run(&stack.redis, "scan").exits(3).says("add the rule { match = \"ss\", slice = true }");
    run(&stack.redis, "migrate --dry-run").exits(0).says("Would split 3 keys");
    while_in_use(&stack, &oracle, || {
        kill_once(&stack, "migrate --match sh", || stack.redis.chunks().len() > 20);
        run(&stack.redis, "migrate").exits(0).says("session");
    });
    assert!(is_sliced(&stack, "sh") && is_sliced(&stack, "ss") && is_sliced(&stack, "session"));
    assert_same(stack.client(), &oracle);
    run(&stack.redis, "migrate").exits(0).says("Split 0 keys");
    run(&stack.redis, "inspect ss").exits(0).says("type        set");
    run(&stack.redis, "inspect sh").exits(0).says("state       whole");

    // The rule has been recorded, so this one knows it too.
    stack.morsel = Morsel::before(&stack.redis).flags("--mode read").start();
    while_in_use(&stack, &oracle, || {
        let plain =
            || stack.redis.keys("morsel:*c:*:0").into_iter().map(|(_, key)| cmd!("SCARD", key)).collect::<Vec<_>>();
        let has_begun = || stack.direct().pipeline(&plain()).iter().any(|size| matches!(size, Reply::Int(1..)));
        kill_once(&stack, "restore --match ss --pace 2", has_begun);
        run(&stack.redis, "restore --match s?").exits(0).says("Restored 2 values");
    });
    assert_same(stack.direct(), &oracle);
    run(&stack.redis, "restore").exits(0).says("None of morsel's keys is left");
    assert_eq!(stack.direct().call("HGET session big"), Reply::bulk(big()));
    assert_eq!(stack.redis.keys("morsel:*"), []);
}

#[test]
fn a_key_that_is_replaced_during_its_migration_keeps_its_new_members() {
    let stack = sliced_stack("", 5000);
    for replace in ["DEL sh", "RENAME sother sh", "COPY sother sh REPLACE"] {
        stack.client().run("FLUSHALL");
        fill(&mut stack.direct(), "HSET sh", 100..21_000);
        fill(&mut stack.direct(), "HSET sother", 0..100);
        let mut process = Process::spawn(&mut tool(&stack.redis.url(), "migrate --pace 20"));
        eventually("the copy has begun", || stack.redis.chunks().len() > 3);
        stack.client().run(replace);
        fill(&mut stack.client(), "HSET sh", 0..200);
        assert!(process.wait_for_exit().success());
        assert_eq!(fields_of(&stack.client().call("HGETALL sh")), filled(200), "{replace}");
    }
    stack.client().run("DEL sh");
    stack.redis.wait_until_reclaimed();
}

#[test]
fn doctor_finds_a_missing_slice_and_repair_frees_none_that_is_held() {
    let Stack { morsel, redis } = sliced_stack("--lazyfree-lazy-expire yes --lazyfree-lazy-server-del yes", 10);
    fill(&mut morsel.client(), "HSET sh", 0..100);
    morsel.client().run("HSET sh big $big");
    drop(morsel);
    let examine = |words| run(&redis, words).out;
    let report = examine("doctor");
    assert!(report.contains("1 sliced key (101 elements) whole") && report.contains("none in the ledger"), "{report}");

    let chunks = redis.chunks();
    let ledger = redis.keys("morsel:{*}[ld]:*").into_iter();
    redis.client().call(ledger.fold(cmd!("DEL"), |all, (_, key)| all.with(key)));
    examine("doctor --repair");
    assert_eq!(redis.chunks().len(), chunks.len());

    redis.client().call(cmd!("DEL", redis.keys("morsel:*c:*:9")[0].1));
    run(&redis, "doctor").exits(3).says("1 broken value");
    run(&redis, "inspect sh").exits(0).says("DAMAGED");
    run(&redis, "restore").exits(1).says("damaged");
    assert_eq!(redis.keys("morsel:*rules").len(), 1);
}

#[test]
fn restore_keeps_the_rules_for_a_key_that_was_sliced_behind_it_in_another_database() {
    let Stack { morsel, redis } = sliced_stack("", 10);
    let mut client = morsel.client();
    client.run("SELECT 1; SET plain 1");
    let (relay, restore) = held_at(&redis, "restore", "function settle_ledger");
    fill(&mut client, "HSET sh", 0..100);
    drop(morsel);
    relay.resume();
    Ran::after(restore).exits(1).says("morsel's keys stay in database 1");
    let morsel = Morsel::start(&redis);
    let mut client = morsel.client();
    client.ok("SELECT 1");
    assert_eq!(fields_of(&client.call("HGETALL sh")), filled(100));
}
