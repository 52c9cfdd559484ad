//! Thaws a long value by streaming it through morsel into one SET, under WATCH.
//!
//! Lua hashes every byte that it handles, so a script would stall Redis. This request Redis reads piece by piece, and it
//! keeps the buffer as the string.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::peek::write_peek;
use super::{Download, Entry, Miss, Snapshot, Store};
use crate::format::{Manifest, slot_of};
use crate::resp::{Wire, frame};
use crate::upstream::{Lanes, Loan};

/// A handler's complaint that it has met such a value, and done nothing. `lua/in_place.lua` has the words.
pub const THAW_AHEAD: &[u8] = b"-TRYAGAIN morsel: thaw ahead";
const MOST_UNSENT: usize = 1 << 20;
const LOOK_AGAIN: Duration = Duration::from_millis(10);

impl Store {
    /// For a client whose command works in place. Returns whether it has thawed the key; if not, the handler will.
    pub async fn thaw_ahead(self: &Rc<Self>, reader: &Rc<Lanes>, key: &[u8]) -> bool {
        let (lanes, tag) = (self.upkeep_lanes(reader), self.tag_of(key));
        let claim = async || self.run_in(&lanes, tag, Entry::Function("claim_thaw"), &[key]).await;
        let mut claimed = claim().await;
        while frame::integer(&claimed).is_some() {
            tokio::time::sleep(LOOK_AGAIN).await;
            claimed = claim().await;
        }
        let Some(Ok(manifest)) = frame::bulk(&claimed).and_then(|it| Manifest::decode(it, &self.namespace)) else {
            return false;
        };
        // A copy that took Redis past its limit would get the client's command refused.
        let is_thawed = self.health.get().has_room_for(manifest.length)
            && self.thaw(&lanes, key, manifest, async || true).await.unwrap_or(false);
        self.run_in(&lanes, tag, Entry::Function("end_thaw"), &[]).await;
        is_thawed
    }

    /// False if the key was written meanwhile, or `go_on` said no. That is asked after each chunk.
    pub async fn thaw(
        self: &Rc<Self>,
        lanes: &Rc<Lanes>,
        key: &[u8],
        manifest: Manifest,
        go_on: impl AsyncFn() -> bool,
    ) -> Result<bool, Miss> {
        // A link to a whole cluster would hold the value in memory.
        let loan = Loan::from(&self.cluster().map_or_else(|| lanes.clone(), |it| it.direct_lanes(lanes, slot_of(key))));
        let (link, encoded) = (&*loan, manifest.encode(&self.namespace));
        let call = async |args: &[&[u8]]| frame::checked(link.call(args).await).map_err(Miss::Refused);
        call(&[b"WATCH", key]).await?;
        let head = link.request(1, |wire| write_peek(wire, key)).next().await;
        if frame::bulk(&head) != Some(&encoded) {
            return Ok(false);
        }
        let mut download = Download::new(self, lanes, Snapshot::whole(manifest));
        download.lease().await?;
        // Outside a transaction, the SET would overwrite a concurrent write.
        call(&[b"MULTI"]).await?;
        let replies = link.request(1, |wire| {
            wire.header(b'*', 5);
            [b"SET", key].into_iter().for_each(|word| wire.bulk(word));
            wire.header(b'$', manifest.length);
        });
        let mut piece = Wire::default();
        while download.read_chunk(&mut piece).await? {
            link.request_more(&replies, 0, |wire| wire.append(std::mem::take(&mut piece)));
            link.unsent_below(MOST_UNSENT).await;
            if !go_on().await {
                return Ok(false);
            }
        }
        let place = manifest.tag.at(lanes.identity.db);
        link.request_more(&replies, 2, |wire| {
            wire.put(b"\r\n$2\r\nXX\r\n$7\r\nKEEPTTL\r\n");
            self.write_call(wire, place, Entry::Function("retire_joined"), &[&encoded[..], key]);
            wire.command(&[b"EXEC"]);
        });
        let mut outcome = Bytes::new();
        for _ in 0..3 {
            outcome = frame::checked_all(replies.next().await).map_err(Miss::Refused)?;
        }
        loan.give_back();
        self.note_garbage(place, frame::elements(&outcome).last().and_then(frame::integer).unwrap_or(0));
        Ok(frame::elements(&outcome).next() == Some(frame::OK))
    }
}
