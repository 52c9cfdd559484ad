//! One connection to Redis, as its senders see it. driver.rs moves the bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::cluster::Shards;
use super::{Identity, Inbox, Lane, Lanes, Piece, Replies, Target, driver};
use crate::resp::{Wire, frame};

/// A reply that takes this long is held up by a script, a pause or a huge reply, and new commands go another way.
const STALL: Duration = Duration::from_millis(50);
/// A reply of this size takes long enough for new commands to go another way.
const HUGE_REPLY: usize = 1 << 20;
/// Requests for chunks do not come to this much.
const UPLOAD: usize = 60 * 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("ERR morsel: cannot reach Redis, so the command was not run: {0}")]
    NotSent(Rc<str>),
    /// Redis's error for the AUTH, HELLO or SELECT that opens the connection.
    #[error("{0}")]
    Refused(Rc<str>),
    #[error("ERR morsel: the connection to Redis was lost, and the command may or may not have run")]
    OutcomeUnknown,
}

impl Failure {
    pub(super) fn is_not_sent(reply: &[u8]) -> bool {
        reply.starts_with(b"-ERR morsel: cannot reach Redis, so the command was not run")
    }

    pub fn reply(&self) -> Bytes {
        frame::error(self)
    }
}

/// The connection closes, after sending what it has, when this is dropped.
pub struct Link(pub(super) Rc<RefCell<State>>);

#[derive(Default)]
pub(super) struct State {
    pub outgoing: Wire,
    /// Who gets the next replies, and how many.
    pub awaited: VecDeque<(Rc<Inbox>, usize)>,
    /// On a dedicated link, gets everything that arrives.
    pub owner: Option<Rc<Inbox>>,
    /// Gets the pushes, each whole, on a link that is not dedicated.
    pub pushes: Option<Rc<Inbox>>,
    pub driver: Option<Waker>,
    /// Senders that wait for `outgoing` to shrink.
    pub blocked: Vec<Waker>,
    /// How much of the reply that is arriving has been handed on.
    pub handed_on: usize,
    pub waiting_since: Option<Instant>,
    /// Since it was last idle, a client's script has gone here, and may never end.
    pub has_script: bool,
    /// Since it was last idle, large requests have gone here.
    pub has_upload: bool,
    pub failure: Option<Failure>,
    pub dropped: bool,
    /// Those of its target when it was borrowed.
    pub renewals: u64,
    /// On a link to a cluster: the lanes of the identity that its client has taken on.
    pub new_shards: Option<Rc<Shards>>,
    /// On a link to a cluster: whose shared links it takes.
    pub shares: Option<(Rc<Shards>, Lane)>,
}

impl Link {
    /// Connects in the background; requests wait meanwhile.
    pub fn open(target: &Rc<Target>, identity: &Identity) -> Rc<Self> {
        let state = Rc::<RefCell<State>>::default();
        let driver = tokio::task::spawn_local(driver::run(state.clone(), target.clone(), identity.handshake()));
        target.enlist(&state, driver.abort_handle());
        Rc::new(Self(state))
    }

    /// Queues what `write` writes, which must have `replies` replies. The requests of all tasks that are ready to run
    /// then go out in one write.
    #[inline]
    pub fn send(&self, inbox: &Rc<Inbox>, replies: usize, write: impl FnOnce(&mut Wire)) {
        let state = &mut *self.0.borrow_mut();
        write(&mut state.outgoing);
        state.has_upload |= state.outgoing.len() > UPLOAD;
        if state.owner.is_none() {
            match state.awaited.back_mut() {
                Some((last, count)) if Rc::ptr_eq(last, inbox) => *count += replies,
                _ => state.awaited.push_back((inbox.clone(), replies)),
            }
        }
        if let Some(failure) = &state.failure {
            let failure = match failure {
                Failure::OutcomeUnknown => Failure::NotSent("the connection was lost".into()),
                other => other.clone(),
            };
            state.answer_all(&failure);
        } else if let Some(driver) = state.driver.take() {
            driver.wake();
        }
    }

    /// Sends requests of morsel's own.
    pub fn request(&self, replies: usize, write: impl FnOnce(&mut Wire)) -> Replies {
        let inbox = Rc::default();
        self.send(&inbox, replies, write);
        Replies(inbox)
    }

    /// Sends more requests, whose replies follow those awaited in `earlier`.
    pub fn request_more(&self, earlier: &Replies, replies: usize, write: impl FnOnce(&mut Wire)) {
        self.send(&earlier.0, replies, write);
    }

    pub async fn call(&self, args: &[&[u8]]) -> Bytes {
        self.request(1, |wire| wire.command(args)).next().await
    }

    /// Gives everything that arrives to one client, which matches replies to requests itself; or ends that.
    pub fn dedicate(&self, owner: Option<Rc<Inbox>>) {
        self.0.borrow_mut().owner = owner;
    }

