//! Running morsel: Redis goes away and comes back, and signals arrive.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use crate::support::*;

fn is_ok(port: &Port, path: &str) -> bool {
    let Ok(mut stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())) else { return false };
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").expect("ask");
    let mut response = String::new();
    stream.read_to_string(&mut response).expect("a response");
    response.starts_with("HTTP/1.1 200")
}

#[test]
fn while_redis_is_away_clients_get_errors_and_then_all_goes_on() {
    let mut stack = Stack::with("", |morsel| morsel.tolerate("waiting"));
    let mut client = stack.client().speaking(Protocol::Resp3);
    client.run("SELECT 2; SET k $big; SAVE");
    stack.redis.process.kill();
    for command in commands("GET k; SET k v; SET k $other; SET k $huge; STRLEN k; EVAL `return 1` 0; GET k") {
        client.fails(&command, "morsel");
        let outcome = stack.client().try_call(&command);
        assert!(outcome.as_ref().map_or(true, |reply| reply.is_error("morsel")), "{command:?}: {outcome:?}");
    }

    stack.redis.restart();
    assert_eq!(
        client.pipeline(&commands("GET k; GET none; DEL k")),
        [Reply::bulk(big()), Reply::Nil('_'), Reply::Int(1)]
    );
    stack.redis.wait_until_reclaimed();
}

#[test]
fn ready_follows_a_redis_that_is_killed_or_frozen() {
    let admin = Port::reserve();
    let flags = format!("--admin 127.0.0.1:{}", admin.number());
    let mut stack = Stack::with("", |morsel| morsel.flags(&flags).tolerate("waiting"));
    for signal in ["STOP", "KILL"] {
        eventually("morsel is ready", || is_ok(&admin, "/ready"));
        stack.redis.process.signal(signal);
        eventually("morsel is not ready", || !is_ok(&admin, "/ready"));
        assert!(is_ok(&admin, "/live"));
        stack.redis.restart();
    }
    eventually("morsel is ready again", || is_ok(&admin, "/ready"));
}

#[test]
#[ignore = "needs libnss-wrapper: make faults"]
fn the_name_is_resolved_again_when_redis_has_moved() {
    let (mut old, hosts) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&hosts, "127.0.0.1 cache.test\n").unwrap();
    let morsel = Morsel::to(&format!("redis://cache.test:{}", old.port()))
        .env("LD_PRELOAD", "libnss_wrapper.so")
        .env("NSS_WRAPPER_HOSTS", hosts.path())
        .tolerate("waiting")
        .start();
    let mut client = morsel.client();
    client.ok("SET k old");

    old.process.kill();
    let new = Redis::start();
    let mut admin = new.client();
    admin.ok("SET k new");
    admin.ok(cmd!("CONFIG SET bind 127.0.0.2 port", old.port()));
    // The wrapper reads the file again only if it is another file, or a second newer.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    std::fs::write(&hosts, "127.0.0.2 cache.test\n").unwrap();
    eventually("the new server answers", || client.call("GET k") == Reply::bulk("new"));
}

#[test]
fn a_client_whose_state_was_lost_is_disconnected() {
    let stack = Stack::with("", |morsel| morsel.tolerate("waiting"));
    stack.client().run("SET k $big");
    let states = [
        "WATCH k",
        "WATCH k; MULTI; SET k $other",
        "SUBSCRIBE news",
        "HELLO 3; PSUBSCRIBE news*",
        "HELLO 3; CLIENT TRACKING ON; GET k",
        "CLIENT ID",
        "MONITOR",
    ];
    let clients = states.map(|state| {
        let mut client = stack.client();
        client.run(state);
        client
    });
    stack.direct().run("CLIENT KILL TYPE pubsub; CLIENT KILL TYPE normal");
    for (state, mut client) in states.into_iter().zip(clients) {
        println!("{state}");
        client.wait_until_closed();
    }
    eventually("others go on", || stack.client().try_call("GET k").is_ok_and(|reply| reply == Reply::bulk(big())));
}

#[test]
fn a_transaction_that_loses_its_connection_never_runs_in_part() {
    let stack = Stack::with("", |morsel| morsel.tolerate("waiting"));
    let mut client = stack.client();
    client.run("MULTI; INCR first");
    stack.direct().run("CLIENT KILL TYPE normal");
    let _ = client.try_call("INCR second").and_then(|_| client.try_call("EXEC"));
    assert_ne!(stack.direct().call("EXISTS first second"), Reply::Int(1));
}

#[test]
fn sigterm_finishes_what_is_in_flight() {
    let mut stack = Stack::with("", |morsel| morsel.set("server.shutdown_timeout", "10m"));
    let (value, [mut reader, mut writer, mut idle]) = (payload(1, 40 * MIB), [(); 3].map(|()| stack.client()));
    idle.ok(cmd!("SET read", value));
    reader.send("GET read");
    eventually("the reply begins", || !reader.is_silent_for(std::time::Duration::from_millis(10)));
    let (chunks, request) = (stack.redis.chunks().len(), cmd!("SET written", huge()).encode());
    writer.write(&request[..4 * MIB]);
    eventually("the upload begins", || stack.redis.chunks().len() > chunks);

    stack.morsel.process.signal("TERM");
    eventually("new clients are refused", || Client::try_connect(stack.morsel.port()).is_err());
    writer.write(&request[4 * MIB..]);
    assert_eq!(writer.read(), Reply::ok());
    assert_eq!(reader.read(), Reply::Bulk(value));
    assert!(idle.is_closed());
    assert!(stack.morsel.process.wait_for_exit().success());
    assert_eq!(Morsel::start(&stack.redis).client().call("GET written"), Reply::bulk(huge()));
}

