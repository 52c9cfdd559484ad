//! Turns the reply of a Lua handler into that of the command it stood in for.

use bytes::Bytes;

use super::Replies;
use super::values::{Part, may_hold_manifest};
use crate::command::Treatment;
use crate::format::Manifest;
use crate::plan;
use crate::proxy::expect::{Call, Expect, Reading};
use crate::proxy::rights;
use crate::proxy::session::{Closed, Session};
use crate::resp::{Protocol, Wire, frame};
use crate::store::{Snapshot, THAW_AHEAD};
use crate::upstream::Piece;

const SCRIPT_LOST: &str = "TRYAGAIN morsel: Redis's scripts were flushed just now, and the command has not run";

impl Replies<'_> {
    pub(super) async fn unwrap_handled(&mut self, expect: Expect, call: Box<Call>, first: Piece) -> Result<(), Closed> {
        let (session, store) = (self.session, &self.session.proxy.store);
        let metrics = &session.proxy.watch.metrics;
        let envelope = match call.wrapped_with {
            Some(chunks) => self.unwrap_transaction(chunks, first).await?,
            None => self.whole(first).await?,
        };
        let reply = match envelope.strip_prefix(b"*2\r\n").and_then(frame::header) {
            Some((garbage, reply)) => {
                store.note_garbage(call.tag(store).at(session.db()), garbage);
                session.leaves_garbage.update(|before| if call.only_reads() { before } else { garbage > 0 });
                // Such a handler retires a value only by thawing it.
                metrics.thaws.add((garbage > 0 && matches!(call.command.treatment, Treatment::InPlace(_))).into());
                envelope.slice_ref(reply)
            }
            None => envelope,
        };
        if !call.only_reads() {
            store.chores.note_write();
        }
        if call.defers_thaw && reply.starts_with(THAW_AHEAD) {
            session.met_long_value.set(true);
            return Ok(());
        }
        if frame::is_error(&reply) {
            let Some(reply) = self.unless_sealed(reply, call.tag(store), true).await else { return Ok(()) };
            metrics.count_error(&reply);
            if !self.is_lost_script(&reply, call.awaited) {
                let error = in_native_words(session, reply, &call.args).await;
                session.failed_part.set(call.is_part.then(|| error.clone()));
                self.emit(error);
            }
            return Ok(());
        }
        if let Some(sliced) = call.sliced {
            self.answer_sliced(sliced.row, &call, reply).await;
            return Ok(());
        }
        self.note_stored(&call);
        let is_leasing = matches!(call.command.treatment, Treatment::Put | Treatment::Aware("on_getdel"));
        let taken =
            frame::bulk(&reply).filter(|_| is_leasing).and_then(|it| Manifest::decode(it, &store.namespace)?.ok());
        let _lease = taken.map(|manifest| store.adopt_lease(&session.lanes(), manifest));
        let joined = match call.command.treatment {
            _ if self.muted => Ok(()),
            Treatment::Aware("view_range") if let Some(bytes) = self.short_range(&call.args[1], &reply) => {
                self.emit(bytes);
                Ok(())
            }
            Treatment::Aware("view_range") if let Some(snapshot) = self.range_in(&reply) => {
                self.deliver(vec![Part::Value(call.args[1].clone(), snapshot)]).await
            }
            _ if may_hold_manifest(&reply) && plan::gives_values(call.command, &call.args) => {
                self.join(reply, &call.args).await
            }
            treatment => {
                self.emit(reshape(treatment, reply, session.protocol()));
                Ok(())
            }
        };
        if let Err(setback) = joined {
            self.recover(setback, Expect { reading: Reading::Handled(call), ..expect }, Vec::new());
        }
        Ok(())
    }

    /// Deals with NOSCRIPT for a script that morsel sent by its SHA. Returns whether this was that.
    pub(super) fn is_lost_script(&self, reply: &Bytes, awaited: bool) -> bool {
        let is_lost = reply.starts_with(b"-NOSCRIPT No matching script");
        if is_lost && awaited {
            self.session.hidden_error.set(Some(reply.clone()));
        } else if is_lost {
            self.emit(frame::error(SCRIPT_LOST));
        }
        is_lost
    }

    pub(super) fn note_stored(&self, call: &Call) {
        for (owner, manifest) in &call.stored {
            self.session.proxy.store.hints.remember(self.session.db(), owner, *manifest);
            self.session.proxy.watch.metrics.chunked_writes.add(manifest.length);
        }
    }

    /// The script's reply, out of those to MULTI, the script, its chunks and EXEC.
    async fn unwrap_transaction(&self, chunks: usize, first: Piece) -> Result<Bytes, Closed> {
        self.whole(first).await?;
        let mut not_queued = None;
        for _ in 0..=chunks {
            let reply = self.next_reply().await?;
            not_queued = not_queued.or((reply != frame::QUEUED).then_some(reply));
        }
        let outcome = self.next_reply().await?;
        let script_reply = frame::elements(&outcome).next().map(|reply| outcome.slice_ref(reply));
        Ok(not_queued.or(script_reply).unwrap_or(outcome))
    }

    /// The client's reply, if it came along with the manifest. The next range of this key can then be guessed.
    pub(super) fn short_range(&self, key: &[u8], reply: &Bytes) -> Option<Bytes> {
        let bytes = frame::elements(reply).nth(3)?;
        self.session.proxy.store.hints.remember(self.session.db(), key, self.range_in(reply)?.manifest);
        Some(reply.slice_ref(bytes))
    }

    /// See `view_range` in ranges.lua.
    fn range_in(&self, reply: &[u8]) -> Option<Snapshot> {
        let mut fields = frame::elements(reply);
        let manifest = Manifest::decode(frame::bulk(fields.next()?)?, &self.session.proxy.store.namespace)?.ok()?;
        let mut number = || usize::try_from(frame::integer(fields.next()?)?).ok();
        let (first, length) = (number()?, number()?);
        Some(Snapshot { manifest, range: first..first + length, is_range: true })
    }
}

