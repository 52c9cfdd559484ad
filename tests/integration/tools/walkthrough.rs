//! docs/operations.md from start to end: scan, migrate under load, scan again, restore, and compare.
//!
//! `make test-walkthrough` sets `WALKTHROUGH_KEYS` to a million. Only such a run, which is meant for a quiet machine,
//! also asks the slow log whether any command took 20 ms.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use super::{Ran, fill, keys_in};
use crate::support::{Client, Command, KIB, MIB, Morsel, Redis, Reply, Rng, cmd, eventually, payload};

const USUAL_KEYS: usize = 5000;
/// One key in this many is a big string, and the one after it a big collection.
const BIG_EVERY: usize = 1000;
const DEADLINE: &str = "4000000000123";

struct Dataset {
    keys: usize,
    /// The size of key 0.
    largest: usize,
}

impl Dataset {
    fn db(index: usize) -> usize {
        if index % 7 == 3 { 2 } else { 0 }
    }

    /// A key, the command that adds an element to it, and the command that reads it.
    fn entry(index: usize) -> (String, &'static str, &'static str) {
        let (prefix, write, read) = match (index % BIG_EVERY, index % 20) {
            (0, _) => ("cache:report", "SET K", "GET K"),
            (1, _) => [("index", "HSET K", "HGETALL K"), ("tags", "SADD K", "SMEMBERS K")][index / BIG_EVERY % 2],
            (_, 0..8) => ("session", "SET K value", "GET K"),
            (_, 8..12) => ("cache:page", "SET K", "GET K"),
            (_, 12..15) => ("user", "HSET K name Ada plan pro", "HGETALL K"),
            (_, 15..17) => ("tags", "SADD K red green 7", "SMEMBERS K"),
            (_, 17) => ("queue", "RPUSH K a b c", "LRANGE K 0 -1"),
            (_, 18) => ("rank", "ZADD K 1 a 2 b", "ZRANGE K 0 -1 WITHSCORES"),
            _ => ("events", "XADD K 1-1 kind click", "XRANGE K - +"),
        };
        (format!("{prefix}:{index}"), write, read)
    }

    fn big_string(&self, index: usize, version: u64) -> Vec<u8> {
        let size = match index / BIG_EVERY {
            0 => self.largest,
            n if n % 100 == 1 => self.largest / 8,
            n => Rng(n as u64).range(65 * KIB..600 * KIB),
        };
        payload(index as u64 + version, size)
    }

    fn write(&self, client: &mut Client) {
        for batch in (0..self.keys).step_by(BIG_EVERY) {
            let mut commands = Vec::new();
            for index in batch..self.keys.min(batch + BIG_EVERY) {
                let (key, write, _) = Self::entry(index);
                let write = write.replace(" K", &format!(" {key}"));
                commands.push(cmd!("SELECT", Self::db(index)));
                match index % BIG_EVERY {
                    0 => commands.push(cmd!(write, self.big_string(index, 0))),
                    1 => {
                        client.pipeline(&std::mem::take(&mut commands));
                        fill(client, &write, if index % 50_000 < 2000 { 6000 } else { 200 }, write.starts_with('H'));
                    }
                    _ if key.starts_with("cache") => commands.push(cmd!(write, payload(index as u64, index % 900))),
                    _ => commands.push(cmd!(write)),
                }
                commands.extend((index % 3 == 0).then(|| cmd!("PEXPIREAT", key, DEADLINE)));
            }
            assert!(!client.pipeline(&commands).iter().any(|reply| reply.is_error("")));
        }
    }

    /// A digest of each key's content and deadline.
    fn digests(&self, redis: &Redis) -> Vec<u64> {
        let deadline = if redis.has_command("pexpiretime") { "PEXPIRETIME" } else { "PTTL" };
        let (mut client, mut digests) = (redis.client(), Vec::new());
        for batch in (0..self.keys).step_by(BIG_EVERY) {
            let read = |index| {
                let (key, _, read) = Self::entry(index);
                [cmd!("SELECT", Self::db(index)), cmd!(read.replace(" K", &format!(" {key}"))), cmd!(deadline, key)]
            };
            let commands: Vec<Command> = (batch..self.keys.min(batch + BIG_EVERY)).flat_map(read).collect();
            for replies in client.pipeline(&commands).chunks(3) {
                let mut hasher = DefaultHasher::new();
                match &replies[1] {
                    Reply::Bulk(bytes) => bytes.hash(&mut hasher),
                    // Redis may reorder a hash or a set as it rehashes.
                    other => other
                        .items()
                        .iter()
                        .map(|it| format!("{it:?}"))
                        .collect::<std::collections::BTreeSet<_>>()
                        .hash(&mut hasher),
                }
                (if deadline == "PTTL" { replies[2].int().signum() } else { replies[2].int() }).hash(&mut hasher);
                digests.push(hasher.finish());
            }
        }
        digests
    }

