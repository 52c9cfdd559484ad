//! CLIENT TRACKING. The client's commands take links that track, one to each primary.
//!
//! Their invalidations are set aside, and passed on between batches, so that none overtakes the read that it is about.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use foldhash::HashMap;

use super::map::{Map, Node};
use super::router::Router;
use crate::command::Args;
use crate::resp::{self, Protocol, frame};
use crate::upstream::{Failure, Identity, Inbox, Link, Piece, Replies};

const NO_RECEIVER: &str = "ERR The client ID you want redirect to does not exist";
const INVALIDATE_ALL: &[u8] = b">2\r\n$10\r\ninvalidate\r\n_\r\n";

/// The clients that have asked for their id, by that id. It holds on one node only.
#[derive(Default)]
pub(super) struct Receivers(RefCell<HashMap<i64, (Node, Weak<Inbox>)>>);

pub(super) struct Tracking {
    /// The latest that the client has been told of.
    map: Rc<Map>,
    /// The first answers for all.
    links: Vec<(Node, Rc<Link>)>,
    pub pushes: Replies,
    /// With REDIRECT: the receiver's inbox, and the links that stand in for it on the nodes that do not know its id.
    redirect: Option<(Rc<Inbox>, Vec<Rc<Link>>)>,
    /// A CLIENT CACHING that waits for its command, which is yet to choose a node.
    pub caching: Option<Bytes>,
    /// The last that Redis has accepted.
    valid_caching: Option<Bytes>,
}

impl Receivers {
    pub fn enlist(&self, id: i64, node: &Node, inbox: &Rc<Inbox>) {
        self.0.borrow_mut().insert(id, (node.clone(), Rc::downgrade(inbox)));
    }

    pub fn trim(&self) {
        self.0.borrow_mut().retain(|_, (_, inbox)| inbox.strong_count() > 0);
    }

    fn find(&self, id: i64) -> Option<(Node, Rc<Inbox>)> {
        self.0.borrow().get(&id).and_then(|(node, inbox)| Some((node.clone(), inbox.upgrade()?)))
    }
}

impl Tracking {
    #[inline]
    pub fn link_to(&self, node: &Node) -> Option<Rc<Link>> {
        self.links.iter().find(|(known, _)| Rc::ptr_eq(known, node)).map(|(_, link)| link.clone())
    }

    pub fn tell_links(&self, raw: &Bytes) {
        self.links.iter().for_each(|(_, link)| drop(link.request(1, |wire| wire.put(raw))));
    }

    /// Fails if invalidations could be missed, so that the client empties its cache and begins again.
    pub fn keep_up(&mut self, map: Rc<Map>) -> Result<(), Failure> {
        let stand_ins = self.redirect.iter().flat_map(|(_, links)| links);
        let is_lost = self.links.iter().map(|(_, link)| link).chain(stand_ins).any(|link| link.is_dead());
        let is_lost = is_lost || !self.map.has_primaries_of(&map);
        // A key that moves is invalidated as it goes, but one that does not exist is not.
        if is_lost || self.map.fingerprint != map.fingerprint {
            let inbox = self.redirect.as_ref().map_or(&self.pushes.0, |(inbox, _)| inbox);
            inbox.push(Piece { bytes: Bytes::from_static(INVALIDATE_ALL), ends_reply: true }, 0);
        }
        self.map = map;
        if is_lost { Err(Failure::OutcomeUnknown) } else { Ok(()) }
    }

    /// Sends CLIENT TRACKING ON to every primary, and returns the first refusal.
    async fn switch_on(
        &mut self,
        args: &[Bytes],
        redirect: Option<Redirect>,
        identity: &Identity,
    ) -> Result<(), Bytes> {
        let mut stand_ins = Vec::new();
        if let Some(Redirect { node: known_at, .. }) = &redirect {
            self.links.sort_by_key(|(node, _)| !Rc::ptr_eq(node, known_at));
        }
        for (node, link) in &self.links {
            let mut args = args.to_vec();
            if let Some(redirect) = redirect.as_ref().filter(|it| !Rc::ptr_eq(&it.node, node)) {
                let stand_in = Link::open(node, &Identity { protocol: Protocol::Resp3, ..identity.clone() });
                stand_in.divert_pushes(&redirect.inbox);
                let id = stand_in.request(1, |wire| wire.command(&[b"CLIENT", b"ID"])).checked().await?;
                args[redirect.at] = frame::integer(&id).unwrap_or(0).to_string().into();
                stand_ins.push(stand_in);
            }
            link.request(1, |wire| wire.shared_command(&args)).checked().await?;
        }
        self.redirect = redirect.map(|redirect| (redirect.inbox, stand_ins));
        self.valid_caching = None;
        Ok(())
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        self.links.iter().for_each(|(_, link)| link.abort());
    }
}

