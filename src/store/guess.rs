//! Reads short ranges of values that this proxy has seen, with two plain commands each instead of a script.
//!
//! The chunk is asked for right after the manifest. If that still has the id of the hint, the bytes are the value's: a
//! chunk's bytes never change.

use bytes::Bytes;

use super::Store;
use super::peek::{write_getrange, write_peek};
use crate::command::Args;
use crate::format::Manifest;
use crate::resp::frame;
use crate::upstream::{Lane, Lanes};

/// `view_range` in `lua/ranges.lua` has the same.
const LONGEST: usize = 16 * 1024;

struct Guess<'a> {
    key: &'a [u8],
    hint: Manifest,
    first: usize,
    last: usize,
}

impl Store {
    /// The replies to these GETRANGE commands; `None` unless every one could be guessed, and rightly.
    pub async fn guess_ranges(&self, lanes: &Lanes, commands: &[Vec<Bytes>]) -> Option<Vec<Bytes>> {
        let db = lanes.identity.db;
        let guesses: Vec<Guess> = commands.iter().map(|args| self.guess(db, args)).collect::<Option<_>>()?;
        let link = lanes.shared(Lane::Small);
        let replies = link.request(2 * guesses.len(), |wire| {
            for Guess { key, hint, first, last } in &guesses {
                write_peek(wire, key);
                let mut keys = self.namespace.chunks(hint.tag, hint.id);
                write_getrange(wire, keys.at(first / hint.stride), first % hint.stride, last % hint.stride);
            }
        });
        let mut answers = Vec::with_capacity(guesses.len());
        for guess in &guesses {
            let (head, part) = (replies.next().await, replies.next().await);
            let found = frame::bulk(&head).and_then(|it| Manifest::decode(it, &self.namespace)?.ok());
            match found.and_then(|manifest| guess.answer(manifest, &part)) {
                Some(answer) => answers.push(answer),
                None => _ = self.hints.written(db, guess.key).inspect(|hint| self.hints.forget(hint)),
            }
        }
        (answers.len() == guesses.len()).then_some(answers)
    }

    fn guess<'a>(&self, db: u32, args: &'a Vec<Bytes>) -> Option<Guess<'a>> {
        let (hint, first, last) = (self.hints.get(db, &args[1])?, args.natural(2)?, args.natural(3)?);
        let is_short = last.checked_sub(first)? < LONGEST && first / hint.stride == last / hint.stride;
        (is_short && !hint.seal.is_set()).then(|| Guess { key: &args[1], hint, first, last })
    }
}

impl Guess<'_> {
    /// A part of another length has been evicted, or an APPEND has come between.
    fn answer(&self, found: Manifest, part: &Bytes) -> Option<Bytes> {
        let length = found.length.min(self.last + 1).saturating_sub(self.first);
        let is_right = found.id == self.hint.id && frame::bulk(part)?.len() == length;
        is_right.then(|| part.clone())
    }
}
