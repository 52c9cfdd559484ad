//! Rewrites the chunks of a sealed value plainly and in its owner's slot, for a script that needs its bytes.
//!
//! The id and the manifest stay, and each chunk has the same bytes in either form, so readers and writers go on.

use std::ops::Range;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::{DAMAGED, Download, Entry, Loss, Miss, Snapshot, Store, Upload};
use crate::format::{Id, Manifest, Tag};
use crate::plan::Need;
use crate::resp::Wire;
use crate::resp::frame::{self, checked};
use crate::upstream::{Lane, Lanes};

/// Ends the guard of a client's script that must not begin while one of its keys is spread.
pub(super) const GATHERED: &str = "gathered";
/// Chunks pass through a script, which checks that no APPEND has come between.
const BYTES_A_SCRIPT: usize = 128 * 1024;
const CHUNKS_A_SCRIPT: usize = 200;

/// A script's complaint that it met a sealed value. `lua/sealed.lua` has the words.
#[derive(Clone, Copy)]
pub struct Sealed {
    pub id: Id,
    /// A client's script had not begun.
    pub is_ahead: bool,
}

impl Sealed {
    pub fn in_error(error: &[u8]) -> Option<Self> {
        [("did not name as a key: ", false), ("and the script has not run: ", true)].iter().find_map(
            |&(words, is_ahead)| {
                let at = memchr::memmem::find(error, words.as_bytes())? + words.len();
                Some(Self { id: Id::parse(error.get(at..at + 32)?)?, is_ahead })
            },
        )
    }
}

impl Store {
    /// In the place of [`write_guard`](Self::write_guard).
    pub fn write_gathered_guard(&self, wire: &mut Wire, tag: Tag) {
        wire.bulk(self.namespace.key(tag, GATHERED).as_bytes());
    }

    /// Runs `raise_fence` or `lower_fence` for each key. A fence that is not lowered lapses.
    pub async fn move_fences(&self, reader: &Rc<Lanes>, function: &'static str, holder: &str, keys: &[Bytes]) {
        let lanes = self.upkeep_lanes(reader);
        let for_key = async |key: &Bytes| {
            self.run_in(&lanes, self.tag_of(key), Entry::Function(function), &[holder.as_bytes(), key]).await
        };
        join_all(keys.iter().map(for_key)).await;
    }

    /// Each sealed value that one of these keys holds, after its key.
    pub async fn sealed_in(&self, reader: &Rc<Lanes>, keys: &[Bytes]) -> Vec<(Bytes, Manifest)> {
        let decode = |(key, bytes): (Bytes, Bytes)| Some((key, Manifest::decode(&bytes, &self.namespace)?.ok()?));
        let found = self.manifests_in(reader, keys).await.into_iter().filter_map(decode);
        found.filter(|(_, manifest)| manifest.seal.is_set()).collect()
    }

    /// For a value that a script in this slot has complained of. The error is for the client.
    pub async fn unseal_named(self: &Rc<Self>, reader: &Rc<Lanes>, tag: Tag, id: Id, need: Need) -> Result<(), Bytes> {
        let (lanes, id) = (self.upkeep_lanes(reader), id.to_string());
        let reply = checked(self.run_in(&lanes, tag, Entry::Function("owner_of"), &[id.as_bytes()]).await)?;
        let [key, manifest] = frame::elements(&reply).filter_map(frame::bulk).collect::<Vec<_>>()[..] else {
            return Ok(());
        };
        let Some(Ok(manifest)) = Manifest::decode(manifest, &self.namespace) else { return Ok(()) };
        self.unseal(reader, key, manifest, need).await
    }

    pub async fn unseal_upload(self: &Rc<Self>, upload: &Upload) -> Result<(), Bytes> {
        self.rewrite(&upload.lanes, upload.manifest, Need::All).await.map_err(|miss| match miss {
            Miss::Refused(error) => error,
            Miss::Chunk => frame::error("TRYAGAIN morsel: a part of this value vanished; nothing was written"),
        })
    }

    /// It also succeeds if the key no longer holds the value, or Redis has evicted part of it.
    pub async fn unseal(
        self: &Rc<Self>,
        reader: &Rc<Lanes>,
        key: &[u8],
        manifest: Manifest,
        need: Need,
    ) -> Result<(), Bytes> {
        let turn = self.turn_for(manifest.id);
        let _turn = turn.lock().await;
        match self.rewrite(&self.upkeep_lanes(reader), manifest, need).await {
            Ok(()) => Ok(()),
            Err(Miss::Refused(error)) => Err(error),
            Err(Miss::Chunk) => match self.explain_loss(reader, key, manifest).await? {
                Loss::Damaged => Err(frame::error(DAMAGED)),
                _ => Ok(()),
            },
        }
    }

    /// So that many clients who wait for one value do not each rewrite it.
    fn turn_for(&self, id: Id) -> Rc<Mutex<()>> {
        let mut turns = self.unsealing.borrow_mut();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(id, Rc::downgrade(&turn));
        turn
    }

    async fn rewrite(self: &Rc<Self>, lanes: &Rc<Lanes>, manifest: Manifest, need: Need) -> Result<(), Miss> {
        let (encoded, last) = (manifest.encode(&self.namespace), manifest.chunks() - 1);
        let [from, to] = match need {
            Need::Home => [0, 0],
            Need::Byte(offset) => [0, 1].map(|more| last.min(offset / manifest.stride) + more),
            Need::All => [0, last + 1],
        }
        .map(|index| index.to_string());
        let args = [&encoded, from.as_bytes(), to.as_bytes()];
        let plan = checked(self.run_in(lanes, manifest.tag, Entry::Function("begin_unsealing"), &args).await);
        let plan = plan.map_err(Miss::Refused)?;
        let [from, to, has_parts] = frame::elements(&plan).filter_map(frame::integer).collect::<Vec<_>>()[..] else {
            return Err(Miss::Chunk);
        };
        self.fill_plainly(lanes, manifest, from as usize..to as usize).await?;
        if has_parts == 1 {
            // A failover must not take away the new chunks after the old ones have gone.
            self.await_replicas().await;
            checked(self.run_chore(lanes, manifest.tag, "end_gathering", &[&encoded]).await).map_err(Miss::Refused)?;
        }
        Ok(())
    }

    async fn fill_plainly(
        self: &Rc<Self>,
        lanes: &Rc<Lanes>,
        manifest: Manifest,
        chunks: Range<usize>,
    ) -> Result<(), Miss> {
        if chunks.is_empty() {
            return Ok(());
        }
        let range = chunks.start * manifest.stride..manifest.length.min(chunks.end * manifest.stride);
        let mut download = Download::new(self, lanes, Snapshot { range, ..Snapshot::whole(manifest) });
        download.lease().await?;
        let (link, place) = (lanes.shared(Lane::Bulk), manifest.tag.at(lanes.identity.db));
        let step = (BYTES_A_SCRIPT / manifest.stride).clamp(1, CHUNKS_A_SCRIPT);
        for first in chunks.clone().step_by(step) {
            let mut args = vec![Bytes::from(manifest.id.to_string()), first.to_string().into()];
            for _ in first..chunks.end.min(first + step) {
                let mut chunk = Wire::default();
                download.read_chunk(&mut chunk).await?;
                args.push(chunk.into_bytes());
            }
            let reply = link.request(1, |wire| self.write_call(wire, place, Entry::Step("fill_plainly"), &args));
            if frame::integer(&reply.checked().await.map_err(Miss::Refused)?) != Some(1) {
                return Err(Miss::Chunk);
            }
        }
        Ok(())
    }
}
