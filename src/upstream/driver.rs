//! The task behind a link: connects, writes the queued requests, and hands each reply to its sender.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::io::poll_read_buf;

use super::link::State;
use super::{Failure, Piece, Target};
use crate::net::{Reader, Writer, poll_send};
use crate::resp::{ReplyScanner, Wire, frame};

/// A reply is handed on in pieces once this much of it is there, so it is never copied or held whole.
const PIECE_FROM: usize = 4096;
const SMALLEST_READ: usize = 8 * 1024;
const LARGEST_READ: usize = 256 * 1024;
/// Redis reads this much at a time.
const SHORT_WRITE: usize = 16 * 1024;
/// How long a dropped link waits for Redis to take what was sent.
const FAREWELL: Duration = Duration::from_secs(10);

pub(super) async fn run(state: Rc<RefCell<State>>, target: Rc<Target>, handshake: (Wire, usize)) {
    let failure = match connect(&target, handshake).await {
        Ok(mut driver) => {
            match poll_fn(|cx| driver.poll(&mut state.borrow_mut(), cx)).await {
                Ok(()) => drop(tokio::time::timeout(FAREWELL, driver.close(&state)).await),
                Err(error) => tracing::debug!(%error, "a connection to Redis ended"),
            }
            Failure::OutcomeUnknown
        }
        Err(failure) => failure,
    };
    state.borrow_mut().fail(failure, &target);
}

/// No client's request is sent until the handshake has succeeded: it would run as another user, or in another database.
async fn connect(target: &Rc<Target>, (mut handshake, replies): (Wire, usize)) -> Result<Driver, Failure> {
    let not_sent = |error: io::Error| Failure::NotSent(error.to_string().into());
    let (reader, writer) = target.connect().await.map_err(not_sent)?;
    let (buffer, scanner) = (BytesMut::new(), ReplyScanner::default());
    let mut driver = Driver {
        reader,
        writer,
        buffer,
        scanner,
        scanned: 0,
        read_size: SMALLEST_READ,
        flushed: true,
        gathering: Gathering::No,
        is_behind_routers: target.is_node,
    };
    driver.writer.write_all_buf(&mut handshake).await.map_err(not_sent)?;
    driver.writer.flush().await.map_err(not_sent)?;
    for _ in 0..replies {
        if let Some(error) = frame::error_text(&driver.read_reply().await.map_err(not_sent)?) {
            return Err(Failure::Refused(error.into()));
        }
    }
    Ok(driver)
}

struct Driver {
    reader: Reader,
    writer: Writer,
    buffer: BytesMut,
    scanner: ReplyScanner,
    /// How much of `buffer` the scanner has consumed.
    scanned: usize,
    read_size: usize,
    flushed: bool,
    gathering: Gathering,
    is_behind_routers: bool,
}

/// Whose turn a short write is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gathering {
    No,
    Clients,
    /// Before a cluster, a request passes through one more task.
    Routers,
}

impl Driver {
    /// Ready when the link has been dropped and nobody awaits a reply.
    fn poll(&mut self, state: &mut State, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.gathers_more(state, cx) {
            self.write(state, cx)?;
        }
        let progressed = self.read(state, cx)?;
        if state.awaited.is_empty() {
            (state.waiting_since, state.has_script, state.has_upload) = (None, false, false);
            if state.dropped {
                return Poll::Ready(Ok(()));
            }
        } else if progressed || state.waiting_since.is_none() {
            state.waiting_since = Some(Instant::now());
        }
        state.driver.get_or_insert_with(|| cx.waker().clone());
        Poll::Pending
    }

    /// With several clients busy, a short write waits for one more look at their sockets: fewer writes cost Redis less.
    fn gathers_more(&mut self, state: &State, cx: &mut Context<'_>) -> bool {
        let is_short = state.awaited.len() > 1 && (1..SHORT_WRITE).contains(&state.outgoing.len());
        self.gathering = match self.gathering {
            Gathering::No if is_short && pin!(tokio::task::yield_now()).poll(cx).is_pending() => Gathering::Clients,
            Gathering::Clients if is_short && self.is_behind_routers => {
                cx.waker().wake_by_ref();
                Gathering::Routers
            }
            _ => Gathering::No,
        };
        self.gathering != Gathering::No
    }

