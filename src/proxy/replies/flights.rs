//! Picks the client's reply out of a flight's, and tells the janitor of the value that the write left over.

use super::{Replies, in_native_words};
use crate::format::Manifest;
use crate::proxy::expect::Call;
use crate::proxy::session::Closed;
use crate::resp::frame;
use crate::upstream::Piece;

impl Replies<'_> {
    pub(super) async fn answer_flown(&self, call: &Call, requests: usize, first: Piece) -> Result<(), Closed> {
        let (session, store, db) = (self.session, &self.session.proxy.store, self.session.db());
        let (refusal, outcome) = self.end_transaction(requests + 1, first).await?;
        let mut replies = frame::elements(&outcome);
        let old = replies.next().and_then(frame::bulk).and_then(|it| Manifest::decode(it, &store.namespace)?.ok());
        let reply = refusal.or(replies.last().map(|reply| outcome.slice_ref(reply))).unwrap_or(outcome);
        let is_taken = matches!(&reply[..], frame::OK | b":1\r\n");
        for (owner, new) in &call.stored {
            let left_over = if is_taken { old } else { Some(*new) };
            left_over.inspect(|value| store.chores.look_at([store.hints.value_of(db, owner, *value)]));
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
}