    pub(super) fn divert_pushes(&self, inbox: &Rc<Inbox>) {
        self.0.borrow_mut().pushes = Some(inbox.clone());
    }

    /// Ends a dedicated link's service: what still arrives is dropped, and it closes when this handle does.
    pub fn hang_up(&self) {
        let deaf = Rc::<Inbox>::default();
        deaf.abandon();
        self.dedicate(Some(deaf));
    }

    /// Closes it without waiting for the replies that are still due.
    pub(super) fn abort(&self) {
        self.0.borrow_mut().awaited.clear();
        self.hang_up();
    }

    /// Says that the client of a dedicated link has become that of `lanes`. A link to a cluster is many connections.
    pub fn follow_identity(&self, lanes: &Lanes) {
        self.0.borrow_mut().new_shards = Some(lanes.shards.clone());
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.0.borrow().outgoing.len()
    }

    pub fn poll_unsent_below(&self, cx: &mut Context<'_>, limit: usize) -> Poll<()> {
        let state = &mut *self.0.borrow_mut();
        if state.outgoing.len() < limit {
            return Poll::Ready(());
        }
        if !state.blocked.iter().any(|waker| waker.will_wake(cx.waker())) {
            state.blocked.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub async fn unsent_below(&self, limit: usize) {
        poll_fn(|cx| self.poll_unsent_below(cx, limit)).await;
    }

    #[inline]
    pub fn is_dead(&self) -> bool {
        self.0.borrow().failure.is_some()
    }

    /// Steers other clients' commands away, for Redis could not tell them that it is busy.
    pub fn note_script(&self) {
        self.0.borrow_mut().has_script = true;
    }

    #[inline]
    pub(super) fn has_script(&self) -> bool {
        self.0.borrow().has_script
    }

    #[inline]
    pub(super) fn has_upload(&self) -> bool {
        self.0.borrow().has_upload
    }

    /// Whether a script from this sender would keep no one else's plain commands waiting.
    pub fn suits_script_of(&self, inbox: &Rc<Inbox>) -> bool {
        let state = self.0.borrow();
        state.has_script || state.awaited.iter().all(|(sender, _)| Rc::ptr_eq(sender, inbox))
    }

    /// The number of senders that await replies.
    #[inline]
    pub(super) fn load(&self) -> usize {
        self.0.borrow().awaited.len()
    }

    #[inline]
    pub(super) fn is_held_up(&self) -> bool {
        let state = self.0.borrow();
        state.handed_on > HUGE_REPLY || state.waiting_since.is_some_and(|since| since.elapsed() > STALL)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let state = &mut *self.0.borrow_mut();
        state.dropped = true;
        if let Some(driver) = state.driver.take() {
            driver.wake();
        }
    }
}

impl State {
    /// A slow client may hold a link up only while nobody else waits on it.
    pub fn is_paused(&self, cx: &Context<'_>) -> bool {
        match (&self.owner, self.awaited.front()) {
            (Some(owner), _) => owner.pauses(cx),
            (None, Some((inbox, 1))) => self.awaited.len() == 1 && inbox.pauses(cx),
            _ => false,
        }
    }

    /// Gives a piece back if nobody awaits it. `whole` is the number of replies in it, if none is an error.
    #[inline]
    pub fn hand_on(&mut self, piece: Piece, whole: usize) -> Result<(), Piece> {
        self.handed_on = if piece.ends_reply { 0 } else { self.handed_on + piece.bytes.len() };
        match (&self.owner, self.awaited.front_mut()) {
            (Some(owner), _) => owner.push(piece, whole),
            (None, Some((inbox, count))) => {
                *count -= whole.max(piece.ends_reply.into());
                inbox.push(piece, whole);
                while self.awaited.pop_front_if(|(_, count)| *count == 0).is_some() {}
            }
            (None, None) => return Err(piece),
        }
        Ok(())
    }

    pub fn fail(&mut self, failure: Failure, target: &Target) {
        if !self.awaited.is_empty() && !matches!(failure, Failure::Refused(_)) {
            target.failures.update(|count| count + 1);
        }
        self.answer_all(&failure);
        self.failure = Some(failure);
    }

    /// Ends every wait on this link.
    pub fn answer_all(&mut self, failure: &Failure) {
        self.outgoing = Wire::default();
        self.blocked.drain(..).for_each(Waker::wake);
        if let Some(owner) = &self.owner {
            owner.fail(failure.clone());
        }
        let reply = failure.reply();
        for (inbox, count) in self.awaited.drain(..) {
            if std::mem::take(&mut self.handed_on) > 0 {
                inbox.fail(failure.clone());
            }
            (0..count).for_each(|_| inbox.push(Piece { bytes: reply.clone(), ends_reply: true }, 0));
        }
    }
}
