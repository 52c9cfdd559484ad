//! The subcommands on sliced keys.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;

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
    let mut process = Process::spawn(&mut tool(&stack.redis, words));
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
    says(&stack.redis, "scan", 3, "add the rule { match = \"ss\", slice = true }");
    says(&stack.redis, "migrate --dry-run", 0, "Would split 3 keys");
    while_in_use(&stack, &oracle, || {
        kill_once(&stack, "migrate --match sh", || stack.redis.chunks().len() > 20);
        says(&stack.redis, "migrate", 0, "session");
    });
    assert!(is_sliced(&stack, "sh") && is_sliced(&stack, "ss") && is_sliced(&stack, "session"));
    assert_same(stack.client(), &oracle);
    says(&stack.redis, "migrate", 0, "Split 0 keys");
    says(&stack.redis, "inspect ss", 0, "type        set");
    says(&stack.redis, "inspect sh", 0, "state       whole");

    // The rule has been recorded, so this one knows it too.
    stack.morsel = Morsel::before(&stack.redis).flags("--mode read").start();
    while_in_use(&stack, &oracle, || {
        let plain =
            || stack.redis.keys("morsel:*c:*:0").into_iter().map(|(_, key)| cmd!("SCARD", key)).collect::<Vec<_>>();
        let has_begun = || stack.direct().pipeline(&plain()).iter().any(|size| matches!(size, Reply::Int(1..)));
        kill_once(&stack, "restore --match ss --pace 2", has_begun);
        says(&stack.redis, "restore --match s?", 0, "Restored 2 values");
    });
    assert_same(stack.direct(), &oracle);
    says(&stack.redis, "restore", 0, "None of morsel's keys is left");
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
        let mut process = Process::spawn(&mut tool(&stack.redis, "migrate --pace 20"));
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
    let examine = |words| String::from_utf8(tool(&redis, words).output().expect("run morsel").stdout).expect("text");
    let report = examine("doctor");
    assert!(report.contains("1 sliced key (101 elements) whole") && report.contains("none in the ledger"), "{report}");

    let chunks = redis.chunks();
    let ledger = redis.keys("morsel:{*}[ld]:*").into_iter();
    redis.client().call(ledger.fold(cmd!("DEL"), |all, (_, key)| all.with(key)));
    examine("doctor --repair");
    assert_eq!(redis.chunks().len(), chunks.len());

    redis.client().call(cmd!("DEL", redis.keys("morsel:*c:*:9")[0].1));
    says(&redis, "doctor", 3, "1 broken value");
    says(&redis, "inspect sh", 0, "DAMAGED");
    says(&redis, "restore", 1, "damaged");
    assert_eq!(redis.keys("morsel:*rules").len(), 1);
}
