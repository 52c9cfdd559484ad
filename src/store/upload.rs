//! Sends a value's chunks to Redis as they arrive, ahead of the commit.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;

use super::distance::Headroom;
use super::haul::Haul;
use super::{Entry, Keeper, Store};
use crate::format::{Id, MOST_PARTS, Manifest, Namespace, Tag};
use crate::resp::{Wire, frame};
use crate::upstream::{Lane, Lanes, Link, Replies};

/// About how much goes to Redis at once. A near Redis stores one window while the next is read from the client; larger
/// windows, or more of them, would delay small commands.
const WINDOW: usize = 256 * 1024;
const MOST_CHUNKS_A_WINDOW: usize = 500;
/// Chunks are entered in the ledger at least this many at a time.
const CHUNKS_AN_ENTRY: usize = 32;

/// Dropping an upload that was not committed frees its chunks.
pub struct Upload {
    pub manifest: Manifest,
    pub owner: Bytes,
    pub lanes: Rc<Lanes>,
    store: Rc<Store>,
    link: Rc<Link>,
    /// Takes the link's place, until it has finished.
    haul: Option<Haul>,
    sent: usize,
    /// How many chunks the ledger knows of.
    entered: usize,
    replies: Replies,
    /// The number of replies that each unanswered window has.
    in_flight: VecDeque<usize>,
    /// Those to scripts that were sent since the last window.
    entries_in_flight: usize,
    failure: Option<Bytes>,
    /// Something removed chunks or their record.
    broken: bool,
    is_confirmed: bool,
    /// Until it has finished.
    headroom: Option<Headroom>,
    _lease: Keeper,
}

impl Upload {
    pub fn begin(store: &Rc<Store>, lanes: Rc<Lanes>, owner: Bytes, length: usize) -> Self {
        Self::of(store, lanes, owner.clone(), store.sealed_manifest(&owner, length, true))
    }

    /// For a manifest that has been made already.
    pub fn of(store: &Rc<Store>, lanes: Rc<Lanes>, owner: Bytes, manifest: Manifest) -> Self {
        Self {
            _lease: Keeper::start(store.clone(), lanes.clone(), manifest.tag, manifest.id, "abandon"),
            link: lanes.shared(Lane::Bulk),
            haul: None,
            headroom: Some(store.distance.headroom()),
            store: store.clone(),
            manifest,
            owner,
            lanes,
            sent: 0,
            entered: 0,
            replies: Replies::default(),
            in_flight: VecDeque::new(),
            entries_in_flight: 0,
            failure: None,
            broken: false,
            is_confirmed: false,
        }
    }

    /// Before the first push, for a user who may run a transaction. It must then get all its bytes, or be dropped.
    pub async fn haul_if_short(&mut self) {
        if let Some(haul) = Haul::begin(&self.store, &self.lanes, &self.manifest).await {
            (self.haul, self.entered) = (Some(haul), self.manifest.chunks());
        }
    }

    /// How many bytes the next [`push`](Self::push) takes; none at the end.
    pub fn wanted(&self) -> usize {
        let Manifest { length, stride, .. } = self.manifest;
        ((WINDOW / stride).clamp(1, MOST_CHUNKS_A_WINDOW) * stride).min(length - self.sent)
    }

    /// After a failure, this only counts the bytes, so that the client's request can be read to its end.
    pub async fn push(&mut self, window: Bytes) {
        let first = self.sent / self.manifest.stride;
        self.sent += window.len();
        self.store.chores.last_upload.set(Some(Instant::now()));
        if self.failure.is_none() && !self.broken {
            self.enter(self.sent.div_ceil(self.manifest.stride)).await;
        }
        if self.failure.is_some() || self.broken {
            return;
        }
        let (store, manifest, mut count) = (&self.store, &self.manifest, 1);
        if let Some(haul) = &self.haul {
            haul.loan.request_more(&self.replies, count, |wire| store.write_mset(wire, manifest, first, &window));
        } else {
            let chunks = store.chunks_of(manifest, window).await;
            count = chunks.len();
            let fill = |wire: &mut Wire| fill_chunks(wire, &store.namespace, manifest, first, chunks);
            self.link.request_more(&self.replies, count, fill);
        }
        self.in_flight.push_back(count + std::mem::take(&mut self.entries_in_flight));
        self.await_windows(1 + self.headroom.as_ref().map_or(0, |headroom| headroom.bytes / WINDOW)).await;
    }

    /// Has the ledger make room for at least so many chunks.
    async fn enter(&mut self, chunks: usize) {
        let (known, manifest) = (self.entered, self.manifest);
        if chunks <= known {
            return;
        }
        if manifest.seal.spread {
            return self.enter_parts().await;
        }
        self.entered = chunks.max(known + CHUNKS_AN_ENTRY).min(manifest.chunks());
        let bytes = manifest.length.min(self.entered * manifest.stride);
        self.send_entry(manifest.tag, "stage", &self.owner.clone(), &[known, self.entered, bytes]);
    }

