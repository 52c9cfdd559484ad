//! What arrives unasked on a client's own link: messages, invalidations and MONITOR's lines.

use bytes::Bytes;

use super::Replies;
use super::listings::without_own_keys;
use crate::format::Namespace;
use crate::proxy::expect::Audience;
use crate::proxy::session::{Closed, Session};
use crate::resp::frame;
use crate::upstream::Piece;

/// Judges by the start of a frame.
pub(super) fn is_unsolicited(session: &Session, start: &[u8]) -> bool {
    let kind = || frame::header(start).and_then(|(_, rest)| frame::bulk(rest)).unwrap_or_default();
    match start {
        [b'>', ..] => !kind().ends_with(b"subscribe"),
        [b'*', ..] => session.only_listens() && kind().ends_with(b"message"),
        [b'+', b'0'..=b'9', ..] => session.monitoring.get(),
        _ => false,
    }
}

impl Replies<'_> {
    pub(super) async fn pass_push(&self, first: Piece) -> Result<(), Closed> {
        let push = self.whole(first).await?;
        if let Some(push) = without_own_news(push, &self.session.proxy.store.namespace) {
            self.session.output.borrow_mut().end().share(push);
        }
        Ok(())
    }

    /// Passes on `count` confirmations, or with zero, as many as it takes to leave the audience.
    pub(super) async fn confirm(&mut self, audience: Audience, mut count: usize, first: Piece) -> Result<(), Closed> {
        let mut reply = self.whole(first).await?;
        loop {
            let Some(total) = frame::elements(&reply).nth(2).and_then(frame::integer) else {
                self.emit(reply);
                return Ok(());
            };
            // Redis counts channels and patterns together.
            let mut subscriptions = self.session.subscriptions.get();
            subscriptions[audience as usize] = match audience {
                Audience::Channels => total - subscriptions[Audience::Patterns as usize],
                Audience::Patterns => total - subscriptions[Audience::Channels as usize],
                Audience::Shards => total,
            };
            self.session.subscriptions.set(subscriptions);
            self.session.output.borrow_mut().end().share(reply);
            if count == 1 || count == 0 && subscriptions[audience as usize] <= 0 {
                return Ok(());
            }
            count = count.saturating_sub(1);
            reply = self.next_reply().await?;
        }
    }
}

/// `None` if the push is only about morsel's keys.
fn without_own_news(push: Bytes, namespace: &Namespace) -> Option<Bytes> {
    if !frame::contains(&push, namespace.reserved()) {
        return Some(push);
    }
    let elements: Vec<&[u8]> = frame::elements(&push).collect();
    let [.., channel, payload] = elements[..] else { return Some(push) };
    if payload.starts_with(b"*") {
        let (count, keys) = without_own_keys(payload, namespace);
        return (count > 0).then(|| [&push[..push.len() - payload.len()], &keys].concat().into());
    }
    // A notification has the key at the end of its channel, or as its payload.
    let (channel, payload) = (frame::bulk(channel).unwrap_or_default(), frame::bulk(payload).unwrap_or_default());
    let after_db = memchr::memmem::find(channel, b"__:").map_or(&[][..], |at| &channel[at + 3..]);
    let is_own = channel.starts_with(b"__keyspace@") && namespace.owns(after_db)
        || channel.starts_with(b"__keyevent@") && namespace.owns(payload);
    (!is_own).then_some(push)
}
