//! GETRANGE without a script, where the proxy can wait to see whether its hints were right.

use bytes::Bytes;

use super::Requests;
use crate::command::Command;
use crate::watch::Sample;

impl Requests<'_> {
    /// Returns whether it has answered these commands. If not, they have had no effect.
    pub(super) async fn answer_by_guess(
        &mut self,
        command: &Command,
        members: &[Vec<Bytes>],
        samples: &mut [Option<Box<Sample>>],
    ) -> bool {
        let session = self.session;
        // They take any shared link, and waiting costs nothing if no request follows.
        let stands_alone = session.is_settled() && session.input.borrow().buffer.is_empty();
        if command.name != "getrange" || !stands_alone || session.dedicated.get() || self.transaction.is_some() {
            return false;
        }
        self.end_batch();
        let Some(replies) = self.store.guess_ranges(&session.lanes(), members).await else { return false };
        for (reply, sample) in replies.into_iter().zip(samples) {
            session.proxy.watch.reply(sample.take(), &Bytes::new(), &reply, reply.len(), || session.db());
            self.answer(reply);
        }
        true
    }
}
