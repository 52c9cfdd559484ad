//! The subcommands, given one node of a cluster.

use crate::support::*;
use crate::tools;

#[track_caller]
fn run(cluster: &Cluster, arguments: &str, code: i32) -> String {
    tools::run(&cluster.primaries[1], arguments).exits(code).out
}

#[test]
fn big_keys_are_found_split_checked_deleted_and_restored_on_every_shard() {
    let lazy = "--lazyfree-lazy-expire yes --lazyfree-lazy-server-del yes --lazyfree-lazy-eviction yes";
    let cluster = Cluster::with(false, &format!("{lazy} --slowlog-max-len 0"));
    let values = [("b", big()), ("c", huge()), ("a", other())];
    for (node, (key, value)) in cluster.primaries.iter().zip(&values) {
        node.client().ok(cmd!("SET", key, value));
        node.client().ok(cmd!("SET", format!("gone:{{{key}}}"), big()));
        node.client().run(&format!("HSET hash:{{{key}}} field 1"));
    }
    let report = |code| serde_json::from_str::<serde_json::Value>(&run(&cluster, "scan --format json", code)).unwrap();
    let before = report(3);
    assert_eq!((&before["totals"]["keys"], &before["totals"]["big_keys"]), (&9.into(), &6.into()));

    run(&cluster, "migrate", 0);
    assert!(cluster.primaries.iter().all(|node| node.longest_string() <= 64 * KIB));
    let after = report(0);
    assert_eq!(after["chunked"]["count"], 6);
    for skewed in [&before["shards"][1], &after["shards"][1]] {
        assert_eq!(skewed["primary"], format!("127.0.0.1:{}", cluster.primaries[1].port()));
        assert!(skewed["keys"] == 3 && skewed["largest"][0]["key"] == "c" && skewed["bytes"].as_u64() > Some(6 << 20));
    }
    assert!(run(&cluster, "scan", 0).contains("By shard"));
    assert!(run(&cluster, "scan --format html", 0).contains("<h2>Shards</h2>"));
    assert!(run(&cluster, "inspect a", 0).contains("whole"));
    assert!(run(&cluster, "doctor --repair", 0).contains("6 chunked values"));

    run(&cluster, "delete --match gone:* --yes", 0);
    assert_eq!(cluster.chunks(), 4 + 97 + 3);
    run(&cluster, "restore", 0);
    for (node, (key, value)) in cluster.primaries.iter().zip(&values) {
        assert_eq!(node.client().call(cmd!("GET", key)), Reply::bulk(value));
        assert_eq!(node.keys("*").len(), 2);
    }
}

#[test]
fn one_shard_that_is_full_or_badly_set_up_is_not_lost_in_the_sum() {
    let cluster = Cluster::with(false, "--maxmemory 100mb --slowlog-max-len 0");
    cluster.primaries[2].client().run("SET a $huge");
    eventually("that client's buffer is freed", || cluster.primaries[2].stat("connected_clients") == 1);
    let mut last = cluster.primaries[2].client();
    last.ok(cmd!("CONFIG SET maxmemory", cluster.primaries[2].stat("used_memory") + MIB / 4));
    let report = run(&cluster, "doctor", 3);
    let named = format!("127.0.0.1:{}: noeviction", cluster.primaries[2].port());
    assert!(report.contains(&named) && report.matches("noeviction").count() == 1, "{report}");

    run(&cluster, "migrate", 1);
    assert_eq!(last.info("errorstat_OOM"), None);
    assert_eq!(last.call("STRLEN a").int() as usize, huge().len());
}

#[test]
fn restore_streams_a_value_to_its_node() {
    let (cluster, value) = (Cluster::start(), payload(1, 100 * MIB));
    cluster.morsel().start().client().ok(cmd!("SET c", value));
    let mut command = Morsel::command();
    command.args(["restore", "--upstream", &cluster.primaries[0].url()]).env("MORSEL__STORAGE__GRACE", "3s");
    let mut restore = Process::spawn(command.env("MORSEL__AUDIT__PACE", "100"));
    // It goes on until the chunks have had their grace.
    eventually("the value is plain", || !cluster.primaries[1].is_chunked("c"));
    assert!(restore.peak_memory() < value.len() / 2, "{} bytes", restore.peak_memory());
    assert!(restore.wait_for_exit().success(), "{}", restore.stderr());
    assert!(cluster.primaries[1].client().call("GET c").bytes() == value);
}