    fn write(&mut self, state: &mut State, cx: &mut Context<'_>) -> io::Result<()> {
        while state.outgoing.has_remaining() {
            match poll_send(&mut self.writer, cx, &mut state.outgoing)? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(_) => self.flushed = false,
                Poll::Pending => return Ok(()),
            }
            state.blocked.drain(..).for_each(Waker::wake);
        }
        self.flushed = self.flushed || Pin::new(&mut self.writer).poll_flush(cx)?.is_ready();
        Ok(())
    }

    fn read(&mut self, state: &mut State, cx: &mut Context<'_>) -> io::Result<bool> {
        let mut total = 0;
        while !state.is_paused(cx) {
            if total >= LARGEST_READ {
                // Lets the receivers pass this on before more is read.
                cx.waker().wake_by_ref();
                break;
            }
            if self.buffer.capacity() - self.buffer.len() < self.read_size / 2 {
                self.buffer.reserve(self.read_size);
            }
            let room = self.buffer.capacity() - self.buffer.len();
            match poll_read_buf(Pin::new(&mut self.reader), cx, &mut self.buffer)? {
                Poll::Ready(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Poll::Ready(count) => {
                    total += count;
                    if count == room {
                        self.read_size = (self.read_size * 2).min(LARGEST_READ);
                    }
                    self.deliver(state)?;
                }
                Poll::Pending => break,
            }
        }
        Ok(total > 0)
    }

    fn deliver(&mut self, state: &mut State) -> io::Result<()> {
        while self.scanned < self.buffer.len() {
            let is_plain = state.handed_on == 0 && !frame::is_error(&self.buffer);
            let (used, ends_reply) = self.scanner.scan(&self.buffer[self.scanned..]).map_err(io::Error::other)?;
            self.scanned += used;
            if let Some(pushes) = state.pushes.as_ref().filter(|_| is_plain && frame::is_push(&self.buffer)) {
                if !ends_reply {
                    break;
                }
                pushes.push(Piece { bytes: self.take_scanned(), ends_reply }, 0);
                continue;
            }
            if !ends_reply && self.scanned < PIECE_FROM {
                break;
            }
            let mut whole = usize::from(ends_reply && is_plain);
            if let (1, None, Some((_, count))) = (whole, &state.owner, state.awaited.front()) {
                whole += self.scan_more_replies(count - 1);
            }
            if let Err(piece) = state.hand_on(Piece { bytes: self.take_scanned(), ends_reply }, whole) {
                let said = frame::error_text(&piece.bytes).unwrap_or_default();
                return Err(io::Error::other(format!("a reply that nobody asked for: {said}")));
            }
        }
        Ok(())
    }

    /// A small piece is copied: while it waits for its client, it would keep a whole buffer alive.
    #[inline]
    fn take_scanned(&mut self) -> Bytes {
        let length = std::mem::take(&mut self.scanned);
        if length >= self.read_size / 16 {
            return self.buffer.split_to(length).freeze();
        }
        let bytes = Bytes::copy_from_slice(&self.buffer[..length]);
        self.buffer.advance(length);
        bytes
    }

    /// Takes in up to `most` further replies, as long as they are whole, and no errors or pushes. Returns how many.
    #[inline]
    fn scan_more_replies(&mut self, most: usize) -> usize {
        let is_plain = |reply: &&[u8]| !frame::is_error(reply) && !frame::is_push(reply);
        let rest = frame::sequence(&self.buffer[self.scanned..]).take(most).take_while(is_plain);
        rest.map(|reply| self.scanned += reply.len()).count()
    }

    async fn read_reply(&mut self) -> io::Result<BytesMut> {
        loop {
            let (used, ends_reply) = self.scanner.scan(&self.buffer[self.scanned..]).map_err(io::Error::other)?;
            self.scanned += used;
            if ends_reply {
                return Ok(self.buffer.split_to(std::mem::take(&mut self.scanned)));
            }
            if self.reader.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Closing with replies unread would reset the connection, and Redis could lose the last requests.
    async fn close(&mut self, state: &RefCell<State>) -> io::Result<u64> {
        let mut rest = std::mem::take(&mut state.borrow_mut().outgoing);
        self.writer.write_all_buf(&mut rest).await?;
        self.writer.shutdown().await?;
        tokio::io::copy(&mut self.reader, &mut pin!(tokio::io::sink())).await
    }
}
