//! A cache of large values under each eviction policy, beside a plain Redis that gets the same requests in step.

use crate::support::*;

const POLICIES: [&str; 7] =
    ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];
const SMALL_KEYS: usize = 200;

/// What one cache did once it was warm, in percent.
#[derive(Debug, Default)]
struct Score {
    hits: f64,
    /// Of small keys that have nothing to do with the large ones.
    small_hits: f64,
    out_of_memory: f64,
}

/// Get-or-set, as a cache's client does it. Returns whether it was a hit, unless the write ran out of memory.
fn get_or_set(client: &mut Client, key: &str, value: &[u8], ttl: usize) -> Option<bool> {
    let found = client.call(cmd!("GET", key));
    if !found.is_nil() {
        assert!(matches!(&found, Reply::Bulk(bytes) if bytes == value), "{key} gave {found:?}");
        return Some(true);
    }
    let stored = client.call(cmd!("SET", key, value, "NX EX", ttl));
    assert!(stored == Reply::ok() || stored.is_error("OOM"), "{key} is stuck between a miss and NX: {stored:?}");
    (stored == Reply::ok()).then_some(false)
}

/// Plain Redis's score and morsel's. The values take four times the memory, and are asked for by Zipf's law.
fn compare(policy: &str, memory_mib: usize, requests: usize) -> [Score; 2] {
    let arguments = format!("--maxmemory {memory_mib}mb --maxmemory-policy {policy}");
    let (native, redis) = (Redis::with(&arguments), Redis::with(&arguments));
    let morsel = Morsel::before(&redis).tolerate("OOM").start();
    let (mut rng, noise) = (Rng(1), payload(1, 2 * MIB));
    let values: Vec<_> = (0..memory_mib * 7).map(|rank| &noise[rank..][..rng.range(200_000..1_000_000)]).collect();
    let ranks: Vec<_> = (0..values.len()).flat_map(|rank| std::iter::repeat_n(rank, 100_000 / (rank + 1))).collect();

    let (mut clients, mut scores) = ([native.client(), morsel.client()], <[Score; 2]>::default());
    let warm_up = requests / 4;
    for request in 0..warm_up + requests {
        let (rank, small) = (rng.pick(&ranks), format!("small:{}", rng.range(0..SMALL_KEYS)));
        let share = if request < warm_up { 0.0 } else { 100.0 / requests as f64 };
        for (client, score) in clients.iter_mut().zip(&mut scores) {
            match get_or_set(client, &format!("large:{rank}"), values[rank], 3600) {
                Some(is_hit) => score.hits += share * f64::from(is_hit),
                None => score.out_of_memory += share,
            }
            score.small_hits += share * f64::from(get_or_set(client, &small, b"small", 86_400) == Some(true));
        }
    }
    assert!(native.stat("evicted_keys") > 0 && redis.stat("evicted_keys") > 0);
    for (name, score, server) in [("native", &scores[0], &native), ("morsel", &scores[1], &redis)] {
        let seconds = |field| server.client().info(field).and_then(|it| it.parse::<f64>().ok()).expect("CPU time");
        println!("{policy:16} {name} {score:.1?}, {:.1} s of CPU", seconds("used_cpu_user") + seconds("used_cpu_sys"));
    }
    scores
}

#[test]
fn a_full_cache_gives_whole_values_and_never_sticks_between_a_miss_and_nx() {
    for policy in POLICIES {
        let [native, morsel] = compare(policy, 16, 120);
        assert!(morsel.hits > 0.0 && morsel.out_of_memory <= native.out_of_memory, "{policy}: {morsel:?}");
    }
}

#[test]
fn clients_racing_through_three_morsels_in_a_full_cache_get_whole_values_or_misses() {
    let noise = payload(1, 2 * MIB);
    for policy in ["allkeys-lfu", "allkeys-random", "volatile-lru"] {
        let redis = Redis::with(&format!("--maxmemory 32mb --maxmemory-policy {policy}"));
        let morsels = [(); 3].map(|()| Morsel::start(&redis));
        let race = |number: usize| {
            let (mut client, mut rng) = (morsels[number % 3].client(), Rng(number as u64));
            for _ in 0..80 {
                let most = rng.range(1..200);
                let key = rng.range(0..most);
                let value = &noise[key..][..200_000 + key * 4000];
                // The write behind the read keeps it from running again.
                let found = client.pipeline(&[cmd!("GET", key), cmd!("INCR reads")]).remove(0);
                assert!(found.is_nil() || found == Reply::bulk(value) || found.is_error("TRYAGAIN"), "{found:?}");
                if found.is_nil() {
                    client.ok(cmd!("SET", key, value, "EX 3600"));
                }
            }
        };
        std::thread::scope(|scope| (0..6).for_each(|number| drop(scope.spawn(move || race(number)))));
        assert!(redis.stat("evicted_keys") > 0);
    }
}

#[test]
#[ignore = "takes minutes: make eviction"]
fn under_each_policy_the_hit_rates_are_within_five_points_of_native() {
    let policies = std::env::var("POLICIES").unwrap_or(POLICIES.join(" "));
    let falls_short = |policy: &&str| {
        let [native, morsel] = compare(policy, 128, 12_000);
        morsel.hits < native.hits - 5.0
            || morsel.small_hits < native.small_hits - 5.0
            || morsel.out_of_memory > native.out_of_memory
    };
    assert_eq!(policies.split(' ').filter(falls_short).collect::<Vec<_>>(), [""; 0]);
}

/// docs/guarantees.md states the headroom.
#[test]
fn without_eviction_overwrites_at_full_speed_need_only_the_stated_headroom() {
    const LIMIT: usize = 64 * MIB;
    let redis = Redis::with(&format!("--maxmemory {LIMIT}"));
    let morsel = Morsel::before(&redis).tolerate("OOM").start();
    let (mut client, mut rng, noise) = (morsel.client(), Rng(1), payload(1, MIB));
    let mut lengths = Vec::new();
    while redis.stat("used_memory") < LIMIT - LIMIT / 8 - 3 * MIB {
        lengths.push(rng.range(200_000..1_000_000));
        client.ok(cmd!("SET", lengths.len() - 1, noise[..lengths[lengths.len() - 1]]));
    }
    for _ in 0..300 {
        let key = rng.range(0..lengths.len());
        client.ok(cmd!("SET", key, noise[..lengths[key]]));
    }
}
