//! `morsel delete`.

use super::{AWKWARD_KEYS, Ran, fill, run, tool};
use crate::support::{Redis, cmd};

#[test]
fn it_lists_until_told_yes_and_then_unlinks_just_those_keys() {
    let redis = Redis::start();
    let mut client = redis.client();
    client.pipeline(&(0..2500).map(|n| cmd!("SET", format!("tmp:{n}"), 1)).collect::<Vec<_>>());
    client.run("SET keep 1; SELECT 3; SET keep 1");
    fill(&mut client, "SADD tmp:set", 10_000, false);

    let listed = run(&redis, "delete --match tmp:*").exits(0).says("3\ttmp:set\n").says("Add --yes");
    assert_eq!((listed.out.lines().count(), redis.keys("*").len()), (2501, 2503));
    run(&redis, "delete --match tmp:* --db 3 --yes").exits(0).says("Removed 1 key.");
    run(&redis, "delete --match tmp:* --yes").exits(0).says("Removed 2,500 keys.");
    assert_eq!(redis.keys("*"), [(0, b"keep".to_vec()), (3, b"keep".to_vec())]);
    assert_eq!((redis.calls("del"), redis.calls("unlink")), (0, 2501));
    run(&redis, "delete --match tmp:* --yes").exits(0).says("No key matches");
    run(&redis, "delete --yes").exits(2).says("--match");
}

#[test]
fn a_chunked_value_takes_its_chunks_along_and_no_pattern_reaches_those_of_another() {
    let redis = Redis::start();
    redis.client().run("SET drop $huge; SET keep $big");
    run(&redis, "migrate").exits(0);
    run(&redis, "delete --match *o* --yes").exits(0).says("Removed 1 key.");
    assert_eq!(redis.chunks().len(), 4);
    run(&redis, "delete --match * --yes").exits(0);
    assert_eq!(redis.keys("*"), []);
}

#[test]
fn one_named_key_costs_no_walk_through_the_keys_or_the_ledger() {
    let redis = Redis::start();
    let mut client = redis.client();
    client.pipeline(&(0..2000).map(|n| cmd!("SET", format!("v:{n}"), vec![b'x'; 100])).collect::<Vec<_>>());
    run(&redis, "migrate --chunk-size 64").exits(0);
    client.run("SET odd*[ 1; SET odd 1; CONFIG RESETSTAT");
    run(&redis, "scan --match v:1").exits(0).says("1 chunked value");
    run(&redis, "restore --match v:1").exits(0).says("Restored 1 value");
    run(&redis, "migrate --match v:1 --chunk-size 64").exits(0).says("Split 1 string");
    run(&redis, "delete --match v:1 --yes").exits(0).says("Removed 1 key");
    run(&redis, "delete --match v:1 --yes").exits(0).says("No key matches");
    run(&redis, r"delete --match odd\*\[ --yes").exits(0).says("0\todd*[\n");
    assert_eq!(redis.calls("scan"), 0);
    assert!(redis.calls("hgetall") < 2000, "a walk reads 4,096 shards");
    assert_eq!(redis.chunks().len(), 1999 * 3);

    client.ok("ACL SETUSER narrow on >secret ~* +info +scan +unlink");
    let url = format!("redis://narrow:secret@127.0.0.1:{}", redis.port());
    Ran::of(&mut tool(&url, "delete --match odd --yes")).exits(0).says("Removed 1 key");
}

#[test]
fn a_pattern_may_hold_any_bytes() {
    let redis = Redis::start();
    AWKWARD_KEYS.iter().for_each(|key| redis.client().ok(cmd!("SET", key, 1)));
    let ran = Ran::of(tool(&redis.url(), "delete --yes --match").arg(r#""\xff\x00*""#)).exits(0);
    assert_eq!(ran.out, "0\t\"\\xff\\x00\\r\\n\\x1b[2J\"\n");
    assert_eq!(redis.keys("*").len(), AWKWARD_KEYS.len() - 1);
}
