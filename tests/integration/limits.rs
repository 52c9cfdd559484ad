//! Each limit, and the loads that break proxies, with morsel under a cap on its memory that would abort it.

#![cfg(target_os = "linux")]

use std::io::Read;
use std::thread;
use std::time::Duration;

use rlimit::Resource;

use crate::support::*;

const CAP: usize = 192 * MIB;
const LIMITS: &str = r#"
    [limits]
    max_value_size = "256MiB"
    max_request_size = "16MiB"
    client_buffer = "16MiB"
    total_buffer = "64MiB"
"#;

fn restrict(morsel: &Morsel, resource: Resource, limit: usize) {
    rlimit::prlimit(morsel.process.id() as i32, resource, Some((limit as u64, limit as u64)), None).expect("a limit");
}

fn capped_with(redis_arguments: &str, configure: impl FnOnce(MorselBuilder) -> MorselBuilder) -> Stack {
    let stack = Stack::with(redis_arguments, |morsel| configure(morsel.config(LIMITS).tolerate("limits.")));
    restrict(&stack.morsel, Resource::DATA, CAP);
    stack
}

fn capped() -> Stack {
    capped_with("", |morsel| morsel)
}

#[track_caller]
fn assert_serves(client: &mut Client) {
    assert_eq!(client.pipeline(&commands("SET probe $big; GET probe; DEL probe"))[1], Reply::bulk(big()));
}

#[track_caller]
fn assert_recovers(stack: &Stack) {
    assert_serves(&mut stack.client());
    let process = &stack.morsel.process;
    println!("peak {} MiB, now {} MiB", process.peak_memory() / MIB, process.memory() / MIB);
    eventually("morsel's memory has fallen", || process.memory() < 40 * MIB);
}

/// Sends `head`, and then `body` over and over until twice the cap has gone. Returns whether all of it was taken.
fn flood(client: &mut Client, head: &[u8], body: &[u8]) -> bool {
    let block = body.repeat(MIB.div_ceil(body.len()));
    client.stream().get_ref().set_write_timeout(Some(Duration::from_secs(2))).expect("a timeout");
    client.try_write(head).is_ok() && (0..2 * CAP / block.len()).all(|_| client.try_write(&block).is_ok())
}

fn bulk(len: usize) -> Vec<u8> {
    [format!("${len}\r\n").as_bytes(), &vec![b'x'; len], b"\r\n"].concat()
}

#[test]
fn a_request_past_a_limit_costs_only_its_own_connection() {
    let stack = capped();
    let mut bystander = stack.client();
    let push = "*2000000000\r\n$5\r\nRPUSH\r\n$4\r\nlist\r\n";
    let queued = cmd!("SET k", vec![0; 60_000]).encode();
    for (what, head, body) in [
        ("a long value", "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$300000000\r\n", &b"x"[..]),
        ("a long argument", "*3\r\n$5\r\nRPUSH\r\n$4\r\nlist\r\n$200000000\r\n", b"x"),
        ("a long key", "*3\r\n$3\r\nSET\r\n$200000000\r\n", b"x"),
        ("large arguments", push, &bulk(100_000)),
        ("empty arguments", push, &bulk(0)),
        ("an endless MSET", "*2000000001\r\n$4\r\nMSET\r\n", &bulk(10_000)),
        ("an endless line", "", b"x"),
        ("nested arrays", "", b"*1\r\n"),
    ] {
        let mut client = stack.client();
        assert!(!flood(&mut client, head.as_bytes(), body), "{what} was taken");
        client.wait_until_closed();
        assert_serves(&mut bystander);
    }
    // Redis may hold an open transaction in morsel's place.
    flood(&mut stack.client(), b"MULTI\r\n", &queued);
    assert_eq!(bystander.call("DBSIZE"), Reply::Int(0));
    assert_recovers(&stack);
}

#[test]
fn lengths_that_are_only_announced_count_against_the_limits() {
    let stack = capped();
    let announce = |head: &str| {
        let mut client = stack.client();
        client.write(head.as_bytes());
        client
    };
    let heads =
        ["*2\r\n$4\r\nECHO\r\n$15000000\r\nx", "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$250000000\r\nx", "*2147483647\r\n"];
    let _clients: Vec<_> = heads.into_iter().cycle().take(300).map(announce).collect();
    assert_recovers(&stack);
}

#[test]
fn a_stranger_meets_the_tight_limits_of_redis() {
    let stack = capped_with("--requirepass secret", |morsel| morsel);
    for request in
        ["*11\r\n", "*2\r\n$4\r\nAUTH\r\n$16385\r\n", "AUTH wrong\r\n*11\r\n", "AUTH secret\r\nRESET\r\n*11\r\n"]
    {
        let [expected, actual] = [stack.redis.port(), stack.morsel.port()].map(|port| {
            let (mut client, mut said) = (Client::connect(port), String::new());
            client.write(request.as_bytes());
            client.stream().read_to_string(&mut said).expect("replies, then a close");
            said
        });
        assert_eq!(actual, expected);
    }
    flood(&mut stack.client(), b"", &cmd!("ECHO", vec![0; 16_000]).encode());
    let mut client = stack.client();
    assert_eq!(client.pipeline(&commands("AUTH secret; SET k $huge")), [Reply::ok(), Reply::ok()]);
}

