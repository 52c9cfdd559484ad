//! `morsel migrate` and `morsel restore`.

use std::io::Write;

use tempfile::NamedTempFile;

use super::{AWKWARD_KEYS, Ran, held_at, run, tool};
use crate::support::{KIB, MIB, Redis, Reply, big, cmd, eventually, huge, other, payload};

/// The last request before a large value's switch, in either direction.
const SWITCH: &str = "MULTI\r\n";

#[test]
fn every_size_in_every_database_goes_there_and_back_with_its_ttl() {
    let redis = Redis::start();
    let mut client = redis.client();
    let sizes = [56, 64 * KIB, 64 * KIB + 1, 2 * 65_520, 256 * KIB, 256 * KIB + 1, 8 * 65_520, 3 * MIB + 7];
    let values = || [0, 9].into_iter().flat_map(|db| sizes.map(|size| (db, size, payload(size as u64, size))));
    for (db, size, value) in values() {
        client.ok(cmd!("SELECT", db));
        client.ok(cmd!("SET", size, value, if db == 0 { "" } else { "PXAT 4000000000123" }));
    }
    AWKWARD_KEYS.iter().for_each(|key| client.ok(cmd!("SET", key, payload(7, 300 * KIB))));

    let changes = redis.stat("rdb_changes_since_last_save");
    let listed = run(&redis, "migrate --dry-run").exits(0).says("Would split 18 strings");
    assert!(listed.out.starts_with("A client that connects to Redis directly"));
    assert_eq!(redis.stat("rdb_changes_since_last_save"), changes);
    run(&redis, "migrate").exits(0).says("Split 18 strings");
    assert_eq!(redis.longest_string(), 64 * KIB);
    run(&redis, "migrate").exits(0).says("Split 0 strings");

    let changes = redis.stat("rdb_changes_since_last_save");
    run(&redis, "restore --dry-run").exits(0).says("connects to Redis directly").says("Would restore 18 values");
    assert_eq!(redis.stat("rdb_changes_since_last_save"), changes);
    run(&redis, "restore").exits(0).says("Restored 18 values").says("None of morsel's keys is left");
    assert_eq!(redis.keys("morsel:*"), []);
    AWKWARD_KEYS.iter().for_each(|key| assert_eq!(client.call(cmd!("GET", key)), Reply::bulk(payload(7, 300 * KIB))));
    for (db, size, value) in values() {
        client.ok(cmd!("SELECT", db));
        assert_eq!(client.call(cmd!("GET", size)), Reply::bulk(value));
        assert_eq!(client.call(cmd!("PTTL", size)).int() > 0, db == 9);
        if db == 9 && redis.has_command("pexpiretime") {
            assert_eq!(client.call(cmd!("PEXPIRETIME", size)).int(), 4_000_000_000_123);
        }
    }
}

#[test]
fn match_db_and_rules_choose_the_keys() {
    let redis = Redis::start();
    redis.client().run("SET a:1 $big; SET a:whole $big; SET b:1 $big; SET b:2 $big; SELECT 1; SET a:2 $big");
    let mut config = NamedTempFile::with_suffix(".toml").unwrap();
    config.write_all(b"rule = [{ match = '*:whole', chunk = false }, { match = 'a:*', chunk_size = 1024 }]").unwrap();
    Ran::of(tool(&redis.url(), "migrate --match a:* --db 0 --config").arg(config.path()))
        .exits(0)
        .says("Split 1 string,");
    assert!(redis.is_chunked("a:1"));
    assert_eq!(redis.chunks().len(), 200_000usize.div_ceil(1008));

    run(&redis, "migrate --match b:*").exits(0);
    run(&redis, "restore --match ?:1").exits(0).says("Restored 2 values").omits("None of");
    assert_eq!((redis.is_chunked("b:2"), redis.chunks().len()), (true, 4));
}

#[test]
fn a_write_during_the_copy_wins() {
    let patched = [b"patch", &huge()[5..]].concat();
    for (tool, part) in [("migrate", "GETRANGE"), ("migrate", SWITCH), ("restore", SWITCH)] {
        let writes = [
            (cmd!("SET k small"), Reply::bulk("small")),
            (cmd!("SET k", other()), Reply::bulk(other())),
            (cmd!("DEL k"), Reply::Nil('$')),
            (
                cmd!("RENAME list k"),
                Reply::Error("WRONGTYPE Operation against a key holding the wrong kind of value".into()),
            ),
            (cmd!("SETRANGE k 0 patch"), Reply::bulk(&patched)),
        ];
        let redis = Redis::start();
        // A direct client cannot change a chunked value in place.
        for (write, expected) in &writes[..if tool == "migrate" { 5 } else { 4 }] {
            redis.client().run("FLUSHALL; SET k $huge; RPUSH list a");
            if tool == "restore" {
                run(&redis, "migrate").exits(0);
            }
            let (relay, process) = held_at(&redis, tool, part);
            redis.client().call(write);
            relay.resume();
            Ran::after(process).exits(0);
            if tool == "migrate" && !redis.is_chunked("k") {
                assert_eq!(redis.leftovers(), [], "after {write:?}");
            }
            run(&redis, "restore").exits(0);
            assert_eq!(&redis.client().call("GET k"), expected, "{tool} with {write:?} before {part:?}");
        }
    }
}

