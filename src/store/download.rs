//! Reads a chunked value, or a range of one, a window at a time.

use std::ops::Range;
use std::rc::Rc;

use bytes::{Buf, Bytes};

use super::distance::Headroom;
use super::{Keeper, ONE_FLIGHT, Store};
use crate::format::{ChunkKeys, Codec, Manifest};
use crate::resp::{Wire, frame};
use crate::upstream::{Lane, Lanes, Link, Piece, Replies};

/// How far a download asks ahead, if it streams for long enough to delay others.
const STREAM_WINDOW: usize = 512 * 1024;
const MOST_CHUNKS_AHEAD: usize = 2000;

pub const DAMAGED: &str = "ERR morsel: this value is damaged: a chunk is missing, and Redis cannot have evicted it";
const GARBLED: &str = "ERR morsel: this value is damaged: a chunk cannot be expanded";

/// Bytes of a value as it was when its manifest was read. Chunks never change, so they can be fetched later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub manifest: Manifest,
    pub range: Range<usize>,
    /// Of a command that answers for a missing key with an empty string.
    pub is_range: bool,
}

#[derive(Debug)]
pub enum Miss {
    Chunk,
    /// With Redis's error.
    Refused(Bytes),
}

impl Snapshot {
    pub fn whole(manifest: Manifest) -> Self {
        Self { range: 0..manifest.length, manifest, is_range: false }
    }

    fn chunks(&self) -> Range<usize> {
        self.range.start / self.manifest.stride..self.range.end.div_ceil(self.manifest.stride)
    }

    /// The part of a chunk that it covers.
    fn span_in(&self, index: usize) -> Range<usize> {
        let offset = index * self.manifest.stride;
        self.range.start.saturating_sub(offset)..(self.range.end - offset).min(self.manifest.stride)
    }

    /// The codec of a chunk of this stored size, if it is compressed. A later APPEND may have made a plain one longer.
    fn codec_of(&self, index: usize, size: usize) -> Option<Codec> {
        self.manifest.seal.codec.filter(|_| (1..self.manifest.chunk_length(index)).contains(&size))
    }

    /// Its bytes, out of all the value's chunks as they were stored.
    pub fn cut_from(&self, stored: &[Bytes]) -> Option<Wire> {
        let mut bytes = Wire::default();
        for index in self.chunks() {
            let (chunk, span) = (stored.get(index)?, self.span_in(index));
            let plain = match self.codec_of(index, chunk.len()) {
                Some(codec) => codec.expand(chunk, self.manifest.chunk_length(index))?,
                None => chunk.clone(),
            };
            bytes.share(plain.slice_ref(plain.get(span)?));
        }
        Some(bytes)
    }
}

pub struct Download {
    pub snapshot: Snapshot,
    store: Rc<Store>,
    lanes: Rc<Lanes>,
    link: Option<Rc<Link>>,
    replies: Replies,
    /// Chunks that have been asked for and not yet taken.
    asked: Range<usize>,
    lease: Option<Rc<Keeper>>,
    headroom: Option<Headroom>,
    /// A spread value is looked for in its parts until a chunk is missing there: it may have been gathered.
    in_parts: bool,
}

impl Download {
    /// Chunks are read through `lanes`, with the reader's own rights.
    pub fn new(store: &Rc<Store>, lanes: &Rc<Lanes>, snapshot: Snapshot) -> Self {
        let (first, replies) = (snapshot.chunks().start, Replies::default());
        Self {
            in_parts: snapshot.manifest.seal.spread,
            snapshot,
            store: store.clone(),
            lanes: lanes.clone(),
            link: None,
            replies,
            asked: first..first,
            lease: None,
            headroom: None,
        }
    }

    /// Asks for as much as the window allows, without waiting.
    pub fn ask_ahead(&mut self) {
        let window = if self.snapshot.range.len() <= ONE_FLIGHT { ONE_FLIGHT } else { STREAM_WINDOW + self.headroom() };
        let window = window.div_ceil(self.snapshot.manifest.stride).min(MOST_CHUNKS_AHEAD);
        let wanted = self.asked.end..self.snapshot.chunks().end.min(self.asked.start + window);
        if wanted.is_empty() || self.asked.len() > window / 2 {
            return;
        }
        self.asked.end = wanted.end;
        let mut keys = self.keys();
        let link = self.link.get_or_insert_with(|| self.lanes.shared(Lane::Bulk));
        link.request_more(&self.replies, wanted.len(), |wire| {
            wanted.for_each(|index| wire.command(&[b"GET", keys.at(index)]));
        });
    }

