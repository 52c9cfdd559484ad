//! Picks the client's reply out of a flight's, and tells the janitor of the value that the write left over.

use bytes::Bytes;

use super::{Replies, in_native_words};
use crate::format::Manifest;
use crate::proxy::expect::Call;
use crate::proxy::session::Closed;
use crate::resp::frame;
use crate::upstream::Piece;

impl Replies<'_> {
    pub(super) async fn answer_flown(&self, call: &Call, requests: usize, first: Piece) -> Result<(), Closed> {
        let (session, store, db) = (self.session, &self.session.proxy.store, self.session.db());
        let (old, reply) = self.end_flight(requests, first).await?;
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

    /// The chunked value that the key held, if any, and the client's reply.
    async fn end_flight(&self, requests: usize, first: Piece) -> Result<(Option<Manifest>, Bytes), Closed> {
        let (opened, mut replies) = (self.whole(first).await?, Vec::with_capacity(requests + 1));
        for _ in 0..=requests {
            replies.push(self.next_reply().await?);
        }
        // Without MULTI, each request has run by itself.
        let ending = if frame::is_error(&opened) {
            self.session.rights().forget();
            Some(&replies[requests - 1][..])
        } else {
            frame::elements(&replies[requests]).last()
        };
        let mut parts = frame::elements(ending.unwrap_or_default());
        if let (Some(old), Some(reply)) = (parts.next(), parts.next()) {
            let old = frame::bulk(old).and_then(|it| Manifest::decode(it, &self.session.proxy.store.namespace)?.ok());
            return Ok((old, Bytes::copy_from_slice(reply)));
        }
        let mut all = replies.iter().map(|reply| &reply[..]).chain(frame::elements(&replies[requests]));
        let error = all.find(|reply| frame::is_error(reply)).ok_or(Closed)?;
        Ok((None, Bytes::copy_from_slice(error)))
    }
}
