//! A client's own connection to one node, for its name, its login, its subscriptions and MONITOR.
//!
//! Messages reach every node, but a keyspace notification or a line of MONITOR stays on the node that made it. So those
//! are asked of the other primaries too, through listeners, from which nothing else is taken.

use std::rc::Rc;

use bytes::Bytes;

use super::journey::Detour;
use super::line::{Line, kind_of};
use super::map::Map;
use super::router::Router;
use crate::command::Args;
use crate::resp::{Protocol, frame};
use crate::upstream::{Failure, Replies};

pub(super) struct Own {
    pub line: Rc<Line>,
    pub is_subscribed: bool,
    is_monitoring: bool,
    /// With the map by which they were opened.
    pub listeners: Option<(Rc<Map>, Vec<Rc<Line>>)>,
    /// The invalidations of clients that track with REDIRECT to this one.
    pub redirected: Replies,
}

impl Router {
    /// Redis refuses nearly every command to a monitor, and in RESP2 to a subscriber.
    #[inline]
    pub fn only_listens(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_monitoring)
            || self.is_subscribed() && self.shards.identity.protocol == Protocol::Resp2
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_subscribed) || !self.channels.is_empty()
    }

    pub fn own(&mut self) -> &mut Own {
        self.own.get_or_insert_with(|| Own {
            line: Line::open(&self.cluster.home(), &self.shards.identity),
            is_subscribed: false,
            is_monitoring: false,
            listeners: None,
            redirected: Replies::default(),
        })
    }

    pub async fn run_on_own_line(&mut self, name: &str, raw: Bytes, args: &Vec<Bytes>) -> Result<(), Failure> {
        let (line, subscribes) = (self.own().line.clone(), name.ends_with("subscribe"));
        let changes_identity = matches!(name, "hello" | "auth" | "select");
        let needs_listeners = name == "monitor" || may_hear_notifications(name, args);
        if needs_listeners {
            self.open_listeners()?;
        }
        // They go first, so that a confirmation holds for all.
        if needs_listeners || changes_identity || name.ends_with("unsubscribe") {
            self.tell_listeners(&raw).await?;
        }
        if changes_identity {
            self.tell_channel_lines(&raw).await?;
            self.tracking.iter().for_each(|tracking| tracking.tell_links(&raw));
        }
        let frames = if subscribes || name == "reset" || name == "monitor" || self.own().is_listening() {
            line.exchange(raw).await?
        } else if self.only_listens() {
            self.ask_as_shard_subscriber(raw).await?
        } else {
            line.call(raw).await?
        };
        for frame in frames {
            match (name, frame::elements(&frame).nth(2).and_then(frame::integer)) {
                (_, Some(count)) if subscribes && kind_of(&frame).ends_with(b"subscribe") => {
                    self.own().is_subscribed = count > 0;
                }
                ("monitor", _) if frame == frame::OK => self.own().is_monitoring = true,
                ("client", _) if let Some(id) = frame::integer(&frame).filter(|_| args.is(1, "id")) => {
                    let redirected = self.own().redirected.0.clone();
                    self.cluster.receivers.enlist(id, &line.node, &redirected);
                }
                _ => {}
            }
            let reply = self.without_redirect(name, frame);
            self.answer(reply);
        }
        let own = self.own();
        if name == "reset" {
            (own.is_subscribed, own.is_monitoring) = (false, false);
        }
        if !own.is_listening() {
            own.listeners = None;
        }
        Ok(())
    }

    fn open_listeners(&mut self) -> Result<(), Failure> {
        if self.own().listeners.is_none() {
            let home = self.own().line.node.clone();
            let map = self.cluster.known_map().filter(|map| map.is_primary(&home));
            let map = map.ok_or(Failure::NotSent("its node is no longer a primary".into()))?;
            let others = map.primaries.iter().filter(|node| !Rc::ptr_eq(node, &home));
            let lines = others.map(|node| Line::open(node, &self.shards.identity)).collect();
            self.own().listeners = Some((map, lines));
        }
        Ok(())
    }

    async fn tell_listeners(&mut self, raw: &Bytes) -> Result<(), Failure> {
        let was_listening = self.own().is_listening();
        for line in self.own().listeners.clone().into_iter().flat_map(|(_, lines)| lines) {
            let frames = line.exchange(raw.clone()).await?;
            frames.into_iter().filter(|it| was_listening && stays_on_its_node(it)).for_each(|it| self.answer(it));
        }
        Ok(())
    }

    /// A node looks at a command's slot before it sees that the client only listens.
    fn without_redirect(&mut self, name: &str, reply: Bytes) -> Bytes {
        match Detour::of(&reply) {
            None if !reply.starts_with(b"-CROSSSLOT") => reply,
            _ if self.own().is_monitoring => frame::error("ERR Replica can't interact with the keyspace"),
            _ => frame::error(format_args!(
                "ERR Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in \
                 this context"
            )),
        }
    }
}

impl Own {
    fn is_listening(&self) -> bool {
        self.is_subscribed || self.is_monitoring
    }
}

fn may_hear_notifications(name: &str, args: &[Bytes]) -> bool {
    let may_match = |channel: &Bytes| {
        let literal = channel.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
        channel.starts_with(b"__key") || name == "psubscribe" && b"__key".starts_with(literal)
    };
    matches!(name, "subscribe" | "psubscribe") && args[1..].iter().any(may_match)
}

/// Whether it is a keyspace notification or a line of MONITOR.
pub(super) fn stays_on_its_node(frame: &[u8]) -> bool {
    let parts: Vec<&[u8]> = frame::elements(frame).filter_map(frame::bulk).collect();
    let ([b"message", channel, _] | [b"pmessage", _, channel, _]) = parts[..] else {
        return matches!(frame, [b'+', b'0'..=b'9', ..]);
    };
    channel.starts_with(b"__keyspace@") || channel.starts_with(b"__keyevent@")
}
