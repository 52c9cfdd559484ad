//! What a released morsel stored, every later one must read.
//!
//! A fixture is the plain commands that rebuild one database. It is never written again: a new format gets a new file,
//! made by the ignored test here.

use std::collections::BTreeMap;

use crate::support::*;

const FORMAT_1: &[u8] = include_bytes!("../fixtures/format-1.resp");
/// Of a whole cluster.
const SEALED: &[u8] = include_bytes!("../fixtures/format-1-sealed.resp");
const SEALS: [&str; 4] = ["compress = 'lz4'", "compress = 'zstd'", "spread = true", "spread = true\ncompress = 'zstd'"];
const RULES: &str = "[[rule]]\nmatch = 'sliced:*'\nslice = true\nslice_above = 8";
const LIBRARY: &[u8] =
    b"#!lua name=kept\nredis.register_function('read', function(keys) return redis.call('GET', keys[1]) end)";
/// With a valid check, for a value that never existed.
const LOOKALIKE: &[u8] = b"\xf5morsel\0\x01\0\0\x000123456789abcdef0000948e\0\0\0\0\0\0\0`\0\0\x00086dcd630";

fn strings() -> [(&'static str, Vec<u8>); 4] {
    let appended = [payload(2, 100), payload(3, 70)].concat();
    [
        ("chunked", payload(1, 200)),
        ("appended", appended),
        ("expiring", payload(4, 96)),
        ("lookalike", LOOKALIKE.into()),
    ]
}

/// One value is long enough to be chunked.
fn fields() -> BTreeMap<Vec<u8>, Vec<u8>> {
    (0..40).map(|index| (format!("field:{index}").into(), payload(index, if index == 7 { 300 } else { 5 }))).collect()
}

fn commands_in(mut fixture: &[u8]) -> Vec<Command> {
    let mut commands = Vec::new();
    while !fixture.is_empty() {
        let request = Reply::read(&mut fixture).expect("a command");
        commands.push(Command(request.items().iter().map(|it| it.bytes().into()).collect()));
    }
    commands
}

/// It has compressed chunks and plain ones.
fn sealed_value() -> Vec<u8> {
    [&b"all work and no play ".repeat(60), &payload(5, 700)[..]].concat()
}

#[test]
fn format_1_is_read_changed_and_reclaimed() {
    let redis = Redis::start();
    let (mut direct, has_functions) = (redis.client(), redis.has_command("FCALL"));
    for command in commands_in(FORMAT_1) {
        if has_functions || command.name() != "FUNCTION" {
            assert!(!direct.call(&command).is_error(""), "{command:?}");
        }
    }
    assert_eq!(direct.call("STRLEN chunked"), Reply::Int(MANIFEST_LEN as i64));
    assert_eq!(direct.call("TYPE sliced:hash"), Reply::status("set"));

    let morsel = Morsel::before(&redis).short_grace().start();
    let mut client = morsel.client();
    for (key, value) in strings() {
        assert_eq!(client.call(cmd!("GET", key)), Reply::bulk(&value), "{key}");
        if has_functions {
            assert_eq!(client.call(cmd!("FCALL read 1", key)), Reply::bulk(&value), "{key}");
        }
        assert_eq!(client.call(cmd!("APPEND", key, "x")), Reply::Int(value.len() as i64 + 1));
    }
    assert!(client.call("TTL expiring").int() > 0);
    let hash = client.call("HGETALL sliced:hash");
    let pairs = hash.items().chunks(2).map(|pair| (pair[0].bytes().to_vec(), pair[1].bytes().to_vec()));
    assert_eq!(BTreeMap::from_iter(pairs), fields());
    let mut members = Vec::from_iter(client.call("SMEMBERS sliced:set").items().iter().map(|it| it.bytes().to_vec()));
    members.sort();
    assert_eq!(members, Vec::from_iter(fields().into_keys()));

    client.run("DEL chunked appended expiring lookalike sliced:hash sliced:set");
    redis.wait_until_reclaimed();
}

#[test]
fn sealed_values_of_format_1_are_read_changed_and_reclaimed() {
    let cluster = Cluster::start();
    for command in commands_in(SEALED) {
        assert!(cluster.primaries.iter().any(|node| !node.client().call(&command).is_error("")), "{command:?}");
    }
    let (morsel, value) = (cluster.morsel().start(), sealed_value());
    let mut client = morsel.client();
    for key in (0..SEALS.len()).map(|index| format!("sealed:{index}")) {
        assert_eq!(client.call(cmd!("GET", key)), Reply::bulk(&value), "{key}");
        assert_eq!(client.call(cmd!("EVAL", b"return redis.call('GET', KEYS[1])", 1, key)), Reply::bulk(&value));
        assert_eq!(client.call(cmd!("APPEND", key, "x")), Reply::Int(value.len() as i64 + 1));
        client.call(cmd!("DEL", key));
    }
    cluster.wait_until_reclaimed();
}

#[test]
#[ignore = "writes target/tmp/sealed.resp, for a new format"]
fn write_a_fixture_of_sealed_values() {
    let rules = SEALS.iter().enumerate().map(|(index, seal)| format!("[[rule]]\nmatch = 'sealed:{index}'\n{seal}\n"));
    let cluster = Cluster::start();
    let morsel = cluster.morsel().flags("--chunk-size 512").config(&String::from_iter(rules)).start();
    (0..SEALS.len()).for_each(|index| morsel.client().ok(cmd!("SET", format!("sealed:{index}"), sealed_value())));
    drop(morsel);
    write("sealed.resp", cluster.primaries.iter().flat_map(commands_to_rebuild));
}

#[test]
#[ignore = "writes target/tmp/fixture.resp, for a new format"]
fn write_a_fixture() {
    let stack = Stack::with("", |morsel| morsel.flags("--chunk-size 64").config(RULES));
    let (mut client, mut direct) = (stack.client(), stack.direct());
    for (key, value) in strings() {
        let (head, tail) = value.split_at(if key == "appended" { 100 } else { value.len() });
        client.ok(cmd!("SET", key, head));
        client.call(cmd!("APPEND", key, tail));
    }
    for (field, value) in fields() {
        client.pipeline(&[cmd!("HSET sliced:hash", field, value), cmd!("SADD sliced:set", field)]);
    }
    client.run("EXPIREAT expiring 99999999999; SET retired $big; SET retired small; DEL retired");
    client.call(cmd!("FUNCTION LOAD", LIBRARY));
    outlast_grace();

    let load = cmd!("FUNCTION LOAD", direct.call("FUNCTION LIST WITHCODE").items()[0].field("library_code").bytes());
    write("fixture.resp", [load].into_iter().chain(commands_to_rebuild(&stack.redis)));
}

fn write(name: &str, commands: impl Iterator<Item = Command>) {
    let bytes = Vec::from_iter(commands.flat_map(|command| command.encode()));
    std::fs::write(format!("{}/{name}", env!("CARGO_TARGET_TMPDIR")), bytes).expect("write the fixture");
}

fn commands_to_rebuild(redis: &Redis) -> Vec<Command> {
    let (mut direct, mut commands) = (redis.client(), Vec::new());
    for key in direct.scan("") {
        let (read, write) = match direct.call(cmd!("TYPE", key)).text().as_str() {
            "string" => (cmd!("MGET", key), "SET"),
            "hash" => (cmd!("HGETALL", key), "HSET"),
            "set" => (cmd!("SMEMBERS", key), "SADD"),
            _ => (cmd!("ZRANGE", key, "0 -1 WITHSCORES"), "ZADD"),
        };
        let mut items = Vec::from_iter(direct.call(read).items().iter().map(|it| it.bytes().to_vec()));
        if write == "ZADD" {
            items.reverse();
        }
        commands.push(cmd!(write, key).with(Command(items)));
        let deadline = direct.call(cmd!("PEXPIRETIME", key)).int();
        commands.extend((deadline > 0).then(|| cmd!("PEXPIREAT", key, deadline)));
    }
    commands
}
