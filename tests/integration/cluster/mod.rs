//! morsel before a real Redis Cluster. The keys `b`, `c` and `a` are on the first, second and third shard.

mod changes;
mod commands;
mod connections;
mod tools;

use crate::support::*;

/// Fields drop in order, so morsel never sees its cluster go.
struct Sharded {
    morsel: Morsel,
    cluster: Cluster,
}

impl Sharded {
    fn start() -> Self {
        let cluster = Cluster::start();
        Self { morsel: cluster.morsel().start(), cluster }
    }
}
