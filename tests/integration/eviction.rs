//! A Redis that is short of memory: TTLs on chunks, eviction, and OOM.

use crate::support::*;

fn cache(policy: &str) -> Stack {
    Stack::with(&format!("--maxmemory 40mb --maxmemory-policy {policy}"), |morsel| morsel.tolerate("no longer there"))
}

fn chunk_ttls(redis: &Redis) -> Vec<i64> {
    let ttls: Vec<_> = redis.chunks().iter().map(|chunk| cmd!("TTL", chunk)).collect();
    assert!(!ttls.is_empty());
    redis.client().pipeline(&ttls).iter().map(Reply::int).collect()
}

#[test]
fn chunks_carry_a_far_off_ttl_exactly_when_their_owner_has_one() {
    let stack = cache("volatile-lru");
    let mut client = stack.client();
    let all_far_off = || chunk_ttls(&stack.redis).iter().all(|&ttl| ttl > 86_400);
    client.run("SET k $big EX 100");
    assert!(all_far_off());
    for persist in ["PERSIST k", "GETEX k PERSIST", "EVAL `redis.call('PERSIST', 'k')` 0"] {
        client.run(persist);
        assert!(chunk_ttls(&stack.redis).iter().all(|&ttl| ttl == -1), "evictable after {persist}");
        client.run("EXPIRE k 100");
        eventually("the chunks can be evicted", all_far_off);
    }
}

#[test]
fn under_volatile_ttl_chunks_keep_in_step_with_their_owner() {
    let stack = Stack::with("--maxmemory 40mb --maxmemory-policy volatile-ttl --rename-command CONFIG hidden", |it| it);
    for (write, ttl) in [("SET k $big EX 1000", 1000), ("EXPIRE k 100000", 100_000)] {
        stack.client().run(write);
        eventually("the TTLs are in step", || {
            chunk_ttls(&stack.redis).iter().all(|it| (ttl - 100..3 * ttl).contains(it))
        });
    }
}

#[test]
fn under_volatile_ttl_a_longer_ttl_reaches_the_chunks_without_a_janitor() {
    let rule = "[[rule]]\nmatch = \"h\"\nslice = true\nslice_above = 2";
    let stack = Stack::with("--maxmemory 40mb --maxmemory-policy volatile-ttl", |it| it.config(rule));
    let mut client = stack.client();
    client.run("SET k $big EX 100; HSET h a 1 b 2 c $big; EXPIRE h 100");
    eventually("all chunks have a TTL", || chunk_ttls(&stack.redis).iter().all(|ttl| (0..200).contains(ttl)));
    let ways = [
        "EXPIRE k #; EXPIRE h #",
        "GETEX k EX #; PEXPIRE h #000",
        "MULTI; PEXPIRE k #000; EXPIRE h #; EXEC",
        "EVAL `redis.call('Expire', 'k', #) redis.call('pexpire', 'h', #000)` 0",
        "EVAL `redis.call('GETEX', 'k', 'EX', #) redis.call(ARGV[1], 'h', #)` 0 expire",
    ];
    for (way, ttl) in ways.into_iter().zip((1000..).step_by(1000)) {
        // A morsel that has never seen the keys tells no janitor of them.
        let stranger = Morsel::start(&stack.redis);
        stranger.client().run(&way.replace('#', &ttl.to_string()));
        drop(stranger);
        assert!(chunk_ttls(&stack.redis).iter().all(|&left| left >= ttl), "after {way}");
    }
    let replies = client.pipeline(&commands("GETEX k EX 50; EXPIRE k 0; EXPIRE k 5; EXPIRE h 0"));
    assert_eq!(replies, [Reply::bulk(big()), Reply::Int(1), Reply::Int(0), Reply::Int(1)]);
}

#[test]
fn a_value_with_an_evicted_chunk_is_gone_for_good() {
    let stack = cache("allkeys-lru");
    let mut client = stack.client();
    for (value, read, miss) in [
        ("$big", "GET k", Reply::Nil('$')),
        ("$huge", "GET k", Reply::Nil('$')),
        ("$big", "MGET k", Reply::array([Reply::Nil('$')])),
        ("$big", "EVAL `return redis.call('GET', 'k')` 0", Reply::Nil('$')),
    ] {
        client.run(&format!("FLUSHALL; SET k {value}"));
        stack.direct().call(cmd!("DEL", stack.redis.chunks()[1]));
        assert_eq!(client.pipeline(&commands(read)), [miss], "{read} of {value}");
        // Otherwise a cache's get-or-set would miss and be refused for ever.
        client.ok("SET k fresh NX");
    }
}

#[test]
fn the_janitor_deletes_a_value_that_lost_a_chunk_to_eviction() {
    let stack = cache("allkeys-lru");
    stack.client().run("SET k $big");
    stack.direct().call(cmd!("DEL", stack.redis.chunks()[1]));
    stack.redis.wait_until_reclaimed();
    assert_eq!(stack.direct().call("EXISTS k"), Reply::Int(0));
}