struct Redirect {
    /// The place of the id among the arguments.
    at: usize,
    node: Node,
    inbox: Rc<Inbox>,
}

impl Router {
    /// CLIENT TRACKING, TRACKINGINFO, GETREDIR and CACHING.
    pub async fn track(&mut self, map: &Rc<Map>, raw: Bytes, args: &Vec<Bytes>) -> Result<(), Failure> {
        if args.is(1, "tracking") && args.is(2, "on") {
            let reply = self.switch_tracking_on(map, args).await.err();
            self.answer(reply.unwrap_or(frame::OK.into()));
            return Ok(());
        }
        let Some(tracking) = &mut self.tracking else { return self.run_on_own_line("client", raw, args).await };
        let mut reply = Bytes::from(frame::OK);
        if tracking.valid_caching.as_ref() != Some(&raw) {
            // The PING uses up a CLIENT CACHING.
            let replies = tracking.links[0].1.request(2, |wire| {
                wire.put(&raw);
                wire.command(&[b"PING"]);
            });
            reply = replies.next().await;
        }
        if reply == frame::OK && args.is(1, "caching") {
            let raw = Bytes::copy_from_slice(&raw);
            (tracking.caching, tracking.valid_caching) = (Some(raw.clone()), Some(raw));
        } else if reply == frame::OK {
            self.spoil_watch();
            self.tracking = None;
        }
        self.answer(reply);
        Ok(())
    }

    async fn switch_tracking_on(&mut self, map: &Rc<Map>, args: &Vec<Bytes>) -> Result<(), Bytes> {
        let redirect = self.redirect_in(args)?;
        let was_on = self.tracking.is_some();
        let mut tracking = self.tracking.take().unwrap_or_else(|| self.new_tracking(map));
        let outcome = tracking.switch_on(args, redirect, &self.shards.identity).await;
        if outcome.is_ok() && !was_on {
            // Its transaction would run on a link that does not track.
            self.spoil_watch();
        }
        self.tracking = (was_on || outcome.is_ok()).then_some(tracking);
        outcome
    }

    fn new_tracking(&mut self, map: &Rc<Map>) -> Tracking {
        let pushes = Replies::default();
        let links: Vec<_> = map.primaries.iter().map(|node| (node.clone(), self.take_private_link(node))).collect();
        links.iter().for_each(|(_, link)| link.divert_pushes(&pushes.0));
        Tracking { map: map.clone(), links, pushes, redirect: None, caching: None, valid_caching: None }
    }

    /// An id that is no number is left for Redis to refuse.
    fn redirect_in(&self, args: &Vec<Bytes>) -> Result<Option<Redirect>, Bytes> {
        let next = |&at: &usize| Some(at + 1 + usize::from(args.is(at, "prefix"))).filter(|&next| next < args.len());
        let Some(at) = std::iter::successors(Some(3), next).find(|&at| args.is(at, "redirect")) else {
            return Ok(None);
        };
        let Some(id) = resp::integer(args.at(at + 1)) else { return Ok(None) };
        let (node, inbox) = self.cluster.receivers.find(id).ok_or_else(|| frame::error(NO_RECEIVER))?;
        Ok(Some(Redirect { at: at + 1, node, inbox }))
    }

    /// To be called just before each request that goes out for the client.
    #[inline]
    pub fn repeat_caching(&self, link: &Link) {
        if let Some(raw) = self.caching() {
            link.request(1, |wire| wire.put(raw));
        }
    }

    #[inline]
    pub fn caching(&self) -> Option<&Bytes> {
        self.tracking.as_ref()?.caching.as_ref()
    }

    #[inline]
    pub fn end_caching(&mut self) {
        self.tracking.iter_mut().for_each(|tracking| tracking.caching = None);
    }

    /// In RESP2, only a subscriber hears of an invalidation, and as a message.
    pub fn in_own_protocol(&self, push: Bytes) -> Option<Bytes> {
        if self.shards.identity.protocol == Protocol::Resp3 {
            return Some(push);
        }
        let keys = push.strip_prefix(b">2\r\n$10\r\ninvalidate\r\n").filter(|_| self.is_subscribed())?;
        let keys = if frame::is_nil(keys) { b"$-1\r\n" } else { keys };
        Some([b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n", keys].concat().into())
    }
}
