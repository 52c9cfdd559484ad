//! A write that is too large to wait for: its values are staged as they arrive.

use std::ops::Range;

use bytes::Bytes;
use tokio::time::timeout;

use super::sealed::Wanted;
use super::{Requests, Taken};
use crate::command::{Args, Command, Treatment};
use crate::format::{Manifest, TELLING_BYTES, is_hyperloglog};
use crate::plan::{self, Plan};
use crate::proxy::expect::Call;
use crate::proxy::rights;
use crate::proxy::session::Closed;
use crate::resp::{Request, Scanned, Wire, frame};
use crate::store::{ONE_FLIGHT, Upload};

impl Requests<'_> {
    /// The command of the request that is arriving, if it writes values and is too large to wait for.
    pub(super) fn upload_in(&self, arriving: &Range<usize>) -> Option<&'static Command> {
        if arriving.end <= ONE_FLIGHT || self.session.only_listens() || !self.session.admitted.get() {
            return None;
        }
        let input = self.session.input.borrow();
        let so_far = Request { raw: &input.buffer, spans: self.scanner.spans() };
        let command = self.session.proxy.commands.find(so_far.at(0));
        let is_upload = command.treatment == Treatment::Put
            && command.accepts(so_far.count() + self.scanner.arguments_left())
            && self.transaction.as_ref().is_none_or(|transaction| !transaction.has_flush);
        is_upload.then_some(command)
    }

    /// Reads the rest of such a request, staging its values as they come.
    pub(super) async fn receive_large(&mut self, command: &'static Command) -> Result<(), Closed> {
        self.begin_request();
        self.release_transaction().await;
        let missing = self.chunking_rights().await.missing;
        let (mut call, mut held) = (Call::new(command, Vec::new()), 0);
        let mut refusal = None;
        loop {
            let scanned = self.scanner.scan(&mut self.session.input.borrow_mut().buffer, self.limits());
            let scanned_length = self.session.input.borrow().buffer.len();
            let arriving = match scanned {
                Ok(Scanned::Partial(arriving)) => Some(arriving),
                Ok(_) => None,
                Err(error) => return Err(self.reject(error).await),
            };
            let whole = self.take_whole_arguments();
            let skipped = whole.as_ref().map_or(0, |(length, _)| *length);
            for arg in whole.into_iter().flat_map(|(_, args)| args) {
                let at = call.args.len();
                call.args.push(arg);
                if !plan::splits(command, &call.args, at, &Self::policy(self.store)) {
                    held += call.args[at].len() + super::ARGUMENT_COST;
                    continue;
                }
                let manifest = self.new_manifest(&call.args[at - command.value_gap()], call.args[at].len());
                let bytes = self.stand_in(&mut call, at, manifest);
                if let Some(owner) = self.owner_to_stage(&call, missing.as_deref(), &mut refusal).await {
                    call.uploads.push(self.stage(owner, manifest, bytes).await);
                }
            }
            if held > self.store.current().limits.max_request_size {
                tracing::warn!(limit = "limits.max_request_size", "closing a client that holds too many bytes");
                return Err(Closed);
            }
            match arriving.map(|arriving| arriving.map(|span| span.start - skipped..span.end - skipped)) {
                None => break,
                Some(Some(span))
                    if span.len() > ONE_FLIGHT && scanned_length - skipped < span.start + TELLING_BYTES =>
                {
                    self.await_bytes(span.start + TELLING_BYTES).await?;
                }
                Some(Some(span)) if span.len() > ONE_FLIGHT && self.is_split(command, &call.args, &span) => {
                    let at = call.args.len();
                    call.args.push(Bytes::new());
                    let manifest = self.new_manifest(&call.args[at - command.value_gap()], span.len());
                    self.stand_in(&mut call, at, manifest);
                    let owner = self.owner_to_stage(&call, missing.as_deref(), &mut refusal).await;
                    call.uploads.extend(self.stream(span, owner.map(|owner| (owner, manifest))).await?);
                    if self.scanner.arguments_left() == 0 {
                        break;
                    }
                }
                Some(span) => self.await_bytes(span.map_or(scanned_length - skipped + 1, |span| span.end + 2)).await?,
            }
        }
        self.finish_large(call, refusal).await?;
        self.after_caching = false;
        Ok(())
    }

    async fn finish_large(&mut self, call: Call, refusal: Option<Bytes>) -> Result<(), Closed> {
        let lengths = call.args.iter().map(Bytes::len).chain(call.stored.iter().map(|(_, manifest)| manifest.length));
        self.observe(call.command, &call.args, lengths.sum());
        if call.stored.is_empty() {
            let mut wire = Wire::default();
            wire.shared_command(&call.args);
            return self.dispatch(Taken { command: call.command, raw: wire.into_bytes(), args: call.args }).await;
        }
        if let Plan::Refuse(refusal) = self.plan_for(call.command, &call.args) {
            self.refuse(frame::error(refusal)).await;
        } else if let Some(refusal) = refusal {
            self.refuse_natively_or(&call.args, refusal).await;
        } else {
            if plan::is_conditional(call.command, &call.args) {
                self.unseal_ahead(&Wanted::all_of(self.db(), vec![call.args[1].clone()], &call.args)).await;
            }
            self.commit_staged(call).await;
        }
        Ok(())
    }

    /// Takes the arguments that have arrived whole out of the input, with the number of bytes that they took.
    fn take_whole_arguments(&mut self) -> Option<(usize, Vec<Bytes>)> {
        let length = self.scanner.spans().last()?.end + 2;
        let raw = self.session.input.borrow_mut().take(length);
        // Small ones are copied, or each would keep a large buffer alive.
        let own = |arg: Bytes| if arg.len() < length / 2 { Bytes::copy_from_slice(&arg) } else { arg };
        let args = self.scanner.spans().iter().map(|span| own(raw.slice(span.clone()))).collect();
        self.scanner.restart(false);
        Some((length, args))
    }

    /// Whether the next argument, which is arriving at `span`, is a value to split.
    fn is_split(&self, command: &Command, before: &Vec<Bytes>, span: &Range<usize>) -> bool {
        let length = span.len();
        command.is_value(before, before.len())
            && !is_hyperloglog(&self.session.input.borrow().buffer[span.start..], length)
            && self
                .store
                .chunk_size_for(before.at(before.len() - command.value_gap()))
                .is_some_and(|limit| length > limit)
    }

    /// The owner of the call's last value, once there is room for it; or `None`, if the request is to be refused.
    async fn owner_to_stage(&self, call: &Call, missing: Option<&str>, refusal: &mut Option<Bytes>) -> Option<Bytes> {
        let (owner, manifest) = call.stored.last()?;
        let too_large = plan::too_large(&self.store.current(), owner, manifest.length).map(frame::error);
        *refusal = refusal.take().or(missing.map(rights::lacks)).or(too_large);
        self.store.wait_for_room().await;
        refusal.is_none().then(|| owner.clone())
    }

    /// Reads the argument that is arriving at `span`, and stages it if it has a `target`.
    async fn stream(
        &mut self,
        span: Range<usize>,
        target: Option<(Bytes, Manifest)>,
    ) -> Result<Option<Upload>, Closed> {
        let mut upload = match target {
            Some((owner, manifest)) => Some(self.begin_upload(owner, manifest).await),
            None => None,
        };
        self.session.input.borrow_mut().take(span.start);
        let mut left = span.len();
        while left > 0 {
            let wanted = upload.as_ref().map_or(left.min(ONE_FLIGHT), Upload::wanted);
            self.await_bytes(wanted).await?;
            let window = self.session.input.borrow_mut().take(wanted);
            left -= wanted;
            if let Some(upload) = &mut upload {
                upload.push(window).await;
            }
        }
        self.await_bytes(2).await?;
        self.session.input.borrow_mut().take(2);
        self.scanner.restart(true);
        if let Some(upload) = &mut upload {
            // So that an MSET holds one link at a time.
            _ = upload.finish().await;
        }
        Ok(upload)
    }

    /// Waits until the input holds `length` bytes. A stalled upload would hold its chunks for ever.
    async fn await_bytes(&mut self, length: usize) -> Result<(), Closed> {
        let (session, patience) = (self.session, self.store.current().limits.upload_stall);
        self.end_batch();
        while session.input.borrow().buffer.len() < length {
            {
                let mut input = session.input.borrow_mut();
                if input.ended {
                    return Err(Closed);
                }
                input.fresh = false;
                input.want(length);
            }
            session.nudge();
            if timeout(patience, session.until(|| session.input.borrow().fresh)).await.is_err() {
                tracing::warn!(limit = "limits.upload_stall", "closing a client that stalled within a value");
                return Err(Closed);
            }
        }
        Ok(())
    }
}