/// Lua has no 64-bit integers, and in RESP2 no maps or doubles.
fn reshape(treatment: Treatment, reply: Bytes, protocol: Protocol) -> Bytes {
    // See `exact_reply` in limits.lua.
    match (treatment, &reply[..]) {
        (Treatment::Native, [b'+', b',', score @ .., b'\r', b'\n']) if protocol == Protocol::Resp2 => {
            let mut wire = Wire::default();
            wire.bulk(score);
            return wire.into_bytes();
        }
        (Treatment::Native, [b'+', b':' | b',', ..]) => return reply.slice(1..),
        _ => {}
    }
    let (Treatment::Whole(handler) | Treatment::InPlace(handler), Some(b'*')) = (treatment, reply.first()) else {
        return reply;
    };
    let mut wire = Wire::default();
    match handler {
        "exact_bitfield" => {
            wire.header(b'*', frame::elements(&reply).count());
            for field in frame::elements(&reply) {
                match frame::elements(field).filter_map(frame::integer).collect::<Vec<_>>()[..] {
                    [high, low] => wire.header(b':', (high << 32).wrapping_add(low)),
                    _ => wire.put(field),
                }
            }
        }
        "on_float" if protocol == Protocol::Resp3 => {
            wire.header(b'*', frame::elements(&reply).count());
            for field in frame::elements(&reply) {
                wire.put(&frame::bulk(field).map_or(field.to_vec(), |number| [b",", number, b"\r\n"].concat()));
            }
        }
        "on_lcs" | "on_stralgo" if protocol == Protocol::Resp3 && reply.starts_with(b"*4\r\n") => {
            wire.put(b"%2");
            wire.share(reply.slice(2..));
        }
        _ => return reply,
    }
    wire.into_bytes()
}

/// Redis words some refusals differently inside a script. This finds what it would have said to the command itself.
pub(in crate::proxy) async fn in_native_words(session: &Session, error: Bytes, args: &[Bytes]) -> Bytes {
    let signs = ["script", "ACL failure", "NOPERM"];
    if error.starts_with(b"-BUSY") || !signs.iter().any(|sign| frame::contains(&error, sign.as_bytes())) {
        return error;
    }
    let (store, lanes, rights) = (&session.proxy.store, session.lanes(), session.rights());
    if let Some(native) = rights::verdict(&lanes, args).await {
        return native;
    }
    rights.forget();
    rights.chunking(store, &lanes).await.missing.map_or(error, |rule| rights::lacks(&rule))
}
