//! Finds out what many keys hold, whatever slots they are in.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;

use crate::format::Tag;
use crate::resp::{Wire, frame};
use crate::store::{Entry, Store};
use crate::upstream::{Lane, Lanes};

impl Store {
    /// The keys whose answers are not nil, with those answers. The error is Redis's.
    ///
    /// `function` takes keys and answers for each. In a cluster, it gets those of one slot at a time.
    pub async fn ask_about(
        &self,
        lanes: &Lanes,
        function: &'static str,
        keys: &[Bytes],
    ) -> Result<Vec<(Bytes, Bytes)>, Bytes> {
        let (mut groups, mut found) = (BTreeMap::<Tag, Vec<&Bytes>>::new(), Vec::new());
        keys.iter().for_each(|key| groups.entry(self.tag_of(key)).or_default().push(key));
        let ask = async |(&tag, keys): (&Tag, &Vec<&Bytes>)| {
            let args: Vec<&[u8]> = keys.iter().map(|key| &key[..]).collect();
            self.run_in(lanes, tag, Entry::Step(function), &args).await
        };
        for (keys, reply) in groups.values().zip(join_all(groups.iter().map(ask)).await) {
            if frame::is_error(&reply) {
                return Err(reply);
            }
            let answers = keys.iter().zip(frame::elements(&reply)).filter(|(_, answer)| !frame::is_nil(answer));
            found.extend(answers.map(|(&key, answer)| (key.clone(), reply.slice_ref(answer))));
        }
        Ok(found)
    }

    /// A reply to SCAN, with only those of the clients' keys that clients know as of the `wanted` type.
    pub async fn narrow_to_type(&self, lanes: &Lanes, page: Bytes, wanted: &[u8]) -> Result<Bytes, Bytes> {
        let [cursor, keys] = frame::elements(&page).collect::<Vec<_>>()[..] else { return Err(page.clone()) };
        let keys: Vec<&[u8]> =
            frame::elements(keys).filter_map(frame::bulk).filter(|key| !self.namespace.owns(key)).collect();
        let (link, mut kept, mut covered) = (lanes.shared(Lane::Small), Vec::new(), Vec::new());
        let asked: Vec<_> = keys.iter().map(|key| link.request(1, |wire| wire.command(&[b"TYPE", key]))).collect();
        for (key, reply) in keys.into_iter().map(|key| page.slice_ref(key)).zip(asked) {
            match reply.checked().await?[1..].trim_ascii_end() {
                b"hash" | b"set" if self.rules.includes(&key) => covered.push(key),
                stored => kept.extend((stored == wanted).then_some(key)),
            }
        }
        let types = self.ask_about(lanes, "types_of", &covered).await?;
        kept.extend(types.into_iter().filter(|(_, kind)| frame::bulk(kind) == Some(wanted)).map(|(key, _)| key));
        let mut wire = Wire::default();
        wire.header(b'*', 2);
        wire.put(cursor);
        wire.shared_command(&kept);
        Ok(wire.into_bytes())
    }
}
