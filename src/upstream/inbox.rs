//! Where a link leaves replies for whoever sent the requests.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::Failure;
use crate::resp::{Wire, frame};

/// A whole reply, or a part of a long one.
#[derive(Debug)]
pub struct Piece {
    pub bytes: Bytes,
    pub ends_reply: bool,
}

#[derive(Default)]
pub struct Inbox {
    pieces: RefCell<VecDeque<Piece>>,
    bytes: Cell<usize>,
    reader: Cell<Option<Waker>>,
    broken: RefCell<Option<Failure>>,
    abandoned: Cell<bool>,
    saturated: Cell<bool>,
    paused_link: Cell<Option<Waker>>,
}

impl Inbox {
    #[inline]
    pub fn pop(&self) -> Option<Piece> {
        self.pieces.borrow_mut().pop_front().inspect(|piece| self.bytes.update(|bytes| bytes - piece.bytes.len()))
    }

    /// Of the pieces that wait here.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Fails once the pieces are used up, if the link broke in the middle of a reply, or was the sender's own.
    pub fn poll_pop(&self, cx: &mut Context<'_>) -> Poll<Result<Piece, Failure>> {
        if let Some(piece) = self.pop() {
            return Poll::Ready(Ok(piece));
        }
        if let Some(failure) = &*self.broken.borrow() {
            return Poll::Ready(Err(failure.clone()));
        }
        self.reader.set(Some(self.reader.take().unwrap_or_else(|| cx.waker().clone())));
        Poll::Pending
    }

    /// Puts whole replies back, to be read before all others.
    pub fn unread(&self, replies: impl DoubleEndedIterator<Item = Bytes>) {
        let mut pieces = self.pieces.borrow_mut();
        for bytes in replies.rev() {
            self.bytes.update(|sum| sum + bytes.len());
            pieces.push_front(Piece { bytes, ends_reply: true });
        }
    }

    /// Shows `visit` the next `count` pieces that have arrived.
    pub fn peek(&self, count: usize, visit: impl FnMut(&Piece)) {
        self.pieces.borrow().iter().take(count).for_each(visit);
    }

    /// While saturated, a link that nobody else is waiting on stops reading, and leaves the rest in Redis.
    #[inline]
    pub fn set_saturated(&self, saturated: bool) {
        if self.saturated.replace(saturated)
            && !saturated
            && let Some(link) = self.paused_link.take()
        {
            link.wake();
        }
    }

    /// From now on, replies are read and dropped.
    pub fn abandon(&self) {
        self.abandoned.set(true);
        self.pieces.take();
        self.bytes.take();
        self.set_saturated(false);
    }

    pub(super) fn pauses(&self, cx: &Context<'_>) -> bool {
        if self.saturated.get() {
            self.paused_link.set(Some(cx.waker().clone()));
        }
        self.saturated.get()
    }

    #[inline]
    pub(super) fn push(&self, piece: Piece) {
        if !self.abandoned.get() {
            self.bytes.update(|bytes| bytes + piece.bytes.len());
            self.pieces.borrow_mut().push_back(piece);
            self.wake();
        }
    }

    pub(super) fn fail(&self, failure: Failure) {
        self.broken.replace(Some(failure));
        self.abandoned.set(true);
        self.wake();
    }

    #[inline]
    fn wake(&self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

/// The replies to some of morsel's own requests. A failure of the link reads as an error reply.
#[derive(Default)]
pub struct Replies(pub(super) Rc<Inbox>);

impl Replies {
    pub async fn piece(&self) -> Result<Piece, Failure> {
        poll_fn(|cx| self.0.poll_pop(cx)).await
    }

    pub async fn next(&self) -> Bytes {
        let mut reply = Wire::default();
        loop {
            match self.piece().await {
                Ok(piece) if piece.ends_reply && reply.is_empty() => return piece.bytes,
                Ok(piece) => {
                    reply.share(piece.bytes);
                    if piece.ends_reply {
                        return reply.into_bytes();
                    }
                }
                Err(failure) => return failure.reply(),
            }
        }
    }

    /// The last of the next `count` replies.
    pub async fn last_of(&self, count: usize) -> Bytes {
        for _ in 1..count {
            self.next().await;
        }
        self.next().await
    }

    /// The next reply, with an error reply as the error.
    pub async fn checked(&self) -> Result<Bytes, Bytes> {
        let reply = self.next().await;
        if frame::is_error(&reply) { Err(reply) } else { Ok(reply) }
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.0.abandon();
    }
}