    /// Reads and overwrites big strings through morsel until told to stop. Returns the version of each that it wrote.
    fn load(&self, mut client: Client, rounds: &AtomicUsize, stop: &AtomicBool) -> BTreeMap<usize, u64> {
        let (mut rng, mut versions) = (Rng(6), BTreeMap::new());
        while !stop.load(Ordering::Relaxed) {
            let index = rng.range(1..self.keys.div_ceil(BIG_EVERY)) * BIG_EVERY;
            let (key, version) = (Self::entry(index).0, versions.get(&index).copied().unwrap_or(0));
            client.ok(cmd!("SELECT", Self::db(index)));
            assert_eq!(client.call(cmd!("GET", key)), Reply::bulk(self.big_string(index, version)), "{key}");
            if index.is_multiple_of(3 * BIG_EVERY) {
                client.ok(cmd!("SET", key, self.big_string(index, version + 1), "KEEPTTL"));
                versions.insert(index, version + 1);
            }
            rounds.fetch_add(1, Ordering::Relaxed);
        }
        versions
    }
}

#[test]
fn a_mixed_redis_is_scanned_migrated_under_load_and_restored_to_what_it_was() {
    let asked: Option<usize> = std::env::var("WALKTHROUGH_KEYS").ok().map(|keys| keys.parse().expect("a number"));
    let data = Dataset { keys: asked.unwrap_or(USUAL_KEYS), largest: if asked.is_some() { 64 * MIB } else { 4 * MIB } };
    let redis = Redis::with("--slowlog-log-slower-than 1000 --slowlog-max-len 100000");
    data.write(&mut redis.client());
    let (original, big_strings) = (data.digests(&redis), data.keys.div_ceil(BIG_EVERY));

    let step = |words: &str| {
        redis.client().ok("SLOWLOG RESET");
        let (began, mut command) = (Instant::now(), Morsel::command());
        command.args(words.split(' ')).args(["--upstream", &redis.url(), "--pace", "75"]);
        let ran = Ran::of(command.envs(asked.is_none().then_some(("MORSEL__STORAGE__GRACE", "200ms"))));
        let log = redis.client().call("SLOWLOG GET 100000");
        let entries = log.items().iter().map(|it| (it.items()[2].int(), it.items()[3].texts()));
        // The load's own GET of a string that is not yet split is the stall that the steps are there to end.
        let of_steps = entries.filter(|(_, args)| !(args[0] == "GET" && args[1].starts_with("cache:report:")));
        let is_legible = |arg: &String| arg.len() < 60 && arg.bytes().all(|byte| byte.is_ascii_graphic());
        let slowest =
            of_steps.max().map(|(took, args)| (took, args.into_iter().filter(is_legible).collect::<Vec<_>>()));
        println!("{words}: {:.1?}; slowest command above 1 ms, in microseconds: {slowest:?}", began.elapsed());
        assert!(asked.is_none() || slowest.is_none_or(|(took, _)| took < 20_000));
        ran
    };
    let strings_in = |report: &serde_json::Value| {
        let strings = report["big_keys_by_type"].as_array().unwrap().iter().find(|it| it["type"] == "string");
        strings.map_or(0, |it| it["keys"].as_u64().unwrap() as usize)
    };
    let before = step("scan --format json").exits(3).json();
    assert_eq!((strings_in(&before), keys_in(&before["big_keys"])[0]), (big_strings, "cache:report:0"));
    assert_eq!(before["totals"]["keys"], data.keys);

    let (morsel, rounds, stop) = (Morsel::start(&redis), AtomicUsize::new(0), AtomicBool::new(false));
    let versions = thread::scope(|scope| {
        let load = scope.spawn(|| data.load(morsel.client(), &rounds, &stop));
        eventually("the load runs", || rounds.load(Ordering::Relaxed) > 0 || load.is_finished());
        let migrated = scope.spawn(|| step("migrate").exits(0)).join();
        stop.store(true, Ordering::Relaxed);
        migrated.and(load.join()).expect("migrate under load")
    });
    println!("{} reads ran meanwhile, and {} keys were overwritten", rounds.into_inner(), versions.len());
    let after = step("scan --format json").exits(3).json();
    assert_eq!(strings_in(&after), 0);
    assert_eq!([&after["totals"]["keys"], &after["chunked"]["count"]], [data.keys, big_strings]);
    step("doctor").omits("FAIL").omits("WARN  orphans");

    drop(morsel);
    step("restore").exits(0).says("None of morsel's keys is left");
    let mut client = redis.client();
    for (&index, &version) in &versions {
        client.ok(cmd!("SELECT", Dataset::db(index)));
        let replaced = client.call(cmd!("SET", Dataset::entry(index).0, data.big_string(index, 0), "KEEPTTL GET"));
        assert_eq!(replaced, Reply::bulk(data.big_string(index, version)));
    }
    assert_eq!(data.digests(&redis).iter().zip(&original).position(|(now, then)| now != then), None);
    let sizes = client.pipeline(&["SELECT 0", "DBSIZE", "SELECT 2", "DBSIZE"].map(Command::from));
    assert_eq!(sizes[1].int() + sizes[3].int(), data.keys as i64);
}
