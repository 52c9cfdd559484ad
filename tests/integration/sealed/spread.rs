use super::*;

fn spreading(has_replicas: bool, arguments: &str) -> (Cluster, Morsel) {
    let cluster = Cluster::with(has_replicas, arguments);
    record_rule(&cluster.primaries[cluster.owner("0000")]);
    let morsel = cluster.morsel().config(&rule("spread = true")).start();
    (cluster, morsel)
}

fn is_on_every_shard(cluster: &Cluster) -> bool {
    cluster.primaries.iter().all(|node| !node.chunks().is_empty())
}

#[test]
fn a_value_of_300_mib_leaves_the_shards_within_a_tenth_of_each_other() {
    let ((cluster, morsel), value) = (spreading(false, ""), payload(1, 300 * MIB));
    let mut client = morsel.client();
    client.ok(cmd!("SET z", value));
    let memory = Vec::from_iter(cluster.primaries.iter().map(|node| node.stat("used_memory")));
    assert!(memory.iter().max().unwrap() * 10 <= memory.iter().min().unwrap() * 11, "{memory:?}");
    println!("the shards use {memory:?} bytes");
    assert!(client.call("GET z").bytes() == value);
    assert_eq!(client.call("DBSIZE"), Reply::Int(1));
    client.run("DEL z");
    cluster.wait_until_reclaimed();
}

#[test]
fn a_morsel_without_the_rule_gives_native_answers() {
    let (cluster, morsel) = spreading(false, "");
    assert_native_answers(&morsel, &cluster.morsel().start(), &payload(1, 2 * MIB));
    cluster.wait_until_reclaimed();
}

#[test]
fn a_reader_goes_on_while_the_value_is_gathered() {
    let ((cluster, morsel), value) = (spreading(false, ""), payload(1, 40 * MIB));
    let (mut client, mut reader) = (morsel.client(), morsel.client());
    client.ok(cmd!("SET z", value));
    reader.send("GET z");
    assert!(!reader.is_silent_for(std::time::Duration::from_secs(60)));
    client.run("APPEND z x");
    let holders = || cluster.primaries.iter().filter(|node| !node.chunks().is_empty()).count();
    eventually("the parts are gone", || holders() == 1);
    assert!(reader.read().bytes() == value);
}

#[test]
fn scripts_and_transactions_get_native_answers_while_another_client_spreads_the_key() {
    let (cluster, morsel) = spreading(false, "");
    let count = cmd!("EVAL", b"redis.call('INCR', KEYS[2]) return #redis.call('GET', KEYS[1])", "2 z{k} runs{k}");
    let (mut writer, mut client) = (morsel.client(), morsel.client());
    writer.run("SET z{k} $big");
    std::thread::scope(|scope| {
        scope.spawn(|| (0..150).for_each(|_| writer.run("SET z{k} $big")));
        for _ in 0..30 {
            assert!(client.call(&count).int() >= 200_000);
            assert!(client.call("APPEND z{k} x").int() > 200_000);
            let replies = client.pipeline(&commands("MULTI; APPEND z{k} x; GETRANGE z{k} -1 -1; EXEC"));
            assert_eq!(replies[3].items()[1], Reply::bulk("x"));
        }
    });
    assert_eq!(client.call("GETDEL runs{k}"), Reply::bulk("30"));
    client.run("DEL z{k}");
    cluster.wait_until_reclaimed();
}

#[test]
fn parts_go_after_an_expiry_and_a_broken_upload() {
    let (cluster, morsel) = spreading(false, "");
    let mut client = morsel.client();
    client.run("SET z $huge PX 1500");
    cluster.wait_until_reclaimed();
    client.write(&cmd!("SET z", huge()).encode()[..4 * MIB]);
    eventually("the upload has begun", || is_on_every_shard(&cluster));
    drop(client);
    cluster.wait_until_reclaimed();
}

#[test]
fn parts_follow_the_ttl_and_an_evicted_one_takes_the_value_with_it() {
    let (cluster, morsel) = spreading(false, "--maxmemory 1gb --maxmemory-policy volatile-lru");
    let mut client = morsel.client();
    client.run("SET z $huge EX 1000; PING");
    let other = &cluster.primaries[(cluster.owner("z") + 1) % 3];
    let chunk = other.chunks().remove(0);
    assert!(other.client().call(cmd!("TTL", chunk)).int() > 0);
    other.client().call(cmd!("DEL", chunk));
    assert!(client.call("GET z").is_nil());
    assert_eq!(client.call("EXISTS z"), Reply::Int(0));
    cluster.wait_until_reclaimed();
}

#[test]
fn a_lost_part_is_damage_where_nothing_is_evicted() {
    let cluster = Cluster::start();
    record_rule(&cluster.primaries[cluster.owner("0000")]);
    let morsel = cluster.morsel().config(&rule("spread = true")).tolerate("damaged").start();
    let mut client = morsel.client();
    client.run("SET z $huge");
    let other = &cluster.primaries[(cluster.owner("z") + 1) % 3];
    other.client().call(cmd!("DEL", other.chunks()[0]));
    commands("GET z; BITCOUNT z; APPEND z x").into_iter().for_each(|command| client.fails(command, "damaged"));
}

#[test]
fn the_parts_are_on_the_replicas_before_the_write_is_answered() {
    let (cluster, morsel) = spreading(true, "");
    let home = cluster.owner("z");
    morsel.client().run("SET z $huge");
    for shard in (0..3).filter(|&shard| shard != home) {
        assert_eq!(cluster.primaries[shard].calls("wait"), 1);
        assert_eq!(cluster.replicas[shard].chunks().len(), cluster.primaries[shard].chunks().len());
    }
}
