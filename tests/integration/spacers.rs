//! A large value that is freed before its grace is over leaves a few of its chunks, which then go as any garbage does.

use crate::support::*;
use crate::tools::{Ran, run, tool};

/// 515 chunks, which the janitor frees in three steps.
const LENGTH: usize = 2 * MIB;

fn in_haste(morsel: MorselBuilder) -> Morsel {
    morsel.flags("--chunk-size 4KiB").set("storage.garbage_budget", "1MiB").set("storage.grace", "10m").start()
}

fn only_spacers_are_left(chunks: usize) -> bool {
    (12..=20).contains(&chunks)
}

#[test]
fn spacers_are_hidden_from_clients_and_freed_by_any_morsel() {
    for options in ["", "EX 1000"] {
        let redis = Redis::start();
        let morsel = in_haste(Morsel::before(&redis));
        let mut client = morsel.client();
        client.ok(cmd!("SET k", payload(1, LENGTH), options));
        let names = redis.chunks();
        client.ok("SET k small");
        eventually("only spacers are left", || only_spacers_are_left(redis.chunks().len()));
        assert!(redis.chunks().iter().all(|name| !names.contains(name)), "a late reader could take one for its chunk");

        client.ok("SET j small EX 1000");
        assert_eq!(client.call("DBSIZE"), Reply::Int(2));
        assert!(client.call("INFO keyspace").text().contains("db0:keys=2,expires=1,"));
        run(&redis, "doctor").says("ok    values").says("ok    orphans");

        drop(morsel);
        let _heir = Morsel::before(&redis).short_grace().start();
        redis.wait_until_reclaimed();
    }
}

#[test]
fn spacers_do_not_pile_up() {
    let redis = Redis::start();
    let morsel = in_haste(Morsel::before(&redis));
    let mut client = morsel.client();
    for seed in 0..40 {
        client.ok(cmd!("SET k", payload(seed, LENGTH)));
        assert_eq!(client.call("GET k"), Reply::bulk(payload(seed, LENGTH)));
    }
    client.call("DEL k");
    eventually("the garbage is within its budget", || redis.chunks().len() * 4080 <= MIB);
}

#[test]
fn spacers_stay_in_their_slot() {
    let cluster = Cluster::start();
    let morsel = in_haste(cluster.morsel());
    morsel.client().pipeline(&[cmd!("SET k", payload(1, LENGTH)), cmd!("SET k small")]);
    eventually("only spacers are left", || only_spacers_are_left(cluster.chunks()));
    assert_eq!(morsel.client().call("DBSIZE"), Reply::Int(1));

    drop(morsel);
    let _heir = cluster.morsel().start();
    cluster.wait_until_reclaimed();
}

#[test]
fn without_rename_a_value_is_freed_whole() {
    for arguments in ["--rename-command RENAME hidden", "--user default on nopass ~* &* +@all -rename"] {
        let redis = Redis::with(arguments);
        let morsel = in_haste(Morsel::before(&redis));
        morsel.client().pipeline(&[cmd!("SET k", payload(1, LENGTH)), cmd!("SET k small")]);
        eventually("no chunk is left", || redis.chunks().is_empty());
        assert_eq!(morsel.client().call("DBSIZE"), Reply::Int(1));
    }
}

#[test]
fn restore_leaves_no_spacers() {
    let redis = Redis::start();
    redis.client().ok(cmd!("SET k", payload(1, LENGTH)));
    Ran::of(tool(&redis.url(), "migrate").env("MORSEL__STORAGE__CHUNK_SIZE", "4KiB")).exits(0);
    let mut restore = tool(&redis.url(), "restore --match k");
    Ran::of(restore.env("MORSEL__STORAGE__GARBAGE_BUDGET", "1MiB").env("MORSEL__STORAGE__GRACE", "2s")).exits(0);
    assert_eq!(redis.chunks().len(), 0);
}
