//! The half of a client's task that reads requests and sends them on.
//!
//! Small commands take `forward_run`, which never waits and allocates nothing. All others go one at a time through
//! `handle`, and may wait for anything: the next request is not looked at until they return.

mod admission;
mod arriving;
mod by_slot;
mod cluster;
mod connection;
mod dispatch;
mod emulation;
mod expecting;
mod functions;
mod ranges;
mod routing;
mod runs;
mod scripts;
mod sealed;
mod series;
mod slices;
mod thaw;
mod transaction;
mod unknown;
mod unprivileged;
mod values;
mod wait;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::Range;
use std::task::Poll;

use bytes::Bytes;

use self::connection::ReplyMode;
use self::routing::Route;
use self::transaction::Transaction;
use super::session::{Closed, Session};
use crate::command::{Args, Command};
use crate::format::Tag;
use crate::plan::Policy;
use crate::resp::{ProtocolError, RequestLimits, RequestScanner, frame};
use crate::store::{Eviction, Sha, Store};
use crate::watch::Sample;

/// A client's requests wait while it has this many unanswered, or this many bytes not yet taken by Redis or by itself.
const MOST_UNANSWERED: usize = 4096;
const MOST_UNSENT: usize = 1 << 20;
const MOST_UNREAD: usize = 64 << 20;

/// The memory that an argument takes besides its bytes.
const ARGUMENT_COST: usize = 48;
/// A script's longer arguments are not taken for names of keys.
const LONGEST_NAME: usize = 1024;

/// A whole request, taken out of the input.
#[derive(Clone)]
pub(super) struct Taken {
    command: &'static Command,
    raw: Bytes,
    args: Vec<Bytes>,
}

impl Taken {
    fn keys(&self) -> Vec<Bytes> {
        self.command.keys.positions(&self.args).map(|at| self.args[at].clone()).collect()
    }
}

/// Why a run of small commands ended.
enum Stop {
    /// With the argument that is arriving.
    Starved(Option<Range<usize>>),
    Congested,
    Other(Taken),
    Malformed(ProtocolError),
}

struct Requests<'a> {
    session: &'a Session,
    store: &'a std::rc::Rc<Store>,
    scanner: RequestScanner,
    is_local: bool,
    reached_at: Option<SocketAddr>,
    /// Of the script in hand, in a cluster: it declares morsel's guard.
    guards_script: bool,
    /// Of the request in hand: it will be sent again if it meets a sealed value.
    may_repeat: bool,
    route: Route,
    transaction: Option<Transaction>,
    reply_mode: ReplyMode,
    /// Of the request in hand: its reply is turned off; CLIENT CACHING came just before it.
    muted: bool,
    after_caching: bool,
    /// CLIENT SETINFO requests, to be repeated on a link of the client's own.
    client_info: Vec<Bytes>,
    /// Scripts whose bodies have been sent since the last wait.
    loaded: Vec<Sha>,
    /// An unanswered read is of a key that is probably chunked. A write after it would keep it from running again.
    reads_chunks: bool,
    has_written: bool,
    /// Of the request in hand, until it is sent.
    sample: Option<Box<Sample>>,
}

pub(super) async fn run(session: &Session, is_local: bool, reached_at: Option<SocketAddr>) -> Closed {
    let mut requests = Requests {
        session,
        store: &session.proxy.store,
        scanner: RequestScanner::default(),
        is_local,
        reached_at,
        guards_script: false,
        may_repeat: false,
        route: Route::default(),
        transaction: None,
        reply_mode: ReplyMode::On,
        muted: false,
        after_caching: false,
        client_info: Vec::new(),
        loaded: Vec::new(),
        reads_chunks: false,
        has_written: false,
        sample: None,
    };
    let Err(closed) = requests.serve().await;
    closed
}

