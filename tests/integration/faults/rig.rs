//! Three morsels, each behind a relay of its own, before a Redis with a replica.

use std::time::Duration;

use super::group::Group;
use crate::support::*;

/// Redis writes this file before it answers, so a killed process loses no acknowledged write.
const DURABLE: &str = "--appendonly yes --appendfsync no --auto-aof-rewrite-min-size 32mb --rdbcompression no";

pub struct Rig {
    pub morsels: [Morsel; 3],
    pub relays: [Relay; 3],
    pub primary: Redis,
    replica: Redis,
}

impl Rig {
    pub fn start() -> Self {
        let [primary, replica] = [(); 2].map(|()| Redis::with(DURABLE));
        replica.client().ok(cmd!("REPLICAOF 127.0.0.1", primary.port()));
        let relays = [(); 3].map(|()| Relay::to(primary.port()));
        // A grace shorter than most faults, so that readers do lose their chunks.
        let morsel = |at: usize| {
            Morsel::to(&relays[at].url())
                .set("storage.grace", "100ms")
                .config(&if at == 0 { Group::rules() } else { String::new() })
                .tolerate("")
        };
        let morsels =
            std::array::from_fn(|at| morsel(at).set("storage.chunk_size", ["4KiB", "10KiB", "64KiB"][at]).start());
        Self { morsels, relays, primary, replica }
    }

    pub fn ports(&self) -> [u16; 3] {
        self.morsels.each_ref().map(Morsel::port)
    }

    /// A planned failover, since an unplanned one may lose native writes too.
    pub fn fail_over(&mut self) {
        let says = |redis: &Redis, field, value| redis.client().info(field).is_some_and(|it| it.contains(value));
        eventually("the replica is in step, and its file is whole", || {
            says(&self.primary, "slave0", "online")
                && says(&self.replica, "master_link_status", "up")
                && says(&self.replica, "aof_rewrite_scheduled", "0")
                && says(&self.replica, "aof_rewrite_in_progress", "0")
        });
        self.relays.iter().for_each(|relay| relay.lead_to(None));
        self.relays.iter().for_each(Relay::cut);
        self.primary.client().ok("FAILOVER");
        eventually("the roles are swapped", || {
            says(&self.replica, "role", "master") && says(&self.primary, "master_failover_state", "no-failover")
        });
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.relays.iter().for_each(|relay| relay.lead_to(Some(self.primary.port())));
    }

    pub fn wait_until_empty(&mut self, limit: Duration) {
        let is_empty = |redis: &Redis| redis.leftovers().is_empty();
        within(limit, "none of morsel's keys is left", || is_empty(&self.primary));
        eventually("the replica has followed", || self.replica.client().info("master_link_status").unwrap() == "up");
        eventually("none is left on the replica", || is_empty(&self.replica));
        for morsel in &mut self.morsels {
            assert_eq!(morsel.process.exit_status(), None);
        }
    }
}
