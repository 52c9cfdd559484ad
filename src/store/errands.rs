//! What a script leaves undone, because the parts of a spread value are in other slots than its record.
//!
//! An errand that is lost costs only time: each part comes up in its own slot's schedule, and asks whether it is needed.

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Entry, Eviction, Store};
use crate::format::{Manifest, Tag};
use crate::resp::frame;
use crate::upstream::Lanes;

/// The fate of parts that no value needs. Any other is the deadline that they should carry.
const FREE: i64 = -1;

impl Store {
    /// Runs a function that may free values or look at them, and gives its reply once its errands are done.
    pub async fn run_chore(&self, lanes: &Lanes, tag: Tag, function: &'static str, args: &[&[u8]]) -> Bytes {
        let reply = self.run_in(lanes, tag, Entry::Chore(function), args).await;
        let [result, errands] = frame::elements(&reply).collect::<Vec<_>>()[..] else { return reply };
        join_all(frame::elements(errands).map(|errand| self.run_errand(lanes, tag, errand))).await;
        reply.slice_ref(result)
    }

    /// After a commit. Until the parts hear of the owner's TTL, a full cache cannot evict them.
    pub async fn align_parts(&self, lanes: &Lanes, manifest: &Manifest) {
        if manifest.seal.spread && !matches!(self.health.get().eviction, Eviction::Never | Eviction::AnyKey) {
            let id = manifest.id.to_string();
            if let Some(fate @ 1..) = self.fate_of_parts(lanes, manifest.tag, id.as_bytes(), 0).await {
                self.settle(lanes, (0..manifest.parts()).map(|part| manifest.tag.of_part(part)), id.as_bytes(), fate)
                    .await;
            }
        }
    }

    /// `errands` in `lua/spread.lua` has the two forms.
    async fn run_errand(&self, lanes: &Lanes, tag: Tag, errand: &[u8]) -> Option<()> {
        let fields: Vec<&[u8]> = frame::elements(errand).collect();
        let id = frame::bulk(fields.first()?)?;
        match fields[1..] {
            [parts] => {
                self.settle(lanes, (0..frame::integer(parts)?).map(|part| tag.of_part(part as usize)), id, FREE).await
            }
            [home, expiry, is_broken] => {
                let fate =
                    self.fate_of_parts(lanes, Tag::parse(frame::bulk(home)?)?, id, frame::integer(is_broken)?).await?;
                self.settle(lanes, (fate != frame::integer(expiry)?).then_some(tag), id, fate).await;
            }
            _ => {}
        }
        Some(())
    }

    async fn fate_of_parts(&self, lanes: &Lanes, home: Tag, id: &[u8], is_broken: i64) -> Option<i64> {
        let args = [id, &is_broken.to_string().into_bytes()];
        frame::integer(&self.run_in(lanes, home, Entry::Function("fate_of_parts"), &args).await)
    }

    async fn settle(&self, lanes: &Lanes, parts: impl IntoIterator<Item = Tag>, id: &[u8], fate: i64) {
        let args = [id, &fate.to_string().into_bytes()];
        join_all(parts.into_iter().map(|part| self.run_in(lanes, part, Entry::Function("settle_part"), &args))).await;
    }
}
