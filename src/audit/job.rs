//! One run of a subcommand: which keys it covers, how fast it goes, how far it is, and how it is stopped.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::database::Database;
use super::replies::checked;
use super::{Error, Result};
use crate::plan::Refusal;
use crate::resp::frame;
use crate::resp::info::{self, Info};
use crate::settings::Settings;
use crate::store::{Entry, Store};
use crate::text::Key;
use crate::upstream::{Lane, Lanes, cause_in};

/// Timers are too coarse for less, so shorter pauses add up.
const SHORTEST_PAUSE: Duration = Duration::from_millis(3);
/// Redis shrinks the buffer of a request that pauses for two seconds.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// A Redis glob.
    pub pattern: Option<Key>,
    pub db: Option<u32>,
}

/// In keys, counting those that do not match.
#[derive(Default)]
pub struct Progress {
    pub total: Cell<u64>,
    pub done: Cell<u64>,
    /// What is taking a while, if anything.
    pub note: RefCell<String>,
}

pub struct Job {
    pub store: Rc<Store>,
    /// As they were when it began.
    pub settings: Rc<Settings>,
    pub scope: Scope,
    pub progress: Progress,
    step_began: Cell<Instant>,
    pause_owed: Cell<Duration>,
    stopped: Cell<bool>,
}

impl Job {
    pub fn new(store: Rc<Store>, scope: Scope) -> Self {
        let (step_began, pause_owed) = (Cell::new(Instant::now()), Cell::default());
        Self {
            settings: store.current(),
            store,
            scope,
            progress: Progress::default(),
            step_began,
            pause_owed,
            stopped: Cell::new(false),
        }
    }

    /// Makes the work end with [`Error::Interrupted`] after its current step. Returns whether it was told so before.
    pub fn stop(&self) -> bool {
        self.stopped.replace(true)
    }

    /// Runs the job's work, and gives up if Redis hangs.
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let silence = async {
            // Counted in ticks, so that a suspended process does not blame Redis.
            let (mut quiet, mut seen) = (Duration::ZERO, self.step_began.get());
            while quiet < LONGEST_SILENCE {
                sleep(LONGEST_PAUSE).await;
                let is_quiet = std::mem::replace(&mut seen, self.step_began.get()) == seen;
                quiet = if is_quiet { quiet + LONGEST_PAUSE } else { Duration::ZERO };
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = silence => Err(Error::Silent),
        }
    }

    /// Ends a step, with a pause in proportion to how long it took: the slower Redis answers, the more it is left alone.
    pub(super) async fn rest(&self) -> Result<()> {
        let pace = self.settings.audit.pace;
        let owed = self.pause_owed.take() + self.step_began.get().elapsed() * (100 - pace) / pace;
        if owed < SHORTEST_PAUSE {
            self.pause_owed.set(owed);
        }
        self.pause(if owed < SHORTEST_PAUSE { Duration::ZERO } else { owed.min(LONGEST_PAUSE) }).await
    }

    pub(super) async fn pause(&self, pause: Duration) -> Result<()> {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        self.step_began.set(Instant::now());
        if self.stopped.get() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub(super) fn note(&self, note: impl Into<String>) {
        self.progress.note.replace(note.into());
    }

    pub(super) fn covers(&self, key: &[u8]) -> bool {
        self.scope.pattern.as_ref().is_none_or(|pattern| crate::glob::matches(&pattern.0, key))
    }

    /// One command that concerns no database.
    pub(super) async fn call(&self, args: &[&[u8]]) -> Result<bytes::Bytes> {
        call(&self.store.own(0), args).await
    }

    pub(super) async fn info(&self) -> Result<Info> {
        let reply = self.call(&[b"INFO"]).await.map_err(|error| self.unusable(error))?;
        let info = Info::parse(&reply).ok_or(Error::Unexpected)?;
        if info.is("redis_mode", "sentinel") || info.is("server_mode", "sentinel") {
            return Err(self.unusable("it is a Sentinel; give redis+sentinel://HOST:PORT/NAME as --upstream"));
        }
        if self.store.cluster().is_none() && info.is("cluster_enabled", "1") {
            self.store.enter_cluster();
            return Box::pin(self.info()).await;
        }
        let own_key =
            self.store.own(0).shared(Lane::Small).call(&[b"EXISTS", self.store.namespace.absent().as_bytes()]).await;
        if own_key == frame::error(Refusal::ReservedKey) {
            return Err(self.unusable("it is a morsel; give Redis itself as --upstream"));
        }
        Ok(info)
    }

    /// The databases in scope that hold keys.
    pub(super) async fn databases(&self) -> Result<Vec<Database<'_>>> {
        let info = self.info().await?;
        if let Some(db) = self.scope.db {
            // INFO lists no database that is empty, so a wrong number would pass for one.
            call(&self.store.own(db), &[b"INFO", b"cluster"]).await.map_err(|error| self.unusable(error))?;
        }
        let (mut databases, mut total) = (Vec::new(), 0);
        for (number, counts) in info.numbered("db").filter(|(number, _)| self.scope.db.is_none_or(|db| db == *number)) {
            let keys = info::part(counts, "keys").unwrap_or(0);
            databases.push(Database::open(self, number, total..total + keys));
            total += keys;
        }
        self.progress.total.set(total);
        Ok(databases)
    }

    /// The ACL rules that chunking needs and morsel's user lacks.
    pub(super) async fn missing_rights(&self) -> Result<Vec<String>> {
        let reply = checked(self.store.run(&self.store.own(0), Entry::Function("missing_rights"), &[]).await)?;
        Ok(frame::elements(&reply).filter_map(frame::bulk).map(|name| self.store.acl_rule(name)).collect())
    }

    pub(super) async fn require_primary(&self) -> Result<()> {
        if self.info().await?.is("role", "slave") {
            return Err(self.unusable("it is a replica; give the primary as --upstream"));
        }
        Ok(())
    }

    /// Fails before anything is changed, if the scripts that convert values could not run.
    pub(super) async fn require_rights(&self) -> Result<()> {
        let lacking = self.missing_rights().await.map_err(|error| self.unusable(error))?;
        if !lacking.is_empty() {
            return Err(self.unusable(format!("the user lacks the ACL rules {}", lacking.join(" "))));
        }
        self.learn_health().await
    }

    /// Scripts must be told the eviction policy.
    pub(super) async fn learn_health(&self) -> Result<()> {
        self.store.check_health().await.map(drop).map_err(Error::Redis)
    }

    fn unusable(&self, reason: impl ToString) -> Error {
        let reason = cause_in(reason.to_string().as_bytes());
        Error::Unusable { upstream: self.settings.upstream.to_string(), reason }
    }
}

pub(super) async fn call(server: &Lanes, args: &[&[u8]]) -> Result<bytes::Bytes> {
    checked(server.shared(Lane::Small).call(args).await)
}

/// `None` where CONFIG is closed, as on most managed servers.
pub(super) async fn config(server: &Lanes, name: &str) -> Option<String> {
    let reply = call(server, &[b"CONFIG", b"GET", name.as_bytes()]).await.ok()?;
    Some(String::from_utf8_lossy(frame::bulk(frame::elements(&reply).nth(1)?)?).into_owned())
}
