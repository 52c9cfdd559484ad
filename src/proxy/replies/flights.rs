//! Picks the client's reply out of a flight's, and tells the janitor of the value that the write left over.

use bytes::Bytes;

use super::{Replies, in_native_words};
use crate::format::Manifest;
use crate::proxy::expect::Call;
use crate::proxy::session::Closed;
use crate::resp::frame;
use crate::upstream::Piece;

impl Replies<'_> {
    pub(super) async fn answer_flown(&self, call: &Call, requests: Option<usize>, first: Piece) -> Result<(), Closed> {
        let (session, store, db) = (self.session, &self.session.proxy.store, self.session.db());
        let ending = match requests {
            Some(requests) => self.end_own_transaction(requests, first).await?,
            None => self.whole(first).await?,
        };
        let (old, reply) = match frame::elements(&ending).collect::<Vec<_>>()[..] {
            [old, reply] => (frame::bulk(old), Bytes::copy_from_slice(reply)),
            _ if frame::is_error(&ending) => (None, Bytes::copy_from_slice(&ending)),
            // Redis has refused the chunks.
            _ => (None, self.dropped_error.clone().ok_or(Closed)?),
        };
        let old = old.and_then(|it| Manifest::decode(it, &store.namespace)?.ok());
        let is_taken = matches!(&reply[..], frame::OK | b":1\r\n");
        for (owner, new) in &call.stored {
            if !is_taken {
                store.chores.look_at([store.hints.value_of(db, owner, *new, false)]);
            } else if let Some(old) = old {
                store.chores.note_replaced(store.hints.value_of(db, owner, old, true));
            }
        }
        store.chores.note_write();
        if is_taken {
            self.note_stored(call);
        }
        if !frame::is_error(&reply) {
            self.emit(reply);
            return Ok(());
        }
        session.proxy.watch.metrics.count_error(&reply);
        self.emit(in_native_words(session, reply, &call.args).await);
        Ok(())
    }

    /// The reply to the flight's script, or else the first error.
    async fn end_own_transaction(&self, requests: usize, first: Piece) -> Result<Bytes, Closed> {
        let (opened, mut replies) = (self.whole(first).await?, Vec::with_capacity(requests + 1));
        for _ in 0..=requests {
            replies.push(self.next_reply().await?);
        }
        let outcome = &replies[requests];
        // Without MULTI, each request has run by itself.
        let ending = if frame::is_error(&opened) {
            self.session.rights().forget();
            Some(replies[requests - 1].clone())
        } else {
            frame::elements(outcome).last().map(|reply| outcome.slice_ref(reply))
        };
        let error = || replies.iter().find_map(|reply| frame::checked_all(reply.clone()).err());
        ending.filter(|it| it.starts_with(b"*2\r\n")).or_else(error).ok_or(Closed)
    }
}
