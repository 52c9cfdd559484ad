//! Where a link leaves replies for whoever sent the requests.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};

use super::Failure;
use crate::resp::{Wire, frame};

/// A reader with this much left to read is behind.
const BEHIND: usize = 2 << 20;

/// A whole reply, or a part of a long one.
#[derive(Debug)]
pub struct Piece {
    pub bytes: Bytes,
    pub ends_reply: bool,
}

#[derive(Default)]
pub struct Inbox {
    /// Each with the number of whole replies in it, if none is an error; otherwise with zero, and it holds at most one.
    pieces: RefCell<VecDeque<(Piece, usize)>>,
    bytes: Cell<usize>,
    reader: Cell<Option<Waker>>,
    broken: RefCell<Option<Failure>>,
    abandoned: Cell<bool>,
    saturated: Cell<bool>,
    overseer: OnceCell<Waker>,
    /// Bytes that have left the inbox, and wait for the client.
    downstream: Cell<usize>,
    paused_link: Cell<Option<Waker>>,
}

impl Inbox {
    #[inline]
    fn pop(&self) -> Option<Piece> {
        let mut pieces = self.pieces.borrow_mut();
        let piece = match pieces.front_mut()? {
            (batch, count @ 2..) => {
                *count -= 1;
                let length = frame::sequence(&batch.bytes).next().map_or(0, <[u8]>::len);
                Piece { bytes: batch.bytes.split_to(length), ends_reply: true }
            }
            _ => pieces.pop_front()?.0,
        };
        self.bytes.update(|bytes| bytes - piece.bytes.len());
        Some(piece)
    }

    /// Up to `most` whole replies that are not errors, and their number, if `accept` likes their bytes.
    #[inline]
    pub fn pop_replies(&self, most: usize, accept: impl FnOnce(&[u8]) -> bool) -> Option<(Bytes, usize)> {
        let mut pieces = self.pieces.borrow_mut();
        let (batch, count) = pieces.front_mut().filter(|(_, count)| *count > 0)?;
        let length = if *count <= most {
            batch.bytes.len()
        } else {
            frame::sequence(&batch.bytes).take(most).map(<[u8]>::len).sum()
        };
        if !accept(&batch.bytes[..length]) {
            return None;
        }
        self.bytes.update(|bytes| bytes - length);
        if *count <= most {
            return pieces.pop_front().map(|(batch, count)| (batch.bytes, count));
        }
        *count -= most;
        Some((batch.bytes.split_to(length), most))
    }

    /// Moves the next reply to `into`, if it is whole, no error, and shorter than `limit`.
    #[inline]
    pub(super) fn copy_reply(&self, into: &mut BytesMut, limit: usize) -> bool {
        let mut pieces = self.pieces.borrow_mut();
        let Some((batch, count @ 1..)) = pieces.front_mut() else { return false };
        let Some(reply) = frame::sequence(&batch.bytes).next().filter(|reply| reply.len() < limit) else {
            return false;
        };
        into.extend_from_slice(reply);
        self.bytes.update(|bytes| bytes - reply.len());
        batch.bytes.advance(reply.len());
        *count -= 1;
        if *count == 0 {
            pieces.pop_front();
        }
        true
    }

    /// Of the pieces that wait here.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    /// Fails once the pieces are used up, if the link broke in the middle of a reply, or was the sender's own.
    pub fn poll_pop(&self, cx: &mut Context<'_>) -> Poll<Result<Piece, Failure>> {
        match self.pop() {
            Some(piece) => Poll::Ready(Ok(piece)),
            None => self.poll_end(cx).map(Err),
        }
    }

    /// Ready when [`poll_pop`](Self::poll_pop) would be.
    #[inline]
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        if self.pieces.borrow().is_empty() { self.poll_end(cx).map(Err) } else { Poll::Ready(Ok(())) }
    }

    #[inline]
    fn poll_end(&self, cx: &mut Context<'_>) -> Poll<Failure> {
        if let Some(failure) = &*self.broken.borrow() {
            return Poll::Ready(failure.clone());
        }
        self.reader.set(Some(self.reader.take().unwrap_or_else(|| cx.waker().clone())));
        Poll::Pending
    }

    /// Puts whole replies back, to be read before all others.
    pub fn unread(&self, replies: impl DoubleEndedIterator<Item = Bytes>) {
        let mut pieces = self.pieces.borrow_mut();
        for bytes in replies.rev() {
            self.bytes.update(|sum| sum + bytes.len());
            pieces.push_front((Piece { bytes, ends_reply: true }, 0));
        }
    }

    /// Has a task woken whenever its reader falls further behind, whatever that is waiting for.
    pub fn oversee(&self, task: Waker) {
        _ = self.overseer.set(task);
    }

    #[inline]
    pub fn set_downstream(&self, bytes: usize) {
        self.downstream.set(bytes);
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

    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.bytes.get() + self.downstream.get() > BEHIND
    }

    pub(super) fn pauses(&self, cx: &Context<'_>) -> bool {
        if self.saturated.get() {
            self.paused_link.set(Some(cx.waker().clone()));
        }
        self.saturated.get()
    }

    #[inline]
    pub(super) fn push(&self, mut piece: Piece, replies: usize) {
        if !self.abandoned.get() {
            // It will wait, and must not keep others' replies in the same buffer alive for as long.
            if self.is_behind() {
                piece.bytes = Bytes::copy_from_slice(&piece.bytes);
                self.overseer.get().into_iter().for_each(Waker::wake_by_ref);
            }
            self.bytes.update(|bytes| bytes + piece.bytes.len());
            self.pieces.borrow_mut().push_back((piece, replies));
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
        self.whole().await.unwrap_or_else(|failure| failure.reply())
    }

    pub(super) async fn whole(&self) -> Result<Bytes, Failure> {
        let mut reply = Wire::default();
        loop {
            let piece = self.piece().await?;
            if piece.ends_reply && reply.is_empty() {
                return Ok(piece.bytes);
            }
            reply.share(piece.bytes);
            if piece.ends_reply {
                return Ok(reply.into_bytes());
            }
        }
    }

    /// Whether [`piece`](Self::piece) would not wait.
    pub(super) fn is_ready(&self) -> bool {
        !self.0.pieces.borrow().is_empty() || self.0.broken.borrow().is_some()
    }

    pub async fn take(&self, count: usize) -> Vec<Bytes> {
        let mut all = Vec::with_capacity(count);
        while all.len() < count {
            all.push(self.next().await);
        }
        all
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
        frame::checked(self.next().await)
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.0.abandon();
    }
}
