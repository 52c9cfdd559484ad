//! A long value is thawed through morsel, so that no script has to handle its bytes.

use crate::support::*;

/// The streamed SET, and nothing else, ends in these words.
const END_OF_STREAM: &str = "\r\n$2\r\nXX\r\n$7\r\nKEEPTTL\r\n*";
const CHANGES: [&str; 3] = ["SETBIT k 50000000 1", "SETRANGE k 70000 patch", "BITFIELD k INCRBY i64 #9000 5"];

/// A script thaws into a scratch key, which it then renames.
fn thaws_by_script(redis: &Redis) -> usize {
    redis.client().info("cmdstat_rename").map_or(0, |stats| {
        let count = |name: &str| stats.split(',').find_map(|it| it.strip_prefix(name)?.parse().ok()).unwrap_or(0);
        count("calls=") - count("failed_calls=")
    })
}

fn patched() -> Reply {
    Reply::bulk([b"patch", &huge()[5..]].concat())
}

/// A morsel whose thaw of `k` for its client is about to end.
fn held_thaw(redis: &Redis) -> (Relay, Morsel, Client) {
    let relay = Relay::to(redis.port());
    let morsel = Morsel::to(&relay.url()).short_grace().tolerate("").start();
    let mut client = morsel.client();
    client.run("SET k $huge");
    relay.hold_requests(END_OF_STREAM);
    client.send("SETRANGE k 0 patch");
    relay.wait_until_holding();
    (relay, morsel, client)
}

#[test]
fn answers_are_native() {
    let twin = Twin::start();
    for change in CHANGES.into_iter().chain(["SETBIT k 5 2", "SETRANGE k 999999999 x", "INCRBYFLOAT k 1"]) {
        twin.agree(&format!("SET k $huge EX 100000; {change}; {change}; GET k; PERSIST k; DBSIZE"));
        twin.agree(&format!("SELECT 5; SET k $huge; WATCH j; {change}; MULTI; GET k; EXEC"));
    }
}

#[test]
fn a_lone_command_needs_no_hint_and_leaves_nothing_of_the_chunks() {
    let stack = Stack::start();
    for (change, opening) in CHANGES.into_iter().flat_map(|it| [(it, "PING"), (it, "CLIENT SETNAME named")]) {
        Morsel::start(&stack.redis).client().run("SET k $huge");
        let mut client = stack.client();
        client.run(opening);
        client.run(change);
        assert!(!stack.redis.is_chunked("k"), "{change}");
        stack.redis.wait_until_reclaimed();
    }
    assert_eq!(thaws_by_script(&stack.redis), 0);
}

#[test]
fn a_pipeline_waits_for_a_value_that_is_known_to_be_long() {
    let (stack, oracle) = (Stack::start(), Redis::start());
    let idle = format!("SETBIT k 7 {}", huge()[0] & 1);
    let pipeline = commands(&format!("SETBIT a 1 1; SETBIT b 1 1; SETBIT c 1 1; {idle}; SETBIT k 50000000 1; GET k"));
    let [actual, expected] = [stack.client(), oracle.client()].map(|mut client| {
        client.run("SET k $huge");
        client.pipeline(&pipeline)
    });
    assert_eq!(actual, expected);
    assert_eq!(thaws_by_script(&stack.redis), 0);
}

#[test]
fn a_write_that_comes_between_is_kept() {
    for (write, expected) in [("SET k 0123456789", Reply::bulk("patch56789")), ("DEL k", Reply::bulk("patch"))] {
        let redis = Redis::start();
        let (relay, _morsel, mut client) = held_thaw(&redis);
        redis.client().run(write);
        relay.resume();
        assert_eq!(client.read(), Reply::Int(expected.bytes().len() as i64));
        assert_eq!(client.call("GET k"), expected);
        redis.wait_until_reclaimed();
    }
}

#[test]
fn morsels_take_turns_and_a_killed_one_leaves_the_value_whole() {
    let redis = Redis::start();
    let (_relay, mut killed, _client) = held_thaw(&redis);
    // However slow this machine is, the turn must not lapse yet.
    let now: i64 = redis.client().call("TIME").texts()[0].parse().unwrap();
    assert_eq!(redis.client().call(cmd!("HSET morsel:{0000}totals thawing", (now + 50) * 1000)), Reply::Int(0));
    let other = Morsel::before(&redis).short_grace().start();
    let mut client = other.client();
    client.send("SETRANGE k 0 patch");
    assert!(client.is_silent_for(std::time::Duration::from_millis(300)));
    assert_eq!(other.client().call("GET k"), Reply::bulk(huge()));

    killed.process.kill();
    redis.client().run(&format!("HSET morsel:{{0000}}totals thawing {}", now * 1000));
    assert_eq!(client.read(), Reply::Int(huge().len() as i64));
    assert_eq!(client.call("GET k"), patched());
    assert_eq!(thaws_by_script(&redis), 0);
}

#[test]
fn the_command_of_a_client_that_has_left_still_runs() {
    let redis = Redis::start();
    let (relay, morsel, client) = held_thaw(&redis);
    drop(client);
    relay.resume();
    eventually("the value is patched", || morsel.client().call("GET k") == patched());
}

#[test]
fn where_it_cannot_be_streamed_a_script_thaws_it() {
    for obstacle in ["ACL SETUSER default -watch", "CONFIG SET client-query-buffer-limit 2mb"] {
        let stack = Stack::with("", |morsel| morsel.tolerate(""));
        stack.client().run(&format!("SET k $huge; {obstacle}"));
        assert_eq!(stack.client().call("SETRANGE k 0 patch"), Reply::Int(huge().len() as i64), "{obstacle}");
        assert_eq!(stack.client().call("GET k"), patched(), "{obstacle}");
        assert_eq!(thaws_by_script(&stack.redis), 1, "{obstacle}");
    }
}

#[test]
fn a_user_who_may_not_change_the_key_thaws_nothing() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.run("SET k $huge; ACL SETUSER app on nopass ~* +@all -setbit; AUTH app any");
    client.fails("SETBIT k 50000000 1", "NOPERM");
    assert!(stack.redis.is_chunked("k"));
}

#[test]
fn on_a_cluster_it_goes_straight_to_the_keys_node() {
    let cluster = Cluster::start();
    let morsel = cluster.morsel().short_grace().start();
    for key in ["a", "b", "c"] {
        let mut client = morsel.client();
        client.run(&format!("SET {key} $huge"));
        client.run(&format!("SETRANGE {key} 0 patch"));
        assert_eq!(client.call(cmd!("GET", key)), patched());
    }
    assert_eq!(cluster.nodes().map(thaws_by_script).sum::<usize>(), 0);
    cluster.wait_until_reclaimed();
}
