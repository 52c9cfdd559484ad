//! Bytes from a client.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use tokio_util::io::poll_read_buf;

use crate::net::Reader;

const SMALLEST_READ: usize = 2 * 1024;
const LARGEST_READ: usize = 64 * 1024;
/// Room past a large argument, for the small ones that usually end its request.
const SLACK: usize = 512;

pub(super) struct Input {
    pub buffer: BytesMut,
    /// The client has closed its side.
    pub ended: bool,
    /// Bytes have arrived that the scanner has not seen.
    pub fresh: bool,
    reader: Reader,
    /// The last read stopped short of what has arrived, so the socket will wake no one.
    capped: bool,
    /// How much of the buffer the request that is arriving is known to need.
    wanted: usize,
    read_size: usize,
}

impl Input {
    pub fn new(reader: Reader) -> Self {
        Self {
            buffer: BytesMut::new(),
            ended: false,
            fresh: false,
            reader,
            capped: false,
            wanted: 0,
            read_size: SMALLEST_READ,
        }
    }

    /// The next read makes room, once the limits have been checked: a large argument then arrives in one piece.
    pub fn want(&mut self, length: usize) {
        self.wanted = length;
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Bytes {
        let bytes = self.buffer.split_to(length).freeze();
        self.wanted = 0;
        if length > LARGEST_READ && self.buffer.len() <= SLACK {
            // What is left of a large buffer would keep all of it alive.
            self.buffer = BytesMut::from(&self.buffer[..]);
            // The next request may be large too, and what is read before its length is known has to be moved.
            self.read_size = SMALLEST_READ;
        }
        bytes
    }

    /// The bytes that have arrived, or for which room has been made.
    #[inline]
    pub fn claimed(&self) -> usize {
        self.buffer.len().max(self.wanted)
    }

    /// Whether reading has stopped for lack of demand.
    #[inline]
    fn is_full(&self) -> bool {
        self.buffer.len() >= if self.wanted > 0 { self.wanted } else { self.read_size }
    }

    /// Reads what has arrived, until it is full; with `regardless`, a little more. Returns whether there is news.
    #[inline]
    pub fn fill(&mut self, cx: &mut Context<'_>, mut regardless: bool) -> bool {
        let before = (self.buffer.len(), self.ended);
        self.capped = true;
        while !self.ended && (std::mem::take(&mut regardless) || !self.is_full()) {
            let room = self.buffer.capacity() - self.buffer.len();
            if self.wanted > self.buffer.capacity() {
                self.buffer.reserve(self.wanted + SLACK - self.buffer.len());
            } else if self.buffer.len() >= self.wanted && room < self.read_size / 2 {
                self.buffer.reserve(self.read_size);
            }
            match poll_read_buf(Pin::new(&mut self.reader), cx, &mut self.buffer) {
                Poll::Ready(Ok(count @ 1..)) if count >= self.read_size && self.wanted == 0 => {
                    self.read_size = (self.read_size * 2).min(LARGEST_READ);
                    // The scanner may find the length of a large argument, whose rest then takes one read.
                    break;
                }
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(_) => self.ended = true,
                Poll::Pending => {
                    self.capped = false;
                    break;
                }
            }
        }
        let news = before != (self.buffer.len(), self.ended);
        self.fresh |= news;
        news
    }

    /// The scanner has seen everything, so more must be read however much is there. Returns whether to read now.
    pub fn starve(&mut self) -> bool {
        if self.is_full() {
            self.want(self.buffer.len() + LARGEST_READ);
        }
        self.capped
    }

    /// Between requests, gives back a buffer that a burst has made large.
    #[inline]
    pub fn shrink(&mut self) {
        if self.buffer.is_empty() && self.buffer.try_reclaim(4 * LARGEST_READ) {
            self.buffer = BytesMut::new();
        }
    }
}
