//! From the SHAs that clients know to those of the wrapped scripts.
//!
//! The map is kept in database 0, so that a script loaded through one morsel runs through the next. Losing an entry is
//! safe: the client gets NOSCRIPT and sends the script again.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::wrap::names_flush;
use super::{Entry, Script, Sha, Store};
use crate::resp::frame;
use crate::upstream::Lane;

const DIGITS: &[u8; 16] = b"0123456789abcdef";
const MOST_KNOWN: usize = 20_000;
const MOST_WRAPPED: usize = 256;
const LONGEST_KEPT_SOURCE: usize = 64 * 1024;
/// Someone else may have flushed the map, so a script that keeps coming as EVAL is recorded again.
const RECORD_AGAIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Catalog {
    /// With the time at which this proxy last wrote the entry to Redis.
    known: RefCell<HashMap<Sha, (Sha, Option<Instant>)>>,
    /// Those whose source names a command that takes chunks away at once.
    flushers: RefCell<HashSet<Sha>>,
    /// The latest scripts that came with their source, wrapped.
    pub(super) wrapped: RefCell<HashMap<Sha, Rc<Script>>>,
    pub(super) template: OnceCell<String>,
}

impl Catalog {
    pub fn get(&self, sha: &Sha) -> Option<Sha> {
        self.known.borrow().get(sha).map(|(wrapped, _)| *wrapped)
    }

    pub fn is_recorded(&self, sha: &Sha) -> bool {
        self.known.borrow().get(sha).and_then(|(_, at)| *at).is_some_and(|at| at.elapsed() < RECORD_AGAIN)
    }

    pub fn may_flush(&self, sha: &Sha) -> bool {
        self.flushers.borrow().contains(sha)
    }

    pub fn learn(&self, sha: Sha, wrapped: Sha) {
        let mut known = self.known.borrow_mut();
        if known.len() >= MOST_KNOWN {
            known.retain(|_, _| rand::random());
            self.flushers.borrow_mut().retain(|sha| known.contains_key(sha));
        }
        known.insert(sha, (wrapped, None));
    }

    /// Redis has lost the script. Another morsel may have loaded it since, wrapped in another way.
    pub fn forget(&self, sha: &Sha, wrapped: &Sha) {
        let mut known = self.known.borrow_mut();
        if known.get(sha).is_some_and(|(known, recorded)| known == wrapped && recorded.is_some()) {
            known.remove(sha);
        }
    }
}

impl Store {
    /// What runs in the place of a client's source, whose SHA is `sha`. `None` if it is not Lua.
    pub fn wrapped_script(&self, sha: Sha, source: &[u8]) -> Option<Rc<Script>> {
        let mut wrapped = self.catalog.wrapped.borrow_mut();
        let script = match wrapped.get(&sha) {
            Some(script) => script.clone(),
            None => {
                if source.split(|byte| !byte.is_ascii_alphanumeric()).any(names_flush) {
                    self.catalog.flushers.borrow_mut().insert(sha);
                }
                Rc::new(Script::new(self.wrap_script(source)?))
            }
        };
        if wrapped.len() >= MOST_WRAPPED {
            wrapped.retain(|_, _| rand::random());
        }
        if source.len() <= LONGEST_KEPT_SOURCE {
            wrapped.insert(sha, script.clone());
        }
        if self.catalog.get(&sha) != Some(script.sha) {
            self.catalog.learn(sha, script.sha);
        }
        Some(script)
    }

    /// The error is Redis's, when it is too busy to say.
    pub async fn find_script(&self, sha: &Sha) -> Result<Option<Sha>, Bytes> {
        if let Some(wrapped) = self.catalog.get(sha) {
            return Ok(Some(wrapped));
        }
        let map = self.namespace.script_map(sha[0]);
        let reply = self.own(0).shared(Lane::Small).call(&[b"HGET", map.as_bytes(), sha]).await;
        if reply.starts_with(b"-BUSY") || reply.starts_with(b"-LOADING") {
            return Err(reply);
        }
        let wrapped = frame::bulk(&reply).and_then(|wrapped| Sha::try_from(wrapped).ok());
        Ok(wrapped.inspect(|&wrapped| self.catalog.learn(*sha, wrapped)))
    }

    pub async fn record_script(&self, sha: Sha, wrapped: Sha) {
        self.run(&self.own(0), Entry::Function("record_scripts"), &[&sha, &wrapped]).await;
        self.catalog.known.borrow_mut().insert(sha, (wrapped, Some(Instant::now())));
    }

    /// Before a flush, which Redis's scripts survive and the map does not.
    pub async fn read_catalog(&self) {
        let replies = self.own(0).shared(Lane::Bulk).request(DIGITS.len(), |wire| {
            DIGITS.iter().for_each(|&digit| wire.command(&[b"HGETALL", self.namespace.script_map(digit).as_bytes()]));
        });
        for _ in DIGITS {
            let reply = replies.next().await;
            let shas: Vec<Sha> = frame::elements(&reply).filter_map(|sha| frame::bulk(sha)?.try_into().ok()).collect();
            for &[sha, wrapped] in shas.as_chunks().0.iter().filter(|[sha, _]| self.catalog.get(sha).is_none()) {
                self.catalog.learn(sha, wrapped);
            }
        }
    }

    /// After a flush.
    pub async fn write_catalog(&self) {
        let shas: Vec<Sha> =
            self.catalog.known.borrow().iter().flat_map(|(sha, (wrapped, _))| [*sha, *wrapped]).collect();
        for batch in shas.chunks(400) {
            let args: Vec<&[u8]> = batch.iter().map(|sha| &sha[..]).collect();
            self.run(&self.own(0), Entry::Function("record_scripts"), &args).await;
        }
    }

    /// Removes the map from a database to which SWAPDB took it.
    pub async fn clear_catalog(&self, db: u32) {
        let maps = DIGITS.map(|digit| self.namespace.script_map(digit));
        let command: Vec<&[u8]> = [&b"UNLINK"[..]].into_iter().chain(maps.iter().map(String::as_bytes)).collect();
        self.own(db).shared(Lane::Small).call(&command).await;
    }
}
