//! Strings of every size: what the client sees, and what Redis holds.

use crate::support::*;

#[test]
fn values_round_trip_between_morsels_of_any_chunk_size() {
    let redis = Redis::start();
    let reader = Morsel::start(&redis);
    for chunk in [64, 1000, 10 * KIB, 64 * KIB] {
        let writer = Morsel::before(&redis).flags(&format!("--chunk-size {chunk}")).start();
        let around = |len: usize| [len - 1, len, len + 1];
        let edges = [1, MANIFEST_LEN, chunk - 16, chunk, 2 * (chunk - 16), 2 * chunk, 70 * chunk];
        for len in edges.into_iter().flat_map(around) {
            let value = payload(len as u64, len);
            writer.client().ok(cmd!("SET k", value));
            assert_eq!(reader.client().call("GET k"), Reply::bulk(&value), "{len} bytes in chunks of {chunk}");
            assert_eq!(redis.client().call("GET k") == Reply::bulk(&value), len <= chunk, "{len} bytes stay native");
        }
        assert!(redis.longest_string() <= chunk);
        writer.client().ok("FLUSHALL");
    }
}

#[test]
fn every_command_that_writes_a_whole_value_splits_it() {
    let twin = Twin::start();
    for write in [
        "SET k $huge NX EX 100",
        "SET k $big; SET k $other XX GET KEEPTTL",
        "SET k $huge; SET k small GET",
        "SETEX k 100 $big",
        "PSETEX k 100000 $huge",
        "SETNX k $big; SETNX k $other",
        "GETSET k $huge; GETSET k $big",
        "MSET a 1 k $big b $other k $huge",
        "MSETNX k $big b $other; MSETNX c $big k $other",
        "MSETEX 2 k $big b $huge NX EX 100",
        "SET b $huge; COPY b k; GETDEL b",
        "SET b $big; RENAME b k; GETEX k EX 100",
    ] {
        twin.agree_in_chunks(&format!("{write}; MGET a k b c"));
    }
}

#[test]
fn commands_on_streamed_values_give_native_answers() {
    let twin = Twin::start();
    for case in [
        "STRLEN k; GETRANGE k 65000 3000000; GETRANGE k -70000 -1; GETBIT k 40000001; BITCOUNT k; BITPOS k 0 99999",
        "SETRANGE k 3000000 $big; BITFIELD k INCRBY i64 524150 1; GET k",
        "MOVE k 1; SWAPDB 0 1; COPY k k DB 2; SELECT 2; GET k",
        "SET k $huge EX 0; SET k $huge NX XX; SETEX k $huge; LPUSH l x; SET l $huge GET; APPEND l $huge; GET k",
        "SET k small IFEQ $big; SET k $big IFEQ $huge; DELIFEQ k $other; DELEX k IFNE $big; DIGEST k; GET k",
    ] {
        twin.agree(&format!("SET k $huge; {case}"));
    }
}

#[test]
fn append_never_makes_a_big_key() {
    let twin = Twin::start();
    for case in ["APPEND k $huge", "SET k small; APPEND k $big", "SET k $big EX 100; APPEND k x; APPEND k $huge"] {
        twin.agree_in_chunks(&format!("{case}; GET k; PERSIST k"));
    }

    let (mut client, value) = (twin.stack.client(), big());
    client.pipeline(&value.chunks(999).map(|piece| cmd!("APPEND log", piece)).collect::<Vec<_>>());
    assert_eq!(client.call("GET log"), Reply::bulk(value));
    assert!(twin.stack.redis.longest_string() <= 64 * KIB);
}

#[test]
fn a_dump_restores_on_a_plain_redis_and_a_restored_string_is_split() {
    let Twin { stack, oracle } = &Twin::start();
    for value in [big(), huge(), vec![b'z'; MIB]] {
        stack.client().ok(cmd!("SET k", value));
        oracle.client().ok(cmd!("RESTORE k 0", stack.client().call("DUMP k").bytes(), "REPLACE"));
        assert_eq!(oracle.client().call("GET k"), Reply::bulk(&value));

        stack.client().ok(cmd!("RESTORE back 0", oracle.client().call("DUMP k").bytes(), "REPLACE"));
        assert_eq!(stack.client().call("GET back"), Reply::bulk(&value));
        assert!(stack.redis.longest_string() <= 64 * KIB);
    }
}

#[test]
fn migrate_moves_the_value_or_refuses_but_never_moves_a_manifest() {
    let Twin { stack, oracle } = &Twin::start();
    stack.client().run("SET k $big");
    let reply = stack.client().call(cmd!("MIGRATE 127.0.0.1", oracle.port(), "k 0 5000"));
    let (here, there) = (stack.client().call("GET k"), oracle.client().call("GET k"));
    let (holder, empty) = if reply.is_error("") { (here, there) } else { (there, here) };
    assert_eq!((holder, empty), (Reply::bulk(big()), Reply::Nil('$')));
}