#[test]
fn an_argument_that_redis_finds_too_long_costs_only_its_own_connection() {
    let stack = capped_with("--proto-max-bulk-len 1mb", |morsel| morsel);
    stack.client().run("SET k $huge");
    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for _ in 0..20 {
                let outcome = stack.client().try_call(cmd!("RPUSH list", vec![0; 2 * MIB]));
                assert!(outcome.map_or(true, |reply| reply.is_error("")));
            }
        });
        let (mut bystander, value) = (stack.client(), Reply::bulk(huge()));
        while !sender.is_finished() {
            assert_eq!(bystander.call("GET k"), value);
        }
    });
}

#[test]
fn a_client_that_never_reads_is_held_to_its_buffer() {
    let stack = capped();
    let mut bystander = stack.client();
    bystander.ok(cmd!("MSET native", vec![0; 60_000], "chunked", big(), "streamed", huge()));
    bystander.run("HSET hash field $huge");
    for read in ["GET native", "GET chunked", "GET streamed", "HGETALL hash", "MGET chunked native chunked", "PING"] {
        println!("{read}");
        let (mut client, count) = (stack.client(), if read == "HGETALL hash" { 60 } else { 8000 });
        let _ = client.try_write(&cmd!(read).encode().repeat(count));
        if read == "PING" {
            flood(&mut client, b"", &cmd!("ECHO", vec![0; 1000]).encode());
        }
        (0..20).for_each(|_| assert_serves(&mut bystander));
    }
    assert_recovers(&stack);
}

#[test]
fn one_read_of_many_chunked_values_is_streamed() {
    let stack = capped();
    let mut client = stack.client();
    client.run("SET k $big");
    let reply = client.call(cmd!("MGET", "k ".repeat(1500)));
    assert_eq!(reply, Reply::array(vec![Reply::bulk(big()); 1500]));
    assert_recovers(&stack);
}

#[test]
fn clients_together_are_held_to_the_total() {
    let stack = capped();
    let mut bystander = stack.client();
    bystander.ok(cmd!("SET native", vec![0; 60_000]));
    let unfinished = &cmd!("RPUSH list", vec![0; 15 * MIB]).encode()[..14 * MIB];
    for request in [unfinished, &cmd!("GET native").encode().repeat(250)] {
        let send = |_| {
            let mut client = stack.client();
            let _ = client.try_write(request);
            client
        };
        let _clients: Vec<_> = (0..30).map(send).collect();
        (0..20).for_each(|_| assert_serves(&mut bystander));
    }
    assert_recovers(&stack);
}

#[test]
fn many_modest_clients_are_held_to_the_total_too() {
    rlimit::increase_nofile_limit(u64::MAX).expect("more open files");
    let stack = capped();
    let mut bystander = stack.client();
    let unfinished = &cmd!("RPUSH list", vec![0; 900 * KIB]).encode()[..800 * KIB];
    let send = |_| {
        let mut client = stack.client();
        client.run("PING");
        let _ = client.try_write(unfinished);
        client
    };
    let clients: Vec<_> = (0..2 * CAP / unfinished.len()).map(send).collect();
    (0..20).for_each(|_| assert_serves(&mut bystander));
    drop(clients);
    assert_recovers(&stack);
}

#[test]
fn a_stalled_upload_is_dropped_with_its_chunks() {
    let stack = capped_with("", |morsel| morsel.set("limits.upload_stall", "500ms"));
    let (mut stalled, mut idle) = (stack.client(), stack.client());
    idle.ok("SET k old");
    stalled.write(&cmd!("SET k", huge()).encode()[..4 * MIB]);
    stalled.wait_until_closed();
    stack.redis.wait_until_reclaimed();
    assert_eq!(idle.call("GET k"), Reply::bulk("old"));
}

#[test]
fn one_client_too_many_is_refused_in_the_words_of_redis() {
    let stack = capped_with("", |morsel| morsel.set("limits.max_clients", "5"));
    let mut clients = Vec::new();
    eventually("five clients are in", || {
        let mut client = stack.client();
        clients.extend(client.try_call("PING").is_ok_and(|reply| !reply.is_error("")).then_some(client));
        clients.len() == 5
    });
    assert_eq!(stack.client().read(), Reply::Error("ERR max number of clients reached".into()));
    clients.pop();
    eventually("there is room again", || stack.client().try_call("PING").is_ok_and(|reply| !reply.is_error("")));
    assert_serves(&mut clients[0]);
}

