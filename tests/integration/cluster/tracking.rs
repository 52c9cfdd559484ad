//! Client-side caching.

use super::Sharded;
use crate::support::*;

#[test]
fn invalidations_come_from_every_shard_as_from_one_server() {
    Sharded::start().assert_hears_as_from_one_server(&[
        "MSET a 1 b $big c $huge; CLIENT TRACKING ON; GET a; MGET b c; STRLEN {b}x; CLIENT GETREDIR; CLIENT TRACKINGINFO \
         | SET a 2; DEL b; SET c $big; SET {b}x 1; SET d 1 | GET a; CLIENT TRACKING OFF; CLIENT TRACKINGINFO | SET a 3",
        "CLIENT CACHING YES; CLIENT TRACKING ON OPTIN; CLIENT CACHING NO; GET a; CLIENT CACHING YES; MGET c d f; GET b; \
         CLIENT CACHING YES; MULTI; PTTL {a}x; GET {a}y; EXEC; GET {a}z | MSET a 1 b 1 c 1 d 1 f 1 {a}x 1 {a}y 1 {a}z 1",
        "CLIENT TRACKING ON OPTOUT; CLIENT CACHING NO; GET a; GET b; GET c | MSET a 1 b 1 c 1",
        "CLIENT TRACKING ON BCAST PREFIX a PREFIX redirect; CLIENT TRACKING ON | SET a $big; SET b 1 | \
         CLIENT TRACKING ON BCAST PREFIX c | SET c 1 | RESET | SET a 2",
        "CLIENT TRACKING ON NOLOOP; GET c; SET c 1; WATCH a; MULTI; GET a; EXEC; AUTH default any; GET b | MSET a 1 b 1",
        "CLIENT TRACKING ON REDIRECT 999999; CLIENT TRACKING ON REDIRECT x; SUBSCRIBE __redis__:invalidate \
         | CLIENT TRACKING ON REDIRECT $id; MGET a b c; SET a $big; SET b 1; SET c 1",
    ]);
}

#[test]
fn an_invalidation_never_overtakes_the_read_that_it_is_about() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let mut reader = morsel.client().speaking(Protocol::Resp3);
    reader.ok("CLIENT TRACKING ON");
    // The read of `a` is answered at once, but has to wait for that of `b`.
    reader.send_all(&commands("BLPOP b 0; GET a"));
    eventually("both are sent", || cluster.primaries[0].stat("blocked_clients") == 1);
    eventually("one is answered", || cluster.primaries[2].stat("tracking_total_keys") == 1);
    morsel.client().run("SET a 1; RPUSH b job");
    let [_, read, push] = &reader.read_many(3)[..] else { unreachable!() };
    assert!(read.is_nil() && push.items()[1].texts() == ["a"], "{read:?} {push:?}");

    assert_eq!(reader.call("GET a"), Reply::bulk("1"));
    reader.send("BLPOP b 0");
    morsel.client().run("DEL a");
    assert_eq!(reader.read().items()[1].texts(), ["a"], "it does not wait for a command that blocks");
}

#[test]
fn a_cache_is_emptied_when_a_slot_moves_and_its_client_closed_when_a_node_forgets_it() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let mut reader = morsel.client().speaking(Protocol::Resp3);
    reader.run("CLIENT TRACKING ON; GET c");
    cluster.begin_move("c").finish();
    assert_eq!(reader.read(), Reply::Many('>', vec![Reply::bulk("invalidate"), Reply::Nil('_')]));
    cluster.settle();

    let mut node = cluster.primaries[2].client();
    let clients = node.call("CLIENT LIST").text();
    let tracker = clients.lines().find(|line| line.contains("flags=t")).unwrap();
    node.call(cmd!("CLIENT KILL ID", tracker.split([' ', '=']).nth(1).unwrap()));
    reader.wait_until_closed();
}
