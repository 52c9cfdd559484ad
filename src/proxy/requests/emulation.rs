//! Commands that Redis would get wrong on a manifest, and that a script runs instead.

use std::rc::Rc;

use super::{Requests, Taken};
use crate::command::{Command, Treatment};
use crate::plan::{self, Plan};
use crate::proxy::expect::{Call, Expect, Reading};
use crate::proxy::rights::{self, Chunking};
use crate::resp::{Wire, frame};
use crate::store::{Entry, Manner, Script, Sha};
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

    pub(super) fn lanes_in(&self, db: u32) -> Rc<Lanes> {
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
            return self.pass_if_plain(request, handler, &rule).await;
        }
        // COPY and RESTORE can replace values as fast as SET can.
        if self.session.leaves_garbage.get() && matches!(handler, "on_copy" | "on_restore") {
            self.store.wait_for_room().await;
        }
        match handler {
            "on_move" => self.finish_reads().await,
            // A range that the proxy fetches later could see a later command's work.
            "view_range" if self.transaction.is_some() => handler = "on_getrange",
            _ => {}
        }
        self.route_for(request.raw.len()).await;
        match self.series_after(&request, handler) {
            Some(lengths) => self.call_series(request, &lengths, handler, &rights).await,
            None if self.may_thaw_ahead(&request) => Box::pin(self.call_in_place(request, handler, &rights)).await,
            None => {
                let mut samples = [self.sample.take()];
                if !self.answer_by_guess(request.command, std::slice::from_ref(&request.args), &mut samples).await {
                    [self.sample] = samples;
                    self.call(Call::new(request.command, request.args), handler, &rights, None).await;
                }
            }
        }
    }

    /// Sends a handler in the place of the client's command, then `chunks`: so many requests. It must have been routed.
    pub(super) async fn call(
        &mut self,
        mut call: Call,
        handler: &'static str,
        rights: &Chunking,
        chunks: Option<(Wire, usize)>,
    ) {
        if self.aborts_transaction(&call).await {
            return;
        }
        let untracked = matches!(self.route, super::Route::Kept) && !call.only_reads();
        let lean = !untracked && (self.may_repeat || !self.store.rules.has_seals());
        let entry = Entry::Handler(handler, Manner { untracked, lean, defers_thaw: call.defers_thaw });
        let script = self.store.script(call.sliced.map_or(entry, |it| Entry::Sliced(it.row)));
        let reads_in_place = matches!(call.command.treatment, Treatment::Aware(_) | Treatment::Counts(_));
        let read_only =
            rights.has_read_only_scripts && call.sliced.map_or(call.only_reads() && reads_in_place, |it| it.read_only);
        let delivery = if call.uploads.is_empty() { self.delivery_of(&script.sha) } else { Delivery::Body };
        if delivery == Delivery::ShaAwaited {
            let trial = Call { awaited: true, ..call.again() };
            self.send_call(trial, &script, false, read_only, chunks.clone());
            if !self.was_script_lost().await {
                return;
            }
            call.awaited = false;
        }
        self.send_call(call, &script, delivery != Delivery::Sha, read_only, chunks);
    }

    /// Refuses a command that Redis would not queue, and so abort the transaction: a script would fail too late.
    pub(super) async fn aborts_transaction(&mut self, call: &Call) -> bool {
        let (lanes, known) = (self.session.lanes(), self.session.rights());
        if self.transaction.is_none() || known.queues.borrow().contains(&call.command.name) {
            return false;
        }
        if let Some(refusal) = rights::verdict(&lanes, &call.args).await {
            self.refuse(refusal).await;
            return true;
        }
        // A user of its own may have other rights for other keys.
        known.queues.borrow_mut().extend((!lanes.identity.is_named_user()).then_some(call.command.name));
        false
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
}