impl Requests<'_> {
    async fn serve(&mut self) -> Result<!, Closed> {
        // The boxes keep an idle client's task small.
        _ = Box::pin(self.admit()).await?;
        loop {
            match self.forward_run() {
                Stop::Starved(Some(argument))
                    if let Some(command) = self.upload_in(&argument)
                        && Box::pin(self.server_has(command)).await =>
                {
                    Box::pin(self.receive_large(command)).await?
                }
                Stop::Starved(argument) => self.await_input(argument).await?,
                Stop::Congested => self.await_room().await,
                Stop::Other(request) => Box::pin(self.handle(request)).await?,
                // Redis may have been away, or have wanted a password, when it was last asked.
                Stop::Malformed(
                    error @ (ProtocolError::UnauthenticatedCount | ProtocolError::UnauthenticatedLength),
                ) => match Box::pin(self.admit()).await? {
                    Ok(()) => {}
                    Err(reason) if reason.starts_with(b"-NOAUTH") => return Err(Box::pin(self.reject(error)).await),
                    Err(reason) => {
                        self.answer(reason);
                        return Err(Closed);
                    }
                },
                Stop::Malformed(error) => return Err(Box::pin(self.reject(error)).await),
            }
        }
    }

    #[inline]
    fn limits(&self) -> RequestLimits {
        RequestLimits {
            argument_size: self.store.current().limits.max_value_size,
            admitted: self.session.admitted.get(),
        }
    }

    #[inline]
    fn policy(store: &Store) -> Policy<'_, impl Fn(&[u8]) -> Option<usize>> {
        Policy {
            namespace: &store.namespace,
            allow_keys: store.current().server.allow_keys,
            chunks_expire: store.health.get().eviction == Eviction::ByTtl,
            smallest_chunk_size: store.smallest_chunk_size(),
            chunk_size_for: |key: &[u8]| store.chunk_size_for(key),
        }
    }

    #[inline]
    fn observe(&mut self, command: &'static Command, args: &impl Args, size: usize) {
        self.sample = self.session.proxy.watch.request(command, args, size, || self.db());
    }

    /// That of its first key's slot.
    fn tag_of(&self, request: &Taken) -> Tag {
        self.store.tag_for(request.command, &request.args)
    }

    async fn await_input(&mut self, argument: Option<Range<usize>>) -> Result<(), Closed> {
        let session = self.session;
        {
            let mut input = session.input.borrow_mut();
            match argument {
                Some(argument) => input.want(argument.end + 2),
                None => input.shrink(),
            }
            if input.starve() {
                session.nudge();
            }
            session
                .at_rest
                .set(input.buffer.is_empty() && self.scanner.arguments_left() == 0 && self.transaction.is_none());
            if input.ended && !input.fresh {
                return Err(Closed);
            }
        }
        if self.scanner.spans().len() > self.store.current().limits.max_request_size / ARGUMENT_COST {
            tracing::warn!(limit = "limits.max_request_size", "closing a client whose request has too many arguments");
            return Err(Closed);
        }
        if self.transaction.is_some() {
            Box::pin(self.release_unless_more_follows()).await;
        }
        if matches!(self.route, Route::Borrowed(_)) {
            Box::pin(self.give_back_link()).await;
        }
        self.end_batch();
        session.until(|| session.input.borrow().fresh).await;
        self.reads_chunks &= !session.is_settled();
        Ok(())
    }

    #[inline]
    fn is_congested(&self) -> bool {
        let (session, output) = (self.session, self.session.output.borrow());
        session.unanswered() + output.streams() >= MOST_UNANSWERED
            || output.backlog() >= MOST_UNREAD
            || !session.is_settled() && session.link.borrow().as_ref().is_some_and(|link| link.unsent() >= MOST_UNSENT)
    }

    async fn await_room(&mut self) {
        self.end_batch();
        self.session.at_rest.set(false);
        poll_fn(|cx| {
            if let Some(link) = &*self.session.link.borrow() {
                _ = link.poll_unsent_below(cx, MOST_UNSENT);
            }
            if self.is_congested() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    async fn reject(&mut self, error: ProtocolError) -> Closed {
        self.begin_request();
        self.release_transaction().await;
        self.answer(frame::error(format_args!("ERR Protocol error: {error}")));
        Closed
    }
}
