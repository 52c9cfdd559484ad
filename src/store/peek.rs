//! Looks at what keys hold, without reading a large string.

use std::rc::Rc;

use bytes::Bytes;

use super::Store;
use crate::format::{MANIFEST_LEN, is_manifest};
use crate::resp::frame;
use crate::upstream::{Lane, Lanes};

impl Store {
    pub async fn any_chunked(&self, reader: &Rc<Lanes>, keys: &[Bytes]) -> bool {
        !self.manifests_in(reader, keys).await.is_empty()
    }

    /// Each manifest that one of these keys holds, after its key.
    pub(super) async fn manifests_in(&self, reader: &Rc<Lanes>, keys: &[Bytes]) -> Vec<(Bytes, Bytes)> {
        let (mut found, last) = (Vec::new(), MANIFEST_LEN.to_string());
        if keys.is_empty() {
            return found;
        }
        let link = self.upkeep_lanes(reader).shared(Lane::Small);
        let heads = link.request(keys.len(), |wire| {
            keys.iter().for_each(|key| wire.command(&[b"GETRANGE", key, b"0", last.as_bytes()]));
        });
        for key in keys {
            let head = heads.next().await;
            found.extend(frame::bulk(&head).filter(|it| is_manifest(it)).map(|it| (key.clone(), head.slice_ref(it))));
        }
        found
    }
}
