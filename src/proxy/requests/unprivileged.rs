//! Users who may not run morsel's scripts: plain keys work as ever, and a chunked one is refused.

use bytes::Bytes;

use super::{Requests, Taken};
use crate::command::Treatment;
use crate::plan::{self, Plan};
use crate::proxy::rights;
use crate::resp::frame;

impl Requests<'_> {
    pub(super) async fn pass_if_plain(&mut self, request: Taken, handler: &str, missing: &str) {
        let (command, db) = (request.command, self.db());
        let native = if plan::gives_values(command, &request.args) { Plan::Join } else { Plan::Forward };
        if matches!(command.treatment, Treatment::Counts(_)) {
            return self.pass(request, Plan::Hide).await;
        }
        // The chunks' TTL is then left to a janitor.
        if handler == "on_expire" {
            return self.pass(request, native).await;
        }
        self.await_replies().await;
        let keys = request.keys();
        // The keys that a pattern will name cannot be known ahead.
        if command.name.starts_with("sort") || self.store.any_chunked(&self.lanes_in(db), &keys).await {
            return self.refuse_natively_or(&request.args, rights::lacks(missing)).await;
        }
        // Redis 8.8 answers one with a malformed digest twice, which would put a shared link out of step.
        if plan::is_conditional(command, &request.args) && plan::gives_values(command, &request.args) {
            self.keep_link().await;
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.guarded.push((db, keys, rights::lacks(missing)));
        } else if !self.session.dedicated.get()
            && let Some(reply) = self.run_watched(&request, &keys, missing).await
        {
            return self.answer(reply);
        }
        self.pass(request, native).await;
    }

    /// Runs the command only if its keys stay as they were seen. `None` if the user cannot, and nothing has run.
    async fn run_watched(&mut self, request: &Taken, keys: &[Bytes], missing: &str) -> Option<Bytes> {
        let (lanes, watch) = (self.session.lanes(), [&["WATCH".into()], keys].concat());
        let link = lanes.borrow();
        self.has_written = true;
        for _ in 0..100 {
            let begun = link.request(2, |wire| {
                wire.shared_command(&watch);
                wire.command(&[b"MULTI"]);
            });
            begun.checked().await.and(begun.checked().await).ok()?;
            if self.store.any_chunked(&lanes, keys).await {
                return Some(rights::lacks(missing));
            }
            let replies = link.request(2, |wire| {
                wire.share(request.raw.clone());
                wire.command(&[b"EXEC"]);
            });
            let (queued, outcome) = (replies.checked().await, replies.next().await);
            if frame::is_nil(&outcome) {
                continue;
            }
            lanes.give_back(link);
            return queued
                .err()
                .or_else(|| Some(outcome.slice_ref(frame::elements(&outcome).next()?)))
                .or(Some(outcome));
        }
        Some(frame::error("TRYAGAIN morsel: the keys of this command keep changing; it has not run"))
    }
}
