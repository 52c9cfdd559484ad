//! The task behind a link to a cluster.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::{Buf, Bytes, BytesMut};

use super::map::{Map, Node};
use super::merge::{Merge, join_cursor, split_cursor};
use super::own::Own;
use super::route::{Route, route};
use super::transaction::{Open, Watch};
use super::{Cluster, Shards};
use crate::command::Args;
use crate::resp::{RequestLimits, RequestScanner, Scanned, Wire, frame};
use crate::upstream::link::State;
use crate::upstream::{Failure, Lane, Link, Piece};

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
    /// `None` for a borrowed link, which has `private` links to the nodes.
    lane: Option<Lane>,
    private: Vec<(Node, Rc<Link>)>,
    /// CLIENT NO-TOUCH, for each of those.
    no_touch: Option<Bytes>,
    /// Whole replies that are not errors, and their number.
    gathered: (BytesMut, usize),
}

/// A link that takes the nodes' shared links of `lane`, or without one, links of its own.
pub(in crate::upstream) fn open(cluster: &Rc<Cluster>, shards: &Rc<Shards>, lane: Option<Lane>) -> Rc<Link> {
    let state = Rc::<RefCell<State>>::default();
    let mut router = Router {
        cluster: cluster.clone(),
        shards: shards.clone(),
        state: state.clone(),
        input: BytesMut::new(),
        scanner: RequestScanner::default(),
        transaction: None,
        watch: None,
        own: None,
        lane,
        private: Vec::new(),
        no_touch: None,
        gathered: Default::default(),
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
            if let Some(shards) = self.state.clone().borrow_mut().new_shards.take() {
                self.shards = shards;
                self.private.clear();
                self.watch.iter_mut().for_each(Watch::spoil);
            }
            let map = match self.cluster.known_map() {
                Some(map) => map,
                None => Box::pin(self.cluster.map()).await.map_err(|reason| Failure::NotSent(reason.into()))?,
            };
            if self.transaction.is_some() || self.only_listens() || !self.run_batch(&map).await? {
                Box::pin(self.run_alone(&map)).await?;
            }
            self.flush();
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
            if self.own.is_some() {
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
            (self.transaction, self.watch, self.no_touch) = (None, None, None);
        }
        let reply = match route {
            _ if self.transaction.is_some() => return self.continue_transaction(route, raw, &args).await,
            Route::Refused => refusal(&args, "through morsel on a cluster"),
            _ if self.only_listens() => return self.run_on_own_link(raw, &args).await,
            Route::Multi => return self.begin_transaction(raw).await,
            Route::Watch => self.watch(raw, &args).await,
            Route::Primaries(merge) => self.ask_all(merge, false, raw).await,
            Route::AllNodes => self.ask_all(Merge::Same, true, raw).await,
            Route::Scan => self.scan(map, args).await,
            Route::Own if command.name == "client" && args.is(1, "no-touch") && self.lane.is_none() => {
                self.no_touch = Some(raw.clone());
                self.ask_all(Merge::Same, false, raw).await
            }
            Route::Own if self.state.borrow().owner.is_some() => return self.run_on_own_link(raw, &args).await,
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
            None => {
                self.private.retain(|(_, link)| !link.is_dead());
                if let Some((_, link)) = self.private.iter().find(|(known, _)| Rc::ptr_eq(known, node)) {
                    return link.clone();
                }
                let link = self.shards.at(node).borrow();
                self.no_touch.iter().for_each(|request| drop(link.request(1, |wire| wire.put(request))));
                self.private.push_mut((node.clone(), link)).1.clone()
            }
        }
    }

    async fn call(&mut self, node: &Node, raw: Bytes) -> Bytes {
        self.link_to(node).request(1, |wire| wire.share(raw)).next().await
    }

    async fn ask_all(&mut self, merge: Merge, with_replicas: bool, raw: Bytes) -> Bytes {
        // No redirect would show that a node is missing. But a node that runs a script gives no map.
        if !matches!(merge, Merge::Info | Merge::Any) {
            self.cluster.refresh().await;
        }
        let Some(map) = self.cluster.known_map() else { return Failure::NotSent("no map".into()).reply() };
        let nodes = map.primaries.iter().chain(map.replicas.iter().filter(|_| with_replicas));
        let asked: Vec<_> = nodes.map(|node| self.link_to(node).request(1, |wire| wire.share(raw.clone()))).collect();
        let mut replies = Vec::new();
        for reply in asked {
            replies.push(reply.next().await);
        }
        merge_outcomes(merge, &replies, &[])
    }

    async fn scan(&mut self, map: &Map, mut args: Vec<Bytes>) -> Bytes {
        let number = |text: &[u8]| str::from_utf8(text).ok()?.parse::<u64>().ok();
        let Some(cursor) = number(&args[1]) else { return frame::error("ERR invalid cursor") };
        let (place, cursor) = split_cursor(cursor, map);
        args[1] = cursor.to_string().into();
        let mut wire = Wire::default();
        wire.shared_command(&args);
        let reply = self.call(&map.primaries[place], wire.into_bytes()).await;
        let [cursor, keys] = frame::elements(&reply).collect::<Vec<_>>()[..] else { return reply };
        let next = match frame::bulk(cursor).and_then(number).unwrap_or(0) {
            0 if place + 1 < map.primaries.len() => join_cursor(place + 1, 0, map),
            0 => {
                // A slot may have moved behind the scan just now.
                self.cluster.refresh_if_older(std::time::Duration::ZERO).await;
                let newer = self.cluster.known_map().filter(|newer| newer.fingerprint != map.fingerprint);
                newer.map_or(0, |newer| join_cursor(0, 0, &newer))
            }
            cursor => join_cursor(place, cursor, map),
        };
        let mut wire = Wire::default();
        wire.header(b'*', 2);
        wire.number(next);
        wire.put(keys);
        wire.into_bytes()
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
        deliver(&mut self.state.borrow_mut(), piece, is_plain.into());
    }

    pub fn flush(&mut self) {
        let (bytes, count) = std::mem::take(&mut self.gathered);
        let (bytes, state) = (bytes.freeze(), &mut *self.state.borrow_mut());
        if count > 0 && state.owner.is_none() && state.awaited.front().is_some_and(|(_, wanted)| *wanted >= count) {
            return deliver(state, Piece { bytes, ends_reply: true }, count);
        }
        for reply in frame::sequence(&bytes) {
            deliver(state, Piece { bytes: bytes.slice_ref(reply), ends_reply: true }, 1);
        }
    }
}

