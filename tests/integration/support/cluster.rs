//! A real cluster of three shards, and what an operator does to one.

use super::{Client, Morsel, MorselBuilder, Port, Redis, Reply, cmd, eventually};

const SLOTS: usize = 16_384;
/// A node's bus port is 10,000 higher, and must stay below the kernel's ephemeral range too.
const LAST_PORT: u16 = 22_767;

pub struct Cluster {
    pub primaries: Vec<Redis>,
    /// Each of the primary in the same place.
    pub replicas: Vec<Redis>,
}

fn id(node: &Redis) -> String {
    node.client().call("CLUSTER MYID").text()
}

/// Each slot range's first and last slot, and the port of its primary.
fn ranges(node: &Redis) -> Vec<(usize, usize, u16)> {
    let range = |it: &Reply| {
        let [first, last, primary, ..] = it.items() else { panic!("a range") };
        (first.int() as usize, last.int() as usize, primary.items()[1].int() as u16)
    };
    let slots = Some(node.client().call("CLUSTER SLOTS")).filter(|reply| !reply.is_error("LOADING"));
    let mut ranges: Vec<_> = slots.iter().flat_map(Reply::items).map(range).collect();
    ranges.sort_unstable();
    ranges
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(false, "")
    }

    pub fn with(has_replicas: bool, arguments: &str) -> Self {
        // The short timeout is for failovers. Without replicas it could only take a starved node for dead.
        let timeout = if has_replicas { 3000 } else { 15_000 };
        let arguments = format!("--cluster-enabled yes --cluster-node-timeout {timeout} {arguments}");
        let nodes = |count| (0..count).map(|_| Redis::on(Self::port(), &arguments)).collect();
        let (primaries, replicas): (Vec<_>, Vec<_>) = (nodes(3), nodes(if has_replicas { 3 } else { 0 }));
        let ports: Vec<u16> = primaries.iter().chain(&replicas).map(Redis::port).collect();
        Self::of(primaries, replicas, &ports)
    }

    /// Joins three empty primaries and their replicas, which know each other by these ports.
    pub fn of(primaries: Vec<Redis>, replicas: Vec<Redis>, ports: &[u16]) -> Self {
        let cluster = Self { primaries, replicas };
        for (at, primary) in cluster.primaries.iter().enumerate() {
            let slots = at * SLOTS / 3..(at + 1) * SLOTS / 3;
            primary.client().ok(slots.fold(cmd!("CLUSTER ADDSLOTS"), |command, slot| command.with(slot)));
            primary.client().ok(cmd!("CLUSTER SET-CONFIG-EPOCH", at + 1));
        }
        for (at, node) in cluster.nodes().enumerate() {
            ports[..at].iter().for_each(|other| node.client().ok(cmd!("CLUSTER MEET 127.0.0.1", other)));
        }
        for (primary, replica) in cluster.primaries.iter().zip(&cluster.replicas) {
            let follow = cmd!("CLUSTER REPLICATE", id(primary));
            eventually("the replica knows its primary", || replica.client().call(&follow) == Reply::ok());
        }
        cluster.settle();
        cluster
    }

    pub fn port() -> Port {
        std::iter::repeat_with(Port::reserve).find(|port| port.number() <= LAST_PORT).expect("a port")
    }

    /// The new primary is the last, and has no slot yet.
    pub fn add_primary(&mut self) {
        let new = Redis::on(Self::port(), "--cluster-enabled yes");
        self.nodes().for_each(|node| new.client().ok(cmd!("CLUSTER MEET 127.0.0.1", node.port())));
        let knows = |node: &Redis, other: &Redis| node.client().call("CLUSTER NODES").text().contains(&id(other));
        eventually("it is known", || self.nodes().all(|node| knows(node, &new) && knows(&new, node)));
        self.primaries.push(new);
        self.settle();
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Redis> {
        self.primaries.iter().chain(&self.replicas)
    }

    /// Waits until all nodes agree, and the replicas are in step.
    pub fn settle(&self) {
        let says = |node: &Redis, command: &str, part: &str| match node.client().call(command) {
            reply if reply.is_error("LOADING") => 0,
            reply => reply.text().matches(part).count(),
        };
        eventually("the cluster has settled", || {
            let expected = ranges(&self.primaries[0]);
            self.nodes().all(|node| {
                says(node, "CLUSTER INFO", "cluster_state:ok") == 1
                    && says(node, "CLUSTER NODES", "slave") == self.replicas.len()
                    && ranges(node) == expected
            }) && self.replicas.iter().all(|node| says(node, "INFO replication", "master_link_status:up") == 1)
                && self.primaries.iter().take(self.replicas.len()).all(|node| says(node, "INFO", "state=online") == 1)
        });
    }

    /// With a short grace. It is given the last node, which serves no more than any other.
    pub fn morsel(&self) -> MorselBuilder {
        Morsel::before(self.nodes().last().expect("a node")).short_grace()
    }

    pub fn slot(&self, key: &str) -> usize {
        self.primaries[0].client().call(cmd!("CLUSTER KEYSLOT", key)).int() as usize
    }

    /// The place of the primary that has the key's slot.
    pub fn owner(&self, key: &str) -> usize {
        let slot = self.slot(key);
        let owns = |node: &Redis| ranges(node).iter().any(|it| (it.0..=it.1).contains(&slot) && it.2 == node.port());
        self.primaries.iter().position(owns).expect("an owner")
    }

    /// Opens the move of the key's slot to the next primary.
    pub fn begin_move(&self, key: &str) -> Move<'_> {
        self.begin_move_to(key, (self.owner(key) + 1) % self.primaries.len())
    }

    pub fn begin_move_to(&self, key: &str, place: usize) -> Move<'_> {
        let (slot, source, target) = (self.slot(key), &self.primaries[self.owner(key)], &self.primaries[place]);
        target.client().ok(cmd!("CLUSTER SETSLOT", slot, "IMPORTING", id(source)));
        source.client().ok(cmd!("CLUSTER SETSLOT", slot, "MIGRATING", id(target)));
        Move { cluster: self, slot, source: source.client(), target }
    }

    /// A planned failover, which loses no write.
    pub fn fail_over(&mut self, shard: usize) {
        let replica = &self.replicas[shard];
        eventually("the replica has taken over", || {
            replica.client().call("CLUSTER FAILOVER");
            let began = std::time::Instant::now();
            let is_primary = || replica.client().info("role").as_deref() == Some("master");
            eventually("the attempt has ended", || is_primary() || began.elapsed().as_secs() > 6);
            is_primary()
        });
        std::mem::swap(&mut self.primaries[shard], &mut self.replicas[shard]);
        self.settle();
    }

    /// Waits until the other primaries know that the replica has replaced a primary that is gone.
    pub fn await_takeover(&mut self, shard: usize) {
        std::mem::swap(&mut self.primaries[shard], &mut self.replicas[shard]);
        let knows = |node: &Redis| ranges(node).iter().any(|range| range.2 == self.primaries[shard].port());
        eventually("the replica has taken over", || self.primaries.iter().all(knows));
    }

    pub fn chunks(&self) -> usize {
        self.primaries.iter().map(|node| node.chunks().len()).sum()
    }

    pub fn leftovers(&self) -> Vec<(usize, String)> {
        self.primaries.iter().flat_map(Redis::leftovers).collect()
    }

    #[track_caller]
    pub fn wait_until_reclaimed(&self) {
        eventually("none of morsel's keys is left", || self.leftovers().is_empty());
    }
}

/// A slot on its way, as `redis-cli --cluster reshard` moves it.
pub struct Move<'a> {
    cluster: &'a Cluster,
    slot: usize,
    source: Client,
    target: &'a Redis,
}

impl Move<'_> {
    /// Moves up to `count` keys. Returns whether there were any.
    pub fn step(&mut self, count: usize) -> bool {
        let keys = self.source.call(cmd!("CLUSTER GETKEYSINSLOT", self.slot, count));
        for key in keys.items() {
            let reply = self.source.call(cmd!("MIGRATE 127.0.0.1", self.target.port(), key.bytes(), "0 20000"));
            assert!(!reply.is_error(""), "{reply:?}");
        }
        !keys.items().is_empty()
    }

    pub fn finish(mut self) {
        while self.step(10) {}
        let assign = cmd!("CLUSTER SETSLOT", self.slot, "NODE", id(self.target));
        self.target.client().ok(&assign);
        self.source.ok(&assign);
        self.cluster.primaries.iter().for_each(|node| node.client().ok(&assign));
    }
}
