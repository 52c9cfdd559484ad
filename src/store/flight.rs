//! Stores a mid-size value with plain commands: a script that kept the ledger would cost Redis as much as all the rest.
//!
//! The value is entered as live whatever becomes of the client's command: if its owner does not take it, or once it has
//! been replaced, the janitor's one rule retires it.

use bytes::Bytes;

use super::{Entry, Eviction, Fitness, Store};
use crate::format::{FAR_OFF, FIRST_LOOK, Manifest, live_record};
use crate::resp::Wire;

/// Requests for a transaction.
#[derive(Default)]
pub struct Flight {
    /// So many that enter the value and write its chunks.
    pub wire: Wire,
    pub requests: usize,
    /// One that runs the client's command, and answers as `commit_flown` does.
    pub ending: Wire,
}

impl Store {
    /// `None` if it takes the full commit. `args` are the client's, with the manifest in the value's place, and `expires`
    /// says whether they give the key a TTL.
    pub fn flight(&self, args: &[Bytes], manifest: &Manifest, value: &Bytes, expires: bool) -> Option<Flight> {
        let is_usual = !(expires && self.health.get().eviction == Eviction::ByTtl);
        let (now, mut flight) = (self.time_for_flight(manifest).filter(|_| is_usual)?, Flight::default());
        let record = live_record(manifest, &args[1], now, if expires { FAR_OFF } else { 0 });
        self.enter(&mut flight, manifest, &record, now, expires);
        flight.requests += 1;
        self.write_mset(&mut flight.wire, manifest, 0, value);
        let mut keys = self.namespace.stored_chunks(manifest);
        if expires {
            let deadline = FAR_OFF.to_string();
            (0..manifest.chunks()).for_each(|index| flight.add(&[b"PEXPIREAT", keys.at(index), deadline.as_bytes()]));
        }
        let ending = &mut flight.ending;
        self.script(Entry::Bare("commit_flown")).write_head(ending, true, false, 3 + args.len());
        ending.number(2);
        [&args[1], keys.at(0)].into_iter().chain(args.iter().map(|arg| &arg[..])).for_each(|it| ending.bulk(it));
        Some(flight)
    }

    /// About Redis's time, if plain commands may store this value.
    pub(super) fn time_for_flight(&self, manifest: &Manifest) -> Option<i64> {
        // In a cluster, only a script can keep out of a slot that is moving.
        let is_usual = self.health.get().fitness == Fitness::Fit && self.cluster().is_none() && !manifest.seal.is_set();
        self.epochs.redis_time().filter(|_| is_usual)
    }

    /// Adds the requests that enter a value in the ledger.
    pub(super) fn enter(&self, flight: &mut Flight, manifest: &Manifest, record: &[u8], now: i64, expires: bool) {
        let (id, due, chunks) =
            (manifest.id.to_string(), (now + FIRST_LOOK).to_string(), manifest.chunks().to_string());
        let (shard, key) = (&id[..3], |name: &str, shard: &str| [self.namespace.base(), name, shard].concat());
        flight.add(&[b"HSET", key("l:", shard).as_bytes(), id.as_bytes(), record]);
        flight.add(&[b"ZADD", key("d:", shard).as_bytes(), due.as_bytes(), id.as_bytes()]);
        flight.add(&[b"ZADD", key("due", "").as_bytes(), b"LT", due.as_bytes(), shard.as_bytes()]);
        for total in ["chunks"].into_iter().chain(expires.then_some("expiring")) {
            flight.add(&[b"HINCRBY", key("totals", "").as_bytes(), total.as_bytes(), chunks.as_bytes()]);
        }
    }

    /// Writes `bytes`, which start with chunk number `first`. It is one command, or Redis would answer after each chunk.
    pub(super) fn write_mset(&self, wire: &mut Wire, manifest: &Manifest, first: usize, bytes: &Bytes) {
        let (mut keys, chunks) = (self.namespace.stored_chunks(manifest), bytes.chunks(manifest.stride));
        wire.header(b'*', 1 + 2 * chunks.len());
        wire.bulk(b"MSET");
        for (index, chunk) in (first..).zip(chunks) {
            wire.bulk(keys.at(index));
            wire.shared_bulk(bytes.slice_ref(chunk));
        }
    }
}

impl Flight {
    pub(super) fn add(&mut self, request: &[&[u8]]) {
        self.wire.command(request);
        self.requests += 1;
    }
}
