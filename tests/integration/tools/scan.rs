//! `morsel scan`.

use serde_json::{Value, json};

use super::{AWKWARD_KEYS, Ran, fill, keys_in, run, tool};
use crate::support::{KIB, MIB, Morsel, Process, Redis, Relay, big, cmd, payload};

/// One key of each type just past a limit, and one just within it.
fn redis_at_the_limits(arguments: &str) -> Redis {
    let redis = Redis::with(arguments);
    let mut client = redis.client();
    for (name, extra) in [("small", 0), ("big", 1)] {
        client.ok(cmd!("SET", format!("{name}:string"), payload(1, 64 * KIB + extra)));
        for (command, kind, pairs) in [("HSET", "hash", true), ("SADD", "set", false), ("ZADD", "zset", true)] {
            fill(&mut client, &format!("{command} {name}:{kind}"), 5000 + extra, pairs);
        }
        fill(&mut client, &format!("RPUSH {name}:list"), 5000 + extra, false);
        client.pipeline(&vec![cmd!("XADD", format!("{name}:stream"), "* a b"); 5000 + extra]);
    }
    redis
}

fn find<'a>(report: &'a Value, key: &str) -> &'a Value {
    report["big_keys"].as_array().unwrap().iter().find(|it| it["key"] == key).expect(key)
}

fn sorted_big_keys(report: &Value) -> Vec<&str> {
    let mut keys = keys_in(&report["big_keys"]);
    keys.sort_unstable();
    keys
}

const BIG: [&str; 6] = ["big:hash", "big:list", "big:set", "big:stream", "big:string", "big:zset"];

#[test]
fn exactly_the_keys_past_a_limit_are_big_and_no_value_is_read() {
    let redis = redis_at_the_limits("");
    redis.client().ok("CONFIG RESETSTAT");
    let report = run(&redis, "scan --format json").exits(3).json();
    let stats = redis.client().call("INFO commandstats").text();
    assert_eq!(sorted_big_keys(&report), BIG);
    assert_eq!(find(&report, "big:string")["bytes"], 64 * KIB + 1);
    assert_eq!(
        [&find(&report, "big:zset")["type"], &find(&report, "big:zset")["elements"]],
        [&json!("zset"), &json!(5001)]
    );
    assert_eq!([&report["totals"]["keys"], &report["totals"]["big_keys"]], [12, 6]);
    let big = report["prefixes"].as_array().unwrap().iter().find(|it| it["prefix"] == "big:*").unwrap();
    assert_eq!([&big["keys"], &big["big_keys"]], [6, 6]);

    let cheap = "scan type memory strlen hlen scard zcard llen xlen pttl exists info config client";
    for name in stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split([':', '|']).next()) {
        assert!(cheap.split(' ').any(|it| it == name), "scan ran {name}");
    }
    run(&redis, "scan --match small:*").exits(0).says("No big keys");
    run(&redis, "scan --big-elements 5001 --big-string 65537").exits(0);
    assert_eq!(run(&redis, "scan --format json --big-elements 4999 --big-string 1kb").json()["totals"]["big_keys"], 12);
    let shortened = run(&redis, "scan --format json --top 1").json();
    assert_eq!((keys_in(&shortened["big_keys"]).len(), &shortened["totals"]["big_keys"]), (1, &json!(6)));
}

#[test]
fn it_finds_the_same_where_memory_and_config_are_closed() {
    let redis = redis_at_the_limits("");
    redis.client().ok("ACL SETUSER auditor on >secret ~* +@read +info +select -memory");
    let url = format!("redis://auditor:secret@127.0.0.1:{}", redis.port());
    let ran = Ran::of(&mut tool(&url, "scan --format json")).exits(3).says("MEMORY USAGE is closed").omits("secret");
    assert_eq!(sorted_big_keys(&ran.json()), BIG);

    redis.client().ok("ACL SETUSER auditor +memory resetkeys ~big:*");
    let ran = Ran::of(&mut tool(&url, "scan --format json")).exits(3).says("leaves out 6 keys");
    assert_eq!(sorted_big_keys(&ran.json()), BIG);
}

#[test]
fn one_huge_element_among_small_ones_is_not_missed() {
    let redis = Redis::start();
    let mut client = redis.client();
    for count in [10, 100, 300, 4000] {
        fill(&mut client, &format!("HSET h{count}"), count, true);
        client.call(cmd!("HSET", format!("h{count}"), "huge", payload(1, 2 * MIB)));
    }
    let report = run(&redis, "scan --format json").exits(3).json();
    assert_eq!(sorted_big_keys(&report), ["h10", "h100", "h300", "h4000"]);
    assert!(find(&report, "h300")["bytes"].as_u64() < Some(3 * MIB as u64));
}

