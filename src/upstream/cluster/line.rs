//! A connection to one node on which more may arrive than replies.

use std::rc::Rc;

use bytes::Bytes;

use super::map::Node;
use crate::resp::frame;
use crate::upstream::{Failure, Identity, Link, Replies};

/// No server has this command, so its error ends whatever came in answer to the one before.
const MARK: &[u8] = b"MORSEL-MARK";

pub(super) struct Line {
    pub node: Node,
    pub heard: Replies,
    link: Rc<Link>,
}

impl Line {
    pub fn open(node: &Node, identity: &Identity) -> Rc<Self> {
        let line = Self { node: node.clone(), heard: Replies::default(), link: Link::open(node, identity) };
        line.link.dedicate(Some(line.heard.0.clone()));
        Rc::new(line)
    }

    /// All frames up to the reply, for a request that has exactly one and a line that is not listening.
    pub async fn call(&self, raw: Bytes) -> Result<Vec<Bytes>, Failure> {
        self.link.request_more(&self.heard, 0, |wire| wire.share(raw));
        let mut frames = vec![self.heard.whole().await?];
        while frames.last().is_some_and(|last| frame::is_push(last)) {
            frames.push(self.heard.whole().await?);
        }
        Ok(frames)
    }

    /// All frames that arrive until Redis is done with the request, however many replies that has.
    pub async fn exchange(&self, raw: Bytes) -> Result<Vec<Bytes>, Failure> {
        self.link.request_more(&self.heard, 0, |wire| {
            wire.share(raw);
            wire.command(&[MARK]);
        });
        let mut frames = Vec::new();
        loop {
            match self.heard.whole().await? {
                frame if is_mark(&frame) => return Ok(frames),
                frame => frames.push(frame),
            }
        }
    }
}

/// After RESET, some servers ask for a password before they look a command up.
fn is_mark(reply: &[u8]) -> bool {
    reply.starts_with(b"-NOAUTH") || reply.starts_with(b"-ERR unknown command") && frame::contains(reply, MARK)
}

/// The first element of a message or a confirmation.
pub(super) fn kind_of(frame: &[u8]) -> &[u8] {
    frame::elements(frame).next().and_then(frame::bulk).unwrap_or_default()
}
