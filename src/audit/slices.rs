//! Sliced hashes and sets for the subcommands, through `store/lua/slices/migration.lua`.
//!
//! A key is copied in short steps, and writers change the copy too, so unlike a string it may be written all the while.

use bytes::Bytes;

use super::conversion::no_room;
use super::database::{Database, checked, natural, parts};
use super::inspect::Description;
use super::pages::Pages;
use super::{Error, Event, Outcome, Result};
use crate::format::Id;
use crate::resp::frame;
use crate::store::Entry;
use crate::text;

/// A step takes Redis a millisecond or two.
const MOST_MEMBERS_A_STEP: u64 = 80;
const BYTES_A_STEP: u64 = 256 * 1024;
const KEYS_A_SCRIPT: usize = 32;

/// A sliced key.
pub(super) struct Collection {
    pub key: Bytes,
    pub kind: String,
    pub id: Id,
    /// `None` if the header is lost.
    pub sizes: Option<Sizes>,
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub members: u64,
    pub slices: u64,
    /// Of its members and their values, and of those values that are chunked.
    pub bytes: u64,
    pub chunked_bytes: u64,
    pub snapshots: u64,
}

/// The state of a collection's parts.
#[derive(Default)]
pub(super) struct Parts {
    pub missing: u64,
    pub is_evictable: bool,
    /// The ids of those that the ledger lacks.
    pub unrecorded: Vec<Vec<u8>>,
}

impl Database<'_> {
    /// Every hash and set, in two walks. The marker of each is a key of the other type.
    pub fn hashes_and_sets(&self) -> [Pages<'_>; 2] {
        [self.of_type("hash"), self.of_type("set")]
    }

    /// Runs a function whose first argument is a key.
    async fn step(&self, function: &'static str, args: &[&[u8]]) -> Result<Bytes> {
        self.job.rest().await?;
        checked(self.step_at_once(function, args).await)
    }

    async fn step_at_once(&self, function: &'static str, args: &[&[u8]]) -> Bytes {
        let store = &self.job.store;
        store.run_in(&self.lanes, store.tag_of(args[0]), Entry::Step(function), args).await
    }

    /// Asks about many keys, and gives the answers that are not nil.
    async fn ask_each(&self, function: &'static str, keys: &[Bytes]) -> Result<Vec<(Bytes, Bytes)>> {
        let mut found = Vec::new();
        for batch in keys.chunks(KEYS_A_SCRIPT) {
            self.job.rest().await?;
            let mut answers = self.job.store.ask_about(&self.lanes, function, batch).await;
            if answers.is_err() {
                answers = self.job.store.ask_about(&self.lanes, function, &self.without_closed(batch).await).await;
            }
            found.extend(answers.or_else(|error| checked(error).and(Err(Error::Unexpected)))?);
        }
        Ok(found)
    }

    /// Those of the keys that are sliced.
    pub async fn collections(&self, keys: &[Bytes]) -> Result<Vec<Collection>> {
        let read = |(key, answer): (Bytes, Bytes)| {
            let mut fields = frame::elements(&answer);
            let kind = String::from_utf8_lossy(frame::bulk(fields.next()?)?).into_owned();
            let id = Id::parse(frame::bulk(fields.next()?)?)?;
            let sizes = fields.filter_map(natural).collect::<Vec<_>>().try_into().ok();
            let sizes = sizes.map(|[members, slices, bytes, chunked_bytes, snapshots]: [u64; 5]| Sizes {
                members,
                slices,
                bytes: bytes + chunked_bytes,
                chunked_bytes,
                snapshots,
            });
            Some(Collection { key, kind, id, sizes })
        };
        self.ask_each("describe_sliced", keys).await?.into_iter().map(|it| read(it).ok_or(Error::Unexpected)).collect()
    }

    pub async fn examine_parts(&self, collection: &Collection) -> Result<Parts> {
        let (mut found, mut from, id) = (Parts::default(), 0, collection.id.to_string());
        loop {
            let reply =
                self.step("examine_slices", &[&collection.key, id.as_bytes(), from.to_string().as_bytes()]).await?;
            let [next, missing, evictable, unrecorded] = parts(&reply)?;
            found.missing += natural(missing).unwrap_or(0);
            found.is_evictable = natural(evictable) == Some(1);
            found.unrecorded.extend(frame::elements(unrecorded).filter_map(frame::bulk).map(Vec::from));
            from = natural(next).unwrap_or(0);
            if from == 0 {
                return Ok(found);
            }
        }
    }

    /// For `inspect`.
    pub async fn describe_collection(&self, collection: &Collection) -> Result<Description> {
        let mut facts = vec![("stored", "sliced".to_owned())];
        if let Some(Sizes { members, slices, bytes, chunked_bytes, snapshots }) = collection.sizes {
            let mut names = self.job.store.namespace.chunks(self.job.store.tag_of(&collection.key), collection.id);
            facts.extend([
                ("elements", text::number(members)),
                ("size", format!("{}, with {} in chunked values", text::size(bytes), text::size(chunked_bytes))),
                ("slices", text::number(slices)),
                ("slice keys", format!("{} to :{slices}", text::Key::from(names.at(1)))),
                ("snapshots", text::number(snapshots)),
            ]);
        }
        self.job.learn_health().await?;
        let found = self.examine_parts(collection).await?;
        let missing = text::count(found.missing, "part");
        facts.push(match found.missing {
            0 => ("state", "whole".to_owned()),
            _ if found.is_evictable => ("state", format!("Redis has evicted {missing}, so the key will go")),
            _ => ("state", format!("DAMAGED: {missing} missing, so commands fail; delete or overwrite it")),
        });
        Ok(facts)
    }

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
