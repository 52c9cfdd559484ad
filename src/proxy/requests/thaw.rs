//! Commands that work in place, where the proxy can wait for the answer and so thaw a long value without a stall.

use super::{Requests, Taken};
use crate::command::{Args, Command, Treatment};
use crate::proxy::expect::Call;
use crate::proxy::rights::Chunking;

/// As `converts_at_once` in `lua/convert.lua`, which has the last word.
const LONG: usize = 256 * 1024;

impl Requests<'_> {
    /// Waiting costs nothing if no request follows. Within a pipeline, it takes a hint.
    pub(super) fn may_thaw_ahead(&self, Taken { command, args, .. }: &Taken) -> bool {
        let is_last =
            matches!(command.treatment, Treatment::InPlace(_)) && self.session.input.borrow().buffer.is_empty();
        self.transaction.is_none() && (is_last || self.likely_thaws_long(command, args))
    }

    pub(super) fn likely_thaws_long(&self, command: &Command, args: &impl Args) -> bool {
        matches!(command.treatment, Treatment::InPlace(_))
            && self.store.hints.get(self.db(), args.at(1)).is_some_and(|manifest| manifest.length > LONG)
    }

    /// It must have been routed.
    pub(super) async fn call_in_place(&mut self, request: Taken, handler: &'static str, rights: &Chunking) {
        let (store, lanes, key) = (self.store, self.session.lanes(), request.args[1].clone());
        let call = Call::new(request.command, request.args);
        self.call(Call { defers_thaw: true, ..call.again() }, handler, rights, None).await;
        self.await_replies().await;
        if self.session.met_long_value.take() {
            self.session.proxy.watch.metrics.thaws.add(store.thaw_ahead(&lanes, &key).await.into());
            self.route_for(request.raw.len()).await;
            self.call(call, handler, rights, None).await;
            self.await_replies().await;
        }
        // Or every later command on the key would wait too.
        if let Some(hint) = store.hints.written(self.db(), &key)
            && !store.any_chunked(&lanes, &[key]).await
        {
            store.hints.forget(&hint);
        }
    }
}
