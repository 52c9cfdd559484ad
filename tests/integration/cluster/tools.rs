//! The subcommands, given one node of a cluster.

use crate::support::*;

#[track_caller]
fn run(cluster: &Cluster, arguments: &str, code: i32) -> String {
    let mut command = Morsel::command();
    command.args(arguments.split(' ')).args(["--upstream", &cluster.primaries[1].url()]);
    let output = command.env("MORSEL__STORAGE__GRACE", "100ms").env("MORSEL__AUDIT__PACE", "100").output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{arguments}: {out}{err}");
    out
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
