//! Which ledger a key belongs to. A single server has one in each database; a cluster has
//! one in each slot that holds a chunked value.

use std::rc::Rc;
use std::time::Duration;

use super::Store;
use crate::command::{Args, Command};
use crate::format::{Tag, slot_of};
use crate::resp::Wire;
use crate::upstream::Cluster;

/// A replica that is later than this would lose native writes too.
const REPLICATION: Duration = Duration::from_secs(2);

impl Store {
    #[inline]
    pub fn cluster(&self) -> Option<&Rc<Cluster>> {
        self.pool.cluster()
    }

    /// From now on, the upstream is taken for a node of a cluster.
    pub fn enter_cluster(&self) {
        self.pool.enter_cluster(self.own_login());
    }

    #[inline]
    pub fn tag_of(&self, key: &[u8]) -> Tag {
        if self.cluster().is_some() { Tag::of_slot(slot_of(key)) } else { Tag::HOME }
    }

    /// That of the command's first key.
    pub fn tag_for(&self, command: &Command, args: &impl Args) -> Tag {
        command.keys.positions(args).next().map_or(Tag::HOME, |at| self.tag_of(args.at(at)))
    }

    pub fn tags_of_primaries(&self) -> Vec<Tag> {
        let Some(map) = self.cluster().and_then(|cluster| cluster.known_map()) else { return vec![Tag::HOME] };
        map.shards().iter().flat_map(|(_, slots)| tags_among(slots)).collect()
    }

    /// Writes that leave nothing behind, for every primary, and their number.
    pub fn marks(&self) -> (Wire, usize) {
        self.marks_in(self.tags_of_primaries())
    }

    fn marks_in(&self, tags: impl IntoIterator<Item = Tag>) -> (Wire, usize) {
        let (mut wire, mut count) = (Wire::default(), 0);
        for marker in tags.into_iter().map(|tag| self.namespace.marker(tag)) {
            wire.command(&[b"SET", marker.as_bytes(), b""]);
            wire.command(&[b"UNLINK", marker.as_bytes()]);
            count += 2;
        }
        (wire, count)
    }

    /// Until a replica of each of a cluster's primaries has all that was written so far, if it soon does.
    pub(super) async fn await_replicas(&self) {
        if let Some(cluster) = self.cluster() {
            cluster.await_replicas(REPLICATION, |slots| self.marks_in(tags_among(slots))).await;
        }
    }

    /// How many keys [`write_guard`](Self::write_guard) writes.
    #[inline]
    pub fn guards(&self) -> usize {
        self.cluster().is_some().into()
    }

    /// A script's last key in a cluster. It never exists, so Redis runs the script only on the slot's owner, and not
    /// while the slot is moving, when a value's keys are on two nodes.
    #[inline]
    pub fn write_guard(&self, wire: &mut Wire, tag: Tag) {
        if self.cluster().is_some() {
            wire.bulk(self.namespace.key(tag, "absent").as_bytes());
        }
    }
}

/// Two tags of a primary, so that one is left while a slot moves.
fn tags_among(slots: &[u16]) -> impl Iterator<Item = Tag> {
    slots.first().into_iter().chain(slots.last()).copied().map(Tag::of_slot)
}
