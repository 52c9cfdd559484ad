//! Random programs go to a plain Redis and, with tiny slices, through two morsels to another. The replies must agree.
//!
//! Only one of the morsels has the rule in its file. `MORSEL_SEED` and `MORSEL_SECONDS` work as in the test of strings.

use std::time::{Duration, Instant, SystemTime};

use super::grammar::Grammar;
use crate::support::*;

const QUICK_COUNT: u64 = 150;
const MAX_FAILURES: usize = 4;
const RULES: &str = "[[rule]]\nmatch = 'TAGsx'\n[[rule]]\nmatch = 'TAGs*'\nslice = true\nslice_above = 3";
/// In a cluster, each program has its keys in one of these slots.
const TAGS: [&str; 3] = ["{a}", "{b}", "{c}"];

/// Runs the calls in its arguments, each given as a count and the command, in the protocol that the first names.
const INTERPRETER: &str = "redis.setresp(ARGV[1] + 0)
local replies, at = {}, 2
while at <= #ARGV do
  local last = at + ARGV[at]
  local reply = redis.pcall(unpack(ARGV, at + 1, last))
  replies[#replies + 1] = reply == nil and 'nil' or reply
  at = last + 1
end
return replies";

#[derive(Clone)]
struct Step {
    client: usize,
    /// It goes out before the reply to the step before it is read, if that is the same client's.
    pipelined: bool,
    command: Command,
    /// For [`INTERPRETER`].
    calls: Vec<Command>,
}

struct Arena {
    morsels: [Morsel; 2],
    store: Store,
    oracle: Redis,
    met_slices: bool,
}

enum Store {
    Single(Box<Redis>),
    Cluster(Cluster),
}

impl Store {
    fn nodes(&self) -> &[Redis] {
        match self {
            Self::Single(redis) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.primaries,
        }
    }
}

#[test]
fn random_programs_get_native_replies_with_tiny_slices() {
    run(Store::Single(Redis::start().into()), Redis::start(), QUICK_COUNT);
}

/// The oracle is a cluster of one node, which refuses what a cluster refuses.
#[test]
fn random_programs_get_native_replies_from_a_cluster_whose_slots_move() {
    // Its bus port, 10,000 higher, must stay below the ephemeral range.
    let port = std::iter::repeat_with(Port::reserve).find(|port| port.number() < 22_768).expect("a port");
    let oracle = Redis::on(port, "--cluster-enabled yes");
    oracle.client().ok((0..16_384).fold(cmd!("CLUSTER ADDSLOTS"), Command::with));
    eventually("the oracle serves", || oracle.client().call("CLUSTER INFO").text().contains("cluster_state:ok"));
    run(Store::Cluster(Cluster::start()), oracle, QUICK_COUNT / 2);
}

fn run(store: Store, oracle: Redis, quick_count: u64) {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect("a number"));
    let deadline = variable("MORSEL_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("the time").as_micros() as u64;
    let first = variable("MORSEL_SEED").unwrap_or(if deadline.is_some() { now } else { 0 });
    let is_due = |seed: &u64| deadline.map_or(seed - first < quick_count, |deadline| Instant::now() < deadline);

    let in_cluster = matches!(store, Store::Cluster(_));
    let rules = RULES.replace("TAG", if in_cluster { "{?}" } else { "" });
    let morsels = [(64, &rules[..]), (100, "")].map(|(size, rules)| {
        Morsel::before(&store.nodes()[0]).flags(&format!("--chunk-size {size}")).config(rules).short_grace().start()
    });
    let mut grammar = Grammar::for_server(&oracle);
    let mut arena = Arena { morsels, store, oracle, met_slices: false };
    let (mut count, mut failures) = (0, Vec::new());
    for seed in (first..).take_while(is_due) {
        grammar.tag = if in_cluster { TAGS[seed as usize % TAGS.len()] } else { "" };
        // A flush also sweeps away whatever earlier programs leaked, so the last programs go without.
        let (protocol, steps) = program(&grammar, seed, seed % QUICK_COUNT < QUICK_COUNT / 3);
        if let Err(difference) = arena.run(protocol, &steps) {
            failures.push(format!("MORSEL_SEED={seed}, {protocol:?}\n{}", arena.shrink(protocol, steps, difference)));
        }
        if failures.len() == MAX_FAILURES {
            break;
        }
        count += 1;
        if (seed + 1) % QUICK_COUNT == 0 && failures.is_empty() {
            arena.assert_no_leak();
        }
    }
    assert!(failures.is_empty(), "morsel and Redis differ:\n\n{}", failures.join("\n\n"));
    arena.assert_no_leak();
    assert!(arena.met_slices, "no program had a key sliced");
    println!("{count} programs from seed {first} agree");
}

fn program(grammar: &Grammar, seed: u64, may_flush: bool) -> (Protocol, Vec<Step>) {
    let (rng, mut steps, in_cluster) = (&mut Rng(seed), Vec::new(), !grammar.tag.is_empty());
    let fixed = |client, pipelined, command| Step { client, pipelined, command, calls: Vec::new() };
    let command = |rng: &mut Rng, in_script: bool| loop {
        let command = grammar.command(rng);
        // Before Redis 7, a script's SELECT outlasts it. The others span the nodes of a cluster.
        let is_unfit = match command.name().as_str() {
            "SELECT" => in_script || in_cluster,
            "SCAN" => in_cluster && !in_script,
            "FLUSHDB" => in_cluster || !may_flush,
            "DBSIZE" | "SWAPDB" => in_cluster,
            // morsel splits these by slot, where the oracle refuses them.
            "DEL" | "UNLINK" | "EXISTS" | "TOUCH" | "MGET" => {
                !in_script && command.0[1..].iter().any(|key| !key.starts_with(grammar.tag.as_bytes()))
            }
            // A spoilt key may be on another node, and the oracle has only one.
            "ZUNION" | "ZINTER" | "ZDIFF" | "ZINTERCARD" | "SINTERCARD" => {
                in_script && command.0.get(2).is_some_and(|key| !key.starts_with(grammar.tag.as_bytes()))
            }
            _ => false,
        };
        if !is_unfit {
            return command;
        }
    };
    let action = |rng: &mut Rng, client, pipelined| {
        if !rng.one_in(5) {
            return fixed(client, pipelined, command(rng, false));
        }
        let calls = (0..rng.range(1..6)).map(|_| command(rng, true)).collect();
        let command = cmd!("EVAL", INTERPRETER.as_bytes(), usize::from(in_cluster), grammar.tag, rng.range(2..4));
        Step { client, pipelined, command, calls }
    };
    for template in ["HSET hash *member,value", "SADD set *member"].repeat(2) {
        steps.push(fixed(0, false, grammar.expand(template, rng)));
    }
    for _ in 0..rng.range(5..25) {
        let (client, pipelined) = (rng.range(0..2), rng.one_in(2));
        if !rng.one_in(3) {
            (0..rng.range(1..6)).for_each(|at| steps.push(action(rng, client, pipelined && at > 0)));
            continue;
        }
        if rng.one_in(2) {
            steps.push(fixed(client, false, grammar.expand("WATCH +key", rng)));
            let anyone = rng.range(0..2);
            steps.push(action(rng, anyone, pipelined));
        }
        steps.push(fixed(client, pipelined, cmd!("MULTI")));
        (0..rng.range(0..6)).for_each(|_| steps.push(action(rng, client, pipelined)));
        steps.push(fixed(client, pipelined, cmd!("EXEC")));
    }
    (rng.pick(&Protocol::BOTH), steps)
}

impl Arena {
    /// Runs a program on empty databases, leaves them empty, and tells the first difference.
    fn run(&mut self, protocol: Protocol, steps: &[Step]) -> Result<(), String> {
        let outcome = self.compare(protocol, steps).and_then(|()| {
            self.met_slices |= self.store.nodes().iter().any(|node| !node.keys("morsel:{*}c:*:9").is_empty());
            let keys = self.oracle.keys("*");
            if let (Store::Cluster(cluster), Some((_, key)), 0) = (&self.store, keys.first(), steps.len() % 8) {
                cluster.begin_move(&String::from_utf8_lossy(&key[..TAGS[0].len()])).finish();
                cluster.settle();
            }
            let step = |command| Step { client: 1, pipelined: true, command, calls: Vec::new() };
            let looks = |(db, key): (usize, Vec<u8>)| {
                let reads = ["TYPE", "TTL", "HLEN", "HGETALL", "SCARD", "SMEMBERS", "GET", "DEL"];
                [cmd!("SELECT", db)].into_iter().chain(reads.map(|name| cmd!(name, key)))
            };
            let rest = commands("SELECT 0; KEYS *; SELECT 1; KEYS *");
            self.compare(protocol, &keys.into_iter().flat_map(looks).chain(rest).map(step).collect::<Vec<_>>())
        });
        if outcome.is_err() {
            self.oracle.client().ok("FLUSHALL");
            self.morsels[0].client().ok("FLUSHALL");
        }
        outcome
    }

    fn assert_no_leak(&self) {
        // Past the longest lease.
        let deadline = Instant::now() + Duration::from_secs(45);
        while let leftovers @ [_, ..] = &self.store.nodes().iter().flat_map(Redis::leftovers).collect::<Vec<_>>()[..] {
            assert!(Instant::now() < deadline, "these keys are left: {:?}", &leftovers[..leftovers.len().min(20)]);
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn compare(&self, protocol: Protocol, steps: &[Step]) -> Result<(), String> {
        let connect =
            |client: usize| [self.oracle.client(), self.morsels[client].client()].map(|it| it.speaking(protocol));
        let (mut pairs, mut queued) = ([0, 1].map(connect), [Vec::new(), Vec::new()]);
        for batch in steps.chunk_by(|before, step| step.pipelined && step.client == before.client) {
            let request =
                |step: &Step| step.calls.iter().fold(step.command.clone(), |all, it| cmd!(all, it.0.len(), it));
            let requests: Vec<Command> = batch.iter().map(request).collect();
            let ([oracle, morsel], queued) = (&mut pairs[batch[0].client], &mut queued[batch[0].client]);
            morsel.send_all(&requests);
            for (step, expected) in batch.iter().zip(oracle.pipeline(&requests)) {
                let actual = morsel.try_read().map_err(|error| format!("at {step}: {error}"))?;
                if expected == Reply::status("QUEUED") {
                    queued.push(step);
                }
                let in_exec = if step.command.name() == "EXEC" { std::mem::take(queued) } else { Vec::new() };
                let [expected, actual] = [expected, actual].map(|reply| settled(step, &in_exec, reply));
                if expected != actual {
                    return Err(format!("at {step}\n  Redis:  {expected:?}\n  morsel: {actual:?}"));
                }
            }
        }
        Ok(())
    }

    /// Cuts out whatever the program can lose and still fail, and describes the rest.
    fn shrink(&mut self, protocol: Protocol, mut steps: Vec<Step>, mut difference: String) -> String {
        for width in [16, 4, 1, 1] {
            for at in (0..steps.len()).step_by(width).rev() {
                let simpler = [&steps[..at], &steps[steps.len().min(at + width)..]].concat();
                if let Err(found) = self.run(protocol, &simpler) {
                    (steps, difference) = (simpler, found);
                }
            }
        }
        steps.iter().map(|step| format!("  {step}\n")).collect::<String>() + &difference
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "client {}{}: ", self.client, if self.pipelined { ", pipelined" } else { "" })?;
        match &self.calls[..] {
            [] => write!(f, "{:?}", self.command),
            calls => write!(f, "script in RESP{} {calls:?}", self.command.0[self.command.0.len() - 1].escape_ascii()),
        }
    }
}

/// The reply without what Redis itself leaves open.
fn settled(step: &Step, in_exec: &[&Step], reply: Reply) -> Reply {
    match reply {
        Reply::Many(kind, items) if items.len() == in_exec.len() && !items.is_empty() => {
            Reply::Many(kind, in_exec.iter().zip(items).map(|(step, item)| settled(step, &[], item)).collect())
        }
        Reply::Many(kind, items) if items.len() == step.calls.len() && !items.is_empty() => {
            Reply::Many(kind, step.calls.iter().zip(items).map(|(call, item)| settle(call, item)).collect())
        }
        reply => settle(&step.command, reply),
    }
}

fn settle(command: &Command, reply: Reply) -> Reply {
    let has = |option: &[u8]| command.0.iter().any(|arg| arg == option);
    let in_order = |kind, items: Vec<Reply>, in_pairs: bool| {
        let is_flat = items.iter().all(|item| matches!(item, Reply::Bulk(_)));
        let mut groups: Vec<&[Reply]> = items.chunks(if in_pairs && is_flat { 2 } else { 1 }).collect();
        groups.sort();
        Reply::Many(kind, groups.concat())
    };
    match (command.name().as_str(), reply) {
        ("TTL" | "HTTL" | "HEXPIRETIME", Reply::Int(1..)) => Reply::Int(1),
        ("HTTL" | "HEXPIRETIME", Reply::Many(kind, items)) => {
            Reply::Many(kind, items.into_iter().map(|item| settle(command, item)).collect())
        }
        (name @ ("SCAN" | "HSCAN" | "SSCAN"), Reply::Many(kind, ref page))
            if let [cursor, Reply::Many(_, items)] = &page[..] =>
        {
            Reply::Many(kind, vec![cursor.clone(), in_order('*', items.clone(), name == "HSCAN" && !has(b"NOVALUES"))])
        }
        (
            name @ ("HGETALL" | "HKEYS" | "HVALS" | "HRANDFIELD" | "SMEMBERS" | "SRANDMEMBER" | "SPOP" | "SUNION"
            | "SINTER" | "SDIFF" | "KEYS"),
            Reply::Many(kind, items),
        ) => in_order(kind, items, name == "HGETALL" || has(b"WITHVALUES")),
        (_, reply) => reply,
    }
}