    fn headroom(&mut self) -> usize {
        self.headroom.get_or_insert_with(|| self.store.distance.headroom()).bytes
    }

    fn keys(&self) -> ChunkKeys {
        let (namespace, manifest) = (&self.store.namespace, &self.snapshot.manifest);
        if self.in_parts { namespace.stored_chunks(manifest) } else { namespace.chunks(manifest.tag, manifest.id) }
    }

    pub fn has_begun(&self) -> bool {
        self.link.is_some()
    }

    /// Adds the next chunk's bytes to `out`. Returns false at the end.
    pub async fn read_chunk(&mut self, out: &mut Wire) -> Result<bool, Miss> {
        loop {
            self.ask_ahead();
            let Some(index) = self.asked.next() else { return Ok(false) };
            match self.take_chunk(index, out).await {
                Err(Miss::Chunk) if self.in_parts => {
                    (self.in_parts, self.asked, self.replies) = (false, index..index, Replies::default());
                }
                outcome => return outcome.map(|()| true),
            }
        }
    }

    async fn take_chunk(&self, index: usize, out: &mut Wire) -> Result<(), Miss> {
        let (span, first) = (self.snapshot.span_in(index), self.next_piece().await?);
        if frame::is_error(&first.bytes) {
            return Err(Miss::Refused(first.bytes));
        }
        let (size, payload) = frame::header(&first.bytes).ok_or(Miss::Chunk)?;
        let (size, start) = (usize::try_from(size).map_err(|_| Miss::Chunk)?, first.bytes.len() - payload.len());
        let Some(codec) = self.snapshot.codec_of(index, size) else {
            let span = (size >= span.end).then_some(start + span.start..start + span.end).ok_or(Miss::Chunk)?;
            return self.pass_on(first, span, out).await;
        };
        let mut packed = Wire::default();
        self.pass_on(first, start..start + size, &mut packed).await?;
        let plain = self.store.expand(codec, packed.into_bytes(), self.snapshot.manifest.chunk_length(index)).await;
        out.share(plain.ok_or_else(|| Miss::Refused(frame::error(GARBLED)))?.slice(span));
        Ok(())
    }

    async fn next_piece(&self) -> Result<Piece, Miss> {
        self.replies.piece().await.map_err(|failure| Miss::Refused(failure.reply()))
    }

    /// Adds these bytes of the reply that starts with `piece` to `out`, and drops the rest.
    async fn pass_on(&self, mut piece: Piece, span: Range<usize>, out: &mut Wire) -> Result<(), Miss> {
        let (mut skip, mut take) = (span.start, span.len());
        loop {
            let skipped = skip.min(piece.bytes.len());
            piece.bytes.advance(skipped);
            piece.bytes.truncate(take);
            (skip, take) = (skip - skipped, take - piece.bytes.len());
            out.share(piece.bytes);
            if piece.ends_reply {
                return Ok(());
            }
            piece = self.next_piece().await?;
        }
    }

    pub async fn read_all(&mut self, out: &mut Wire) -> Result<(), Miss> {
        while self.read_chunk(out).await? {}
        Ok(())
    }

    /// Keeps the chunks from being freed until this is dropped, and checks that they are there.
    pub async fn lease(&mut self) -> Result<(), Miss> {
        self.lease = self.store.lease(&self.lanes, self.snapshot.manifest).await?;
        match self.touch().await {
            Err(Miss::Chunk) if std::mem::take(&mut self.in_parts) => self.touch().await,
            outcome => outcome,
        }
    }

    async fn touch(&self) -> Result<(), Miss> {
        let (chunks, link) = (self.snapshot.chunks(), self.lanes.shared(Lane::Bulk));
        let mut keys = self.keys();
        for first in chunks.clone().step_by(MOST_CHUNKS_AHEAD) {
            let batch = first..chunks.end.min(first + MOST_CHUNKS_AHEAD);
            let found = link.request(1, |wire| {
                wire.header(b'*', 1 + batch.len());
                // Unlike EXISTS, it keeps a full cache from evicting them first.
                wire.bulk(b"TOUCH");
                batch.clone().for_each(|index| wire.bulk(keys.at(index)));
            });
            if frame::integer(&found.checked().await.map_err(Miss::Refused)?) != Some(batch.len() as i64) {
                return Err(Miss::Chunk);
            }
        }
        Ok(())
    }
}
