//! One client's state, shared by the halves of its task.
//!
//! What Redis has confirmed (the identity, subscriptions, an open transaction) is changed by the replies half alone, in
//! the order of the replies. The requests half waits for all replies after any command that may change it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;

use super::Proxy;
use super::expect::Expect;
use super::input::Input;
use super::output::Output;
use super::rights::Rights;
use crate::format::Id;
use crate::net::{Reader, Writer};
use crate::resp::Protocol;
use crate::store::ONE_FLIGHT;
use crate::upstream::{Identity, Inbox, Lanes, Link};

/// Bounds the reads for which chunks are fetched on a hint alone.
const READS_AHEAD: usize = 32;

/// The connection ends.
pub(super) struct Closed;

pub(super) struct Session {
    pub proxy: Rc<Proxy>,
    pub input: RefCell<Input>,
    pub output: RefCell<Output>,
    pub inbox: Rc<Inbox>,
    /// Bytes of a reply that is being put together.
    pub gathered: Cell<usize>,
    pub expects: RefCell<VecDeque<Expect>>,
    /// How many more commands than one the runs and series among them stand for.
    pub in_runs: Cell<usize>,
    /// The replies half has taken an expectation from the queue and is not done with it.
    pub answering: Cell<bool>,
    /// All unanswered requests went here, so Redis runs them in order.
    pub link: RefCell<Option<Rc<Link>>>,
    /// Nobody else uses `link`, and it may carry more than replies.
    pub dedicated: Cell<bool>,
    pub admitted: Cell<bool>,
    /// Redis no longer takes the client's credentials for a new link. Closing has the client log in again.
    pub turned_away: Cell<bool>,
    pub in_multi: Cell<bool>,
    pub watching: Cell<bool>,
    pub monitoring: Cell<bool>,
    /// A blocking command runs for the client on a link of morsel's own.
    pub blocked_aside: Cell<bool>,
    /// The client is between requests, and in no transaction.
    pub at_rest: Cell<bool>,
    /// By [`super::expect::Audience`].
    pub subscriptions: Cell<[i64; 3]>,
    /// The last error that the client was not shown, for the requests half to act on.
    pub hidden_error: Cell<Option<Bytes>>,
    /// The error of a call that is one slot's part of a command.
    pub failed_part: Cell<Option<Bytes>>,
    /// The sealed value that kept the last command from running.
    pub met_sealed: Cell<Option<Id>>,
    /// A long value, which has yet to be thawed, kept the last command from running.
    pub met_long_value: Cell<bool>,
    /// The last write that a handler ran for it retired a value, so the next one may too.
    pub leaves_garbage: Cell<bool>,
    lanes: RefCell<Rc<Lanes>>,
    rights: RefCell<Rc<Rights>>,
    changed: Cell<bool>,
}

impl Session {
    pub fn new(proxy: Rc<Proxy>, reader: Reader, writer: Writer) -> Self {
        Self {
            lanes: RefCell::new(proxy.store.pool.lanes(&Identity::default())),
            rights: RefCell::new(proxy.rights.of(&None)),
            proxy,
            input: RefCell::new(Input::new(reader)),
            output: RefCell::new(Output::new(writer)),
            inbox: Rc::default(),
            gathered: Cell::default(),
            expects: RefCell::default(),
            in_runs: Cell::default(),
            answering: Cell::default(),
            link: RefCell::default(),
            dedicated: Cell::default(),
            admitted: Cell::default(),
            turned_away: Cell::default(),
            in_multi: Cell::default(),
            watching: Cell::default(),
            monitoring: Cell::default(),
            blocked_aside: Cell::default(),
            at_rest: Cell::default(),
            subscriptions: Cell::default(),
            hidden_error: Cell::default(),
            failed_part: Cell::default(),
            met_sealed: Cell::default(),
            met_long_value: Cell::default(),
            leaves_garbage: Cell::default(),
            changed: Cell::default(),
        }
    }

    pub fn lanes(&self) -> Rc<Lanes> {
        self.lanes.borrow().clone()
    }

    #[inline]
    pub fn rights(&self) -> Rc<Rights> {
        self.rights.borrow().clone()
    }

    #[inline]
    pub fn db(&self) -> u32 {
        self.lanes.borrow().identity.db
    }

    pub fn protocol(&self) -> Protocol {
        self.lanes.borrow().identity.protocol
    }

    pub fn change_identity(&self, change: impl FnOnce(&mut Identity)) {
        let mut identity = self.lanes.borrow().identity.clone();
        change(&mut identity);
        self.rights.replace(self.proxy.rights.of(&identity.login));
        self.lanes.replace(self.proxy.store.pool.lanes(&identity));
        if let Some(link) = self.link.borrow().as_ref().filter(|_| self.dedicated.get()) {
            link.follow_identity(&self.lanes());
        }
    }

    /// Looks at a reply to anything but a login, and returns whether the client has been turned away.
    pub fn heed(&self, reply: &[u8]) -> bool {
        let signs = ["-WRONGPASS invalid username-password pair", "-NOAUTH Authentication required"];
        if self.admitted.get() && signs.iter().any(|sign| reply.starts_with(sign.as_bytes())) {
            self.turned_away.set(true);
        }
        self.turned_away.get()
    }

    /// In RESP2, Redis refuses a subscriber nearly every command.
    #[inline]
    pub fn only_listens(&self) -> bool {
        self.subscriptions.get() != [0; 3] && self.protocol() == Protocol::Resp2
    }

    #[inline]
    pub fn unanswered(&self) -> usize {
        self.expects.borrow().len() + self.in_runs.get() + usize::from(self.answering.get())
    }

    /// Asks for the chunks that the next reads are likely to need, without waiting for their manifests.
    pub fn fetch_ahead(&self) {
        let (mut expects, mut room) = (self.expects.borrow_mut(), ONE_FLIGHT);
        for download in expects.iter_mut().take(READS_AHEAD).flat_map(|expect| &mut expect.likely) {
            let Some(left) = room.checked_sub(download.snapshot.range.len()) else { return };
            room = left;
            download.ask_ahead();
        }
    }

    /// The client waits in a blocking command, and has had the replies to all before it.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        let is_next = |expect: &Expect| expect.blocks && !expect.queued && !self.answering.get();
        self.blocked_aside.get() || self.dedicated.get() && self.expects.borrow().front().is_some_and(is_next)
    }

    /// Every request has been answered, though the client may not have read the answers.
    #[inline]
    pub fn is_settled(&self) -> bool {
        !self.answering.get() && self.expects.borrow().is_empty()
    }

    /// Has the task look at all its parts once more before it sleeps.
    #[inline]
    pub fn nudge(&self) {
        self.changed.set(true);
    }

    #[inline]
    pub fn take_nudge(&self) -> bool {
        self.changed.take()
    }

    /// Waits for something that another part of the same task brings about, so it needs no waker.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        poll_fn(|_| if condition() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.inbox.abandon();
        if let Some(link) = self.link.take().filter(|_| self.dedicated.get()) {
            link.hang_up();
        }
    }
}
