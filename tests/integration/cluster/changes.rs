//! Slots that move, and primaries that fail.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Sharded;
use crate::support::*;

#[test]
fn in_a_slot_that_is_half_moved_reads_go_on_and_writes_wait_their_turn() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let [mut client, mut writer, mut watcher] = [(); 3].map(|()| morsel.client());
    client.run("SET c $big; SET {c}small old; SET {c}watched 1; SET {b}other 1");
    watcher.ok("WATCH {c}watched");
    let mut moving = cluster.begin_move("c");
    // The GET could be answered at once, but must not overtake the SET.
    writer.send_all(&commands("SET {c}small $other; GET {c}small"));
    while moving.step(1) {
        assert_eq!(client.call("GET c"), Reply::bulk(big()));
        client.run("INCR {c}new; INCR {b}other");
    }
    assert!(writer.is_silent_for(Duration::from_millis(200)));
    outlast_grace();
    moving.finish();
    assert_eq!(writer.read_many(2), [Reply::ok(), Reply::bulk(other())]);
    assert!(watcher.pipeline(&commands("MULTI; INCR {c}watched; EXEC"))[2].is_nil());
    assert_eq!(client.call("MGET c {c}watched"), Reply::array([Reply::bulk(big()), Reply::bulk("1")]));
    assert_eq!(client.call("GET {c}new").text().parse::<i64>().unwrap() + 1, client.call("INCRBY {b}other 0").int());
    client.run("DEL c {c}small");
    cluster.wait_until_reclaimed();
}

#[test]
fn a_scan_misses_no_key_that_moves_behind_it() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let mut client = morsel.client();
    client.run("MSET a 1 b 1 c 1");
    let (mut cursor, mut seen, mut has_moved) = ("0".to_owned(), Vec::new(), false);
    while cursor != "0" || !has_moved {
        let page = client.call(cmd!("SCAN", cursor, "COUNT 100000"));
        cursor = page.items()[0].text();
        seen.extend(page.items()[1].texts());
        if !std::mem::replace(&mut has_moved, true) {
            cluster.begin_move("a").finish();
            cluster.settle();
        }
    }
    assert!(["a", "b", "c"].iter().all(|key| seen.iter().any(|it| it == key)), "{seen:?}");
}

#[test]
fn keys_on_their_way_to_a_new_node_or_an_earlier_one_are_listed_counted_and_flushed() {
    let mut cluster = Cluster::start();
    let morsel = cluster.morsel().start();
    cluster.add_primary();
    let mut client = morsel.client();
    client.run("MSET a 1 {a}2 1 b 1 c 1 {c}2 1");
    let [mut backward, mut outward] = [("a", 0), ("c", 3)].map(|(key, place)| cluster.begin_move_to(key, place));
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    while cursor != "0" || seen.is_empty() {
        let page = client.call(cmd!("SCAN", cursor, "COUNT 100000"));
        cursor = page.items()[0].text();
        seen.extend(page.items()[1].texts());
        backward.step(1);
        outward.step(1);
    }
    assert_eq!(Vec::from_iter(seen), ["a", "b", "c", "{a}2", "{c}2"]);
    assert_eq!(client.call("KEYS *").items().len(), 5);
    client.send("DBSIZE");
    backward.finish();
    outward.finish();
    assert_eq!(client.read(), Reply::Int(5));

    cluster.settle();
    cluster.add_primary();
    assert!(cluster.begin_move_to("b", 4).step(10));
    client.ok("FLUSHALL");
    assert_eq!(cluster.primaries[4].keys("*"), []);
}

