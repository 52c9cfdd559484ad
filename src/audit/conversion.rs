//! What `migrate` and `restore` share: how a key's conversion ends, and how a concurrent write wins.

use bytes::Bytes;

use super::database::Database;
use super::replies::{checked, parts};
use super::{Error, Result};
use crate::format::Manifest;
use crate::resp::frame;
use crate::text::Key;

/// A key that is written during each of these tries is left as it is.
const TRIES: usize = 4;

/// What became of one key.
#[derive(Debug)]
pub struct Event {
    pub db: u32,
    pub key: Key,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the value's bytes. In a dry run, it would have been.
    Converted(u64),
    /// It was removed or replaced meanwhile, and there is nothing to do.
    Needless,
    /// It is as it was, for this reason.
    Left(String),
}

impl Outcome {
    pub(super) fn left(reason: impl ToString) -> Self {
        Self::Left(reason.to_string())
    }
}

impl Database<'_> {
    /// Repeats `convert` while it gives `None`, which means that the key was written meanwhile.
    pub(super) async fn convert(
        &self,
        key: &[u8],
        convert: impl AsyncFn() -> Result<Option<Outcome>>,
    ) -> Result<Outcome> {
        self.job.note(Key::from(key).abridged(40));
        for _ in 0..TRIES {
            self.job.rest().await?;
            match convert().await {
                Ok(None) => {}
                Ok(Some(outcome)) => return Ok(outcome),
                Err(Error::Redis(error)) if error.contains("OOM ") => return Ok(no_room()),
                Err(error) => return Err(error),
            }
        }
        Ok(Outcome::left("it kept changing while it was copied; run this again when it is written less"))
    }

    /// Runs a function of the Lua library on the key, and watches the key from just before that.
    pub(super) async fn watch_and_run(&self, function: &'static str, key: &[u8]) -> Result<Bytes> {
        let replies = self.link().request(2, |wire| {
            wire.command(&[b"UNWATCH"]);
            wire.command(&[b"WATCH", key]);
        });
        let reply = self.script(self.job.store.tag_of(key), function, &[key]).await;
        replies.checked().await?;
        replies.checked().await?;
        reply
    }

    /// Ends the open transaction with a function that takes a manifest and its key. Returns the reply to EXEC.
    pub(super) async fn exec_after(&self, function: &'static str, manifest: Manifest, key: &[u8]) -> Result<Bytes> {
        let replies = self.link().request(2, |wire| {
            self.write_script(wire, manifest.tag, function, &[&manifest.encode(&self.job.store.namespace), key]);
            wire.command(&[b"EXEC"]);
        });
        replies.checked().await?;
        Ok(replies.checked().await?)
    }

    pub(super) async fn lacks_room_for(&self, length: usize) -> Result<bool> {
        self.job.learn_health().await?;
        Ok(!self.job.store.health.get().has_room_for(length))
    }
}

pub(super) fn no_room() -> Outcome {
    Outcome::left("Redis has no room under maxmemory for a second copy of it")
}

/// The `N` replies of a transaction, or `None` if a watched key was written.
pub(super) fn executed<const N: usize>(reply: Bytes) -> Result<Option<[Bytes; N]>> {
    if frame::is_nil(&reply) {
        return Ok(None);
    }
    let replies = parts::<N>(&reply)?.map(|part| reply.slice_ref(part));
    replies.iter().try_for_each(|part| checked(part.clone()).map(drop))?;
    Ok(Some(replies))
}
