//! A client's own connection to one node, for its name, its login and its subscriptions.
//!
//! Messages reach every node, but a keyspace notification stays on the node that made it. So a subscription that could
//! match one is made on the other primaries too, and only notifications are taken from those.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::map::{Map, Node};
use super::router::Router;
use crate::command::Args;
use crate::resp::{Protocol, frame};
use crate::upstream::{Failure, Link, Replies};

/// No server has this command, so its error ends whatever came in answer to the one before.
const MARK: &[u8] = b"MORSEL-MARK";
const CHECK_PRIMARIES: Duration = Duration::from_millis(500);

pub(super) struct Own {
    node: Node,
    line: Rc<Line>,
    is_subscribed: bool,
    /// With the map by which they were opened.
    listeners: Option<(Rc<Map>, Vec<Rc<Line>>)>,
}

struct Line {
    link: Rc<Link>,
    heard: Replies,
}

impl Line {
    fn send(&self, raw: Bytes) {
        self.link.request_more(&self.heard, 0, |wire| {
            wire.share(raw);
            wire.command(&[MARK]);
        });
    }

    async fn next(&self) -> Result<Bytes, Failure> {
        let mut reply = crate::resp::Wire::default();
        loop {
            let piece = self.heard.piece().await?;
            reply.share(piece.bytes);
            if piece.ends_reply {
                return Ok(reply.into_bytes());
            }
        }
    }

    async fn next_before_mark(&self) -> Result<Option<Bytes>, Failure> {
        // After RESET, some servers ask for a password before they look a command up.
        let is_mark = |reply: &Bytes| {
            reply.starts_with(b"-NOAUTH") || reply.starts_with(b"-ERR unknown command") && frame::contains(reply, MARK)
        };
        Ok(Some(self.next().await?).filter(|reply| !is_mark(reply)))
    }
}

impl Router {
    /// In RESP2, Redis refuses a subscriber nearly every command.
    #[inline]
    pub fn only_listens(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_subscribed) && self.shards.identity.protocol == Protocol::Resp2
    }

    fn line_to(&self, node: &Node) -> Rc<Line> {
        let line = Line { link: Link::open(node, &self.shards.identity), heard: Replies::default() };
        line.link.dedicate(Some(line.heard.0.clone()));
        Rc::new(line)
    }

    pub async fn run_on_own_link(&mut self, raw: Bytes, args: &Vec<Bytes>) -> Result<(), Failure> {
        let mut own = self.own.take().unwrap_or_else(|| {
            let node = self.cluster.home();
            Own { line: self.line_to(&node), node, is_subscribed: false, listeners: None }
        });
        let name = self.cluster.commands.find(args.at(0)).name;
        let may_match = |channel: &Bytes| {
            let literal = channel.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
            channel.starts_with(b"__key") || name == "psubscribe" && b"__key".starts_with(literal)
        };
        let wants_notifications = matches!(name, "subscribe" | "psubscribe") && args[1..].iter().any(may_match);
        if wants_notifications && own.listeners.is_none() {
            let map = self.cluster.known_map().filter(|map| map.is_primary(&own.node));
            let map = map.ok_or(Failure::NotSent("its node is no longer a primary".into()))?;
            let others = map.primaries.iter().filter(|node| !Rc::ptr_eq(node, &own.node));
            own.listeners = Some((map.clone(), others.map(|node| self.line_to(node)).collect()));
        }
        // They go first, so that a confirmation holds for all.
        if wants_notifications || name.ends_with("unsubscribe") || matches!(name, "hello" | "auth") {
            for line in own.listeners.iter().flat_map(|(_, lines)| lines) {
                line.send(raw.clone());
                while let Some(frame) = line.next_before_mark().await? {
                    if own.is_subscribed && is_notification(&frame) {
                        self.answer(frame);
                    }
                }
            }
        }
        if !own.is_subscribed && !name.ends_with("subscribe") {
            own.line.link.request_more(&own.line.heard, 0, |wire| wire.share(raw));
            self.answer(own.line.next().await?);
            self.own = Some(own);
            return Ok(());
        }
        own.line.send(raw);
        while let Some(reply) = own.line.next_before_mark().await? {
            if name.ends_with("subscribe")
                && let Some(count) = frame::elements(&reply).nth(2).and_then(frame::integer)
            {
                own.is_subscribed = count > 0;
            }
            self.answer(reply);
        }
        own.is_subscribed &= name != "reset";
        own.listeners.take_if(|_| !own.is_subscribed);
        self.own = Some(own);
        Ok(())
    }

    /// Passes on what arrives unasked. Fails if notifications could be missed, so that the client subscribes again.
    pub async fn listen_until(&mut self, asked: impl Future<Output = ()>) -> Result<(), Failure> {
        let Some(own) = &self.own else { return Ok(()) };
        let (map, listeners) = own.listeners.clone().unzip();
        let lines: Vec<_> = [own.line.clone()].into_iter().chain(listeners.into_iter().flatten()).collect();
        let mut asked = pin!(asked);
        loop {
            if map.as_ref().zip(self.cluster.known_map()).is_some_and(|(then, now)| !then.has_primaries_of(&now)) {
                return Err(Failure::OutcomeUnknown);
            }
            let first = rand::random_range(0..lines.len());
            let heard = poll_fn(|cx| {
                let mut places = (first..lines.len()).chain(0..first);
                places.find(|&at| lines[at].heard.0.poll_ready(cx).is_ready()).map_or(Poll::Pending, Poll::Ready)
            });
            tokio::select! {
                biased;
                () = &mut asked => return Ok(()),
                at = heard => {
                    let frame = lines[at].next().await?;
                    if at == 0 || is_notification(&frame) {
                        self.answer(frame);
                        self.flush();
                    }
                }
                () = tokio::time::sleep(CHECK_PRIMARIES), if map.is_some() => {}
            }
        }
    }
}

fn is_notification(frame: &[u8]) -> bool {
    let parts: Vec<&[u8]> = frame::elements(frame).filter_map(frame::bulk).collect();
    let ([b"message", channel, _] | [b"pmessage", _, channel, _]) = parts[..] else { return false };
    channel.starts_with(b"__keyspace@") || channel.starts_with(b"__keyevent@")
}