#[test]
fn a_value_that_looks_like_a_manifest_round_trips_and_forges_nothing() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.run("SET secret $big");
    let manifest = stack.direct().call("GET secret");
    let (forgery, dump) = (manifest.bytes(), stack.direct().call("DUMP secret"));
    for write in [
        vec![cmd!("SET k", forgery)],
        vec![cmd!("MSET a 1 k", forgery)],
        vec![cmd!("APPEND k", forgery[..20]), cmd!("APPEND k", forgery[20..])],
        vec![cmd!("SETRANGE k 0", forgery)],
        vec![cmd!("RESTORE k 0", dump.bytes())],
        vec![cmd!("EVAL", b"return redis.call('SET', 'k', ARGV[1])", 0, forgery)],
    ] {
        client.pipeline(&write);
        assert_eq!(client.call("GETDEL k"), manifest, "after {write:?}");
    }
    client.call(cmd!("HSET h f", forgery));
    assert_eq!(client.call("HGET h f"), manifest);
    outlast_grace();
    assert_eq!(client.call("GET secret"), Reply::bulk(big()));
}

#[test]
fn a_hyperloglog_is_never_chunked() {
    let stack = Stack::with("--hll-sparse-max-bytes 0", |morsel| morsel.flags("--chunk-size 64"));
    let mut client = stack.client();
    client.run("PFADD counter a b c");
    let dense = client.call("GET counter");
    assert_eq!(dense.bytes().len(), 12_304);

    client.ok(cmd!("SET copy", dense.bytes()));
    assert_eq!(stack.direct().call("GET copy"), dense);
    assert_eq!(client.call("PFCOUNT copy"), Reply::Int(3));
}

#[test]
fn memory_usage_and_object_describe_the_whole_value() {
    let twin = Twin::start();
    twin.agree("SET k $huge; OBJECT ENCODING k; OBJECT REFCOUNT k; OBJECT FREQ k; TYPE k; MEMORY USAGE missing");
    let usage = twin.stack.client().call("MEMORY USAGE k").int() as usize;
    assert!((huge().len()..huge().len() * 5 / 4).contains(&usage), "{usage}");
}

#[test]
fn chunks_fill_the_allocators_size_class() {
    let stack = Stack::start();
    stack.client().run("SET k $huge");
    let usage =
        stack.direct().pipeline(&stack.redis.chunks().iter().map(|key| cmd!("STRLEN", key)).collect::<Vec<_>>());
    let longest = usage.iter().map(Reply::int).max().expect("chunks") as usize;
    // A full 65,536 bytes would take 82 KB with the string's header.
    assert!((63 * KIB..=64 * KIB - 16).contains(&longest), "{longest}");
}

#[test]
fn rename_moves_no_chunk_and_a_range_reads_only_its_own() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.run("SET k $huge");
    let chunks = || stack.redis.chunks().into_iter().collect::<std::collections::BTreeSet<_>>();
    let before = chunks();
    client.ok("RENAME k renamed");
    assert!(chunks() == before);

    let sent = stack.redis.stat("total_net_output_bytes");
    assert_eq!(client.call("GETRANGE renamed 3000000 3000009"), Reply::bulk(&huge()[3_000_000..][..10]));
    assert!(stack.redis.stat("total_net_output_bytes") - sent < MIB);
}

#[test]
fn reading_a_chunked_value_never_rewrites_it() {
    let stack = Stack::with("", |morsel| morsel.flags("--chunk-size 64"));
    let mut client = stack.client();
    client.ok(cmd!("SET k1", payload(1, 500)));
    client.run("RPUSH list 1");
    let manifest = stack.direct().call("GET k1");
    let reads = "DUMP k1; LCS k1 k1 LEN; STRALGO LCS KEYS k1 k1; DIGEST k1; BITFIELD_RO k1 GET i64 3; BITCOUNT k1;
                 SORT list BY k* ALPHA GET k*; SET k1 x IFEQ y; DELEX k1 IFEQ y; DELIFEQ k1 y";
    for read in commands(reads) {
        client.call(&read);
        assert_eq!(stack.direct().call("GET k1"), manifest, "after {read:?}");
    }
}

#[test]
fn morsels_own_keys_stay_small_with_many_values() {
    own_keys_stay_small(12_000);
}

#[test]
#[ignore = "takes minutes and a gigabyte"]
fn morsels_own_keys_stay_small_with_a_million_values() {
    own_keys_stay_small(1_000_000);
}

fn own_keys_stay_small(count: usize) {
    let stack = Stack::with("", |morsel| morsel.flags("--chunk-size 64"));
    let (mut client, mut direct) = (stack.client(), stack.direct());
    for first in (0..count).step_by(1000) {
        let sets: Vec<_> = (first..first + 1000).map(|n| cmd!(format!("SET {{tenant}}{n}"), [b'x'; 65])).collect();
        assert!(client.pipeline(&sets).iter().all(|reply| *reply == Reply::ok()));
    }
    assert!(stack.redis.is_chunked("{tenant}0"));
    for (kind, length) in [("zset", "ZCARD"), ("hash", "HLEN"), ("set", "SCARD"), ("list", "LLEN")] {
        for key in direct.scan(&format!("COUNT 10000 TYPE {kind}")) {
            assert!(direct.call(cmd!(length, key)).int() <= 5000, "{}", key.escape_ascii());
        }
    }
}
