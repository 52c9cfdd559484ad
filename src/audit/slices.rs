//! Slices hashes and sets for `migrate`, and joins them for `restore`, through `store/lua/slices/migration.lua`.
//!
//! A key is copied in short steps, and writers change the copy too, so unlike a string it may be written all the while.

use bytes::Bytes;

use super::collections::{Collection, Sizes};
use super::conversion::no_room;
use super::database::Database;
use super::replies::{natural, parts};
use super::{Error, Event, Outcome, Result};
use crate::format::Id;
use crate::resp::frame;

/// A step takes Redis a millisecond or two.
const MOST_MEMBERS_A_STEP: u64 = 80;
const BYTES_A_STEP: u64 = 256 * 1024;

impl Database<'_> {
    /// For `migrate`: slices the hashes and sets that have passed the limits of a slicing rule.
    pub async fn slice_all(&self, dry_run: bool, tell: &mut impl FnMut(Event)) -> Result<()> {
        let slicing = &self.job.store.rules;
        for mut pages in self.hashes_and_sets().into_iter().filter(|_| !slicing.covers().is_empty()) {
            while let Some(mut keys) = pages.next().await? {
                keys.retain(|key| slicing.includes(key));
                for (key, bytes) in self.ask_each("oversized_collections", &keys).await? {
                    let bytes = natural(&bytes).unwrap_or(0);
                    let outcome = if dry_run {
                        Outcome::Converted(bytes)
                    } else {
                        self.convert(&key, async || self.slice(&key, bytes).await).await?
                    };
                    tell(Event { db: self.number, key: key[..].into(), outcome });
                }
            }
        }
        Ok(())
    }

    async fn slice(&self, key: &[u8], bytes: u64) -> Result<Option<Outcome>> {
        if self.lacks_room_for(bytes as usize).await? {
            return Ok(Some(no_room()));
        }
        let reply = self.step("begin_slicing", &[key]).await?;
        let Some(id) = frame::bulk(&reply) else { return Ok(Some(Outcome::Needless)) };
        let copied = async {
            while natural(&self.step("sizing_step", &[key, id]).await?) == Some(1) {}
            self.go_through("copy_step", key, id).await?;
            self.go_through("verify_step", key, id).await?;
            self.step("finish_slicing", &[key, id]).await
        };
        let outcome = copied.await;
        if outcome.is_err() {
            // Also after Ctrl-C, so that writers stop changing the copy.
            self.step_at_once("cancel_slicing", &[key, id]).await;
        }
        concluded(outcome.map(drop), bytes)
    }

    /// Runs a step for each part of a plain key, in steps that suit the size of its members.
    async fn go_through(&self, function: &'static str, key: &[u8], id: &[u8]) -> Result<()> {
        let (mut cursor, mut count) = (Bytes::from("0"), 1u64);
        loop {
            let reply = self.step(function, &[key, id, &cursor, count.to_string().as_bytes()]).await?;
            let [next, members, bytes] = parts(&reply)?;
            cursor = reply.slice_ref(frame::bulk(next).ok_or(Error::Unexpected)?);
            if cursor == "0" {
                return Ok(());
            }
            let fitting = BYTES_A_STEP * natural(members).unwrap_or(0).max(1) / natural(bytes).unwrap_or(0).max(1);
            count = fitting.clamp(1, MOST_MEMBERS_A_STEP.min(4 * count));
        }
    }

    /// For `restore`: makes every sliced key plain. Returns whether none was left.
    pub async fn join_all(&self, dry_run: bool, tell: &mut impl FnMut(Event)) -> Result<bool> {
        let mut is_plain = true;
        for mut pages in self.hashes_and_sets() {
            while let Some(keys) = pages.next().await? {
                for Collection { key, sizes, .. } in self.collections(&keys).await? {
                    let bytes = sizes.map_or(0, |sizes| sizes.bytes);
                    let outcome = if dry_run {
                        Outcome::Converted(bytes)
                    } else {
                        self.convert(&key, async || self.join(&key, sizes).await).await?
                    };
                    is_plain &= !matches!(outcome, Outcome::Left(_));
                    tell(Event { db: self.number, key: key[..].into(), outcome });
                }
            }
        }
        Ok(is_plain)
    }

    async fn join(&self, key: &[u8], sizes: Option<Sizes>) -> Result<Option<Outcome>> {
        // A plain key takes about this much for each member besides its bytes.
        let (bytes, overhead) = sizes.map_or((0, 0), |sizes| (sizes.bytes, 64 * sizes.members));
        if self.lacks_room_for((bytes + overhead) as usize).await? {
            return Ok(Some(no_room()));
        }
        let (id, mut hash) = (Id(rand::random()).to_string(), 0);
        let outcome = loop {
            let reply = self.step("join_step", &[key, id.as_bytes(), hash.to_string().as_bytes()]).await;
            match reply.map(|reply| natural(&reply)) {
                Ok(Some(next @ 1..)) => hash = next,
                Ok(Some(0)) => break Ok(()),
                Ok(None) => return Ok(Some(Outcome::Needless)),
                Err(error) => break Err(error),
            }
        };
        if outcome.is_err() {
            _ = self.script(self.job.store.tag_of(key), "discard_copy", &[id.as_bytes()]).await;
        }
        concluded(outcome, bytes)
    }
}

/// `None` if it is worth another try.
fn concluded(outcome: Result<()>, bytes: u64) -> Result<Option<Outcome>> {
    match outcome {
        Ok(()) => Ok(Some(Outcome::Converted(bytes))),
        Err(Error::Redis(error)) if error.starts_with("TRYAGAIN") || error == "morsel: lost" => Ok(None),
        Err(Error::Redis(error)) if error.contains("TTLs") || error.contains("damaged") => {
            Ok(Some(Outcome::left(error)))
        }
        Err(error) => Err(error),
    }
}
