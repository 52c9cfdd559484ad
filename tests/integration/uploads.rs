//! An acknowledged write is whole, and a failed one leaves the old value, whatever happens while it uploads.

use crate::support::*;

/// Too long to be hauled, so its chunks reach Redis before its end does.
fn vast() -> Vec<u8> {
    payload(4, 8 * MIB + 5)
}

/// Sends most of a SET of that value, waits until new chunks reach Redis, and returns the rest.
fn begin_upload(client: &mut Client, redis: &Redis, key: &str) -> Vec<u8> {
    let known = redis.chunks();
    let mut request = cmd!("SET", key, vast()).encode();
    let rest = request.split_off(request.len() - 100 * KIB);
    client.write(&request);
    eventually("chunks arrive", || redis.chunks().iter().filter(|chunk| !known.contains(chunk)).count() > 20);
    rest
}

fn lose_chunks(redis: &Redis) {
    redis.client().call(redis.chunks().iter().step_by(3).fold(cmd!("DEL"), Command::with));
}

type Mishap = (&'static str, fn(&Redis));
const MISHAPS: [Mishap; 3] = [
    ("a flush", |redis| redis.client().run("FLUSHDB; SET k old")),
    ("a swap", |redis| redis.client().run("SWAPDB 0 1; SET k old")),
    ("lost chunks", lose_chunks),
];

#[track_caller]
fn assert_whole_or_refused(mut reader: Client, reply: &Reply, what: &str) {
    let expected = if reply.is_error("") { Reply::bulk("old") } else { Reply::bulk(vast()) };
    assert_eq!(reader.call("GET k"), expected, "after {what} and the reply {reply:?}");
}

#[test]
fn a_commit_notices_what_befell_its_chunks() {
    let stack = Stack::with("", |morsel| morsel.tolerate("upload"));
    for (what, mishap) in MISHAPS {
        let mut client = stack.client();
        client.run("FLUSHALL; SET k old");
        let rest = begin_upload(&mut client, &stack.redis, "k");
        mishap(&stack.redis);
        client.write(&rest);
        let reply = client.read();
        assert_whole_or_refused(client, &reply, what);
    }
}

#[test]
fn a_transaction_whose_chunks_are_lost_runs_whole_or_not_at_all() {
    let stack = Stack::with("", |morsel| morsel.tolerate("upload"));
    for (what, mishap) in MISHAPS {
        let mut client = stack.client();
        client.run("FLUSHALL; SET k old; MULTI; INCR witness");
        assert_eq!(client.call(cmd!("SET k", vast())), Reply::status("QUEUED"));
        eventually("chunks arrive", || stack.redis.chunks().len() > 20);
        mishap(&stack.redis);
        let reply = client.call("EXEC");
        assert!(!reply.is_nil(), "a client that never watched saw a nil EXEC after {what}");
        assert_eq!(client.call("EXISTS witness") == Reply::Int(0), reply.is_error(""), "after {what}: {reply:?}");
        assert_whole_or_refused(client, &reply, what);
    }
}

#[test]
fn a_commit_notices_that_redis_came_back_without_its_chunks() {
    let mut stack = Stack::with("", |morsel| morsel.tolerate(""));
    let mut client = stack.client();
    client.run("SET k old; SAVE");
    let rest = begin_upload(&mut client, &stack.redis, "k");
    stack.redis.restart();
    let sent = client.try_write(&rest);
    let reply = sent.and_then(|()| client.try_read()).unwrap_or(Reply::Error("closed".into()));

    stack.morsel.process.wait_until_serving(stack.morsel.port());
    assert_whole_or_refused(stack.client(), &reply, "a restart");
}

#[test]
fn a_value_is_invisible_until_its_commit_and_a_slow_upload_outlives_the_grace() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.run("SET k $big");
    let rest = begin_upload(&mut client, &stack.redis, "k");
    outlast_grace();
    assert_eq!(stack.client().call("GET k"), Reply::bulk(big()));

    client.write(&rest);
    assert_eq!(client.read(), Reply::ok());
    assert_eq!(stack.client().call("GET k"), Reply::bulk(vast()));
}

/// One test, because each case has to wait out an upload's lease.
#[test]
fn the_chunks_of_a_departed_client_a_killed_morsel_and_a_frozen_one_are_reclaimed() {
    let stack = Stack::start();
    let [mut killed, mut frozen] = [(); 2].map(|()| Morsel::before(&stack.redis).tolerate("").start());
    stack.client().ok("SET k old");

    begin_upload(&mut stack.client(), &stack.redis, "k");
    let mut clients = [killed.client(), frozen.client()];
    let [_, rest] = clients.each_mut().map(|client| begin_upload(client, &stack.redis, "k"));
    killed.process.kill();
    frozen.process.signal("STOP");
    stack.redis.wait_until_reclaimed();
    assert_eq!(stack.client().call("GET k"), Reply::bulk("old"));

    frozen.process.signal("CONT");
    clients[1].write(&rest);
    assert_whole_or_refused(stack.client(), &clients[1].read(), "a lapsed lease");
    stack.client().run("DEL k");
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_write_whose_outcome_is_unknown_is_never_sent_twice() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port());
    let mut morsel = Morsel::to(&relay.url()).tolerate("").start();
    for (write, reply, len) in [("APPEND k 1234567", ":7\r\n", 7), ("APPEND k $big", ":200007\r\n", 200_007)] {
        let mut client = morsel.client();
        relay.hold_replies(reply);
        client.send_all(&commands(write));
        relay.wait_until_holding();
        relay.cut();
        let outcome = client.try_read();
        assert!(outcome.as_ref().map_or(true, |reply| reply.is_error("")), "{outcome:?}");

        morsel.process.wait_until_serving(morsel.port());
        assert_eq!(morsel.client().call("STRLEN k"), Reply::Int(len));
    }
}

/// A replica that is promoted, or a server that restarts, may have the keys of the last chunks and not their bytes.
#[test]
fn a_commit_notices_that_the_last_writes_to_its_chunks_were_lost() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port());
    let morsel = Morsel::to(&relay.url()).tolerate("upload").start();
    let mut client = morsel.client();
    client.ok("SET k old");
    relay.hold_requests(b"$56\r\n\xF5morsel");
    client.send(cmd!("SET k", vast()));
    relay.wait_until_holding();
    let last = redis.chunks().into_iter().max_by_key(|key| (key.len(), key.clone())).expect("chunks");
    redis.client().ok(cmd!("SET", last, b""));
    relay.resume();
    assert_whole_or_refused(morsel.client(), &client.read(), "a blank chunk");
}
