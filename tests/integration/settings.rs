//! Settings, rules, logs and start-up, seen from outside.

use std::time::Duration;

use crate::support::*;

#[test]
fn read_mode_reads_chunked_values_and_makes_none() {
    let stack = Stack::start();
    let reader = Morsel::before(&stack.redis).flags("--mode read").start();
    let mut client = reader.client();
    stack.client().run("SET chunked $huge");
    assert_eq!(client.call("GET chunked"), Reply::bulk(huge()));
    assert_eq!(client.call("STRLEN chunked"), Reply::Int(huge().len() as i64));

    client.run("SET set $huge; APPEND appended $huge; EVAL `redis.call('SET', 'scripted', ARGV[1])` 0 $huge");
    for key in ["set", "appended", "scripted"] {
        assert_eq!(stack.direct().call(cmd!("GET", key)), Reply::bulk(huge()), "{key}");
    }
}

#[test]
fn the_first_matching_rule_decides_how_a_key_is_written_and_any_morsel_reads_it() {
    let rules = r#"
        [[rule]]
        match = "cart:whole:*"
        chunk = false
        [[rule]]
        match = "cart:*"
        chunk_size = "10KiB"
        [[rule]]
        match = "wide:[0-9]"
        chunk_size = "128KiB"
    "#;
    let stack = Stack::with("", |morsel| morsel.config(rules));
    let plain = Morsel::start(&stack.redis);
    for (key, limit) in [("cart:whole:1", 200_000), ("cart:1", 10 * KIB), ("wide:1", 128 * KIB), ("wide:x", 64 * KIB)] {
        for write in ["SET # $big", "MSET a 1 # $big", "APPEND # $big", "EVAL `redis.call('SET', '#', ARGV[1])` 0 $big"]
        {
            stack.client().run(&format!("FLUSHALL; {}", write.replace('#', key)));
            let longest = stack.redis.longest_string();
            assert!((limit * 9 / 10..=limit).contains(&longest), "{write} on {key} left {longest} bytes");
            assert_eq!(plain.client().call(cmd!("GET", key)), Reply::bulk(big()));
        }
    }
    plain.client().run("SET cart:whole:2 $big");
    assert_eq!(stack.client().call("GET cart:whole:2"), Reply::bulk(big()));
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let redis = Redis::start();
    let file = || Morsel::before(&redis).config("[storage]\nchunk_size = \"4KiB\"");
    let variable = || file().set("storage.chunk_size", "2KiB");
    for (morsel, limit) in [
        (Morsel::before(&redis).config(include_str!("../../config/morsel.toml")), 64 * KIB),
        (Morsel::before(&redis).config(include_str!("../../config/strict.toml")), 10 * KIB),
        (file(), 4 * KIB),
        (variable(), 2 * KIB),
        (variable().flags("--chunk-size 1KiB"), KIB),
    ] {
        morsel.start().client().run("FLUSHALL; SET k $big");
        let longest = redis.longest_string();
        assert!((limit * 9 / 10..=limit).contains(&longest), "{longest} bytes under a limit of {limit}");
    }
}

#[test]
fn a_wrong_setting_stops_start_up_with_its_name() {
    let redis = Redis::start();
    let morsel = || Morsel::before(&redis);
    for (morsel, name) in [
        (morsel().flags("--chunk-size 63"), "chunk_size"),
        (morsel().flags("--mode write"), "mode"),
        (morsel().set("storage.grace", "soon"), "storage.grace"),
        (morsel().set("storage.chunk_sise", "1KiB"), "chunk_sise"),
        (morsel().config("[log]\nformat = \"xml\""), "log.format"),
        (morsel().config("[[rule]]\nmatch = \"a\"\nchunk_size = \"big\""), "chunk_size"),
        (Morsel::to(&format!("http://127.0.0.1:{}", redis.port())), "upstream"),
    ] {
        let mut morsel = morsel.spawn();
        assert_eq!(morsel.process.wait_for_exit().code(), Some(2), "{name}");
        assert!(morsel.log().contains(name), "no {name} in: {}", morsel.log());
    }
}

#[test]
fn a_redis_that_is_not_up_yet_is_waited_for_with_one_log_line() {
    let port = Port::reserve();
    let mut morsel = Morsel::to(&format!("redis://127.0.0.1:{}", port.number())).tolerate("waiting").spawn();
    let lines = |morsel: &Morsel| morsel.log().lines().filter(|line| line.contains("waiting")).count();
    eventually("morsel says that it waits", || lines(&morsel) > 0);
    // Time for several attempts.
    std::thread::sleep(Duration::from_millis(1500));

    let redis = Redis::on(port, "");
    morsel.process.wait_until_serving(morsel.port());
    morsel.client().run("SET k $big");
    assert!(redis.is_chunked("k"));
    assert_eq!(lines(&morsel), 1, "{}", morsel.log());
    drop(morsel);
}

#[test]
fn json_logs_are_one_object_a_line_and_show_no_password() {
    let stack = Stack::with("--requirepass hunter2", |it| it.set("log.format", "json").set("log.level", "trace"));
    stack.client().run("AUTH hunter2; SET k $big; GET k");
    let log = stack.morsel.log();
    assert!(log.contains('\n') && !log.contains("hunter2"), "{log}");
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let entry: serde_json::Value = serde_json::from_str(line).expect(line);
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
    }
}

#[test]
fn keys_can_be_refused() {
    let stack = Stack::with("", |morsel| morsel.set("server.allow_keys", "false"));
    let mut client = stack.client();
    client.run("SET k $big");
    client.fails("KEYS *", "KEYS");
    client.fails(cmd!("EVAL", b"return redis.call('keys', '*')", 0), "KEYS");
    assert_eq!(client.scan(""), [b"k"]);
}

#[test]
fn a_prefix_names_all_of_morsels_keys() {
    let stack = Stack::with("", |morsel| morsel.set("storage.prefix", "app:parts:"));
    let mut client = stack.client();
    client.run("SET k $big; EVAL `return 1` 0");
    assert_eq!(stack.redis.keys("app:parts:*").len() + 1, stack.redis.keys("*").len());
    assert_eq!(client.call("KEYS *").texts(), ["k"]);
    assert_eq!(client.call("GET k"), Reply::bulk(big()));
}
