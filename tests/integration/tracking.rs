//! Client-side caching: invalidations name owners only, and keep their place among replies.

use crate::support::*;

fn invalidation(key: &str) -> Reply {
    Reply::Many('>', vec![Reply::bulk("invalidate"), Reply::array([Reply::bulk(key)])])
}

fn tracker(morsel: &Morsel, options: &str) -> Client {
    let mut client = morsel.client().speaking(Protocol::Resp3);
    client.ok(cmd!("CLIENT TRACKING ON", options));
    client
}

#[test]
fn every_read_of_a_chunked_value_is_tracked_and_every_change_invalidates_it_once() {
    let stack = Stack::start();
    let mut client = tracker(&stack.morsel, "");
    for (read, change) in [
        ("GET k", "SET k $other"),
        ("MGET k j", "SET k small"),
        ("STRLEN k", "APPEND k x"),
        ("GETRANGE k 0 9", "SETRANGE k 0 x"),
        ("BITCOUNT k", "RENAME k i"),
        ("GET k", "DEL k i"),
    ] {
        stack.client().run("SET k $huge");
        client.run(read);
        stack.client().run(change);
        assert_eq!(client.read(), invalidation("k"), "{read}, then {change}");
    }
    stack.redis.wait_until_reclaimed();
    assert_eq!(client.call("PING"), Reply::status("PONG"));
}

#[test]
fn a_broadcast_leaves_out_morsels_keys() {
    let stack = Stack::start();
    let mut client = tracker(&stack.morsel, "BCAST");
    for change in ["SET k $huge", "DEL k"] {
        stack.client().run(change);
        assert_eq!(client.read(), invalidation("k"));
    }
    stack.redis.wait_until_reclaimed();
    assert_eq!(client.call("PING"), Reply::status("PONG"));
}

#[test]
fn invalidations_are_redirected_to_a_resp2_subscriber() {
    let stack = Stack::start();
    let (mut listener, mut client) = (stack.client(), stack.client());
    let id = listener.call("CLIENT ID").int();
    listener.call("SUBSCRIBE __redis__:invalidate");
    client.ok(cmd!("CLIENT TRACKING ON BCAST REDIRECT", id));
    assert_eq!(client.call("CLIENT GETREDIR"), Reply::Int(id));
    stack.client().run("SET k $big");
    assert_eq!(listener.read().items()[2].texts(), ["k"]);
}

#[test]
fn client_caching_yes_applies_to_the_read_after_it() {
    let stack = Stack::start();
    let mut client = tracker(&stack.morsel, "OPTIN");
    for read in ["GET k", "STRLEN k", "GETRANGE k 0 9", "MULTI; PTTL k; GET k; EXEC"] {
        // With the scripts gone, morsel has a reason to put a command of its own in between.
        stack.client().run("MSET k $huge untracked $big");
        stack.direct().ok("SCRIPT FLUSH");
        let replies = client.pipeline(&commands(&format!("GET untracked; CLIENT CACHING YES; {read}")));
        assert!(!replies.iter().any(|reply| reply.is_error("")), "{replies:?}");
        stack.client().run("SET untracked x; SET k x");
        assert_eq!(client.read(), invalidation("k"), "after {read}");
    }
}

#[test]
fn an_invalidation_never_overtakes_the_reply_that_it_invalidates() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port());
    let morsel = Morsel::to(&relay.url()).start();
    morsel.client().run("SET k $big");
    let mut client = tracker(&morsel, "");

    relay.hold_replies(&big()[..16]);
    client.send("GET k");
    relay.wait_until_holding();
    redis.client().run("EXPIRE k 100");
    assert!(client.is_silent_for(std::time::Duration::from_millis(300)));
    relay.resume();
    assert_eq!(client.read_many(2), [Reply::bulk(big()), invalidation("k")]);
}
