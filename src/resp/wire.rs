//! Bytes on their way out.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};

/// Below this, copying is cheaper than one more entry in a vectored write.
const SHARE_FROM: usize = 4096;
/// A long run of small pieces is cut here, so that growing it never moves much and sent parts are freed.
const TAIL_LIMIT: usize = 256 * 1024;
const KEPT_ROOM: usize = 32 * 1024;

/// A queue of bytes in which small pieces are copied together and large ones are shared.
#[derive(Clone, Debug, Default)]
pub struct Wire {
    sealed: VecDeque<Bytes>,
    sealed_len: usize,
    tail: BytesMut,
}

impl Wire {
    /// One command.
    pub fn of(args: &[&[u8]]) -> Self {
        let mut wire = Self::default();
        wire.command(args);
        wire
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.sealed_len + self.tail.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if self.tail.len() >= TAIL_LIMIT {
            self.seal_tail();
        }
        self.tail.extend_from_slice(bytes);
    }

    #[inline]
    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < SHARE_FROM {
            return self.put(&bytes);
        }
        self.seal_tail();
        self.sealed_len += bytes.len();
        self.sealed.push_back(bytes);
    }

    pub fn append(&mut self, other: Self) {
        other.sealed.into_iter().for_each(|piece| self.share(piece));
        self.share(other.tail.freeze());
    }

    /// A line such as `*3`, `$5` or `:1`.
    pub fn header(&mut self, kind: u8, number: impl itoa::Integer) {
        self.put(&[kind]);
        self.put(itoa::Buffer::new().format(number).as_bytes());
        self.put(b"\r\n");
    }

    pub fn bulk(&mut self, payload: &[u8]) {
        self.header(b'$', payload.len());
        self.put(payload);
        self.put(b"\r\n");
    }

    pub fn shared_bulk(&mut self, payload: Bytes) {
        self.header(b'$', payload.len());
        self.share(payload);
        self.put(b"\r\n");
    }

    pub fn number(&mut self, number: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(number).as_bytes());
    }

    pub fn command(&mut self, args: &[&[u8]]) {
        self.header(b'*', args.len());
        args.iter().for_each(|arg| self.bulk(arg));
    }

    pub fn shared_command(&mut self, args: &[Bytes]) {
        self.header(b'*', args.len());
        args.iter().for_each(|arg| self.shared_bulk(arg.clone()));
    }

    /// Everything in one piece; this copies only if there are several.
    pub fn into_bytes(mut self) -> Bytes {
        self.seal_tail();
        if self.sealed.len() > 1 {
            return self.copy_to_bytes(self.len());
        }
        self.sealed.pop_front().unwrap_or_default()
    }

    /// When empty, gives back room that a burst has left.
    #[inline]
    pub fn shrink(&mut self) {
        if self.is_empty() && self.tail.capacity() > KEPT_ROOM {
            *self = Self::default();
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.sealed_len += self.tail.len();
            self.sealed.push_back(self.tail.split().freeze());
        }
    }
}

impl From<Bytes> for Wire {
    fn from(bytes: Bytes) -> Self {
        let mut wire = Self::default();
        wire.share(bytes);
        wire
    }
}

impl Buf for Wire {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn chunk(&self) -> &[u8] {
        self.sealed.front().map_or(&self.tail, |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pieces = self.sealed.iter().map(|piece| &piece[..]).chain([&self.tail[..]]);
        let pieces = pieces.filter(|piece| !piece.is_empty());
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some(piece) = self.sealed.front_mut() {
            let taken = count.min(piece.len());
            self.sealed_len -= taken;
            count -= taken;
            if taken < piece.len() {
                return piece.advance(taken);
            }
            self.sealed.pop_front();
        }
        if count == self.tail.len() {
            return self.tail.clear();
        }
        self.tail.advance(count);
    }
}
