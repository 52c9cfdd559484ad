//! The task behind a link to a cluster.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::{Buf, Bytes, BytesMut};

use super::channels::Channels;
use super::journey::LATER;
use super::map::{Map, Node};
use super::merge::Merge;
use super::own::Own;
use super::route::{Route, Spread, route};
use super::tracking::Tracking;
use super::transaction::{Open, Watch};
use super::{Cluster, Shards};
use crate::command::Args;
use crate::resp::{RequestLimits, RequestScanner, Scanned, frame};
use crate::upstream::link::State;
use crate::upstream::{Failure, Lane, Link, Piece, Replies};

/// Whatever comes here has passed the limits already.
pub(super) const NO_LIMITS: RequestLimits = RequestLimits { argument_size: usize::MAX / 2, admitted: true };
/// Replies below this size are handed on together.
const SMALL_REPLY: usize = 4096;

pub(super) struct Router {
    pub cluster: Rc<Cluster>,
    pub shards: Rc<Shards>,
    pub state: Rc<RefCell<State>>,
    /// Requests that have been taken from the link, and not yet sent.
    pub input: BytesMut,
    pub scanner: RequestScanner,
    pub transaction: Option<Open>,
    pub watch: Option<Watch>,
    pub own: Option<Own>,
    pub channels: Channels,
    pub tracking: Option<Tracking>,
    /// `None` for a borrowed link, which has `private` links to the nodes.
    lane: Option<Lane>,
    private: Vec<(Node, Rc<Link>)>,
    /// CLIENT NO-TOUCH, for each of those.
    no_touch: Option<Bytes>,
    /// Whole replies that are not errors, and their number.
    gathered: (BytesMut, usize),
    /// Their bytes the last time, which is a good guess at the next.
    last_gathered: usize,
}