#[test]
fn a_shard_is_added_and_taken_away_by_redis_cli_under_pipelines_that_keep_their_order() {
    let mut cluster = Cluster::start();
    let morsel = cluster.morsel().start();
    cluster.add_primary();
    // Their slots are the first of a shard, which redis-cli takes first.
    let keys: Vec<String> = (0..).map(|it| format!("k{it}")).filter(|key| slot(key) < 8).take(12).collect();
    let mut client = morsel.client();
    let [first, new] = [0, 3].map(|place| cluster.primaries[place].client().call("CLUSTER MYID").text());
    let mut round = 0;
    for (from, to) in [(&first, &new), (&new, &first)] {
        let arguments = format!(
            "--cluster reshard 127.0.0.1:{} --cluster-from {from} --cluster-to {to} --cluster-slots 8 --cluster-yes",
            cluster.primaries[1].port()
        );
        let mut reshard = Process::spawn(std::process::Command::new("redis-cli").args(arguments.split(' ')));
        eventually("the slots have moved", || {
            let has_ended = reshard.exit_status().is_some();
            round += 1;
            let value = payload(round, if round % 3 == 0 { 10 } else { 70 * KIB });
            let steps = |key| [cmd!("SET", key, value), cmd!("APPEND", key, "x"), cmd!("GET", key), cmd!("GET a")];
            for replies in client.pipeline(&keys.iter().flat_map(steps).collect::<Vec<_>>()).chunks(4) {
                let length = Reply::Int(value.len() as i64 + 1);
                assert_eq!(replies, [Reply::ok(), length, Reply::bulk([&value[..], b"x"].concat()), Reply::Nil('$')]);
            }
            has_ended
        });
        assert!(reshard.wait_for_exit().success(), "{}", reshard.stdout());
        assert_eq!(cluster.owner(&keys[0]), if *to == new { 3 } else { 0 });
    }
    client.call(keys.iter().fold(cmd!("DEL"), Command::with));
    cluster.wait_until_reclaimed();
}

fn slot(key: &str) -> u16 {
    redis_protocol::redis_keyslot(key.as_bytes())
}

#[test]
fn nodes_are_found_again_at_new_addresses() {
    let mut cluster = Cluster::with(false, "--appendonly yes --appendfsync no");
    let morsel = cluster.morsel().tolerate("waiting for Redis").start();
    let mut client = morsel.client();
    client.run("MSET a $big b $other c 1");
    let values = Reply::array([Reply::bulk(big()), Reply::bulk(other()), Reply::bulk("1")]);
    // In the end, none of the addresses that morsel began with is left.
    for place in 0..3 {
        cluster.primaries[place].restart_on(Cluster::port());
        cluster.settle();
        eventually("morsel has found it", || client.call("MGET a b c") == values);
    }
    morsel.client().run("DEL a b");
    cluster.wait_until_reclaimed();
}

#[test]
fn a_value_outlives_a_primary_that_is_lost_while_its_slot_is_half_moved() {
    let mut cluster = Cluster::with(true, "--cluster-require-full-coverage no");
    let morsel = cluster.morsel().tolerate("waiting for Redis").start();
    let mut client = morsel.client();
    client.run("SET c $big");
    drop(cluster.begin_move("c"));
    let mut source = cluster.primaries[1].client();
    source.ok(cmd!("MIGRATE 127.0.0.1", cluster.primaries[2].port(), "c 0 20000"));
    assert_eq!(source.call("WAIT 1 0"), Reply::Int(1));
    cluster.primaries[1].process.kill();
    cluster.await_takeover(1);
    eventually("the shard serves again", || client.call("INCR {c}counter") == Reply::Int(1));

    // The new primary has the chunks and no owner for them. This tells the janitor to look.
    client.send_all(&commands("EXPIRE c 100000; STRLEN c"));
    client.read();
    assert!(client.is_silent_for(Duration::from_secs(2)));
    cluster.begin_move("c").finish();
    assert_eq!(client.read().int() as usize, big().len());
    eventually("the value is read", || client.call("GET c") == Reply::bulk(big()));
}

#[test]
fn a_frozen_primary_is_left_for_its_replica_while_the_other_shards_serve() {
    let mut cluster = Cluster::with(true, "--cluster-require-full-coverage no");
    // The node that fails is the only one that morsel was given.
    let morsel = Morsel::before(&cluster.primaries[0]).short_grace().tolerate("waiting for Redis").start();
    let [mut client, mut stuck, mut subscriber] = [(); 3].map(|()| morsel.client());
    client.run("SET b $huge; SET c $big");
    assert_eq!(client.call("WAIT 1 0"), Reply::Int(1));
    cluster.replicas[1].process.signal("STOP");
    client.run("SET c $other");
    assert_eq!(client.call("WAIT 1 200"), Reply::Int(0));
    cluster.replicas[1].process.signal("CONT");
    subscriber.call("SUBSCRIBE __keyevent@0__:expired");
    stuck.run("PING");

    cluster.primaries[0].process.signal("STOP");
    stuck.send("INCR {b}counter");
    assert_eq!(client.call("GET c"), Reply::bulk(other()));
    assert!(stuck.read().is_error("may or may not have run"));
    subscriber.wait_until_closed();
    let _frozen = std::mem::replace(&mut cluster.primaries[0], cluster.replicas.remove(0));
    assert_eq!(stuck.call("GET b"), Reply::bulk(huge()));
    morsel.client().run("SET b $big; DEL b c");
    cluster.wait_until_reclaimed();
}
