//! Slots that move, and primaries that fail.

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
