//! Before a cluster, morsel shows itself as its only node.

use std::net::SocketAddr;

use bytes::Bytes;

use super::{Requests, Taken};
use crate::command::Args;
use crate::format::SLOTS;
use crate::plan::Plan;
use crate::proxy::expect::Reading;
use crate::resp::{Protocol, Wire, frame};
use crate::store::Script;

const FOR_A_NODE: &str = "ERR morsel: send this CLUSTER command to a node itself";

impl Requests<'_> {
    pub(super) fn concerns_cluster(&self, request: &Taken) -> bool {
        matches!(request.command.name, "cluster" | "asking" | "readonly" | "readwrite")
            && self.store.cluster().is_some()
            && request.command.accepts(request.args.len())
            && !self.session.only_listens()
    }

    /// No answer names a node, since a client that went there would read manifests.
    pub(super) async fn as_only_node(&mut self, request: Taken) {
        let args = &request.args;
        let reply = match request.command.name {
            "cluster" if args.is(1, "keyslot") || args.is(1, "help") => return self.pass(request, Plan::Forward).await,
            "cluster" => describe(args, self.reached_at, self.session.protocol()),
            _ => Some(frame::OK.into()),
        };
        let Some(reply) = reply else { return self.refuse(frame::error(FOR_A_NODE)).await };
        // Redis still judges whether the user may ask. Only CLUSTER is harmless on a shared link.
        self.route_for(0).await;
        let asked = if request.command.name == "cluster" { request.raw } else { Wire::of(&[b"PING"]).into_bytes() };
        self.send(Reading::UnlessError(Box::new(reply)).into(), 1, |wire| wire.share(asked));
    }
}

/// The answer of a cluster whose one node is at the address by which the client came.
fn describe(args: &[Bytes], address: Option<SocketAddr>, protocol: Protocol) -> Option<Bytes> {
    let (host, port) = address.map_or((String::new(), 0), |it| (it.ip().to_canonical().to_string(), it.port()));
    let (id, last) = (Script::sha_of(format!("{host}:{port}").as_bytes()), SLOTS - 1);
    let mut wire = Wire::default();
    let map = |wire: &mut Wire, pairs: usize| match protocol {
        Protocol::Resp2 => wire.header(b'*', 2 * pairs),
        Protocol::Resp3 => wire.header(b'%', pairs),
    };
    let words = |wire: &mut Wire, words: &[&[u8]]| words.iter().for_each(|word| wire.bulk(word));
    match &args[1].to_ascii_lowercase()[..] {
        b"myid" => wire.bulk(&id),
        b"slots" => {
            wire.put(format!("*1\r\n*3\r\n:0\r\n:{last}\r\n*3\r\n").as_bytes());
            wire.bulk(host.as_bytes());
            wire.header(b':', port);
            wire.bulk(&id);
        }
        b"shards" => {
            wire.header(b'*', 1);
            map(&mut wire, 2);
            wire.put(format!("$5\r\nslots\r\n*2\r\n:0\r\n:{last}\r\n$5\r\nnodes\r\n*1\r\n").as_bytes());
            map(&mut wire, 7);
            words(&mut wire, &[b"id", &id, b"port"]);
            wire.header(b':', port);
            words(&mut wire, &[b"ip", host.as_bytes(), b"endpoint", host.as_bytes(), b"role", b"master"]);
            wire.bulk(b"replication-offset");
            wire.header(b':', 0);
            words(&mut wire, &[b"health", b"online"]);
        }
        b"nodes" => {
            let line = format!("{} {host}:{port}@0 myself,master - 0 0 1 connected 0-{last}\n", id.escape_ascii());
            wire.bulk(line.as_bytes());
        }
        b"info" => {
            let slots = format!("cluster_slots_assigned:{SLOTS}\r\ncluster_slots_ok:{SLOTS}\r\n");
            let rest = "cluster_slots_pfail:0\r\ncluster_slots_fail:0\r\ncluster_known_nodes:1\r\ncluster_size:1\r\n";
            wire.bulk(format!("cluster_state:ok\r\n{slots}{rest}").as_bytes());
        }
        _ => return None,
    }
    Some(wire.into_bytes())
}
