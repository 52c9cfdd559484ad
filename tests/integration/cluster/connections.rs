//! Subscriptions, blocking commands, and clients that know about clusters.

use super::Sharded;
use crate::support::*;

#[test]
fn a_subscriber_hears_each_message_once_and_the_notifications_of_every_shard() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let mut client = morsel.client();
    client.ok("CONFIG SET notify-keyspace-events E$");
    for protocol in Protocol::BOTH {
        let mut subscriber = morsel.client().speaking(protocol);
        subscriber.call("PSUBSCRIBE *");
        let mut hear = || subscriber.read().items()[3].text();
        for (node, key) in cluster.primaries.iter().zip(["b", "c", "a"]) {
            node.client().call(cmd!("PUBLISH news", node.port()));
            assert_eq!(hear(), node.port().to_string());
            client.ok(cmd!("SET", key, big()));
            assert_eq!(hear(), key);
        }
        assert_eq!(subscriber.call("PUNSUBSCRIBE").items()[2], Reply::Int(0));
        client.run("SET a 1; SET c 1");
        assert_eq!(subscriber.call("GET a"), Reply::bulk("1"));
    }
}

#[test]
fn a_blocked_client_follows_its_slot_and_takes_nothing_once_it_has_left() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let blocked = || cluster.primaries.iter().map(|node| node.stat("blocked_clients")).collect::<Vec<_>>();
    let [mut patient, mut leaver, mut client] = [(); 3].map(|()| morsel.client());
    patient.send("BLPOP c 0");
    leaver.send("BLPOP b 0");
    eventually("both block", || blocked() == [1, 1, 0]);
    drop(leaver);
    cluster.begin_move("c").finish();
    eventually("one has left and the other has moved", || blocked() == [0, 0, 1]);
    client.run("RPUSH c job; RPUSH b job");
    assert_eq!(patient.read().texts(), ["c", "job"]);
    assert_eq!(client.call("LLEN b"), Reply::Int(1));
}

#[test]
fn a_cluster_aware_client_is_shown_morsel_alone() {
    let Sharded { morsel, cluster } = &Sharded::start();
    let mut client = morsel.client();
    let slots = client.call("CLUSTER SLOTS");
    let [range] = slots.items() else { panic!("{slots:?}") };
    assert_eq!((range.items()[0].int(), range.items()[1].int(), range.items().len()), (0, 16_383, 3));
    assert_eq!(range.items()[2].items()[..2], [Reply::bulk("127.0.0.1"), Reply::Int(morsel.port().into())]);
    let nodes = client.call("CLUSTER NODES").text();
    assert!(nodes.lines().count() == 1 && nodes.contains(&format!("127.0.0.1:{}@", morsel.port())), "{nodes}");
    assert_eq!(client.call("CLUSTER KEYSLOT a").int() as usize, cluster.slot("a"));

    client.run("READONLY; ASKING; MSET a $big b $big c $big");
    for key in ["a", "b", "c"] {
        let mut cli = std::process::Command::new("redis-cli");
        let output = cli.args(["-c", "-p", &morsel.port().to_string(), "STRLEN", key]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "200000\n");
    }
}

#[test]
fn a_huge_native_reply_waits_in_its_node_for_a_slow_client() {
    let cluster = Cluster::start();
    let (morsel, value) = (cluster.morsel().set("limits.client_buffer", "16MiB").start(), payload(1, 64 * MIB));
    cluster.primaries[1].client().ok(cmd!("SET c", value));
    let mut slow = morsel.client();
    slow.send("GET c");
    eventually("the reply has begun", || cluster.primaries[1].calls("get") == 1);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(morsel.client().call("INCR {c}other"), Reply::Int(1));
    assert!(slow.read().bytes() == value);
}
