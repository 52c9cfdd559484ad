//! Sends a value's chunks to Redis as they arrive, ahead of the commit.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::{Entry, Keeper, Store};
use crate::format::{Id, Manifest, Namespace};
use crate::resp::{Wire, frame};
use crate::upstream::{Lane, Lanes, Link, Replies};

/// About how much goes to Redis at once. More would keep small commands waiting for the thread, or for a core.
const WINDOW: usize = 128 * 1024;
const MOST_CHUNKS_A_WINDOW: usize = 500;
/// Enough to keep a Redis busy that is a millisecond away.
const WINDOWS_IN_FLIGHT: usize = 6;
/// Chunks are entered in the ledger at least this many at a time.
const CHUNKS_AN_ENTRY: usize = 32;

/// Dropping an upload that was not committed frees its chunks.
pub struct Upload {
    pub manifest: Manifest,
    pub owner: Bytes,
    pub lanes: Rc<Lanes>,
    store: Rc<Store>,
    link: Rc<Link>,
    sent: usize,
    /// How many chunks the ledger knows of.
    entered: usize,
    replies: Replies,
    /// The number of replies that each unanswered window has.
    in_flight: VecDeque<usize>,
    failure: Option<Bytes>,
    /// Something removed chunks or their record.
    broken: bool,
    _lease: Keeper,
}

impl Upload {
    pub fn begin(store: &Rc<Store>, lanes: Rc<Lanes>, owner: Bytes, length: usize) -> Self {
        Self::of(store, lanes, owner.clone(), store.new_manifest(&owner, length))
    }

    /// For a manifest that has been made already.
    pub fn of(store: &Rc<Store>, lanes: Rc<Lanes>, owner: Bytes, manifest: Manifest) -> Self {
        Self {
            _lease: Keeper::start(store.clone(), lanes.clone(), manifest.tag, manifest.id, "abandon"),
            link: lanes.shared(Lane::Bulk),
            store: store.clone(),
            manifest,
            owner,
            lanes,
            sent: 0,
            entered: 0,
            replies: Replies::default(),
            in_flight: VecDeque::new(),
            failure: None,
            broken: false,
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
        if self.failure.is_some() || self.broken {
            return;
        }
        let (store, manifest) = (&self.store, &self.manifest);
        let end = self.sent.div_ceil(manifest.stride);
        let known = self.entered;
        if end > known {
            self.entered = end.max(known + CHUNKS_AN_ENTRY).min(manifest.chunks());
        }
        let replies = usize::from(end > known) + end - first;
        self.link.request_more(&self.replies, replies, |wire| {
            if end > known {
                let bytes = manifest.length.min(self.entered * manifest.stride);
                let (id, [from, to, bytes]) =
                    (manifest.id.to_string(), [known, self.entered, bytes].map(|it| it.to_string()));
                let args = [id.as_bytes(), &self.owner, from.as_bytes(), to.as_bytes(), bytes.as_bytes()];
                store.write_call(wire, manifest.tag.at(self.lanes.identity.db), Entry::Function("stage"), &args);
            }
            fill_chunks(wire, &store.namespace, manifest, first, window);
        });
        self.in_flight.push_back(replies);
        self.await_windows(WINDOWS_IN_FLIGHT - 1).await;
    }

    /// Waits until Redis has every chunk, or returns its error.
    pub async fn finish(&mut self) -> Result<(), Bytes> {
        self.await_windows(0).await;
        if std::mem::take(&mut self.broken) {
            // A chunk may be there and blank. A commit knows what to answer for an id that was never staged.
            self.manifest.id = Id(rand::random());
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    async fn await_windows(&mut self, leaving: usize) {
        let count: usize = self.in_flight.drain(..self.in_flight.len().saturating_sub(leaving)).sum();
        for _ in 0..count {
            match self.replies.checked().await {
                Ok(reply) => self.broken |= frame::is_nil(&reply),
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
        if frame::is_error(&reply) { Err(reply) } else { Ok(()) }
    }
}

/// One `SET` for each chunk in `bytes`, from chunk number `first`. With `XX`, it fills only a chunk that a script has
/// entered in the ledger.
pub fn fill_chunks(wire: &mut Wire, namespace: &Namespace, manifest: &Manifest, first: usize, mut bytes: Bytes) {
    let mut keys = namespace.chunks(manifest.tag, manifest.id);
    for index in first..first + bytes.len().div_ceil(manifest.stride) {
        wire.put(b"*5\r\n$3\r\nSET\r\n");
        wire.bulk(keys.at(index));
        wire.shared_bulk(bytes.split_to(manifest.stride.min(bytes.len())));
        wire.put(b"$2\r\nXX\r\n$7\r\nKEEPTTL\r\n");
    }
}
