//! Looks at what keys hold, without reading a large string.

use std::rc::Rc;

use bytes::Bytes;

use super::Store;
use crate::format::{MANIFEST_LEN, is_manifest};
use crate::resp::{Wire, frame};
use crate::upstream::{Lane, Lanes};

impl Store {
    pub async fn any_chunked(&self, reader: &Rc<Lanes>, keys: &[Bytes]) -> bool {
        !self.manifests_in(reader, keys).await.is_empty()
    }

    /// Each manifest that one of these keys holds, after its key.
    pub(super) async fn manifests_in(&self, reader: &Rc<Lanes>, keys: &[Bytes]) -> Vec<(Bytes, Bytes)> {
        let mut found = Vec::new();
        if keys.is_empty() {
            return found;
        }
        let link = self.upkeep_lanes(reader).shared(Lane::Small);
        let heads = link.request(keys.len(), |wire| keys.iter().for_each(|key| write_peek(wire, key)));
        for key in keys {
            let head = heads.next().await;
            found.extend(frame::bulk(&head).filter(|it| is_manifest(it)).map(|it| (key.clone(), head.slice_ref(it))));
        }
        found
    }
}

/// Asks for the start of a string: enough to tell a manifest, however long the string is.
pub(super) fn write_peek(wire: &mut Wire, key: &[u8]) {
    write_getrange(wire, key, 0, MANIFEST_LEN);
}

pub(super) fn write_getrange(wire: &mut Wire, key: &[u8], first: usize, last: usize) {
    wire.put(b"*4\r\n$8\r\nGETRANGE\r\n");
    wire.bulk(key);
    wire.number(first);
    wire.number(last);
}