    async fn enter_parts(&mut self) {
        let (manifest, chunks) = (self.manifest, self.manifest.chunks());
        self.entered = chunks;
        self.send_entry(manifest.tag, "stage_spread", &self.owner.clone(), &[manifest.length, manifest.parts()]);
        self.in_flight.push_back(std::mem::take(&mut self.entries_in_flight));
        self.await_windows(0).await;
        if self.failure.is_some() {
            return;
        }
        for part in 0..manifest.parts() {
            let count = (chunks - part).div_ceil(MOST_PARTS);
            let sizes = [count, count * manifest.stride];
            self.send_entry(manifest.tag.of_part(part), "stage_part", manifest.tag.as_bytes(), &sizes);
        }
    }

    /// The function takes the id, a name and the numbers.
    fn send_entry(&mut self, tag: Tag, function: &'static str, name: &[u8], numbers: &[usize]) {
        let numbers = numbers.iter().map(|number| number.to_string().into_bytes());
        let args: Vec<Vec<u8>> =
            [self.manifest.id.to_string().into(), name.into()].into_iter().chain(numbers).collect();
        let (place, entry) = (tag.at(self.lanes.identity.db), Entry::Function(function));
        self.link.request_more(&self.replies, 1, |wire| self.store.write_call(wire, place, entry, &args));
        self.entries_in_flight += 1;
    }

    /// Waits until Redis has every chunk, or returns its error.
    pub async fn finish(&mut self) -> Result<(), Bytes> {
        if let Some(haul) = self.haul.take() {
            self.end_haul(haul).await;
        }
        self.await_windows(0).await;
        self.headroom = None;
        let may_be_whole = self.failure.is_none() && !self.broken;
        if may_be_whole && self.store.cluster().is_some() && !std::mem::replace(&mut self.is_confirmed, true) {
            self.confirm().await;
        }
        if std::mem::take(&mut self.broken) {
            // A chunk may be there and blank. A commit knows what to answer for an id that was never staged.
            self.manifest.id = Id(rand::random());
            self.is_confirmed = true;
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    async fn end_haul(&mut self, haul: Haul) {
        if self.failure.is_none() {
            let ending = haul.ending(&self.store, &self.manifest, &self.owner);
            haul.loan.request_more(&self.replies, ending.requests, |wire| wire.append(ending.wire));
            self.in_flight.push_back(ending.requests);
            self.await_windows(0).await;
        }
        // After a failure its link closes, so no reply is due any more.
        self.in_flight.clear();
        haul.end(&self.store, self.failure.is_none());
    }

    /// A link to a cluster outlives a failover, which may have lost chunks from the middle and left them blank.
    async fn confirm(&mut self) {
        if self.manifest.seal.spread {
            self.store.await_replicas().await;
        }
        let (mut keys, chunks) = (self.store.namespace.stored_chunks(&self.manifest), self.manifest.chunks());
        for batch in
            (0..chunks).step_by(MOST_CHUNKS_A_WINDOW).map(|first| first..chunks.min(first + MOST_CHUNKS_A_WINDOW))
        {
            self.in_flight.push_back(batch.len());
            self.link.request_more(&self.replies, batch.len(), |wire| {
                batch.for_each(|index| wire.command(&[b"STRLEN", keys.at(index)]));
            });
            self.await_windows(0).await;
        }
    }

    async fn await_windows(&mut self, leaving: usize) {
        let count: usize = self.in_flight.drain(..self.in_flight.len().saturating_sub(leaving)).sum();
        for _ in 0..count {
            match frame::checked_all(self.replies.next().await) {
                Ok(reply) => self.broken |= frame::is_nil(&reply) || frame::integer(&reply) == Some(0),
                Err(error) => _ = self.failure.get_or_insert(Bytes::copy_from_slice(&error)),
            }
        }
    }
}

impl Store {
    /// Fails if the commit of this upload would.
    pub async fn verify_upload(&self, lanes: &Lanes, owner: &[u8], manifest: Manifest) -> Result<(), Bytes> {
        let reply = self
            .run_in(lanes, manifest.tag, Entry::Function("verify"), &[&manifest.encode(&self.namespace), owner])
            .await;
        frame::checked(reply).map(drop)
    }
}

/// One `SET` for each chunk, from number `first`. With `XX`, it fills only a chunk that a script has entered in the
/// ledger.
pub fn fill_chunks(wire: &mut Wire, namespace: &Namespace, manifest: &Manifest, first: usize, chunks: Vec<Bytes>) {
    let mut keys = namespace.stored_chunks(manifest);
    for (index, chunk) in (first..).zip(chunks) {
        wire.put(b"*5\r\n$3\r\nSET\r\n");
        wire.bulk(keys.at(index));
        wire.shared_bulk(chunk);
        wire.put(b"$2\r\nXX\r\n$7\r\nKEEPTTL\r\n");
    }
}
