//! Bytes for a client, with large values that are read from Redis only as the client takes them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

use crate::net::{Writer, poll_send};
use crate::resp::Wire;
use crate::store::Source;

pub(super) struct Output {
    /// Next on the socket.
    pub ready: Wire,
    /// The socket would not take all of `ready`.
    pub stalled: bool,
    /// The client has gone, and its replies are dropped.
    pub broken: bool,
    /// Each value to stream, until the streaming takes it, and what follows it.
    streams: VecDeque<(Option<Source>, Wire)>,
    /// Bytes that follow all streams but the last.
    behind: usize,
    writer: Writer,
    flushed: bool,
}

impl Output {
    pub fn new(writer: Writer) -> Self {
        let (ready, streams) = Default::default();
        Self { ready, stalled: false, broken: false, streams, behind: 0, writer, flushed: true }
    }

    /// Where the next reply goes.
    #[inline]
    pub fn end(&mut self) -> &mut Wire {
        self.streams.back_mut().map_or(&mut self.ready, |(_, after)| after)
    }

    pub fn stream(&mut self, source: impl Into<Source>) {
        self.behind += self.streams.back().map_or(0, |(_, after)| after.len());
        self.streams.push_back((Some(source.into()), Wire::default()));
    }

    #[inline]
    pub fn streams(&self) -> usize {
        self.streams.len()
    }

    pub fn begin_stream(&mut self) -> Option<Source> {
        self.streams.front_mut()?.0.take()
    }

    pub fn end_stream(&mut self) {
        if let Some((_, after)) = self.streams.pop_front() {
            self.behind -= if self.streams.is_empty() { 0 } else { after.len() };
            self.ready.append(after);
        }
    }

    /// Bytes in memory.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.ready.len() + self.behind + self.streams.back().map_or(0, |(_, after)| after.len())
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.broken || self.ready.is_empty() && self.streams.is_empty() && self.flushed
    }

    /// Writes what the socket takes, and returns how much that was.
    #[inline]
    pub fn flush(&mut self, cx: &mut Context<'_>) -> usize {
        let before = self.ready.len();
        while !self.ready.is_empty() && !self.broken {
            self.flushed = false;
            match poll_send(&mut self.writer, cx, &mut self.ready) {
                Poll::Ready(written) => self.broken = !matches!(written, Ok(1..)),
                Poll::Pending => break,
            }
        }
        if self.broken {
            (self.ready, self.streams, self.behind) = Default::default();
        } else if !self.flushed && self.ready.is_empty() {
            self.flushed = Pin::new(&mut self.writer).poll_flush(cx).is_ready();
            self.ready.shrink();
        }
        self.stalled = !self.ready.is_empty();
        before - self.ready.len()
    }

    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(cx)
    }
}