#[test]
fn sigterm_waits_no_longer_than_the_timeout() {
    let mut stack = Stack::with("", |morsel| morsel.set("server.shutdown_timeout", "300ms").tolerate(""));
    let (mut blocked, mut stalled) = (stack.client(), stack.client());
    blocked.send("BLPOP queue 0");
    stalled.write(&cmd!("SET k", huge()).encode()[..4 * MIB]);
    eventually("both have begun", || stack.redis.stat("blocked_clients") == 1 && !stack.redis.chunks().is_empty());
    stack.morsel.process.signal("TERM");
    assert!(stack.morsel.process.wait_for_exit().success());
    assert_eq!(stack.direct().call("EXISTS k"), Reply::Int(0));
}

#[test]
fn sighup_reloads_rules_and_limits_and_a_bad_file_changes_nothing() {
    let mut stack = Stack::with("", |morsel| morsel.config("").tolerate("reload"));
    let (mut client, mut subscriber, mut uploader) = (stack.client(), stack.client(), stack.client());
    subscriber.run("SUBSCRIBE news");
    let request = cmd!("SET upload", huge()).encode();
    uploader.write(&request[..4 * MIB]);

    let good = "[limits]\nmax_value_size = \"10MiB\"\n[[rule]]\nmatch = \"whole:*\"\nchunk = false";
    for file in [good, "[limits]\nmax_value_size = \"lots\"", "not TOML", "[storage]\nprefix = \"other:\""] {
        stack.morsel.reload(file);
        client.run("MSET k $big whole:1 $big; EVAL `redis.call('SET', 'whole:2', ARGV[1])` 0 $big");
        assert_eq!(["k", "whole:1", "whole:2"].map(|key| stack.redis.is_chunked(key)), [true, false, false], "{file}");
        let mut greedy = stack.client();
        greedy.write(b"*2\r\n$4\r\nECHO\r\n$20000000\r\n");
        assert!(greedy.read().is_error("invalid bulk length"), "{file}");
    }
    assert!(stack.morsel.log().contains("max_value_size"));

    uploader.write(&request[4 * MIB..]);
    assert_eq!(uploader.read(), Reply::ok());
    assert_eq!(client.call("GET upload"), Reply::bulk(huge()));
    assert_eq!(client.call("PUBLISH news still"), Reply::Int(1));
    assert_eq!(subscriber.read().texts(), ["message", "news", "still"]);
}

#[test]
fn sighup_brings_in_a_new_password_for_redis() {
    let (redis, secret) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    redis.client().ok("ACL SETUSER morsel on >old ~* +@all");
    std::fs::write(&secret, "old").unwrap();
    let config = format!("[upstream]\npassword_file = {:?}", secret.path());
    let url = format!("redis://morsel@127.0.0.1:{}", redis.port());
    let mut morsel = Morsel::to(&url).config(&config).short_grace().tolerate("waiting for Redis").start();
    let mut client = morsel.client();
    client.run("SET old $big");

    redis.client().ok("ACL SETUSER morsel >new");
    std::fs::write(&secret, "new").unwrap();
    morsel.reload(&config);
    redis.client().run("ACL SETUSER morsel <old; CLIENT KILL USER morsel");
    client.run("SET new $big");
    assert!(redis.is_chunked("new"));
    client.run("DEL old new");
    redis.wait_until_reclaimed();
}

#[test]
fn a_client_that_connected_while_redis_was_away_may_begin_with_a_large_request() {
    let mut stack = Stack::with("", |morsel| morsel.tolerate("waiting"));
    stack.redis.process.kill();
    let mut client = stack.client();
    client.fails("PING", "morsel");
    stack.redis.restart();
    client.run("SET k $huge");
}

#[test]
fn a_primary_that_was_demoted_is_left_for_the_one_that_the_name_now_leads_to() {
    let (old, new) = (Redis::start(), Redis::start());
    let relay = Relay::to(old.port());
    let morsel = Morsel::to(&relay.url()).start();
    let mut client = morsel.client();
    client.run("SET k $big");
    let mut watcher = morsel.client();
    watcher.ok("WATCH k");
    relay.lead_to(Some(new.port()));
    old.client().ok(cmd!("REPLICAOF 127.0.0.1", new.port()));
    eventually("writes work again", || client.call("SET small v") == Reply::ok());
    client.run("SET k $big");
    assert!(new.is_chunked("k"));
    // Its link was out on loan meanwhile, and must serve no one else.
    watcher.run("UNWATCH; PING");
    assert!(client.call("BLPOP queue 0.01").is_nil());
}

#[test]
fn a_write_that_has_run_never_says_otherwise_when_its_old_value_is_out_of_reach() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port());
    let morsel = Morsel::to(&relay.url()).tolerate("").start();
    // Another morsel writes, so that this one has no link for chunks yet, and cannot open one.
    Morsel::start(&redis).client().run("SET k $big");
    let mut client = morsel.client();
    client.run("STRLEN k");
    relay.lead_to(None);
    client.fails("GETDEL k", "the command has run");
    assert_eq!(redis.client().call("EXISTS k"), Reply::Int(0));
}
