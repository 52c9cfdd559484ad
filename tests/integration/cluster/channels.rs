//! Shard channels and MONITOR, which Redis keeps to one node.

use super::Sharded;
use crate::support::*;

#[test]
fn shard_channels_of_any_slots_are_heard_as_on_one_server() {
    let sharded = Sharded::start();
    if !sharded.cluster.primaries[0].has_command("SSUBSCRIBE") {
        return;
    }
    sharded.assert_hears_as_from_one_server(&[
        "SSUBSCRIBE a b c a | SPUBLISH a 1; SPUBLISH b $big; SPUBLISH c 3; SPUBLISH d 4; PUBSUB SHARDNUMSUB c d a \
         | PING; GET a; MGET a b; SUNSUBSCRIBE b d | SPUBLISH b 1; SPUBLISH c 2 | SUNSUBSCRIBE c; SUNSUBSCRIBE; GET a",
        "SUNSUBSCRIBE; SUNSUBSCRIBE a; SSUBSCRIBE; SUBSCRIBE a; GET a; SSUBSCRIBE a | PUBLISH a 1; SPUBLISH a 2; \
         PUBSUB SHARDCHANNELS | UNSUBSCRIBE; PING; SSUBSCRIBE c; RESET; GET a",
        "ACL SETUSER narrow on >pw ~* resetchannels &a &b +@all; AUTH narrow pw; SSUBSCRIBE a c; SSUBSCRIBE b \
         | SPUBLISH a 1; SPUBLISH b 2",
    ]);
}

#[test]
fn a_shard_channel_follows_its_slot() {
    let Sharded { morsel, cluster } = &Sharded::start();
    if !cluster.primaries[0].has_command("SSUBSCRIBE") {
        return;
    }
    for protocol in Protocol::BOTH {
        let mut subscriber = morsel.client().speaking(protocol);
        subscriber.send("SSUBSCRIBE c {c}too b");
        subscriber.read_many(3);
        cluster.begin_move("c").finish();
        let mut owner = cluster.primaries[cluster.owner("c")].client();
        for channel in ["c", "{c}too"] {
            eventually("the subscriber has arrived", || owner.call(cmd!("SPUBLISH", channel, "x")) == Reply::Int(1));
            assert_eq!(subscriber.read().texts(), ["smessage", channel, "x"]);
        }
        assert_eq!(subscriber.call("SUNSUBSCRIBE c").items()[2], Reply::Int(2));
    }
}

#[test]
fn a_monitor_sees_the_commands_of_every_shard_and_is_sent_to_none() {
    let Sharded { morsel, cluster: _cluster } = &Sharded::start();
    let [mut monitor, mut client] = [(); 2].map(|()| morsel.client());
    monitor.ok("MONITOR");
    for key in ["a", "b", "c"] {
        client.call(cmd!("INCR", key));
        while !monitor.read().text().ends_with(&format!("\"INCR\" \"{key}\"")) {}
    }
    let mut call = |command: &str| {
        monitor.send(command);
        std::iter::repeat_with(|| monitor.read()).find(|it| !format!("{it:?}").starts_with("+1")).unwrap()
    };
    assert!(["GET a", "GET b"].iter().all(|read| call(read).is_error("with the keyspace")));
    assert_eq!(call("RESET"), Reply::status("RESET"));
    assert_eq!(monitor.pipeline(&commands("INCR a; INCR c; PING"))[1..], [Reply::Int(2), Reply::status("PONG")]);
}
