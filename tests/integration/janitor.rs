//! Memory comes back with no one's help, and nothing that is alive is freed.

use std::time::Duration;

use crate::support::*;

#[test]
fn memory_is_back_within_20_seconds_with_default_settings() {
    let redis = Redis::start();
    let morsel = Morsel::start(&redis);
    let before = redis.stat("used_memory");
    let cases = [
        "SET k $huge; DEL k",
        "SET k $huge; SET k small",
        "SET k $huge PX 500",
        "SET k $huge; PEXPIRE k 500",
        "SET k small; SET k $huge NX",
        "SET k $huge XX; MSETNX k small; MSETNX j $huge k $huge",
        "SET k $huge; GETDEL k",
        "SET k $huge; SET j small; RENAME j k",
        "SET k $huge; SADD s x; SUNIONSTORE k s",
        "SET k $huge; COPY k j; RENAME j i; DEL k i",
        "SET k $big; APPEND k $huge; SETRANGE k 0 x; DEL k",
        "SET k $huge; EVAL `redis.call('DEL', 'k')` 0",
        "MULTI; SET k $huge; DISCARD",
        "WATCH k; SET k small; MULTI; SET k $huge; EXEC",
        "SET k $huge; MOVE k 15; SELECT 15; DEL k",
    ];
    for (db, case) in cases.iter().enumerate() {
        morsel.client().run(&format!("SELECT {db}; {case}"));
    }
    within(Duration::from_secs(20), "none of morsel's keys is left", || redis.leftovers().is_empty());
    // What stays is the buffers of connections and the server's statistics.
    eventually("the memory is free", || redis.stat("used_memory") < before + huge().len());
}

#[test]
fn another_morsel_reclaims_what_was_changed_round_morsel_after_the_writer_died() {
    let mut stack = Stack::start();
    stack.client().run("MSET deleted $big replaced $big retyped $big; SET expired $big PX 500; SELECT 3; SET k $big");
    stack.morsel.process.kill();
    stack.direct().run("DEL deleted retyped; SET replaced small; LPUSH retyped x; SELECT 3; DEL k");
    assert!(!stack.redis.chunks().is_empty());

    let _heir = Morsel::before(&stack.redis).short_grace().start();
    stack.redis.wait_until_reclaimed();
}

#[test]
fn values_that_moved_or_outlived_their_first_ttl_stay_whole() {
    let stack = Stack::start();
    // Each case leaves the value at `k` in its own database; `#` is that database's number.
    let cases = [
        "SET k $big PX 1500; EXPIRE k 1000",
        "SET k $big PX 1500; PERSIST k",
        "SET k $big PX 1500; GETEX k PERSIST",
        "SET k $big PX 1500; EVAL `redis.call('PERSIST', 'k')` 0",
        "SET j $big; RENAME j k; SET j $other",
        "SET j $big; EVAL `redis.call('RENAME', 'j', 'k')` 0",
        "SET j $big; COPY j k; DEL j",
        "SET k $big; SET k $other NX; RENAME k k",
        "SET k $big; SET j $other; RENAMENX j k",
        "SELECT 15; SET k $big; MOVE k #",
        "SELECT 15; SET k $big; SWAPDB 15 #",
        "SELECT 15; SET k $big; COPY k k DB #; FLUSHDB",
    ];
    for (db, case) in cases.iter().enumerate() {
        stack.client().run(&format!("SELECT {db}; {}", case.replace('#', &db.to_string())));
    }
    outlast_grace();
    for (db, case) in cases.iter().enumerate() {
        let replies = stack.client().pipeline(&[cmd!("SELECT", db), cmd!("GET k"), cmd!("DEL k j")]);
        assert_eq!(replies[1], Reply::bulk(big()), "after {case}");
    }
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_missing_ledger_entry_never_means_free() {
    let stack = Stack::start();
    stack.client().run("SET k $big");
    let chunks = stack.redis.chunks();
    let ledger = stack.redis.keys("morsel:*").into_iter().filter(|(_, key)| !chunks.contains(key));
    assert!(stack.direct().call(ledger.fold(cmd!("DEL"), |del, (_, key)| del.with(key))).int() > 0);
    stack.client().run("SET j $other; DEL j");
    outlast_grace();
    assert_eq!(stack.client().call("GET k"), Reply::bulk(big()));
}

#[test]
fn a_script_that_stands_in_for_a_command_retires_what_it_replaces() {
    let stack = Stack::with("", |morsel| morsel.set("storage.grace", "10m"));
    stack.client().run("RPUSH list 1; SET w1 x");
    for (before, write) in ["SORT list GET w* STORE k", "BITOP NOT k w1", "COPY w1 k REPLACE"].into_iter().enumerate() {
        stack.client().run(&format!("SET k $big; {write}"));
        assert_eq!(stack.direct().call("ZCARD morsel:{0000}retired").int(), before as i64 + 1, "{write}");
    }
}

#[test]
fn retired_chunks_stay_for_the_grace() {
    let stack = Stack::with("", |morsel| morsel.set("storage.grace", "10m"));
    stack.client().run("SET k $big");
    let chunks = stack.redis.chunks().len();
    stack.client().run("DEL k");
    outlast_grace();
    assert_eq!(stack.redis.chunks().len(), chunks);
}

#[test]
fn copies_wait_for_the_janitor_as_other_writes_do() {
    let stack = Stack::with("", |morsel| morsel.set("storage.garbage_budget", "1MiB"));
    stack.client().ok(cmd!("SET source", payload(1, MIB)));
    let copies = vec![cmd!("COPY source target REPLACE"); 8];
    let mut client = stack.client();
    (0..40).for_each(|_| assert_eq!(client.pipeline(&copies), vec![Reply::Int(1); 8]));
    // Four budgets, a pipeline, the two values, and Redis itself.
    let peak = stack.redis.stat("used_memory_peak");
    assert!(peak < 24 * MIB, "{peak} bytes");
}

/// Values that are written one after another share a shard of the ledger.
#[test]
fn a_hunt_looks_at_only_a_few_of_a_shards_long_values_at_once() {
    let stack = Stack::with("--maxmemory-policy allkeys-lru --maxmemory 1gb", |morsel| morsel.flags("--chunk-size 64"));
    let mut client = stack.client();
    (0..40).for_each(|key| client.ok(cmd!("SET", key, payload(key, 48 * 1600))));
    let mut monitor = stack.direct();
    monitor.ok("MONITOR");
    let used = stack.redis.stat("used_memory");
    stack.direct().run(&format!("CONFIG SET maxmemory {}; CONFIG SET maxmemory 1gb", used - 50_000));
    let mut lines = std::iter::repeat_with(|| monitor.read().text());
    lines.by_ref().take(100_000).find(|line| line.contains("\"hgetall\"")).expect("a hunt");
    let script = lines.take_while(|line| line.contains(" lua]"));
    let looks = script.filter(|line| line.contains("\"exists\"") && line.contains(":0\" ")).count();
    assert!((1..=8).contains(&looks), "one script looked at {looks} values");
}
