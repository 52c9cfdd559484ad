//! The half of a client's task that reads requests and sends them on.
//!
//! Small commands take `forward_run`, which never waits and allocates nothing. All others go one at a time through
//! `handle`, and may wait for anything: the next request is not looked at until they return.

mod admission;
mod cluster;
mod connection;
mod emulation;
mod functions;
mod routing;
mod runs;
mod scripts;
mod slices;
mod transaction;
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
use super::expect::{Expect, Reading};
use super::session::{Closed, Session};
use crate::command::{Args, Command, Effect, Treatment};
use crate::plan::{self, Plan, Policy};
use crate::resp::{ProtocolError, RequestLimits, RequestScanner, frame};
use crate::store::{Download, Sha, Snapshot, Store, Written};
use crate::upstream::Lane;
use crate::watch::Sample;

/// A client's requests wait while it has this many unanswered, or this many bytes not yet taken by Redis or by itself.
const MOST_UNANSWERED: usize = 4096;
const MOST_UNSENT: usize = 1 << 20;
const MOST_UNREAD: usize = 64 << 20;

/// The memory that an argument takes besides its bytes.
const ARGUMENT_COST: usize = 48;

/// A whole request, taken out of the input.
pub(super) struct Taken {
    command: &'static Command,
    raw: Bytes,
    args: Vec<Bytes>,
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
    async fn serve(&mut self) -> Result<std::convert::Infallible, Closed> {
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
            smallest_chunk_size: store.smallest_chunk_size(),
            chunk_size_for: |key: &[u8]| store.chunk_size_for(key),
        }
    }

    #[inline]
    fn observe(&mut self, command: &'static Command, args: &impl Args, size: usize) {
        self.sample = self.session.proxy.watch.request(command, args, size, || self.db());
    }

    /// The usual plan, unless a rule limits the request.
    fn plan_for(&self, command: &Command, args: &impl Args) -> Plan {
        match plan::plan(command, args, &Self::policy(self.store)) {
            refusal @ Plan::Refuse(_) => refusal,
            usual => plan::limited(command, args, &self.store.current()).unwrap_or(usual),
        }
    }

    /// What to expect of a command that Redis runs itself.
    #[inline]
    fn expect_for(&mut self, command: &'static Command, plan: Plan, args: &impl Args) -> Expect {
        let mut expect = Expect::from(match plan {
            Plan::Join => Reading::Values,
            Plan::Hide => Reading::Listing(command),
            _ => Reading::Plain,
        });
        if plan == Plan::Join {
            self.note_read(command, args, &mut expect);
        }
        self.note_effect(command, args, &mut expect);
        expect
    }

    #[inline]
    fn reads_likely_chunked(&self, command: &Command, args: &impl Args) -> bool {
        let hints = &self.store.hints;
        !hints.is_empty() && command.keys.positions(args).any(|at| hints.get(self.db(), args.at(at)).is_some())
    }

    /// Prepares for manifests in the reply.
    #[inline]
    fn note_read(&mut self, command: &Command, args: &impl Args, expect: &mut Expect) {
        expect.epoch = Some(self.store.epochs.current());
        let (db, hints) = (self.db(), &self.store.hints);
        if let Some(transaction) = &mut self.transaction {
            command.keys.positions(args).for_each(|at| transaction.note_read(db, args.at(at)));
        } else if !hints.is_empty() {
            let likely = command.keys.positions(args).filter_map(|at| hints.get(db, args.at(at)));
            let download = |manifest| Download::new(self.store, &self.session.lanes(), Snapshot::whole(manifest));
            expect.likely = likely.map(download).collect();
            self.reads_chunks |= !expect.likely.is_empty();
        }
    }

    #[inline]
    fn note_effect(&mut self, command: &Command, args: &impl Args, expect: &mut Expect) {
        expect.repeatable = command.effect == Effect::Reads && self.transaction.is_none() && !self.after_caching;
        if command.effect != Effect::Reads {
            self.has_written = true;
            self.note_written(command, args, &mut expect.written);
        }
    }

    #[inline]
    fn note_written(&self, command: &Command, args: &impl Args, written: &mut Vec<Written>) {
        let hints = &self.store.hints;
        if !hints.is_empty() {
            written.extend(command.keys.positions(args).filter_map(|at| hints.written(self.db(), args.at(at))));
        }
    }

    #[inline]
    fn forward(&mut self, mut expect: Expect, plan: Plan, raw: Bytes) {
        if plan == Plan::Unlink {
            let (count, rest) = frame::header(&raw).unwrap_or_default();
            return self.send(expect, 1, |wire| {
                wire.header(b'*', count);
                wire.bulk(b"UNLINK");
                wire.put(&rest[b"$3\r\nDEL\r\n".len()..]);
            });
        }
        if expect.repeatable || plan == Plan::Join {
            expect.request = raw.clone();
        }
        self.send(expect, 1, |wire| wire.share(raw));
    }

    async fn handle(&mut self, request: Taken) -> Result<(), Closed> {
        self.begin_request();
        let was_after_caching = self.after_caching;
        self.dispatch(request).await?;
        self.after_caching &= !was_after_caching;
        Ok(())
    }

    fn begin_request(&mut self) {
        self.session.at_rest.set(false);
        self.muted = self.reply_mode != ReplyMode::On;
        if self.reply_mode == ReplyMode::Skip {
            self.reply_mode = ReplyMode::On;
        }
    }

    async fn dispatch(&mut self, request: Taken) -> Result<(), Closed> {
        let command = request.command;
        if !self.session.admitted.get() && !self.let_in(&request).await? {
            return Ok(());
        }
        if self.reads_chunks && command.effect != Effect::Reads {
            self.settle().await;
        }
        if self.concerns_cluster(&request) {
            self.as_only_node(request).await;
            return Ok(());
        }
        let mut plan = self.plan_for(command, &request.args);
        let mut sliced = plan::sliced(&self.store.slicing.covers(), command, &request.args);
        let for_listeners = matches!(command.treatment, Treatment::Subscription | Treatment::Reset | Treatment::Quit);
        if self.session.only_listens() && !for_listeners
            || (matches!(plan, Plan::Split | Plan::Emulate(_) | Plan::Special) || sliced.is_some())
                && !self.server_has(command).await
            || plan == Plan::Unlink && !self.session.rights().unlinks(self.store, &self.session.lanes()).await
        {
            (plan, sliced) = (Plan::Forward, None);
        }
        match plan {
            Plan::Forward | Plan::Hide | Plan::Emulate(_) if let Some(row) = sliced => {
                self.slice(request, row, plan).await
            }
            Plan::Forward | Plan::Join | Plan::Hide | Plan::Unlink => self.pass(request, plan).await,
            Plan::Split => self.split(request).await,
            Plan::Emulate(handler) => self.emulate(request, handler).await,
            Plan::Thaw => self.thaw_first(request).await,
            Plan::Refuse(refusal) => self.refuse(frame::error(refusal)).await,
            Plan::Special => return self.special(request).await,
        }
        Ok(())
    }

    /// Has Redis run the command itself.
    async fn pass(&mut self, request: Taken, plan: Plan) {
        let is_large = plan == Plan::Join && self.reads_likely_chunked(request.command, &request.args);
        // Its chunks can then be asked for in the same write.
        if !(is_large && self.try_route(Lane::Bulk)) {
            self.route_for(request.raw.len()).await;
        }
        let expect = self.expect_for(request.command, plan, &request.args);
        self.forward(expect, plan, request.raw);
        if is_large {
            self.session.fetch_ahead();
        }
    }

    async fn special(&mut self, request: Taken) -> Result<(), Closed> {
        use Treatment::*;
        match request.command.treatment {
            Eval => self.eval(request).await,
            EvalSha => self.evalsha(request).await,
            Script => self.script(request).await,
            FCall => self.fcall(request).await,
            Function => self.function(request).await,
            Multi => self.multi(request),
            Exec => self.exec(request).await,
            Flush => self.flush(request).await,
            _ => return self.concerning_connection(request).await,
        }
        Ok(())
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
