//! A value of a few MiB is staged in one transaction, once the janitor has learned Redis's time.

use crate::support::*;

/// Whether the write took one SET. Staged by scripts, each chunk takes one.
fn is_hauled(redis: &Redis, client: &mut Client, write: &str) -> bool {
    let before = redis.calls("set");
    client.run(write);
    redis.calls("set") == before + 1
}

fn warm_up(redis: &Redis, morsel: &Morsel) {
    eventually("a write is hauled", || is_hauled(redis, &mut morsel.client(), "SET warm $huge"));
    morsel.client().run("DEL warm");
}

fn open_transactions(redis: &Redis) -> usize {
    let clients = redis.client().call("CLIENT LIST").text();
    clients.lines().filter(|client| !client.contains(" multi=-1 ") && !client.contains(" multi=0 ")).count()
}

/// Sends most of `SET key $huge`, and returns the rest.
fn send_most(client: &mut Client, key: &str) -> Vec<u8> {
    let mut request = cmd!("SET", key, huge()).encode();
    let rest = request.split_off(request.len() - 100 * KIB);
    client.write(&request);
    rest
}

fn begin_haul(redis: &Redis, morsel: &Morsel) -> (Client, Vec<u8>) {
    warm_up(redis, morsel);
    let mut client = morsel.client();
    let rest = send_most(&mut client, "k");
    eventually("its transaction is open", || open_transactions(redis) == 1);
    (client, rest)
}

#[test]
fn answers_and_counts_are_native_and_nothing_is_left_over() {
    let twin = Twin::start();
    for case in [
        "SET k $huge; SET k $huge NX; SET k $huge EX 0; SET k $huge XX GET EX 100000; DBSIZE; GET k",
        "SELECT 3; MSET a $huge b $big c $huge; MGET a b c; DBSIZE; SELECT 0; DBSIZE",
        "WATCH k; SET j $huge; MULTI; SET k $huge; SELECT 2; SET k $huge; EXEC; GET k; DBSIZE",
    ] {
        warm_up(&twin.stack.redis, &twin.stack.morsel);
        twin.agree_in_chunks(case);
    }
    twin.stack.client().run("DEL k j; SELECT 2; DEL k");
    twin.stack.redis.wait_until_reclaimed();
}

#[test]
fn its_record_is_the_one_that_a_script_gives() {
    let record_of = |hauled: bool| {
        let stack = Stack::with(if hauled { "" } else { "--client-query-buffer-limit 2mb" }, |morsel| morsel);
        if hauled {
            warm_up(&stack.redis, &stack.morsel);
        }
        let (mut client, before) = (stack.client(), stack.redis.calls("set"));
        client.run("FLUSHALL; MULTI; SET k $huge");
        assert_eq!(stack.redis.calls("set") == before, hauled);
        let (mut direct, shard) = (stack.direct(), stack.redis.keys("morsel:*}l:*").remove(0).1);
        let mut record = direct.call(cmd!("HVALS", shard)).items()[0].bytes().to_vec();
        let times = Vec::from_iter(record.drain(10..26));
        let [since, leased] = [0, 8].map(|at| f64::from_be_bytes(times[at..at + 8].try_into().unwrap()) / 1000.0);
        let now: f64 = direct.call("TIME").texts()[0].parse().unwrap();
        assert!((since - now).abs() < 15.0 && (leased - now - 30.0).abs() < 15.0, "{since} and {leased} at {now}");
        (record, direct.call("HMGET morsel:{0000}totals chunks expiring"))
    };
    // On Redis 6.2, no setting keeps a value from being hauled.
    if Redis::start().has_command("EVAL_RO") {
        assert_eq!(record_of(true), record_of(false));
    }
}

#[test]
fn a_flush_or_a_swap_in_its_midst_loses_nothing() {
    let stack = Stack::start();
    for mishap in ["FLUSHALL", "SWAPDB 0 1"] {
        let (mut client, rest) = begin_haul(&stack.redis, &stack.morsel);
        stack.direct().run(mishap);
        client.write(&rest);
        assert_eq!(client.read(), Reply::ok(), "after {mishap}");
        assert_eq!(client.call("GET k"), Reply::bulk(huge()), "after {mishap}");
    }
}

