//! Sliced keys on a cluster. The tags `{b}`, `{c}` and `{a}` are on the first, second and third shard.

use std::time::Duration;

use super::*;
use crate::tools::{run, tool};

fn sliced_cluster(slice_above: usize) -> (Morsel, Cluster) {
    let cluster = Cluster::start();
    record_rule(&cluster.primaries[cluster.owner("0000")], slice_above);
    (cluster.morsel().start(), cluster)
}

fn stored_type(cluster: &Cluster, key: &str) -> String {
    cluster.primaries[cluster.owner(key)].client().call(cmd!("TYPE", key)).text()
}

#[test]
fn a_scan_by_type_knows_the_sliced_keys_of_every_shard() {
    let (morsel, cluster) = sliced_cluster(10);
    let mut client = morsel.client();
    for tag in ["a", "b", "c"] {
        fill(&mut client, &format!("HSET sh{{{tag}}}"), 0..100);
        fill(&mut client, &format!("SADD ss{{{tag}}}"), 0..100);
        assert_eq!(stored_type(&cluster, &format!("sh{{{tag}}}")), "set");
    }
    client.run("HSET plain f v; HSET small f v; SET string 1");
    let mut keys_of =
        |kind: &str| String::from_utf8(client.scan(&format!("TYPE {kind} COUNT 50")).join(&b' ')).unwrap();
    assert_eq!(keys_of("hash"), "plain sh{a} sh{b} sh{c} small");
    assert_eq!(keys_of("SET"), "ss{a} ss{b} ss{c}");
    assert_eq!(keys_of("set TYPE string"), "string");
    client.fails("SCAN 0 TYPE hash COUNT", "syntax error");
    assert_eq!(client.call("DBSIZE"), Reply::Int(9));

    // `f` is another slot of the first shard.
    let on_node = cmd!("EVAL", b"return redis.call('SCAN', 0, 'COUNT', 100000, 'TYPE', 'set')[2]", "1 f");
    assert_eq!(client.call(on_node).texts(), ["ss{b}"]);
}

#[test]
fn a_sliced_key_is_out_of_reach_from_another_slot() {
    let (morsel, cluster) = sliced_cluster(10);
    let mut client = morsel.client();
    fill(&mut client, "HSET sh{b}", 0..100);
    fill(&mut client, "SADD ss{b}", 0..100);
    for call in ["'SMEMBERS', 'sh{b}'", "'HSET', 'sh{b}', 'f', 1", "'RENAME', 'sh{b}', 'sx{b}'", "'SADD', 'snew{b}', 1"]
    {
        let script = format!("return redis.call({call})");
        client.fails(cmd!("EVAL", script.as_bytes(), "1 f"), "only in the slot of the keys that it declares");
    }
    let across = cmd!("EVAL", b"return redis.call('SINTERSTORE', KEYS[1], 'f', KEYS[1])", "1 ss{b}");
    assert!(client.call(across).is_error(""));
    assert_eq!(client.call("SCARD ss{b}"), Reply::Int(100));
    client.run("ACL SETUSER reader on >pw ~* +@all");
    for login in ["PING", "AUTH reader pw"] {
        client.run(login);
        for command in commands("SINTER ss{b} s{f}; SMOVE ss{b} s{f} f1; RENAME sh{b} s{a}; COPY sh{b} s{a}") {
            client.fails(command, "CROSSSLOT");
        }
        assert_eq!(fields_of(&client.call("HGETALL sh{b}")), filled(100));
    }
    client.run("DEL sh{b} ss{b}");
    cluster.wait_until_reclaimed();
}

#[test]
fn a_snapshot_and_waiting_writes_follow_a_slot_that_moves() {
    let (morsel, cluster) = sliced_cluster(100);
    let (mut writer, mut waiter) = (morsel.client(), morsel.client());
    let mut expected = fill_wide(&mut writer);
    let (mut reader, at_first) = (begin_reading(&morsel, "HGETALL sh"), expected.clone());
    let reading = std::thread::scope(|scope| {
        let mut moving = cluster.begin_move("sh");
        moving.step(300);
        let reading = scope.spawn(move || fields_of(&reader.read()));
        let gone: Vec<_> = expected.keys().step_by(2).cloned().collect();
        waiter.send_all(&[gone.iter().fold(cmd!("HDEL sh"), Command::with), cmd!("HLEN sh")]);
        expected.retain(|field, _| !gone.contains(field));
        assert!(waiter.is_silent_for(Duration::from_millis(200)));
        moving.finish();
        reading.join().expect("a reply")
    });
    assert!(reading == at_first);
    assert_eq!(waiter.read_many(2), [1000, 1000].map(Reply::Int));
    assert!(fields_of(&writer.call("HGETALL sh")) == expected);
    writer.run("DEL sh");
    cluster.wait_until_reclaimed();
}

#[test]
fn the_subcommands_work_on_every_shard_and_while_a_slot_moves() {
    let (morsel, cluster) = sliced_cluster(1000);
    let (node, keys) = (&cluster.primaries[0], ["s{b}", "s{c}", "s{a}"]);
    let direct = |key: &str| cluster.primaries[cluster.owner(key)].client();
    fill(&mut direct(keys[0]), "HSET s{b}", 0..2000);
    fill(&mut direct(keys[1]), "HSET s{c}", 0..21_000);
    fill(&mut direct(keys[2]), "SADD s{a}", 0..2000);
    run(node, "migrate --dry-run").exits(0).says("Would split 3 keys");

    let mut migration = Process::spawn(&mut tool(&node.url(), "migrate --pace 50"));
    eventually("the copy has begun", || cluster.primaries[1].chunks().len() > 20);
    cluster.begin_move("c").finish();
    cluster.settle();
    fill(&mut morsel.client(), "HSET s{c}", 21_000..22_000);
    assert!(migration.wait_for_exit().success(), "{}", migration.stderr());
    assert_eq!(keys.map(|key| stored_type(&cluster, key)), ["set", "set", "hash"]);
    assert_eq!(fields_of(&morsel.client().call("HGETALL s{c}")), filled(22_000));

    run(node, "inspect s{a}").exits(0).says("state       whole");
    run(node, "scan --format json").exits(0).says("\"elements\": 22000");
    run(node, "doctor").exits(3).says("3 sliced keys (26,000 elements) whole");
    drop(morsel);
    run(node, "restore").exits(0).says("None of morsel's keys is left");
    assert_eq!(fields_of(&direct(keys[1]).call("HGETALL s{c}")), filled(22_000));
    assert_eq!(direct(keys[2]).call("SCARD s{a}"), Reply::Int(2000));
    assert_eq!(cluster.nodes().map(|node| node.keys("*").len()).sum::<usize>(), 3);
}