#[test]
fn a_full_cache_takes_every_write_and_gives_whole_values_or_misses() {
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru"] {
        let stack = cache(policy);
        let (mut client, value) = (stack.client(), payload(1, 8 * MIB));
        for key in 0..15 {
            assert_eq!(client.call(cmd!("SET", key, value, "EX 1000")), Reply::ok(), "under {policy}");
        }
        assert!(stack.redis.stat("evicted_keys") > 0);
        for key in 0..15 {
            // A reply ends in a close if Redis evicts one of its chunks after it has begun.
            let reply = stack.client().try_call(cmd!("GET", key)).unwrap_or_else(|_| client.call(cmd!("GET", key)));
            assert!(reply.is_nil() || reply == Reply::bulk(&value), "{reply:?} under {policy}");
        }
    }
}

#[test]
fn set_then_expire_does_not_run_a_volatile_cache_out_of_memory() {
    let stack = cache("volatile-lru");
    let (mut client, value) = (stack.client(), payload(1, MIB));
    for key in 0..150 {
        client.ok(cmd!("SET", key, value));
        client.call(cmd!("EXPIRE", key, 1000));
    }
}

#[test]
fn overwrites_do_not_fill_a_redis_that_has_room_for_the_live_data() {
    let stack = Stack::with("--maxmemory 24mb", |morsel| morsel.set("storage.grace", "5s"));
    let (mut client, value) = (stack.client(), payload(1, MIB));
    for _ in 0..150 {
        client.ok(cmd!("SET k", value));
    }
}

#[test]
fn out_of_memory_refuses_writes_and_leaves_reads_and_deletes_working() {
    let twin = Twin { stack: Stack::with("", |morsel| morsel.tolerate("OOM")), oracle: Redis::start() };
    let full = |case| format!("MSET k $huge j $big; CONFIG SET maxmemory 1; {case}; CONFIG SET maxmemory 0; MGET k j");
    twin.agree(&full("GET k; MGET j k; STRLEN k; GETRANGE k 5 99999; BITCOUNT j; EXPIRE j 100; PERSIST j"));
    twin.agree(&full("SET k $other; SET j $huge; APPEND j x; SETRANGE j 0 x; BITFIELD j SET u8 0 1; COPY j i"));
    twin.agree(&full("RENAME j i; GETDEL i; GETDEL k"));

    twin.stack.client().run("SET k $huge; CONFIG SET maxmemory 1; DEL k");
    twin.stack.redis.wait_until_reclaimed();
}

fn lose(redis: &Redis, pattern: &str) {
    let keys = redis.keys(&format!("morsel:{{*}}{pattern}"));
    assert!(redis.client().call(keys.into_iter().fold(cmd!("DEL"), |del, (_, key)| del.with(key))).int() > 0);
}

#[test]
fn a_value_whose_record_was_evicted_stays_until_it_loses_a_chunk_too() {
    let stack = cache("allkeys-random");
    stack.client().run("SET whole $big");
    let whole = stack.redis.chunks();
    stack.client().run("SET broken $huge");
    let second = stack.redis.chunks().into_iter().find(|key| key.ends_with(b":1") && !whole.contains(key));
    stack.direct().call(cmd!("DEL", second.expect("a chunk")));
    lose(&stack.redis, "l:*");
    eventually("the remains are freed", || stack.redis.chunks().len() == whole.len());
    assert_eq!(stack.client().call("MGET whole broken"), Reply::array([Reply::bulk(big()), Reply::Nil('$')]));
}

#[test]
fn memory_comes_back_after_any_other_part_of_the_ledger_is_evicted() {
    let stack = cache("allkeys-random");
    for part in ["totals", "due", "retired", "d:*"] {
        stack.client().run("SET k $huge; SET k $big; SET k $other");
        eventually("an old value is retired", || !stack.redis.keys("morsel:*}retired").is_empty());
        lose(&stack.redis, part);
        stack.client().run("DEL k");
        stack.redis.wait_until_reclaimed();
    }
}

#[test]
fn the_last_listed_value_does_not_take_the_ledger_of_unlisted_ones_with_it() {
    let stack = cache("allkeys-random");
    stack.client().run("SET unlisted $big");
    let shard = stack.direct().call("ZRANGE morsel:{0000}due 0 0").texts().remove(0);
    stack.client().run("SET listed $other");
    // As if the list had been evicted between the two writes.
    stack.direct().run(&format!("ZREM morsel:{{0000}}due {shard}; DEL unlisted"));
    stack.client().run("DEL listed");
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_value_whose_record_was_evicted_is_freed_once_no_key_holds_it() {
    let redis = Redis::with("--maxmemory-policy volatile-random");
    Morsel::start(&redis).client().run("MSET deleted $big kept $other");
    redis.client().run("SET decoy x EX 100; CONFIG SET maxmemory 1");
    eventually("Redis has evicted a key", || redis.stat("evicted_keys") > 0);
    redis.client().run("CONFIG SET maxmemory 40mb; CONFIG SET maxmemory-policy allkeys-lru; DEL deleted");
    lose(&redis, "[ld]:*");

    redis.client().run("SET closed x; HSET shut f v; ACL SETUSER own on >secret ~morsel:* ~deleted ~kept +@all");
    let url = format!("redis://own:secret@127.0.0.1:{}", redis.port());
    let (chunks, morsel) = (redis.chunks().len(), Morsel::to(&url).short_grace().start());
    eventually("the deleted value is freed", || redis.chunks().len() < chunks);
    assert_eq!(morsel.client().call("GET kept"), Reply::bulk(other()));
    morsel.client().run("DEL kept");
    eventually("the other one follows", || redis.chunks().is_empty());
}
