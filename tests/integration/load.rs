//! Sizes and rates: the largest value, redis-benchmark, and races at full speed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

fn benchmark(morsel: &Morsel, options: &str) -> String {
    let mut command = std::process::Command::new("redis-benchmark");
    command.args(["-h", "127.0.0.1", "-p", &morsel.port().to_string(), "--csv"]).args(options.split_whitespace());
    let mut benchmark = Process::spawn(&mut command);
    let status = benchmark.wait_for_exit();
    let output = benchmark.stdout() + &benchmark.stderr();
    assert!(status.success() && !output.to_lowercase().contains("error"), "redis-benchmark {options}:\n{output}");
    output
}

#[test]
#[cfg(target_os = "linux")]
fn a_value_of_512_mib_round_trips_in_under_64_mib_of_memory() {
    use std::io::Read;

    let stack = Stack::start();
    let (mut client, mut block) = (stack.client(), payload(1, MIB));
    let header = format!("${}\r\n", 512 * MIB);
    client.write(format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n{header}").as_bytes());
    for index in 0..512_u64 {
        block[..8].copy_from_slice(&index.to_le_bytes());
        client.write(&block);
    }
    client.write(b"\r\n");
    assert_eq!(client.read(), Reply::ok());
    client.fails("APPEND k x", "string exceeds maximum allowed size");

    client.send("GET k");
    let mut expect = |bytes: &[u8]| {
        let mut received = vec![0; bytes.len()];
        client.stream().read_exact(&mut received).expect("the reply goes on");
        assert!(received == bytes, "wrong bytes");
    };
    expect(header.as_bytes());
    for index in 0..512_u64 {
        block[..8].copy_from_slice(&index.to_le_bytes());
        expect(&block);
    }
    expect(b"\r\n");

    let peak = stack.morsel.process.peak_memory();
    assert!(peak < 64 * MIB, "morsel took {} MiB", peak / MIB);
    assert!(stack.redis.longest_string() <= 64 * KIB);
}

#[test]
fn redis_benchmark_runs_through_morsel_and_leaves_no_big_string() {
    let redis = Redis::start();
    let morsel = Morsel::start(&redis);
    assert!(benchmark(&morsel, "-n 1000").contains("MSET"));
    for (size, count) in [(3, 5000), (100_000, 1000), (MIB, 200)] {
        for depth in [1, 16] {
            assert!(benchmark(&morsel, &format!("-t set,get -d {size} -n {count} -P {depth}")).contains("GET"));
            assert!(redis.longest_string() <= 64 * KIB);
        }
    }
}

#[test]
fn overwriting_one_key_at_full_speed_keeps_redis_under_256_mib() {
    let redis = Redis::start();
    let morsel = Morsel::start(&redis);
    benchmark(&morsel, "-t set -d 1048576 -n 2000");
    let peak = redis.stat("used_memory_peak");
    assert!(peak < 256 * MIB, "Redis took {} MiB", peak / MIB);
}

#[test]
fn writers_and_readers_racing_through_two_morsels_see_only_whole_values() {
    let redis = Redis::start();
    let morsels = [Morsel::start(&redis), Morsel::before(&redis).flags("--chunk-size 10KiB").start()];
    let values = [payload(4, 10), big(), other(), payload(5, MIB), payload(6, 3 * MIB)];
    let is_whole = |reply: &Reply| matches!(reply, Reply::Bulk(bytes) if values.contains(bytes));
    morsels[0].client().run("MSET k $big left $big right $big");

    let (deadline, rounds) = (Instant::now() + Duration::from_secs(7), AtomicUsize::new(0));
    let race = |role: usize| {
        let (mut client, mut rng) = (morsels[role % 2].client(), Rng(role as u64));
        while Instant::now() < deadline {
            let value = &values[rng.range(0..values.len())];
            match role / 2 {
                0 => client.ok(cmd!("MSET k", value, "left", value, "right", value)),
                1 => assert!(is_whole(&client.call(cmd!("SET k", value, "GET")))),
                2 => assert!(is_whole(&client.call("GET k"))),
                _ => {
                    let pair = client.call("MGET left right");
                    assert!(is_whole(&pair.items()[0]) && pair.items()[0] == pair.items()[1], "{pair:?}");
                }
            }
            rounds.fetch_add(1, Ordering::Relaxed);
        }
    };
    thread::scope(|scope| (0..8).for_each(|role| drop(scope.spawn(move || race(role)))));
    assert!(rounds.into_inner() > 8, "nothing raced");

    morsels[0].client().run("DEL k left right");
    redis.wait_until_reclaimed();
}
