//! The servers of a differential run, and one program's way through them.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::compare::Judge;
use super::program::{INTERPRETER, Program, Step};
use crate::support::{Client, Cluster, Command, MANIFEST_LEN, Morsel, Redis, Reply, Rng, cmd};

/// In a cluster, the keys are in this slot of the second shard.
pub const TAG: &str = "{c}";
/// Past the longest lease, after which nothing may keep a chunk alive.
const LEAK_WAIT: Duration = Duration::from_secs(60);

pub struct Arena {
    morsels: [Morsel; 2],
    store: Redis,
    /// The other nodes, if `store` is one of a cluster.
    cluster: Option<Cluster>,
    oracle: Redis,
    /// Direct connections, for looking up arguments.
    peek_store: Client,
    peek_oracle: Client,
    /// The last manifest seen. It stands in where a key holds none, so stale ones get sent too.
    manifest: Vec<u8>,
}

/// One client's two connections.
struct Pair {
    oracle: Client,
    morsel: Client,
}

impl Arena {
    pub fn start(chunk_sizes: [usize; 2], in_cluster: bool, seals: [&str; 2]) -> Self {
        let mut cluster = in_cluster.then(Cluster::start);
        let (store, oracle) = (cluster.as_mut().map_or_else(Redis::start, |it| it.primaries.remove(1)), Redis::start());
        let morsels = [0, 1].map(|at| {
            let morsel = Morsel::before(&store).flags(&format!("--chunk-size {}", chunk_sizes[at]));
            let rule =
                if seals[at].is_empty() { String::new() } else { format!("[[rule]]\nmatch = '*'\n{}", seals[at]) };
            morsel.config(&rule).set("storage.grace", "1s").start()
        });
        if oracle.has_command("FCALL") {
            let library = format!(
                "#!lua name=differential\nlocal function run(KEYS, ARGV)\n{INTERPRETER}\nend\n\
                 redis.register_function('run', run)\n\
                 redis.register_function{{function_name = 'look', callback = run, flags = {{'no-writes'}}}}"
            );
            for mut client in [oracle.client(), morsels[0].client()] {
                assert_eq!(client.call(cmd!("FUNCTION LOAD", library.as_bytes())), Reply::bulk("differential"));
            }
        }
        Self {
            morsels,
            peek_store: store.client(),
            peek_oracle: oracle.client(),
            store,
            cluster,
            oracle,
            manifest: Vec::new(),
        }
    }

    pub fn oracle(&self) -> &Redis {
        &self.oracle
    }

    pub fn met_a_manifest(&self) -> bool {
        !self.manifest.is_empty()
    }

    /// Runs a program on empty databases, leaves them empty, and tells the first difference.
    pub fn run(&mut self, program: &Program) -> Result<(), String> {
        let outcome = self.compare_replies(program).and_then(|()| self.compare_and_delete_data(program));
        if outcome.is_err() {
            // The rest of the program's pipeline may still be running.
            std::thread::sleep(Duration::from_millis(200));
            for client in [&mut self.peek_store, &mut self.peek_oracle] {
                client.ok("FLUSHALL");
                client.ok("SCRIPT FLUSH");
            }
        }
        outcome
    }