/// `whole` is the number of replies in the piece, if none is an error.
fn deliver(state: &mut State, piece: Piece, whole: usize) {
    state.handed_on = if piece.ends_reply { 0 } else { state.handed_on + piece.bytes.len() };
    if let Some(owner) = &state.owner {
        return owner.push(piece, whole);
    }
    if let Some((inbox, count)) = state.awaited.front_mut() {
        *count -= whole.max(piece.ends_reply.into());
        inbox.push(piece, whole);
    }
    while state.awaited.pop_front_if(|(_, count)| *count == 0).is_some() {}
}

/// One node's "was not run" is not true of a write that others ran.
pub(super) fn merge_outcomes(merge: Merge, replies: &[Bytes], places: &[usize]) -> Bytes {
    let reply = merge.apply(replies, places);
    match frame::error_text(&reply) {
        Some(error) if matches!(merge, Merge::Same | Merge::Sum) && !replies.iter().all(|it| frame::is_error(it)) => {
            frame::error(format_args!("{error} (morsel: that is one shard's answer; others have run their part)"))
        }
        _ => reply,
    }
}

pub(super) fn refusal(args: &Vec<Bytes>, place: &str) -> Bytes {
    let words = if args.is(0, "client") { &args[..args.len().min(2)] } else { &args[..1] };
    let name = words.join(&b' ').to_ascii_uppercase();
    frame::error(format_args!("ERR morsel: {} cannot be used {place}", name.escape_ascii()))
}
