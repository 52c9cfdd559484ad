//! Random pipelines over the keys of all shards get a single server's replies, while their slots move.

use std::thread;
use std::time::Duration;

use crate::support::*;

const TAGS: [&str; 5] = ["a", "b", "c", "d", "f"];
const MOVES: usize = 15;

/// One command, or a transaction.
fn random_request(rng: &mut Rng) -> Vec<Command> {
    let tag = rng.pick(&TAGS);
    let [key, neighbour] = [(); 2].map(|()| format!("{{{tag}}}{}", rng.range(0..2)));
    let [second, third] = [(); 2].map(|()| format!("{{{}}}{}", rng.pick(&TAGS), rng.range(0..2)));
    let [value, other] = [(); 2].map(|()| payload(rng.word(), rng.pick(&[1, 30, 200, 3000])));
    vec![match rng.range(0..16) {
        0..3 => cmd!("SET", key, value),
        3..6 => cmd!("GET", key),
        6 => cmd!("APPEND", key, value),
        7 => cmd!("MSET", key, value, second, other),
        8 | 9 => cmd!("MGET", key, second, third, neighbour),
        10 => cmd!(rng.pick(&["DEL", "EXISTS", "TOUCH"]), key, second, neighbour),
        11 => cmd!(rng.pick(&["STRLEN", "GETDEL", "TYPE", "LPOP", "ECHO"]), key),
        12 => cmd!(rng.pick(&["RENAME", "RENAMENX"]), key, neighbour),
        13 => cmd!("RPUSH", key, "x"),
        14 => cmd!("EVAL", b"return redis.pcall('GETSET', KEYS[1], ARGV[1]) == false", 1, format!("{key}s"), value),
        _ => return vec![cmd!("MULTI"), cmd!("SET", key, value), cmd!("GET", neighbour), cmd!("EXEC")],
    }]
}

#[test]
fn random_pipelines_across_shards_get_native_replies_while_slots_move() {
    let (cluster, oracle) = (Cluster::start(), Redis::start());
    let morsel = cluster.morsel().flags("--chunk-size 100").start();
    let (mut client, mut native, mut rng) = (morsel.client(), oracle.client(), Rng(1));
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for tag in TAGS.iter().cycle().take(MOVES) {
                cluster.begin_move(tag).finish();
                cluster.settle();
                thread::sleep(Duration::from_millis(200));
            }
        });
        while !mover.is_finished() {
            let pipeline: Vec<Command> = (0..rng.range(1..40)).flat_map(|_| random_request(&mut rng)).collect();
            let [expected, actual] = [&mut native, &mut client].map(|client| client.pipeline(&pipeline));
            for (at, command) in pipeline.iter().enumerate() {
                assert_eq!(actual[at], expected[at], "{command:?}, number {at} in {pipeline:?}");
            }
        }
    });
    let keys = client.scan("");
    assert_eq!(keys, native.scan(""));
    client.call(keys.iter().fold(cmd!("DEL"), Command::with));
    cluster.wait_until_reclaimed();
}