/// A link that takes the nodes' shared links of `lane`, or without one, links of its own.
pub(in crate::upstream) fn open(cluster: &Rc<Cluster>, shards: &Rc<Shards>, lane: Option<Lane>) -> Rc<Link> {
    let state = Rc::new(RefCell::new(State { shares: lane.map(|lane| (shards.clone(), lane)), ..State::default() }));
    let mut router = Router {
        cluster: cluster.clone(),
        shards: shards.clone(),
        state: state.clone(),
        input: BytesMut::new(),
        scanner: RequestScanner::default(),
        transaction: None,
        watch: None,
        own: None,
        channels: Channels::default(),
        tracking: None,
        lane,
        private: Vec::new(),
        no_touch: None,
        gathered: Default::default(),
        last_gathered: 0,
    };
    tokio::task::spawn_local(async move {
        let state = router.state.clone();
        let hung_up = poll_fn(|cx| {
            let state = &mut *state.borrow_mut();
            state.driver.get_or_insert_with(|| cx.waker().clone());
            if state.dropped && state.owner.is_some() { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            outcome = router.serve() => if let Err(failure) = outcome {
                router.flush();
                state.borrow_mut().fail(failure, &router.cluster.seed);
            },
            () = hung_up => {}
        }
        // A blocked command must take nothing for a client that has left.
        router.private.iter().for_each(|(_, link)| link.abort());
    });
    Rc::new(Link(state))
}

impl Router {
    async fn serve(&mut self) -> Result<(), Failure> {
        while self.await_request().await? {
            let new_shards = self.state.borrow_mut().new_shards.take();
            if let Some(shards) = new_shards {
                self.shards = shards;
                self.private.clear();
                self.spoil_watch();
            }
            let map = match self.cluster.known_map() {
                Some(map) => map,
                None => Box::pin(self.cluster.map()).await.map_err(|reason| Failure::NotSent(reason.into()))?,
            };
            if self.transaction.is_some() || self.only_listens() || !self.run_batch(&map).await? {
                Box::pin(self.run_alone(&map)).await?;
            }
            self.flush();
            if self.may_have_news() {
                Box::pin(self.pass_news()).await?;
            }
        }
        Ok(())
    }

    /// Until `input` starts with a whole request. False once the link has been dropped and none is left.
    async fn await_request(&mut self) -> Result<bool, Failure> {
        loop {
            if self.whole_request()?.is_some() {
                return Ok(true);
            }
            let state = self.state.clone();
            let asked = poll_fn(|_| {
                let state = state.borrow();
                if state.outgoing.is_empty() && !state.dropped { Poll::Pending } else { Poll::Ready(()) }
            });
            if self.may_have_news() {
                Box::pin(self.listen_until(asked)).await?;
            } else {
                asked.await;
            }
            let state = &mut *state.borrow_mut();
            if state.outgoing.is_empty() {
                return Ok(false);
            }
            if self.input.is_empty() {
                self.input = BytesMut::with_capacity(state.outgoing.len());
            }
            while state.outgoing.has_remaining() {
                self.input.extend_from_slice(state.outgoing.chunk());
                state.outgoing.advance(state.outgoing.chunk().len());
            }
            state.outgoing.shrink();
            state.blocked.drain(..).for_each(std::task::Waker::wake);
        }
    }

    fn whole_request(&mut self) -> Result<Option<usize>, Failure> {
        match self.scanner.scan(&mut self.input, NO_LIMITS) {
            Ok(Scanned::Whole(length)) => Ok(Some(length)),
            Ok(Scanned::Partial(_)) => Ok(None),
            _ => Err(Failure::NotSent("the request is malformed".into())),
        }
    }

    /// For a request that is sent only when all before it are answered, and is answered before the next is sent.
    async fn run_alone(&mut self, map: &Rc<Map>) -> Result<(), Failure> {
        let length = self.whole_request()?.unwrap_or_default();
        let raw = self.input.split_to(length).freeze();
        let args = frame::arguments(&raw);
        let command = self.cluster.commands.find(args.at(0));
        let route = route(command, &args);
        if command.name == "reset" && route == Route::Own {
            self.unwatch();
            (self.transaction, self.no_touch, self.tracking, self.channels) = Default::default();
        }
        self.run_by_route(map, (command.name, route), raw, args).await?;
        if command.name != "client" && self.transaction.is_none() {
            self.end_caching();
        }
        Ok(())
    }

    async fn run_by_route(
        &mut self,
        map: &Rc<Map>,
        (name, route): (&str, Route),
        raw: Bytes,
        args: Vec<Bytes>,
    ) -> Result<(), Failure> {
        let is_dedicated = self.state.borrow().owner.is_some();
        let reply = match route {
            _ if self.transaction.is_some() => return self.continue_transaction(route, raw, &args).await,
            Route::Refused => refusal(&args, "through morsel on a cluster"),
            Route::Own if name == "ssubscribe" => return self.subscribe_to_shards(&args[1..]).await,
            Route::Own if name == "sunsubscribe" => return self.unsubscribe_from_shards(raw, &args).await,
            _ if self.only_listens() => return self.run_on_own_line(name, raw, &args).await,
            // Only one that is held back runs alone.
            Route::Slot(aim) => self.follow(aim, &self.journey(aim).node, raw, LATER.into()).await,
            Route::Multi => return self.begin_transaction(raw).await,
            Route::Watch => self.watch(raw, &args).await,
            Route::Everywhere(spread, merge) => self.ask_everywhere(spread, merge, raw).await,
            Route::Scan => self.scan(map, args).await,
            Route::Tracking => return self.track(map, raw, &args).await,
            Route::Own if name == "client" && args.is(1, "no-touch") && self.lane.is_none() => {
                self.no_touch = Some(raw.clone());
                self.ask_everywhere(Spread::Primaries, Merge::Same, raw).await
            }
            Route::Own if is_dedicated => return self.run_on_own_line(name, raw, &args).await,
            _ => {
                let reply = self.call(&self.cluster.home(), raw).await;
                if route == Route::Unwatch && !frame::is_error(&reply) {
                    self.unwatch();
                }
                reply
            }
        };
        self.answer(reply);
        Ok(())
    }

    pub fn link_to(&mut self, node: &Node) -> Rc<Link> {
        match self.lane {
            Some(Lane::Small) if self.state.borrow().has_script => {
                let link = self.shards.at(node).shared_for_script();
                link.note_script();
                link
            }
            Some(lane) => self.shards.at(node).shared(lane),
            None if let Some(link) = self.tracking.as_ref().and_then(|tracking| tracking.link_to(node)) => link,
            None => {
                let link = self.take_private_link(node);
                self.private.push_mut((node.clone(), link)).1.clone()
            }
        }
    }

    pub fn take_private_link(&mut self, node: &Node) -> Rc<Link> {
        self.private.retain(|(_, link)| !link.is_dead());
        if let Some(at) = self.private.iter().position(|(known, _)| Rc::ptr_eq(known, node)) {
            return self.private.swap_remove(at).1;
        }
        let link = self.shards.at(node).borrow();
        self.no_touch.iter().for_each(|request| drop(link.request(1, |wire| wire.put(request))));
        link
    }

    pub async fn call(&mut self, node: &Node, raw: Bytes) -> Bytes {
        self.link_to(node).request(1, |wire| wire.share(raw)).next().await
    }

    /// Takes the next of these replies, if it is there and needs no closer look.
    #[inline]
    pub fn gather_from(&mut self, replies: &Replies) -> bool {
        if self.gathered.1 == 0 {
            self.gathered.0.reserve(self.last_gathered);
        }
        let is_taken = replies.0.copy_reply(&mut self.gathered.0, SMALL_REPLY);
        self.gathered.1 += usize::from(is_taken);
        is_taken
    }

    #[inline]
    pub fn answer(&mut self, reply: Bytes) {
        self.hand_on(Piece { bytes: reply, ends_reply: true });
    }

    #[inline]
    pub fn hand_on(&mut self, piece: Piece) {
        let is_plain = piece.ends_reply && self.state.borrow().handed_on == 0 && !frame::is_error(&piece.bytes);
        if is_plain && piece.bytes.len() < SMALL_REPLY {
            self.gathered.0.extend_from_slice(&piece.bytes);
            self.gathered.1 += 1;
            return;
        }
        self.flush();
        _ = self.state.borrow_mut().hand_on(piece, is_plain.into());
    }

    pub fn flush(&mut self) {
        let (bytes, count) = std::mem::take(&mut self.gathered);
        self.last_gathered = bytes.len();
        let (bytes, state) = (bytes.freeze(), &mut *self.state.borrow_mut());
        if count > 0 && state.owner.is_none() && state.awaited.front().is_some_and(|(_, wanted)| *wanted >= count) {
            return drop(state.hand_on(Piece { bytes, ends_reply: true }, count));
        }
        for reply in frame::sequence(&bytes) {
            _ = state.hand_on(Piece { bytes: bytes.slice_ref(reply), ends_reply: true }, 1);
        }
    }
}

pub(super) fn refusal(args: &Vec<Bytes>, place: &str) -> Bytes {
    let words = if args.is(0, "client") { &args[..args.len().min(2)] } else { &args[..1] };
    let name = words.join(&b' ').to_ascii_uppercase();
    frame::error(format_args!("ERR morsel: {} cannot be used {place}", name.escape_ascii()))
}
