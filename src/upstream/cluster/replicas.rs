//! Waits until what the primaries have written has reached a replica of each.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::Cluster;
use crate::resp::{Wire, frame};

impl Cluster {
    /// `mark` gives writes for a primary that has these slots, and their number: WAIT covers only its own link's.
    /// A primary without a replica is not waited for, and none for longer than `patience`.
    pub async fn await_replicas(&self, patience: Duration, mark: impl Fn(&[u16]) -> (Wire, usize)) {
        let Some(map) = self.known_map() else { return };
        let (shards, milliseconds) = (map.shards(), patience.as_millis().to_string());
        let confirm = async |(node, (_, slots)): (_, &(_, Vec<u16>))| {
            let lanes = self.own.borrow().at(node);
            let link = lanes.borrow();
            // The map lacks a replica that has been sent nothing yet.
            if frame::contains(&link.call(&[b"INFO", b"replication"]).await, b"state=online") {
                let (mut wire, count) = mark(slots);
                wire.command(&[b"WAIT", b"1", milliseconds.as_bytes()]);
                link.request(count + 1, |out| out.append(wire)).last_of(count + 1).await;
            }
            lanes.give_back(link);
        };
        _ = timeout(patience, join_all(map.primaries.iter().zip(&shards).map(confirm))).await;
    }
}