#[test]
fn a_big_collection_with_a_ttl_is_flagged_until_expiry_is_lazy() {
    let redis = Redis::with("--lazyfree-lazy-expire no");
    let mut client = redis.client();
    fill(&mut client, "SADD lasting", 6000, false);
    fill(&mut client, "SADD expiring", 6000, false);
    client.run("EXPIRE expiring 1000");
    let stalls = |key| find(&run(&redis, "scan --format json").json(), key)["expiry_stalls"].clone();
    assert_eq!([stalls("lasting"), stalls("expiring")], [false, true]);
    run(&redis, "scan").says("lazyfree-lazy-expire yes");
    client.ok("CONFIG SET lazyfree-lazy-expire yes");
    assert_eq!(stalls("expiring"), false);
}

#[test]
fn chunked_values_are_listed_apart_under_their_own_names_also_on_a_replica() {
    let redis = Redis::start();
    redis.client().run("SET gone $big; SET kept $big EX 1000; SELECT 5; SET other $huge");
    run(&redis, "migrate").exits(0);
    redis.client().run("DEL gone");
    let report = run(&redis.replica(), "scan --format json").exits(0).omits("morsel:").json();
    assert_eq!(keys_in(&report["chunked"]["values"]), ["other", "kept"]);
    assert_eq!([&report["chunked"]["values"][0]["db"], &report["chunked"]["values"][1]["bytes"]], [5, 200_000]);
    assert_eq!(report["totals"]["keys"], 2);
    redis.client().ok("ACL SETUSER auditor on >secret ~* +@read +info +select");
    let as_auditor =
        || Ran::of(&mut tool(&format!("redis://auditor:secret@127.0.0.1:{}", redis.port()), "scan")).exits(0);
    as_auditor().says("Chunked values are not listed");
    redis.client().ok("ACL SETUSER auditor +eval");
    as_auditor().says("2 chunked values");
    assert_eq!(keys_in(&run(&redis, "scan --format json --match k*").json()["chunked"]["values"]), ["kept"]);
}

#[test]
fn a_sliced_key_is_listed_once_with_its_own_type_and_is_not_big() {
    let redis = Redis::start();
    let morsel = Morsel::before(&redis).config("rule = [{ match = 'cart:*', slice = true }]").start();
    fill(&mut morsel.client(), "HSET cart:1", 7000, true);
    morsel.client().run("HSET cart:1 photo $big");
    let report = run(&redis, "scan --format json").exits(0).json();
    let listed = &report["chunked"]["values"];
    assert_eq!(
        (keys_in(listed), &listed[0]["type"], &listed[0]["elements"]),
        (vec!["cart:1"], &json!("hash"), &json!(7001))
    );
    assert!(report["totals"]["bytes"].as_u64() > Some(200_000));
}

#[test]
fn the_strict_limit_applies_to_all_strings_but_hyperloglogs() {
    let redis = Redis::start();
    redis.client().ok(cmd!("SET plain", payload(1, 12_304)));
    fill(&mut redis.client(), "PFADD visitors", 20_000, false);
    assert_eq!(redis.client().call("STRLEN visitors").int(), 12_304);
    run(&redis, "scan").exits(0);
    assert_eq!(sorted_big_keys(&run(&redis, "scan --format json --config config/strict.toml").json()), ["plain"]);
}

#[test]
fn any_key_stays_text_in_every_format_and_can_be_given_to_inspect() {
    let redis = Redis::start();
    AWKWARD_KEYS.iter().for_each(|key| redis.client().ok(cmd!("SET", key, big())));
    for format in ["table", "json", "csv", "html"] {
        let out = run(&redis, &format!("scan --format {format}")).exits(3).out;
        assert!(!out.contains(|c: char| c.is_control() && c != '\n'), "{format}");
    }
    let page = run(&redis, "scan --format html").omits("<script>document").omits("http:").omits("https:").out;
    assert!(page.contains("&lt;script&gt;document"));

    let csv = run(&redis, "scan --format csv").out;
    let rows: Vec<csv::StringRecord> = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!(rows.len(), AWKWARD_KEYS.len());
    for key in rows.iter().map(|row| &row[1]) {
        assert!(!key.starts_with(['=', '+', '-', '@']), "{key}");
        Ran::of(tool(&redis.url(), "inspect").arg(key)).exits(0).says("200,000 bytes");
    }
}

#[test]
fn an_interrupted_scan_reports_what_it_has_and_fails() {
    let redis = Redis::start();
    redis.client().run("SET first $big; SELECT 1; RPUSH second a");
    let relay = Relay::to(redis.port());
    relay.hold_requests("SELECT\r\n$1\r\n1");
    let mut scan = Process::spawn(&mut tool(&relay.url(), "scan --format json"));
    relay.wait_until_holding();
    scan.signal("INT");
    scan.signal("TERM");
    let report = Ran::after(scan).exits(1).says("interrupted").json();
    assert_eq!((&report["complete"], keys_in(&report["big_keys"])), (&json!(false), vec!["first"]));
}
