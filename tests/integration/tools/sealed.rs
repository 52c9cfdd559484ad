//! The subcommands on compressed and spread values.

use tempfile::NamedTempFile;

use super::{Ran, tool};
use crate::sealed::{record_rule, stored_bytes};
use crate::support::*;

/// Runs subcommands with a rule for the keys that start with `z`.
fn with_rule(redis: &Redis, settings: &str) -> impl Fn(&str) -> Ran + use<> {
    let (file, url) = (NamedTempFile::new().unwrap(), redis.url());
    std::fs::write(&file, format!("[[rule]]\nmatch = 'z*'\n{settings}")).unwrap();
    record_rule(redis);
    move |words| Ran::of(tool(&url, words).arg("--config").arg(file.path()))
}

fn compressible(length: usize) -> Vec<u8> {
    payload(1, 1000).into_iter().cycle().take(length).collect()
}

#[test]
fn strings_of_any_size_are_compressed_described_and_restored() {
    for codec in ["lz4", "zstd"] {
        let redis = Redis::start();
        let (run, mut client) = (with_rule(&redis, &format!("compress = '{codec}'")), redis.client());
        let values = [("z-large", compressible(3 * MIB)), ("z-small", compressible(100_000))];
        values.iter().for_each(|(key, value)| client.ok(cmd!("SET", key, value, "EX 1000")));
        run("migrate").exits(0).says("Split 2 strings");
        assert!(redis.longest_string() < 2000);

        run("inspect z-small").exits(0).says(&format!("compressed  by {codec} to 2.")).says("whole");
        run("doctor").says("2 chunked values (3.1 MiB) whole").omits("FAIL");
        let report = run("scan --format json").exits(0).json();
        let large = &report["chunked"]["values"][0];
        assert!(large["compress"] == codec && large["bytes"] == 3 * MIB, "{large}");
        assert!((50_000..150_000).contains(&report["totals"]["bytes"].as_u64().unwrap()), "{}", report["totals"]);
        run("scan").says(&format!("string, {codec}"));

        run("restore").exits(0).says("None of morsel's keys is left");
        assert_eq!(redis.keys("*").len(), 2);
        for (key, value) in &values {
            assert_eq!(client.call(cmd!("GET", key)), Reply::bulk(value));
            assert!(client.call(cmd!("TTL", key)).int() > 0);
        }
    }
}

#[test]
fn spread_values_are_made_checked_deleted_and_restored_without_a_serving_morsel() {
    let cluster = Cluster::start();
    let node = |key: &str| &cluster.primaries[cluster.owner(key)];
    let run = with_rule(node("0000"), "spread = true");
    let values = [("z", huge()), ("z-small", big())];
    values.iter().for_each(|(key, value)| node(key).client().ok(cmd!("SET", key, value)));
    run("migrate").exits(0).says("Split 2 strings");
    run("inspect z").exits(0).says("spread      over 64 slots").says("whole");
    run("doctor --repair").says("2 chunked values").omits("FAIL").omits("no key holds").omits("stray");
    let report = run("scan --format json").exits(0).json();
    assert_eq!(report["chunked"]["count"], 2);
    for shard in report["shards"].as_array().unwrap() {
        assert!((huge().len() / 4..huge().len() / 2).contains(&(shard["bytes"].as_u64().unwrap() as usize)), "{shard}");
    }

    let chunks = Vec::from_iter(cluster.primaries.iter().flat_map(Redis::chunks));
    node("z-broken").client().run("SET z-broken $huge");
    run("migrate").exits(0);
    let other = (cluster.owner("z-broken") + 1) % 3;
    let lost = cluster.primaries[other].chunks().into_iter().find(|key| !chunks.contains(key)).expect("a chunk");
    cluster.primaries[other].client().call(cmd!("DEL", lost));
    run("inspect z-broken").says("DAMAGED: 1 chunk missing");
    run("doctor").exits(3).says("1 broken value").says("z-broken");
    run("restore --match z-broken").exits(1).says("damaged");
    run("delete --match z-broken --yes").exits(0);
    assert_eq!(cluster.chunks(), chunks.len());

    run("restore").exits(0).says("None of morsel's keys is left");
    assert_eq!(cluster.primaries.iter().map(|node| node.keys("*").len()).sum::<usize>(), 2);
    values.iter().for_each(|(key, value)| assert_eq!(node(key).client().call(cmd!("GET", key)), Reply::bulk(value)));
}

#[test]
fn a_value_that_is_spread_and_compressed_counts_with_its_stored_size() {
    let cluster = Cluster::start();
    let node = |key: &str| &cluster.primaries[cluster.owner(key)];
    let run = with_rule(node("0000"), "spread = true\ncompress = 'lz4'");
    node("z").client().ok(cmd!("SET z", compressible(3 * MIB)));
    run("migrate").exits(0);
    let report = run("scan --format json").exits(0).json();
    let value = &report["chunked"]["values"][0];
    assert!(value["spread"] == true && value["bytes"] == 3 * MIB, "{value}");
    let stored: usize = cluster.primaries.iter().map(stored_bytes).sum();
    for estimate in [&value["stored_bytes"], &report["totals"]["bytes"]] {
        assert!((stored..2 * stored).contains(&(estimate.as_u64().unwrap() as usize)), "{estimate} for {stored}");
    }
}

#[test]
fn a_sort_in_a_script_stores_the_bytes_of_compressed_values() {
    let (redis, value) = (Redis::start(), compressible(2 * MIB + 100_000));
    redis.client().ok(cmd!("SET z1", value));
    with_rule(&redis, "compress = 'lz4'")("migrate").exits(0);
    let morsel = Morsel::start(&redis);
    let mut client = morsel.client();
    client.run("RPUSH ids 1; EVAL `redis.call('SORT', 'ids', 'GET', 'z*', 'STORE', 'out')` 0");
    assert_eq!(client.call("LINDEX out 0"), Reply::bulk(value));
}