#[test]
fn a_copy_that_is_not_the_value_never_takes_its_place() {
    let redis = Redis::start();
    // The read-back meets a changed chunk; the switch meets a missing one.
    for (part, spoil) in [("$3\r\nGET\r\n", cmd!("SETRANGE")), (SWITCH, cmd!("DEL"))] {
        redis.client().run("SET k $huge");
        let (relay, process) = held_at(&redis, "migrate", part);
        redis.client().call(spoil.with(&redis.chunks()[0]).with("9 spoilt"));
        relay.resume();
        Ran::after(process).exits(0).says("Split 1 string");
        run(&redis, "restore").exits(0);
        assert_eq!(redis.client().call("GET k"), Reply::bulk(huge()));
    }
}

#[test]
fn an_interrupted_run_leaves_the_key_whole_and_the_next_one_finishes() {
    let redis = Redis::start();
    redis.client().run("SET k $huge");
    let (relay, mut process) = held_at(&redis, "migrate", "GETRANGE\r\n$1\r\nk\r\n$7");
    eventually("some chunks are there", || !redis.chunks().is_empty());
    process.signal("INT");
    relay.resume();
    Ran::after(process).exits(1).says("safe to run this again");
    assert_eq!((redis.client().call("GET k"), redis.leftovers()), (Reply::bulk(huge()), vec![]));
    run(&redis, "migrate").exits(0);

    let (relay, process) = held_at(&redis, "restore", "EXEC\r\n");
    relay.cut();
    Ran::after(process).exits(1).says("connection to Redis was lost");
    assert!(redis.is_chunked("k"));
    run(&redis, "restore --match k").exits(0);
    assert_eq!(redis.client().call("GET k"), Reply::bulk(huge()));
}

#[test]
fn restore_removes_whatever_morsel_left_and_no_key_of_a_client() {
    let redis = Redis::start();
    redis.client().run("SET deleted $big; SET unrecorded $huge; SET morsel:mine 1");
    run(&redis, "migrate").exits(0);
    redis.keys("morsel:{*}l:*").iter().for_each(|(_, shard)| _ = redis.client().call(cmd!("DEL", shard)));
    redis.client().run("SET overwritten $big");
    run(&redis, "migrate").exits(0);
    redis.client().run("DEL deleted; SET overwritten 1; HSET morsel:{0000}s:1:a sha sha");
    run(&redis, "restore").exits(0).says("Restored 1 value,");
    assert_eq!(redis.keys("morsel:*"), [(0, b"morsel:mine".to_vec())]);
    assert_eq!(redis.client().call("GET unrecorded"), Reply::bulk(huge()));
}

#[test]
fn restore_names_what_it_cannot_restore_and_keeps_its_chunks() {
    let redis = Redis::start();
    redis.client().run("SET broken $big");
    run(&redis, "migrate").exits(0);
    redis.client().call(cmd!("DEL", redis.chunks()[0]));
    redis.client().run("SET foreign $big");
    Ran::of(tool(&redis.url(), "migrate").env("MORSEL__STORAGE__PREFIX", "other[1]:")).exits(0);
    redis.client().run("SET sound $big");
    run(&redis, "migrate").exits(0);
    run(&redis, "restore").exits(1).says("broken: it is damaged").says("foreign: this value was stored under another");
    assert_eq!((redis.client().call("GET sound"), redis.chunks().len()), (Reply::bulk(big()), 3));

    redis.client().run("DEL broken");
    Ran::of(tool(&redis.url(), "restore").env("MORSEL__STORAGE__PREFIX", "other[1]:")).exits(0);
    run(&redis, "restore").exits(0);
    assert_eq!((redis.client().call("GET foreign"), redis.keys("*").len()), (Reply::bulk(big()), 2));
}

#[test]
fn a_value_that_would_not_fit_twice_is_left_and_writes_go_on() {
    let redis = Redis::start();
    redis.client().run("SET large $huge; SET modest $big");
    redis.client().ok(cmd!("CONFIG SET maxmemory", redis.stat("used_memory") + 4 * MIB));
    run(&redis, "migrate").exits(1).says("large: Redis has no room").says("Split 1 string,");
    assert_eq!(redis.client().info("errorstat_OOM"), None);
    assert_eq!(redis.client().call("GET large"), Reply::bulk(huge()));
}

#[test]
fn nothing_starts_on_a_replica_in_read_mode_or_without_the_rights() {
    let redis = Redis::start();
    redis.client().run("SET k $big; ACL SETUSER narrow on >secret ~k +@all");
    let replica = redis.replica();
    for words in ["migrate", "restore"] {
        run(&replica, words).exits(1).says("it is a replica");
        let narrow = format!("redis://narrow:secret@127.0.0.1:{}", redis.port());
        Ran::of(&mut tool(&narrow, words)).exits(1).says("~morsel:*").omits("secret");
    }
    run(&replica, "migrate --dry-run").exits(0).says("Would split 1 string");
    Ran::of(tool(&redis.url(), "migrate").env("MORSEL__STORAGE__MODE", "read")).exits(2).says("storage.mode");
    assert_eq!(redis.keys("*").len(), 1);
}
