//! An MSET with large values whose keys are in several slots of a cluster.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Requests;
use crate::format::Tag;
use crate::proxy::expect::Call;
use crate::resp::frame;

impl Requests<'_> {
    /// Whether it is an MSET that has to be committed slot by slot. In a transaction, Redis's refusal stands.
    pub(super) fn spans_slots(&self, call: &Call) -> bool {
        let tag = |key: &Bytes| self.store.tag_of(key);
        self.store.cluster().is_some()
            && call.command.name == "mset"
            && call.args.len() % 2 == 1
            && self.transaction.is_none()
            && call.args[1..].iter().step_by(2).any(|key| tag(key) != tag(&call.args[1]))
    }

    /// Its values have been staged. It stops at the first slot that fails.
    pub(super) async fn commit_by_slot(&mut self, call: Call) {
        let mut parts = BTreeMap::<Tag, Call>::new();
        for pair in call.args[1..].chunks(2) {
            let new = || Call::new(call.command, vec![call.args[0].clone()]);
            parts.entry(self.store.tag_of(&pair[0])).or_insert_with(new).args.extend_from_slice(pair);
        }
        for upload in call.uploads {
            if let Some(part) = parts.get_mut(&upload.manifest.tag) {
                part.stored.push((upload.owner.clone(), upload.manifest));
                part.uploads.push(upload);
            }
        }
        let (rights, muted, mut reply) = (self.chunking_rights().await, self.muted, Bytes::from(frame::OK));
        for (number, mut part) in parts.into_values().enumerate() {
            self.await_replies().await;
            self.route_for(part.args.iter().map(Bytes::len).sum()).await;
            (self.muted, part.is_part) = (true, true);
            self.commit(part, &rights).await;
            self.await_replies().await;
            if let Some(error) = self.session.failed_part.take().and_then(|error| frame::error_text(&error)) {
                let rest =
                    if number > 0 { " (morsel: that is one slot's answer; others have run their part)" } else { "" };
                reply = frame::error(error + rest);
                break;
            }
        }
        self.muted = muted;
        self.answer(reply);
    }
}
