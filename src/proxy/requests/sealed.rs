//! Commands that need the bytes of a value inside Redis, on keys that may be compressed or spread.
//!
//! Nothing is sent after such a command until it is answered. So if its script meets a sealed value, the proxy can
//! unseal that and send it again. What cannot run twice has its keys unsealed ahead.

use bytes::Bytes;
use futures_util::future::join_all;

use super::values::is_simple;
use super::{LONGEST_NAME, Requests, Taken};
use crate::command::{Sliced, Treatment};
use crate::format::Id;
use crate::plan::{self, Need, Plan};
use crate::proxy::expect::Call;
use crate::proxy::rights::{self, Chunking};
use crate::proxy::session::Closed;

/// SORT may meet a sealed value for each element, and a writer may seal a key again and again.
const MOST_ATTEMPTS: usize = 10_000;

/// Keys in a database that must be unsealed before a command runs.
pub(super) struct Wanted {
    db: u32,
    keys: Vec<Bytes>,
    need: Need,
    /// The client's command, which Redis must allow.
    args: Vec<Bytes>,
}

impl Requests<'_> {
    /// `None` if no key of the request is likely to be sealed, or none needs to be unsealed.
    pub(super) fn wanted_by(&self, request: &Taken, plan: Plan) -> Option<Wanted> {
        let (rules, db) = (&self.store.rules, self.db());
        if !rules.has_seals() {
            return None;
        }
        let need = plan::need(request.command, &request.args, plan, self.transaction.is_some())?;
        let mut keys = match plan {
            Plan::Special => request.args[3..].iter().filter(|arg| arg.len() <= LONGEST_NAME).cloned().collect(),
            _ => request.keys(),
        };
        let is_hinted = |key: &[u8]| self.store.hints.get(db, key).is_some_and(|manifest| manifest.seal.is_set());
        keys.retain(|key| rules.may_be_sealed(key) || is_hinted(key));
        let follows_patterns = request.command.treatment == Treatment::Whole("on_sort");
        (follows_patterns || !keys.is_empty()).then(|| Wanted { db, keys, need, args: request.args.clone() })
    }

    pub(super) async fn execute_unsealed(
        &mut self,
        request: Taken,
        plan: Plan,
        sliced: Option<Sliced>,
        wanted: Wanted,
    ) -> Result<(), Closed> {
        if let Some(transaction) = &mut self.transaction {
            transaction.sealed.push(wanted);
            return self.execute(request, plan, sliced).await;
        }
        // Under its new name, no morsel would expect a sealed value.
        let leaves_rule = matches!(request.command.name, "rename" | "renamenx" | "copy")
            && !self.store.rules.may_be_sealed(&request.args[2]);
        let (tag, mut attempts) = (self.tag_of(&request), 1);
        loop {
            if leaves_rule || plan == Plan::Special {
                self.unseal_ahead(&wanted).await;
            }
            self.may_repeat = attempts < MOST_ATTEMPTS;
            self.execute(request.clone(), plan, sliced).await?;
            let Some(id) = self.await_attempt().await else { return Ok(()) };
            // Where nothing can be written, as on a replica, a last attempt expands what it needs inside Redis.
            let is_unsealed = self.store.unseal_named(&self.session.lanes(), tag, id, wanted.need).await.is_ok();
            attempts = if is_unsealed { attempts + 1 } else { MOST_ATTEMPTS };
        }
    }

    /// EXEC, for a transaction that `wants` these keys unsealed. Writers keep them so until it has run.
    pub(super) async fn exec_unsealed(&mut self, request: Taken, wants: Vec<Wanted>) {
        let holder = format!("{:016x}", rand::random::<u64>());
        for wanted in &wants {
            self.await_replies().await;
            self.store.move_fences(&self.lanes_in(wanted.db), "raise_fence", &holder, &wanted.keys).await;
            self.unseal_ahead(wanted).await;
        }
        self.run_transaction(request).await;
        self.await_replies().await;
        for wanted in &wants {
            self.store.move_fences(&self.lanes_in(wanted.db), "lower_fence", &holder, &wanted.keys).await;
        }
    }

    /// Commits staged values. One that is sealed may have to be unsealed first, for another client's transaction.
    pub(super) async fn commit(&mut self, mut call: Call, rights: &Chunking) {
        if self.transaction.is_some() || call.uploads.iter().all(|upload| !upload.manifest.seal.is_set()) {
            let handler = if is_simple(&call) { "commit_staged_simple" } else { "commit_staged" };
            return self.call(call, handler, rights, None).await;
        }
        let (uploads, lanes) = (std::mem::take(&mut call.uploads), self.session.lanes());
        for attempt in 1.. {
            self.route_for(call.args.iter().map(Bytes::len).sum()).await;
            self.may_repeat = attempt < MOST_ATTEMPTS;
            self.call(call.again(), "commit_sealed", rights, None).await;
            let Some(id) = self.await_attempt().await else {
                join_all(uploads.iter().map(|upload| self.store.align_parts(&upload.lanes, &upload.manifest))).await;
                return;
            };
            let unsealed = match uploads.iter().find(|upload| upload.manifest.id == id) {
                Some(upload) => self.store.unseal_upload(upload).await,
                None => self.store.unseal_named(&lanes, call.tag(self.store), id, Need::All).await,
            };
            if let Err(error) = unsealed {
                self.session.failed_part.set(call.is_part.then(|| error.clone()));
                return self.refuse(error).await;
            }
        }
    }

    /// Waits for the answer to what was just sent. Returns the sealed value that kept it from running, if one did.
    async fn await_attempt(&mut self) -> Option<Id> {
        self.may_repeat = false;
        self.await_replies().await;
        self.session.met_sealed.take()
    }

    /// A failure is left for the command to meet.
    pub(super) async fn unseal_ahead(&mut self, wanted: &Wanted) {
        self.await_replies().await;
        let lanes = self.lanes_in(wanted.db);
        let mut values = self.store.sealed_in(&lanes, &wanted.keys).await;
        for (lanes, owner, manifest) in self.transaction.iter().flat_map(|transaction| &transaction.staged) {
            let is_wanted = manifest.seal.is_set() && lanes.identity.db == wanted.db && wanted.keys.contains(owner);
            values.extend(is_wanted.then(|| (owner.clone(), *manifest)));
        }
        let is_named = lanes.identity.is_named_user();
        if values.is_empty() || is_named && rights::verdict(&lanes, &wanted.args).await.is_some() {
            return;
        }
        for (key, manifest) in values {
            _ = self.store.unseal(&lanes, &key, manifest, wanted.need).await;
        }
    }
}

impl Wanted {
    pub fn all_of(db: u32, keys: Vec<Bytes>, args: &[Bytes]) -> Self {
        Self { db, keys, need: Need::All, args: args.to_vec() }
    }
}
