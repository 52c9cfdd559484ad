//! One client's task: it moves bytes to and from the socket, and runs the two halves in between.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::session::{Closed, Session};
use super::shared::Seat;
use super::{Proxy, replies, requests};
use crate::net::{Incoming, give_way};
use crate::resp::Wire;

/// A streamed value is read from Redis while less than this waits for the client.
const STREAM_AHEAD: usize = 256 * 1024;
/// Others get a turn after about so much of it.
const STREAM_TURN: usize = 200 * 1024;
/// Past this, a reply that nobody else waits behind stays in Redis until the client has caught up.
const SATURATED: usize = 4 << 20;
/// Past `limits.total_buffer`, a client that holds less makes room by closing the largest, not itself.
const MODEST: usize = 1 << 20;
/// For TLS's last message.
const GOODBYE: Duration = Duration::from_secs(1);

pub(super) async fn serve(proxy: Rc<Proxy>, incoming: Incoming) {
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let mut seat = proxy.clients.seat(task.clone());
    let (is_local, is_extra) = (incoming.is_local(), proxy.clients.count() > proxy.store.current().limits.max_clients);
    let reached_at = incoming.reached_at();
    let Ok((reader, mut writer)) = Box::pin(incoming.open()).await else { return };
    if is_extra {
        _ = writer.write_all(b"-ERR max number of clients reached\r\n").await;
        _ = writer.shutdown().await;
        return;
    }
    let session = Session::new(proxy.clone(), reader, writer);
    session.inbox.oversee(task);
    let mut requests = pin!(requests::run(&session, is_local, reached_at));
    let mut replies = pin!(replies::run(&session));
    let mut streams = pin!(stream_values(&session));
    let (mut asking, mut answering) = (true, true);
    poll_fn(|cx| {
        loop {
            let was_blocked = session.is_blocked();
            let heard = read(&session, cx);
            answering = answering && replies.as_mut().poll(cx).is_pending();
            asking = asking && answering && requests.as_mut().poll(cx).is_pending();
            if session.output.borrow().streams() > 0 && streams.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            write(&session, cx);
            let finished = !answering || (!asking || may_be_drained(&session)) && session.is_settled();
            if finished && session.output.borrow().is_done()
                || gives_up(&session)
                || holds_too_much(&session, &mut seat)
            {
                return Poll::Ready(());
            }
            if !session.take_nudge() && !heard && (was_blocked || !session.is_blocked()) {
                return Poll::Pending;
            }
        }
    })
    .await;
    _ = tokio::time::timeout(GOODBYE, poll_fn(|cx| session.output.borrow_mut().poll_shutdown(cx))).await;
}

/// Returns whether it should be called again at once.
#[inline]
fn read(session: &Session, cx: &mut Context<'_>) -> bool {
    // A client may write a whole pipeline before it reads, and a blocked one must be seen to leave.
    let regardless = session.output.borrow().stalled || session.is_blocked();
    session.input.borrow_mut().fill(cx, regardless) && regardless
}

#[inline]
fn write(session: &Session, cx: &mut Context<'_>) {
    let mut output = session.output.borrow_mut();
    let (was_stalled, backlog) = (output.stalled, output.backlog());
    if output.flush(cx) > 0 && (backlog >= STREAM_AHEAD || output.streams() > 0) || output.stalled && !was_stalled {
        session.nudge();
    }
    session.inbox.set_downstream(output.backlog());
    // With more replies to come, pausing could delay a manifest until its chunks are gone.
    session.inbox.set_saturated(output.backlog() > SATURATED && session.unanswered() <= 1);
}

/// Once a reply has begun, the only way to fail is to close.
async fn stream_values(session: &Session) -> Closed {
    loop {
        session.until(|| session.output.borrow().streams() > 0).await;
        let Some(mut download) = session.output.borrow_mut().begin_stream() else { return Closed };
        let mut unbroken = 0;
        loop {
            if unbroken >= STREAM_TURN {
                unbroken = 0;
                give_way().await;
            }
            download.ask_ahead();
            session.until(|| session.output.borrow().ready.len() < STREAM_AHEAD).await;
            let mut chunk = Wire::default();
            match download.read_chunk(&mut chunk).await {
                Ok(true) => {
                    unbroken += chunk.len();
                    session.output.borrow_mut().ready.append(chunk);
                }
                Ok(false) => break,
                Err(_) => {
                    tracing::warn!("closing a client: the value that it was reading is no longer there");
                    return Closed;
                }
            }
        }
        session.output.borrow_mut().end_stream();
        session.nudge();
    }
}

#[inline]
fn may_be_drained(session: &Session) -> bool {
    session.proxy.clients.is_draining() && session.at_rest.get()
}

/// A blocked command may never end, and must take nothing for a client that has left.
#[inline]
fn gives_up(session: &Session) -> bool {
    session.output.borrow().broken && session.dedicated.get() && session.is_settled()
        || session.is_blocked() && (session.input.borrow().ended || session.proxy.clients.is_draining())
}

#[inline]
fn holds_too_much(session: &Session, seat: &mut Seat<'_>) -> bool {
    let requests = session.input.borrow().claimed();
    let replies = session.output.borrow().backlog() + session.inbox.bytes() + session.gathered.get();
    if (!seat.holds(requests + replies) || requests + replies < 4096) && !seat.is_dismissed() {
        return false;
    }
    let (limits, clients) = (&session.proxy.store.current().limits, &session.proxy.clients);
    let limit = if requests > limits.max_request_size {
        "limits.max_request_size"
    } else if replies > limits.client_buffer {
        "limits.client_buffer"
    } else if seat.is_dismissed() || requests + replies > MODEST && clients.buffered() > limits.total_buffer {
        "limits.total_buffer"
    } else if requests + replies > MODEST && !session.admitted.get() {
        "the limit before AUTH"
    } else {
        clients.shrink_to(limits.total_buffer);
        return false;
    };
    tracing::warn!(limit, requests, replies, "closing a client that holds too many bytes");
    true
}
