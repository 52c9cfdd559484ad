//! What `serve` learns from its traffic and its scans.

use serde_json::json;

use super::watched::Watched;
use super::{AWKWARD_KEYS, fill, keys_in};
use crate::support::{Cluster, KIB, MIB, Redis, Reply, big, cmd, eventually, payload};

#[test]
fn the_counters_say_what_happened_and_name_no_key() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel.tolerate("damaged"));
    let mut client = watched.client();
    client.run("SET secret:1 $big; SET secret:2 $huge; SET secret:3 small; GET secret:1; GET secret:2; GET secret:3");
    client.run("SETBIT secret:1 0 1; SETBIT secret:1 0 0; MULTI; GET secret:3; EXEC");
    client.fails("SECRET", "unknown command");
    client.write(b"GET secret:3\r\n");
    client.read();
    redis.chunks().iter().for_each(|chunk| _ = redis.client().call(cmd!("DEL", chunk)));
    client.fails("GET secret:2", "damaged");
    let both = (200_000 + 6 * MIB + 5) as f64;
    for (series, value) in [
        (r#"commands_total{command="get"}"#, 6.0),
        (r#"commands_total{command="set"}"#, 3.0),
        (r#"commands_total{command="other"}"#, 1.0),
        (r#"chunked_values_total{direction="read"}"#, 2.0),
        (r#"chunked_bytes_total{direction="read"}"#, both),
        (r#"chunked_bytes_total{direction="write"}"#, both),
        (r#"value_size_bytes_count{direction="write"}"#, 3.0),
        (r#"value_size_bytes_bucket{direction="write",le="262144"}"#, 2.0),
        (r#"value_size_bytes_count{direction="read"}"#, 5.0),
        (r#"value_size_bytes_bucket{direction="read",le="64"}"#, 3.0),
        (r#"chunk_misses_total{cause="damaged"}"#, 1.0),
        ("thaws_total", 1.0),
        ("upstream_up", 1.0),
        ("upstream_failures_total", 0.0),
    ] {
        assert_eq!(watched.metric(series), Some(value), "{series}");
    }
    assert!(watched.metric("command_duration_seconds_count") >= Some(12.0));
    assert!(!watched.get("/metrics").1.to_lowercase().contains("secret"));
}

#[test]
fn each_reply_of_a_pipeline_counts_for_its_own_key() {
    let redis = Redis::start();
    let sizes = [("a", 50), ("b", 30_000), ("c", 2000), ("d", 300), ("chunked", 100_000)];
    let watched = Watched::start(&redis, |morsel| morsel);
    let other = crate::support::Morsel::start(&redis);
    sizes.iter().for_each(|&(key, size)| other.client().ok(cmd!("SET", key, payload(1, size))));
    watched.client().pipeline(&["a", "b", "c", "chunked", "d"].map(|key| cmd!("GET", key)));
    watched.client().pipeline(&["d", "c", "b", "a"].map(|key| cmd!("GET", key)));
    eventually("the keys are listed", || keys_in(&watched.keys()["busiest_keys"]).len() == 5);
    let mut keys = watched.keys()["busiest_keys"].as_array().unwrap().clone();
    keys.sort_by_key(|it| it["bytes_per_second"].as_f64().unwrap() as u64);
    assert_eq!(keys_in(&keys.into()), ["a", "d", "c", "b", "chunked"]);
    assert_eq!(watched.metric(r#"value_size_bytes_count{direction="read"}"#), Some(9.0));
}

#[test]
fn a_read_that_runs_as_a_script_on_a_cluster_counts_for_the_clients_key_alone() {
    let cluster = Cluster::start();
    let node = &cluster.primaries[cluster.owner("k")];
    node.client().run("SET k $big");
    let watched = Watched::start(node, |morsel| morsel);
    watched.client().run("GETRANGE k 0 -1");
    eventually("the key is listed", || keys_in(&watched.keys()["busiest_keys"]).contains(&"k"));
    assert_eq!(keys_in(&watched.keys()["busiest_keys"]), ["k"]);
}

#[test]
fn garbage_shows_until_it_is_freed_and_lag_while_no_janitor_can_run() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel.set("storage.grace", "1h"));
    watched.client().run("SET k $big; SET k $other");
    assert_eq!([watched.metric("garbage_bytes"), watched.metric("stored_chunks")], [Some(200_000.0), Some(7.0)]);
    // A replica shows the ledger, and its morsel runs no janitor.
    let replica = redis.replica();
    replica.client().run("CONFIG SET replica-read-only no; ZADD morsel:{0000}due 1000 ffe");
    assert!(Watched::start(&replica, |morsel| morsel).metric("janitor_lag_seconds") > Some(1e9));
}

#[test]
fn hot_keys_are_found_among_many_by_commands_and_by_bytes() {
    let redis = Redis::start();
    fill(&mut redis.client(), "HSET catalog", 6000, true);
    let watched = Watched::start(&redis, |it| it.set("audit.hot_commands", "100").set("audit.hot_bytes", "100KiB"));
    let (mut client, mut round) = (watched.client(), 0);
    client.ok(cmd!("SET heavy", big()));
    eventually("the hot keys are known", || {
        round += 1;
        let mixed = |n| [cmd!("GET", format!("cold:{round}:{n}")), cmd!("INCR counter"), cmd!("HGET catalog", n)];
        client.pipeline(&(0..300).flat_map(mixed).chain([cmd!("GET heavy")]).collect::<Vec<_>>());
        watched.metric("hot_keys") == Some(3.0) && watched.metric("big_hot_keys") == Some(1.0)
    });
    let keys = watched.keys();
    let hot = keys["busiest_keys"].as_array().unwrap().iter().filter(|it| it["hot"] == true);
    let mut hot: Vec<_> = hot.map(|it| json!([it["key"], it["big"], it["chunked"]]).to_string()).collect();
    hot.sort();
    assert_eq!(hot, [r#"["catalog",true,false]"#, r#"["counter",false,false]"#, r#"["heavy",false,true]"#]);
    eventually("it has warned", || watched.morsel.log().contains("big key: it is hot too db=0 key=catalog"));
}

#[test]
fn each_type_of_collection_is_noticed_as_it_grows_past_the_limit() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel.set("audit.big_elements", "50"));
    let mut client = watched.client();
    client.ok("SELECT 4");
    for (name, count) in [("within", 50), ("past", 51)] {
        for n in 0..count {
            let case =
                format!("HSET K:hash {n} v; SADD K:set {n}; ZADD K:zset 1 {n}; RPUSH K:list {n}; XADD K:stream * f v");
            client.run(&case.replace(" K", &format!(" {name}")));
        }
    }
    // The last elements may come just after a look, and then only more growth brings another.
    eventually("all five are noticed", || {
        let n = redis.stat("total_commands_processed");
        client.run(&format!("HSET past:hash {n} v; SADD past:set {n}; ZADD past:zset 1 {n}; XADD past:stream * f v"));
        watched.metric("noticed_big_keys") == Some(5.0)
    });
    let keys = watched.keys();
    let mut noticed = keys_in(&keys["big_keys"]);
    noticed.sort_unstable();
    assert_eq!(noticed, ["past:hash", "past:list", "past:set", "past:stream", "past:zset"]);
    assert!(watched.morsel.log().contains("db=4 key=past:list type=list elements=51"), "{}", watched.morsel.log());
}

#[test]
fn an_oversized_element_is_stored_and_warned_of_once_without_its_value() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel);
    let mut client = watched.client();
    client.call(cmd!("RPUSH within", payload(1, 64 * KIB)));
    let oversized = "hunter2".repeat(10_000);
    for length in [1, 2] {
        assert_eq!(client.call(cmd!("RPUSH", AWKWARD_KEYS[1], oversized)), Reply::Int(length));
    }
    assert_eq!(watched.metric("oversized_elements_total"), Some(2.0));
    let log = watched.morsel.log();
    assert_eq!(log.matches(r#"oversized element db=0 key="\xff\x00\r\n\x1b[2J" bytes=70000"#).count(), 1, "{log}");
    assert!(!log.contains("hunter2") && !log.contains("within"));
}

#[test]
fn one_morsel_at_a_time_scans_on_schedule_and_another_takes_over() {
    let redis = Redis::start();
    redis.client().run("SET old $big");
    let mut fleet = [(); 3].map(|()| Watched::start(&redis, |morsel| morsel.set("audit.scan_interval", "1s")));
    fleet[0].reaches(r#"scan_big_keys{type="string"}"#, 1.0);
    fill(&mut redis.client(), "SADD new", 6000, false);
    fleet[0].reaches(r#"scan_big_keys{type="set"}"#, 1.0);
    assert_eq!(fleet.each_ref().map(|it| it.metric("scan_keys")), [Some(2.0), None, None]);
    assert!(fleet[0].get("/").1.contains(r#"<td class="key">old</td>"#));
    assert_eq!(fleet[0].keys()["scan"]["totals"]["big_keys"], 2);
    assert_eq!(fleet[1].client().call("DBSIZE"), Reply::Int(2));
    assert!(fleet[1].client().info("db0").unwrap().starts_with("keys=2,expires=0"));

    fleet[0].morsel.process.kill();
    eventually("another has scanned", || fleet[1..].iter().any(|it| it.metric("scan_keys").is_some()));
    assert_eq!(fleet[1..].iter().filter_map(|it| it.metric("scan_duty")).sum::<f64>(), 1.0);
}

#[test]
fn the_alerts_the_dashboard_and_the_docs_name_real_metrics_and_the_docs_name_all() {
    let redis = Redis::start();
    let metrics = Watched::start(&redis, |morsel| morsel).get("/metrics").1;
    let families: Vec<(&str, &str)> =
        metrics.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    let exists = |name: &str| {
        let is_series_of =
            |family: &str| ["_bucket", "_sum", "_count"].iter().any(|end| name == format!("{family}{end}"));
        families.iter().any(|&(family, kind)| name == family || kind == "histogram" && is_series_of(family))
    };
    let names = |text: &str| -> Vec<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("morsel_") && word.len() > 7).map(str::to_owned).collect()
    };
    let docs = include_str!("../../../docs/monitoring.md");
    let queries = super::outside::dashboard_queries();
    assert!(queries.len() > 15 && queries.iter().all(|query| !names(query).is_empty()));
    for text in queries.iter().map(String::as_str).chain([include_str!("../../../config/alerts.yml"), docs]) {
        names(text).iter().for_each(|name| assert!(exists(name), "there is no metric {name}"));
    }
    families.iter().for_each(|(family, _)| assert!(docs.contains(&format!("`{family}`")), "the docs lack {family}"));
}
