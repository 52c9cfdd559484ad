//! Commands that the table lacks. Their keys become plain strings first.

use bytes::Bytes;

use super::sealed::Wanted;
use super::{Requests, Taken};
use crate::plan::Refusal;
use crate::proxy::expect::Reading;
use crate::proxy::rights;
use crate::resp::frame;
use crate::store::{Entry, Manner};
use crate::upstream::Lane;

impl Requests<'_> {
    pub(super) async fn thaw_first(&mut self, request: Taken) {
        self.confirm_transaction().await;
        self.await_replies().await;
        let keys = self.ask_for_keys(&request).await;
        if keys.iter().any(|key| self.store.namespace.owns(key)) {
            return self.refuse(frame::error(Refusal::ReservedKey)).await;
        }
        let tag = self.store.tag_of(keys.first().map_or(&[], |key| &key[..]));
        let args: Vec<&[u8]> = [&b"thaw"[..]].into_iter().chain(keys.iter().map(|key| &key[..])).collect();
        let lanes = self.lanes_ahead();
        if self.store.any_chunked(&lanes, &keys).await {
            let missing = self.chunking_rights().await.missing;
            if let Some(refusal) =
                rights::verdict(&lanes, &request.args).await.or(missing.map(|rule| rights::lacks(&rule)))
            {
                return self.refuse(refusal).await;
            }
            self.unseal_ahead(&Wanted::all_of(self.db(), keys.clone(), &request.args)).await;
            let reply = self.store.run_in(&lanes, tag, Entry::Handler("thaw_keys", Manner::default()), &args).await;
            if let Some(error) =
                [&reply[..]].into_iter().chain(frame::elements(&reply)).find(|part| frame::is_error(part))
            {
                return self.refuse(reply.slice_ref(error)).await;
            }
            self.session.proxy.watch.metrics.thaws.add(1);
        }
        // An earlier command of the transaction may yet chunk them.
        if self.transaction.is_some() && !keys.is_empty() && self.chunking_rights().await.missing.is_none() {
            let (store, db) = (self.store, self.db());
            self.send(Reading::Dropped(1).into(), 1, |wire| {
                store.write_call(wire, tag.at(db), Entry::Handler("thaw_keys", Manner::default()), &args);
            });
        }
        // For all that morsel knows, it blocks.
        self.block(request).await;
    }

    async fn ask_for_keys(&self, request: &Taken) -> Vec<Bytes> {
        let question: Vec<Bytes> =
            ["COMMAND".into(), "GETKEYS".into()].into_iter().chain(request.args.clone()).collect();
        let link = self.store.upkeep_lanes(&self.session.lanes()).shared(Lane::Bulk);
        let reply = link.request(1, |wire| wire.shared_command(&question)).next().await;
        frame::elements(&reply).filter_map(frame::bulk).map(Bytes::copy_from_slice).collect()
    }
}