#[test]
fn one_that_ends_early_leaves_the_old_value_and_nothing_else() {
    let redis = Redis::start();
    redis.client().ok("SET k old");
    type Ending = fn(&Redis, &mut Morsel, Client, &[u8]);
    let endings: [Ending; 4] = [
        |_, _, client, _| drop(client),
        |_, morsel, _client, _| morsel.restart(),
        |redis, _, mut client, rest| {
            redis.client().run("CLIENT KILL TYPE normal");
            client.write(rest);
            assert!(client.read().is_error("ERR morsel"));
        },
        |redis, _, mut client, rest| {
            redis.client().ok("CONFIG SET maxmemory 1");
            client.write(rest);
            assert!(client.read().is_error("OOM"));
            redis.client().ok("CONFIG SET maxmemory 0");
        },
    ];
    for ending in endings {
        let mut morsel = Morsel::before(&redis).short_grace().tolerate("").start();
        let (client, rest) = begin_haul(&redis, &morsel);
        ending(&redis, &mut morsel, client, &rest);
        eventually("its transaction is gone", || open_transactions(&redis) == 0);
        assert_eq!(morsel.client().call("GET k"), Reply::bulk("old"));
        redis.wait_until_reclaimed();
    }
}

#[test]
fn stalled_clients_hold_few_links_and_stop_no_one() {
    let stack = Stack::start();
    warm_up(&stack.redis, &stack.morsel);
    let mut clients = Vec::from_iter((0..10).map(|_| stack.client()));
    let rests = Vec::from_iter(clients.iter_mut().zip(0..).map(|(client, key)| send_most(client, &key.to_string())));
    eventually("eight are hauled", || open_transactions(&stack.redis) == 8);
    assert!(!is_hauled(&stack.redis, &mut stack.client(), "SET k $huge"));
    assert_eq!(open_transactions(&stack.redis), 8);
    for (key, (client, rest)) in clients.iter_mut().zip(rests).enumerate() {
        client.write(&rest);
        assert_eq!(client.read(), Reply::ok());
        assert_eq!(client.call(cmd!("GET", key)), Reply::bulk(huge()));
    }
}

#[test]
fn a_user_who_loses_multi_goes_on_without_it() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.run("ACL SETUSER app on nopass ~* +@all; AUTH app any");
    eventually("a write is hauled", || is_hauled(&stack.redis, &mut client, "SET k $huge"));
    stack.direct().ok("ACL SETUSER app -multi");
    assert!(!is_hauled(&stack.redis, &mut client, "SET j $huge"));
    assert_eq!(client.call("GET j"), Reply::bulk(huge()));
}

#[test]
fn its_link_is_the_next_borrowers_to_close() {
    let stack = Stack::start();
    warm_up(&stack.redis, &stack.morsel);
    let (mut writer, mut worker) = (stack.client(), stack.client());
    writer.run("MULTI; SET k $huge");
    worker.send("BLPOP jobs 0");
    eventually("the worker is blocked", || stack.redis.stat("blocked_clients") == 1);
    drop(worker);
    eventually("its BLPOP is gone", || stack.redis.stat("blocked_clients") == 0);
    assert_eq!(writer.call("EXEC"), Reply::array([Reply::ok()]));
}

#[test]
fn failed_ones_leave_no_transaction_open_while_their_request_goes_on() {
    let stack = Stack::with("", |morsel| morsel.tolerate("OOM"));
    warm_up(&stack.redis, &stack.morsel);
    stack.direct().ok("CONFIG SET maxmemory 1");
    let (mut client, mut request) = (stack.client(), commands("MSET a $huge b $huge c $huge d small")[0].encode());
    let (before, rest) = (stack.redis.calls("multi"), request.split_off(request.len() - 4));
    client.write(&request);
    eventually("three have begun", || stack.redis.calls("multi") >= before + 3);
    eventually("none is open", || !stack.direct().call("CLIENT LIST").text().contains(" flags=x "));
    client.write(&rest);
    assert!(client.read().is_error("OOM"));
}

#[test]
fn a_redis_that_limits_its_clients_buffers_gets_none() {
    for limit in ["client-query-buffer-limit 2mb", "maxmemory-clients 4mb"] {
        let redis = Redis::start();
        // Redis 6.2 lacks the second, and holds no transaction against the first.
        if redis.client().call(cmd!("CONFIG SET", limit)) == Reply::ok() && redis.has_command("EVAL_RO") {
            let morsel = Morsel::start(&redis);
            morsel.client().run("SET warm $big");
            eventually("the janitor has learned the time", || redis.calls("hmget") > 0);
            assert!((0..5).all(|_| !is_hauled(&redis, &mut morsel.client(), "SET k $huge")), "{limit}");
        }
    }
}

#[test]
fn after_redis_has_closed_ones_link_the_next_try_takes_scripts() {
    let stack = Stack::with("", |morsel| morsel.tolerate(""));
    let (mut client, rest) = begin_haul(&stack.redis, &stack.morsel);
    stack.direct().run("CLIENT KILL TYPE normal");
    client.write(&rest);
    assert!(client.read().is_error("ERR morsel"));
    assert!(!is_hauled(&stack.redis, &mut client, "SET k $huge"));
}
