//! Finds sliced hashes and sets, and looks into them, through `store/lua/slices/inspection.lua`.

use bytes::Bytes;

use super::database::Database;
use super::inspect::Description;
use super::pages::Pages;
use super::replies::{checked, natural, parts};
use super::{Error, Result};
use crate::format::Id;
use crate::resp::frame;
use crate::store::Entry;
use crate::text;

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
    pub async fn step(&self, function: &'static str, args: &[&[u8]]) -> Result<Bytes> {
        self.job.rest().await?;
        checked(self.step_at_once(function, args).await)
    }

    pub async fn step_at_once(&self, function: &'static str, args: &[&[u8]]) -> Bytes {
        let store = &self.job.store;
        store.run_in(&self.lanes, store.tag_of(args[0]), Entry::Step(function), args).await
    }

    /// Asks about many keys, and gives the answers that are not nil.
    pub async fn ask_each(&self, function: &'static str, keys: &[Bytes]) -> Result<Vec<(Bytes, Bytes)>> {
        let mut found = Vec::new();
        for batch in keys.chunks(KEYS_A_SCRIPT) {
            self.job.rest().await?;
            let mut answers = self.job.store.ask_about(&self.lanes, function, batch).await;
            if answers.is_err() {
                answers = self.job.store.ask_about(&self.lanes, function, &self.without_closed(batch).await).await;
            }
            found.extend(answers?);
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
}
