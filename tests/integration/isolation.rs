//! One client's large value, slowness or departure hurts no other client.

use crate::support::*;

#[test]
fn small_commands_do_not_queue_behind_large_ones() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port());
    let morsel = Morsel::to(&relay.url()).start();
    let mut bystander = morsel.client();
    bystander.run("SET stored $big");
    redis.client().run("HSET native f $huge");

    type Hold = fn(&Relay, &[u8]);
    let (requests, replies): (Hold, Hold) = (|it, part| it.hold_requests(part), |it, part| it.hold_replies(part));
    // A single read of the relay could end inside the marker, so the markers are short.
    for (case, hold, marker) in [
        ("SET k $big", requests, &big()[..6]),
        ("RPUSH list $huge", requests, &huge()[..6]),
        ("GET stored", replies, &big()[..6]),
        ("HGETALL native", replies, &huge()[5 * MIB + 1000..][..6]),
    ] {
        let mut client = morsel.client();
        hold(&relay, marker);
        std::thread::scope(|scope| {
            scope.spawn(|| client.run(case));
            relay.wait_until_holding();
            // Lets morsel take in what came before the marker.
            std::thread::sleep(std::time::Duration::from_millis(300));
            bystander.set_timeout(std::time::Duration::from_secs(10));
            let reply = bystander.try_call("INCR counter");
            relay.resume();
            assert!(matches!(reply, Ok(Reply::Int(_))), "{reply:?} behind {case}");
        });
    }
}

#[test]
fn a_client_that_does_not_read_stalls_no_other() {
    let stack = Stack::start();
    let (mut slow, mut bystander) = (stack.client(), stack.client());
    bystander.run("SET chunked $huge; HSET native f $huge");
    for _ in 0..5 {
        slow.send_all(&commands("GET chunked; HGET native f"));
    }
    for round in 1..=50 {
        assert_eq!(bystander.call("INCR counter"), Reply::Int(round));
    }
    assert_eq!(bystander.call("GET chunked"), Reply::bulk(huge()));
    assert_eq!(slow.read_many(10), vec![Reply::bulk(huge()); 10]);
}

#[test]
fn a_client_that_leaves_at_any_byte_desynchronises_no_other() {
    let stack = Stack::start();
    let mut bystander = stack.client();
    bystander.run("SET k $big; HSET h f $big");
    let case = "GET k; HGET h f; INCR n; MULTI; SET j $other; GET k; EXEC; RPUSH list $other; GET k";
    let bytes = commands(case).iter().flat_map(Command::encode).collect::<Vec<_>>();
    let mut rng = Rng(1);
    for round in 0..100 {
        let reach = rng.pick(&[150, bytes.len()]);
        stack.client().write(&bytes[..rng.range(0..reach)]);
        let replies = bystander.pipeline(&[cmd!("ECHO", round), cmd!("GET k")]);
        assert_eq!(replies, [Reply::bulk(round.to_string()), Reply::bulk(big())]);
    }
}

#[test]
fn busy_and_script_kill_do_not_queue_behind_the_script() {
    let stack = Stack::with("--lua-time-limit 100", |morsel| morsel.tolerate("BUSY"));
    let (mut runner, mut bystander, mut direct) = (stack.client(), stack.client(), stack.direct());
    bystander.run("PING");
    runner.send(cmd!("EVAL", b"for i = 1, 1e11 do end", 0));
    eventually("the script runs", || direct.call("GET k").is_error("BUSY"));

    bystander.fails("GET k", "BUSY");
    stack.client().ok("SCRIPT KILL");
    assert!(runner.read().is_error("killed"));
    assert!(bystander.call("GET k").is_nil());
}

#[test]
fn a_command_sent_just_before_an_endless_script_is_still_answered() {
    let stack = Stack::with("--lua-time-limit 10", |morsel| morsel.tolerate("BUSY"));
    let (mut runner, mut bystander, mut direct) = (stack.client(), stack.client(), stack.direct());
    bystander.set_timeout(std::time::Duration::from_secs(10));
    runner.run("PING");
    bystander.run("PING");
    // Both then reach Redis in one read.
    direct.ok("CLIENT PAUSE 40 ALL");
    bystander.send("PING");
    runner.send_all(&[cmd!("PING"), cmd!("EVAL", b"for i = 1, 1e11 do end", 0)]);
    let reply = bystander.try_read();
    eventually("the script is killed", || direct.call("SCRIPT KILL") == Reply::ok());
    assert!(reply.is_ok(), "{reply:?}");
}
