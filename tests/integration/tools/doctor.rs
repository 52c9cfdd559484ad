//! `morsel doctor`.

use super::{Ran, run, tool};
use crate::support::{Morsel, Redis, Reply, big, cmd, eventually};

/// The slow log is off, since a busy test machine makes any command slow.
const FIT: &str = "--lazyfree-lazy-expire yes --lazyfree-lazy-server-del yes --lazyfree-lazy-eviction yes \
                   --slowlog-log-slower-than -1";

/// Runs those of the printed fixes that are Redis commands.
fn apply_fixes(redis: &Redis, ran: &Ran) {
    for fix in ran.out.lines().map(|line| line.trim().trim_start_matches("fix: ")) {
        if fix.starts_with("CONFIG SET") || fix.starts_with("ACL SETUSER") {
            redis.client().ok(fix);
        }
    }
}

#[test]
fn the_fixes_that_it_prints_cure_what_it_found() {
    let redis = Redis::with(FIT);
    redis.client().run("CONFIG SET lazyfree-lazy-expire no; CONFIG SET lazyfree-lazy-server-del no");
    redis.client().run("CONFIG SET maxmemory 100mb; CONFIG SET maxmemory-policy allkeys-random");
    redis.client().ok("ACL SETUSER app on >secret ~app:* +@all");
    let doctor = || Ran::of(&mut tool(&format!("redis://app:secret@127.0.0.1:{}", redis.port()), "doctor"));
    let ran = doctor().exits(3).says("FAIL  acl").says("WARN  eviction").says("WARN  lazyfree").says("3 things to fix");
    apply_fixes(&redis, &ran);
    doctor().exits(0).says("Nothing to fix").omits("secret");
}

#[test]
fn what_a_managed_server_closes_is_unknown_and_no_failure() {
    let redis =
        Redis::with("--rename-command CONFIG hidden1 --rename-command SLOWLOG hidden2 --rename-command ACL hidden3");
    run(&redis, "doctor").exits(0).says("?     lazyfree").says("?     slow log").says("?     tenants");
}

#[test]
fn tenants_that_share_the_prefix_are_named() {
    let redis = Redis::with(FIT);
    redis.client().run("ACL SETUSER shop on >a ~shop:* ~morsel:* +@all; ACL SETUSER blog on >b ~blog:* +@all");
    run(&redis, "doctor --quick").exits(0);
    redis.client().ok("ACL SETUSER blog ~morsel:*");
    run(&redis, "doctor --quick").exits(3).says("blog, shop have different keys");
}

#[test]
fn a_library_that_was_loaded_round_morsel_is_named() {
    let redis = Redis::with(FIT);
    if !redis.has_command("function") {
        run(&redis, "doctor --quick").exits(0).says("ok    functions");
        return;
    }
    let library = "#!lua name=shop\nredis.register_function('one', function() return 1 end)";
    redis.client().call(cmd!("FUNCTION LOAD", library.as_bytes()));
    run(&redis, "doctor --quick").exits(3).says("round it: shop");
    Morsel::start(&redis).client().call(cmd!("FUNCTION LOAD REPLACE", library.as_bytes()));
    run(&redis, "doctor --quick").exits(0);
}

#[test]
fn looking_at_a_cache_does_not_make_its_values_look_used() {
    let redis = Redis::with(&format!("{FIT} --maxmemory 100mb --maxmemory-policy allkeys-lfu --lfu-log-factor 0"));
    let mut client = redis.client();
    client.run("SET chunked $big");
    run(&redis, "migrate").exits(0);
    client.ok(cmd!("SET plain", vec![b'x'; 1000]));
    let uses = redis.chunks().into_iter().chain([b"plain".to_vec()]).map(|key| cmd!("OBJECT FREQ", key));
    let uses: Vec<_> = uses.collect();
    let before = client.pipeline(&uses);
    run(&redis, "doctor").exits(0).says("1 chunked value");
    // Redis lowers the counts each minute.
    assert!(client.pipeline(&uses).iter().zip(before).all(|(after, before)| after.int() <= before.int()));
}

#[test]
fn a_slow_command_is_shown_with_its_key_and_no_value() {
    let redis = Redis::with(FIT);
    let spin = "local function now() local t = redis.call('time') return t[1] * 1e6 + t[2] end \
                local start = now() while now() < start + 25000 do end";
    redis.client().ok("CONFIG SET slowlog-log-slower-than 10000");
    redis.client().call(cmd!("EVAL", spin.as_bytes(), "1 culprit hunter2"));
    run(&redis, "doctor --quick").exits(3).says("EVAL culprit").omits("hunter2");
}

#[test]
fn a_replica_that_has_fallen_behind_is_named() {
    let redis = Redis::with(FIT);
    let mut replica = redis.replica();
    run(&redis, "doctor --quick").exits(0).says("1 replica in step");
    replica.process.signal("STOP");
    let mut client = redis.client();
    (0..400).for_each(|_| client.ok(cmd!("SET k", vec![0; 200_000])));
    eventually("doctor sees the lag", || run(&redis, "doctor --quick").code == 3);
    run(&redis, "doctor --quick").says(&format!("127.0.0.1:{} is", replica.port()));
}

#[test]
fn it_counts_broken_values_and_orphans_and_repair_frees_only_the_orphans() {
    let redis = Redis::with(FIT);
    redis.client().run("SET unrecorded $big; SET stray $big");
    run(&redis, "migrate").exits(0);
    redis.keys("morsel:{*}l:*").iter().for_each(|(_, shard)| _ = redis.client().call(cmd!("DEL", shard)));
    redis.client().run("SET deleted $big; SET broken $big");
    run(&redis, "migrate").exits(0);
    run(&redis, "doctor").exits(0).says("4 chunked values");

    let facts = run(&redis, "inspect broken").out;
    redis
        .client()
        .run(&format!("DEL stray deleted {}", facts.split(' ').find(|it| it.starts_with("morsel:")).unwrap()));
    let ran = run(&redis, "doctor").exits(3).says("1 broken value").says("db 0  broken").says("4 chunks that neither");
    ran.says("1 chunked value (195.3 KiB) that no key holds");
    redis.client().run("DEL broken");
    run(&redis, "doctor --repair").exits(0).says("freed 4 stray chunks");
    assert_eq!(redis.chunks().len(), 4);
    run(&redis, "restore").exits(0);
    assert_eq!(redis.client().call("GET unrecorded"), Reply::bulk(big()));
}