#[test]
fn five_thousand_clients_are_served_at_once() {
    rlimit::increase_nofile_limit(u64::MAX).expect("more open files");
    let stack = capped_with("--requirepass secret", |morsel| morsel);
    let mut clients: Vec<_> = (0..5000).map(|_| stack.client()).collect();
    for (number, client) in clients.iter_mut().enumerate() {
        client.send_all(&[cmd!("HELLO 3 AUTH default secret"), cmd!("SET", number, number), cmd!("GET", number)]);
    }
    for (number, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.read_many(3)[2], Reply::bulk(number.to_string()));
    }
    assert!(stack.redis.stat("connected_clients") < 40);
    // A buffer that has grown must not stay with an idle client.
    let value = big();
    for client in &mut clients[..1500] {
        client.ok(cmd!("SET k", value));
    }
    println!("{} MiB with 5,000 clients", stack.morsel.process.memory() / MIB);
    drop(clients);
    eventually("morsel's memory has fallen", || stack.morsel.process.memory() < 40 * MIB);
}

#[test]
fn after_churn_redis_has_as_few_connections_as_before() {
    let stack = capped();
    // morsel keeps one link of each kind: for small commands, for chunks, and to lend.
    stack.client().run("SET k $big; BLPOP q 0.01");
    let before = stack.redis.stat("connected_clients");
    let states = [
        "WATCH k",
        "SUBSCRIBE c",
        "BLPOP q 0",
        "BLPOP q 0.01",
        "CLIENT SETNAME n#",
        "MULTI; SET k $big",
        "SELECT #; GET k",
    ];
    for round in 0..15 {
        let mut clients = states.map(|_| stack.client());
        for (client, state) in clients.iter_mut().zip(states) {
            client.send_all(&commands(&format!("PING; {}", state.replace('#', &round.to_string()))));
        }
        clients.iter_mut().for_each(|client| drop(client.read()));
        assert_serves(&mut stack.client());
    }
    eventually("the connections are closed", || stack.redis.stat("connected_clients") <= before);
}

#[test]
fn a_subscriber_that_stops_reading_is_dropped_and_holds_up_nobody() {
    let stack = capped();
    let [mut stuck, mut healthy, mut publisher] = [(); 3].map(|()| stack.client());
    [&mut stuck, &mut healthy].into_iter().for_each(|client| client.run("SUBSCRIBE news"));
    let message = payload(1, 500_000);
    for _ in 0..2 * CAP / message.len() {
        publisher.call(cmd!("PUBLISH news", message));
        assert!(healthy.read().items()[2].bytes() == message);
    }
    stuck.wait_until_closed();
    assert_recovers(&stack);
}

fn read_at_1_kb_a_second(seconds: usize) {
    let stack = capped();
    let (mut slow, value) = (stack.client(), payload(1, 8 * MIB).repeat(30));
    slow.ok(cmd!("SET k", value));
    slow.send("GET k");
    let (mut received, mut bystander) = (vec![0; seconds * 1000], stack.client());
    for part in received.chunks_mut(250) {
        slow.stream().get_mut().read_exact(part).expect("the reply goes on");
        bystander.run("DEL k");
        assert_serves(&mut bystander);
        thread::sleep(Duration::from_millis(250));
    }
    assert_recovers(&stack);
    let reply = Reply::read(&mut std::io::BufReader::new(received.chain(slow.stream())));
    assert_eq!(reply.expect("the whole value"), Reply::Bulk(value));
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_slow_reader_of_a_value_larger_than_the_cap_gets_all_of_it() {
    read_at_1_kb_a_second(2);
}

#[test]
#[ignore = "outlasts two leases: make faults"]
fn a_slow_reader_keeps_its_lease() {
    read_at_1_kb_a_second(70);
}

#[test]
fn redis_cli_pipes_into_a_frozen_redis_and_loses_nothing() {
    let mut stack = capped();
    let (file, count) = (tempfile::NamedTempFile::new().unwrap(), 60_000);
    std::fs::write(&file, [cmd!("SET k", vec![0; 4000]).encode(), cmd!("INCR n").encode()].concat().repeat(count))
        .unwrap();
    let script = format!("exec redis-cli -h 127.0.0.1 -p {} --pipe < {}", stack.morsel.port(), file.path().display());
    let mut pipe = Process::spawn(std::process::Command::new("sh").args(["-c", &script]));
    eventually("the pipe flows", || stack.direct().call("EXISTS n") == Reply::Int(1));
    stack.redis.process.signal("STOP");
    // Time to take in all that morsel ever would.
    thread::sleep(Duration::from_secs(2));
    stack.redis.process.signal("CONT");
    assert!(pipe.wait_for_exit().success(), "{}{}", pipe.stdout(), pipe.stderr());
    assert_eq!(stack.client().call("GET n"), Reply::bulk(count.to_string()));
    assert_recovers(&stack);
}

#[test]
fn running_out_of_file_descriptors_hurts_only_new_clients() {
    let stack = capped_with("", |morsel| morsel.tolerate("open files"));
    let mut early = stack.client();
    assert_serves(&mut early);
    restrict(&stack.morsel, Resource::NOFILE, 40);
    let late: Vec<_> = (0..80).map(|_| stack.client()).collect();
    eventually("morsel says so", || stack.morsel.log().contains("open files"));
    (0..50).for_each(|_| assert_serves(&mut early));
    assert!(stack.morsel.log().lines().count() < 20, "{}", stack.morsel.log());
    drop(late);
    assert_recovers(&stack);
}