    pub fn assert_no_leak(&self, seed: u64) {
        let start = Instant::now();
        let nodes = || self.cluster.iter().flat_map(Cluster::nodes).chain([&self.store]);
        while let leftovers @ [_, ..] = nodes().flat_map(Redis::leftovers).collect::<Vec<_>>().as_slice() {
            let some = &leftovers[..leftovers.len().min(10)];
            assert!(
                start.elapsed() < LEAK_WAIT,
                "programs up to {seed} left {} keys, such as {some:?}",
                leftovers.len()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn connect(&self, client: usize, program: &Program) -> Pair {
        let [oracle, mut morsel] =
            [self.oracle.client(), self.morsels[client].client()].map(|it| it.speaking(program.protocol));
        morsel.set_timeout(Duration::from_secs(20));
        Pair { oracle, morsel }
    }

    fn compare_replies(&mut self, program: &Program) -> Result<(), String> {
        let mut pairs = [0, 1].map(|client| self.connect(client, program));
        let mut judge = Judge::new(self.oracle.client());
        let mut rng = Rng(program.seed);
        program.batches().try_for_each(|batch| {
            let look_up = |step: &Step| Command(step.request().0.into_iter().map(|arg| self.look_up(arg)).collect());
            let requests: Vec<_> = batch.iter().map(look_up).collect();
            pairs[batch[0].client].exchange(batch, &requests, &mut judge, &mut rng)
        })
    }

    fn compare_and_delete_data(&mut self, program: &Program) -> Result<(), String> {
        let mut pair = self.connect(program.seed as usize % 2, program);
        let mut judge = Judge::new(self.oracle.client());
        for db in 0..if self.cluster.is_some() { 1 } else { 3 } {
            let [keys, found] = [&mut pair.oracle, &mut pair.morsel].map(|client| {
                client.ok(cmd!("SELECT", db));
                client.scan("COUNT 500")
            });
            if keys != found {
                let (keys, found) = (Command(keys), Command(found));
                return Err(format!("at the end, a SCAN of database {db}\n  Redis:  {keys:?}\n  morsel: {found:?}"));
            }
            let looks = |key| {
                let reads = [cmd!("TYPE", key), cmd!("PTTL", key), cmd!("GET", key), cmd!("LRANGE", key, "0 -1")];
                reads.into_iter().chain([cmd!("DEL", key)])
            };
            let requests: Vec<_> = keys.iter().flat_map(looks).collect();
            let step = |command| Step { client: 0, pipelined: true, command, calls: Vec::new() };
            let steps: Vec<_> = requests.iter().cloned().map(step).collect();
            let outcome = pair.exchange(&steps, &requests, &mut judge, &mut Rng(program.seed));
            outcome.map_err(|difference| format!("at the end, in database {db}, {difference}"))?;
        }
        Ok(())
    }

    /// Fills in an argument such as `@value:k1` from what database 0 holds now.
    fn look_up(&mut self, arg: Vec<u8>) -> Vec<u8> {
        let colon = arg.iter().position(|&byte| byte == b':').unwrap_or(0);
        let (peek, command) = match &arg[..colon] {
            b"@value" => (&mut self.peek_oracle, "GET"),
            b"@digest" => (&mut self.peek_oracle, "DIGEST"),
            b"@dump" => (&mut self.peek_oracle, "DUMP"),
            b"@manifest" => (&mut self.peek_store, "GET"),
            b"@stored_dump" => (&mut self.peek_store, "DUMP"),
            _ => return arg,
        };
        let found = match peek.call(cmd!(command, arg[colon + 1..])) {
            Reply::Bulk(bytes) => bytes,
            _ => b"0123456789abcdef".to_vec(),
        };
        if !arg.starts_with(b"@manifest") {
            return found;
        }
        if found.len() == MANIFEST_LEN && self.peek_oracle.call(cmd!("GET", arg[colon + 1..])) != Reply::bulk(&found) {
            self.manifest = found;
        }
        self.manifest.clone()
    }
}

impl Pair {
    fn exchange(
        &mut self,
        steps: &[Step],
        requests: &[Command],
        judge: &mut Judge,
        rng: &mut Rng,
    ) -> Result<(), String> {
        let expected = self.oracle.pipeline(requests);
        let bytes = requests.iter().map(Command::encode).collect::<Vec<_>>().concat();
        self.write_in_pieces(&bytes, rng).map_err(|error| format!("at {}\n  morsel: {error}", steps[0]))?;
        steps.iter().zip(&expected).try_for_each(|(step, expected)| {
            let actual = self.morsel.try_read().map_err(|error| format!("at {step}\n  morsel: {error}"))?;
            judge.check(step, expected, &actual)
        })
    }

    fn write_in_pieces(&mut self, mut bytes: &[u8], rng: &mut Rng) -> io::Result<()> {
        let socket = self.morsel.stream().get_mut();
        while bytes.len() > 1 && rng.one_in(2) {
            // Half the cuts fall near the start, where the headers are.
            let reach = rng.pick(&[bytes.len(), bytes.len().min(40)]);
            let (piece, rest) = bytes.split_at(rng.range(1..reach));
            socket.write_all(piece)?;
            // Lets morsel read the piece by itself.
            std::thread::sleep(Duration::from_micros(100));
            bytes = rest;
        }
        socket.write_all(bytes)
    }
}
