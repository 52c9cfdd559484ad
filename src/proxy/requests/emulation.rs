//! Commands that Redis would get wrong on a manifest, and that a script runs instead.

use std::rc::Rc;

use bytes::Bytes;

use super::{Requests, Taken};
use crate::command::{Command, Treatment};
use crate::format::{MANIFEST_LEN, is_manifest};
use crate::plan::{self, Plan, Refusal};
use crate::proxy::expect::{Call, Expect, Reading};
use crate::proxy::rights::{self, Chunking};
use crate::resp::{Wire, frame};
use crate::store::{Entry, Script, Sha};
use crate::upstream::{Identity, Lane, Lanes};

/// How a script is sent. Redis may lose its scripts at any moment, and sending one again would change its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delivery {
    Body,
    /// Its body went just before.
    Sha,
    /// Nothing follows it, so it can be sent again with its body.
    ShaAwaited,
}

impl Requests<'_> {
    pub(super) async fn chunking_rights(&self) -> Chunking {
        self.session.rights().chunking(self.store, &self.session.lanes()).await
    }

    /// A server that lacks the command has its own words for that.
    pub(super) async fn server_has(&self, command: &'static Command) -> bool {
        let known = &self.session.proxy.recent_commands;
        if command.everywhere || known.borrow().contains(&command.name) {
            return true;
        }
        // Each needs arguments, so this runs nothing.
        let reply = self.session.lanes().shared(Lane::Small).call(&[command.name.as_bytes()]).await;
        if reply.starts_with(b"-ERR wrong number") {
            known.borrow_mut().push(command.name);
        }
        !reply.starts_with(b"-ERR unknown command")
    }

    /// The client's lanes, for the database in which its next command will run.
    pub(super) fn lanes_ahead(&self) -> Rc<Lanes> {
        self.lanes_in(self.db())
    }

    fn lanes_in(&self, db: u32) -> Rc<Lanes> {
        self.store.pool.lanes(&Identity { db, ..self.session.lanes().identity.clone() })
    }

    pub(super) fn delivery_of(&mut self, sha: &Sha) -> Delivery {
        if self.loaded.contains(sha) {
            return Delivery::Sha;
        }
        if self.transaction.is_none() && !self.after_caching && self.session.input.borrow().buffer.is_empty() {
            return Delivery::ShaAwaited;
        }
        // In a cluster, the next script may go to another node.
        if self.store.cluster().is_none() {
            self.loaded.truncate(63);
            self.loaded.push(*sha);
        }
        Delivery::Body
    }

    /// After [`Delivery::ShaAwaited`]: whether Redis lacked the script, and so ran nothing.
    pub(super) async fn was_script_lost(&mut self) -> bool {
        self.session.hidden_error.take();
        self.await_replies().await;
        self.session.hidden_error.take().is_some_and(|error| error.starts_with(b"-NOSCRIPT"))
    }

    pub(super) async fn emulate(&mut self, request: Taken, mut handler: &'static str) {
        if self.store.cluster().is_some() && matches!(request.command.treatment, Treatment::Counts(_)) {
            self.pass(request, Plan::Hide).await;
            // Its reply is corrected by a later look, which must not see the commands after it.
            return self.await_replies().await;
        }
        let rights = self.chunking_rights().await;
        if let Some(rule) = rights.missing {
            if plan::enforces_limit(handler) {
                let error =
                    format!("NOPERM morsel: to write under this key's limits, this user needs the ACL rule {rule}");
                return self.refuse(frame::error(error)).await;
            }
            return self.pass_if_plain(request, &rule).await;
        }
        match handler {
            "on_move" => self.finish_reads().await,
            // A range that the proxy fetches later could see a later command's work.
            "view_range" if self.transaction.is_some() => handler = "on_getrange",
            _ => {}
        }
        self.route_for(request.raw.len()).await;
        self.call(Call::new(request.command, request.args), handler, &rights, None).await;
    }

    /// Sends a handler in the place of the client's command, then `chunks`: so many requests. It must have been routed.
    pub(super) async fn call(
        &mut self,
        mut call: Call,
        handler: &'static str,
        rights: &Chunking,
        chunks: Option<(Wire, usize)>,
    ) {
        // Redis would refuse these when they are queued, and so abort the transaction; the script would fail too late.
        if self.transaction.is_some()
            && self.session.lanes().identity.is_named_user()
            && let Some(refusal) = rights::verdict(&self.session.lanes(), &call.args).await
        {
            return self.refuse(refusal).await;
        }
        let may_track = matches!(self.route, super::Route::Kept) && !call.only_reads();
        let entry = if may_track { Entry::UntrackedHandler(handler) } else { Entry::Handler(handler) };
        let script = self.store.script(call.sliced.map_or(entry, |it| Entry::Sliced(it.row)));
        let reads_in_place = matches!(call.command.treatment, Treatment::Aware(_) | Treatment::Counts(_));
        let read_only =
            rights.has_read_only_scripts && call.sliced.map_or(call.only_reads() && reads_in_place, |it| it.read_only);
        let delivery = if call.uploads.is_empty() { self.delivery_of(&script.sha) } else { Delivery::Body };
        if delivery == Delivery::ShaAwaited {
            let trial = Call {
                stored: call.stored.clone(),
                awaited: true,
                is_part: call.is_part,
                sliced: call.sliced,
                ..Call::new(call.command, call.args.clone())
            };
            self.send_call(trial, &script, false, read_only, chunks.clone());
            if !self.was_script_lost().await {
                return;
            }
            call.awaited = false;
        }
        self.send_call(call, &script, delivery != Delivery::Sha, read_only, chunks);
    }

    fn send_call(
        &mut self,
        mut call: Call,
        script: &Script,
        with_body: bool,
        read_only: bool,
        chunks: Option<(Wire, usize)>,
    ) {
        let (command, mut expect, mut wire) = (call.command, Expect::default(), Wire::default());
        if plan::gives_values(command, &call.args) || command.treatment == Treatment::Aware("view_range") {
            self.note_read(command, &call.args, &mut expect);
        }
        if call.sliced.is_some_and(|it| it.row.streams) {
            expect.epoch = Some(self.store.epochs.current());
        }
        self.note_effect(command, &call.args, &mut expect);
        // The handlers retire what they replace, so the janitor need not look.
        expect.written.clear();
        let declares_keys = call.sliced.is_none_or(|it| !it.hides_keys);
        let keys: Vec<usize> = command.keys.positions(&call.args).filter(|_| declares_keys).collect();
        let (declared, tag) = (keys.len() + self.store.guards(), call.tag(self.store));
        script.write_head(&mut wire, with_body, read_only, declared + call.args.len() + 2);
        wire.number(declared);
        keys.into_iter().for_each(|at| wire.bulk(&call.args[at]));
        self.store.write_guard(&mut wire, tag);
        call.args.iter().for_each(|arg| wire.shared_bulk(arg.clone()));
        self.store.write_context(&mut wire, tag.at(self.db()), true);
        if expect.repeatable {
            expect.request = wire.clone().into_bytes();
        }
        let (chunks, count) = chunks.unwrap_or_default();
        call.wrapped_with = (count > 0 && self.transaction.is_none()).then_some(count);
        let is_wrapped = call.wrapped_with.is_some();
        expect.reading = Reading::Handled(Box::new(call));
        if is_wrapped {
            return self.send(expect, count + 3, |out| {
                out.command(&[b"MULTI"]);
                out.append(wire);
                out.append(chunks);
                out.command(&[b"EXEC"]);
            });
        }
        self.send(expect, 1, |out| out.append(wire));
        if count > 0 {
            self.send(Reading::Dropped(count).into(), count, |out| out.append(chunks));
        }
    }

    /// For a command that morsel does not know: its keys become plain strings first.
    pub(super) async fn thaw_first(&mut self, request: Taken) {
        self.confirm_transaction().await;
        self.await_replies().await;
        let keys = self.keys_of(&request).await;
        if keys.iter().any(|key| self.store.namespace.owns(key)) {
            return self.refuse(frame::error(Refusal::ReservedKey)).await;
        }
        let tag = self.store.tag_of(keys.first().map_or(&[], |key| &key[..]));
        let args: Vec<&[u8]> = [&b"thaw"[..]].into_iter().chain(keys.iter().map(|key| &key[..])).collect();
        if self.any_chunked(self.db(), &keys).await {
            let lanes = self.lanes_ahead();
            let missing = self.chunking_rights().await.missing;
            if let Some(refusal) =
                rights::verdict(&lanes, &request.args).await.or(missing.map(|rule| rights::lacks(&rule)))
            {
                return self.refuse(refusal).await;
            }
            let reply = self.store.run_in(&lanes, tag, Entry::Handler("thaw_keys"), &args).await;
            if let Some(error) =
                [&reply[..]].into_iter().chain(frame::elements(&reply)).find(|part| frame::is_error(part))
            {
                return self.refuse(reply.slice_ref(error)).await;
            }
            self.session.proxy.watch.metrics.thaws.add(1);
        }
        // An earlier command of the transaction may yet chunk them.
        if self.transaction.is_some() && !keys.is_empty() && self.chunking_rights().await.missing.is_none() {
            let (store, db) = (self.store, self.db());
            self.send(Reading::Dropped(1).into(), 1, |wire| {
                store.write_call(wire, tag.at(db), Entry::Handler("thaw_keys"), &args);
            });
        }
        // For all that morsel knows, it blocks.
        self.block(request).await;
    }

    async fn keys_of(&self, request: &Taken) -> Vec<Bytes> {
        if request.command.treatment != Treatment::Unknown {
            return request.command.keys.positions(&request.args).map(|at| request.args[at].clone()).collect();
        }
        let question: Vec<Bytes> =
            ["COMMAND".into(), "GETKEYS".into()].into_iter().chain(request.args.clone()).collect();
        let link = self.store.upkeep_lanes(&self.session.lanes()).shared(Lane::Bulk);
        let reply = link.request(1, |wire| wire.shared_command(&question)).next().await;
        frame::elements(&reply).filter_map(frame::bulk).map(Bytes::copy_from_slice).collect()
    }

    pub(super) async fn any_chunked(&self, db: u32, keys: &[Bytes]) -> bool {
        if keys.is_empty() {
            return false;
        }
        let (link, last) = (self.store.upkeep_lanes(&self.lanes_in(db)).shared(Lane::Small), MANIFEST_LEN.to_string());
        let heads = link.request(keys.len(), |wire| {
            keys.iter().for_each(|key| wire.command(&[b"GETRANGE", key, b"0", last.as_bytes()]));
        });
        let mut found = false;
        for _ in keys {
            found |= frame::bulk(&heads.next().await).is_some_and(is_manifest);
        }
        found
    }

    /// For a user who may not run morsel's scripts: plain keys work as ever, and a chunked one is refused.
    async fn pass_if_plain(&mut self, request: Taken, missing: &str) {
        let (command, db) = (request.command, self.db());
        if matches!(command.treatment, Treatment::Counts(_)) {
            return self.pass(request, Plan::Hide).await;
        }
        self.await_replies().await;
        let keys = self.keys_of(&request).await;
        // The keys that a pattern will name cannot be known ahead.
        if command.name.starts_with("sort") || self.any_chunked(db, &keys).await {
            let refusal = rights::verdict(&self.session.lanes(), &request.args).await;
            return self.refuse(refusal.unwrap_or_else(|| rights::lacks(missing))).await;
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.guarded.push((db, keys, rights::lacks(missing)));
        } else if !self.session.dedicated.get()
            && let Some(reply) = self.run_watched(&request, &keys, missing).await
        {
            return self.answer(reply);
        }
        let plan = if plan::gives_values(command, &request.args) { Plan::Join } else { Plan::Forward };
        self.pass(request, plan).await;
    }

    /// Runs the command only if its keys stay as they were seen. `None` if the user cannot, and nothing has run.
    async fn run_watched(&mut self, request: &Taken, keys: &[Bytes], missing: &str) -> Option<Bytes> {
        let (lanes, watch) = (self.session.lanes(), [&["WATCH".into()], keys].concat());
        let link = lanes.borrow();
        self.has_written = true;
        for _ in 0..100 {
            let begun = link.request(2, |wire| {
                wire.shared_command(&watch);
                wire.command(&[b"MULTI"]);
            });
            begun.checked().await.and(begun.checked().await).ok()?;
            if self.any_chunked(lanes.identity.db, keys).await {
                return Some(rights::lacks(missing));
            }
            let replies = link.request(2, |wire| {
                wire.share(request.raw.clone());
                wire.command(&[b"EXEC"]);
            });
            let (queued, outcome) = (replies.checked().await, replies.next().await);
            if frame::is_nil(&outcome) {
                continue;
            }
            lanes.give_back(link);
            return queued
                .err()
                .or_else(|| Some(outcome.slice_ref(frame::elements(&outcome).next()?)))
                .or(Some(outcome));
        }
        Some(frame::error("TRYAGAIN morsel: the keys of this command keep changing; it has not run"))
    }
}
