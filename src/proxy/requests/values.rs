//! Writes of values that go into chunks.
//!
//! A mid-size value goes in one flight: its commit and its chunks in one transaction. A large one is staged, and
//! then committed.

use bytes::Bytes;

use super::{Requests, Route, Taken};
use crate::format::{Manifest, is_manifest};
use crate::plan;
use crate::proxy::expect::{Call, Reading};
use crate::proxy::rights::{self, Chunking};
use crate::resp::Wire;
use crate::store::{Flight, ONE_FLIGHT, Upload, fill_chunks};
use crate::upstream::Lane;

const MOST_CHUNKS_A_FLIGHT: usize = 512;
/// With fewer bytes than this, chunks hold no one up.
const SLIGHT: usize = 16 * 1024;
/// `run_any_write` knows what to do with more arguments than this.
const MOST_SIMPLE_ARGUMENTS: usize = 1000;

impl Requests<'_> {
    /// A whole request with at least one value to split.
    pub(super) async fn split(&mut self, request: Taken) {
        let mut call = Call::new(request.command, request.args);
        let policy = Self::policy(self.store);
        let places: Vec<usize> =
            (2..call.args.len()).filter(|&at| plan::splits(call.command, &call.args, at, &policy)).collect();
        let mut values = Vec::with_capacity(places.len());
        for at in places {
            let manifest = self.new_manifest(&call.args[at - call.command.value_gap()], call.args[at].len());
            values.push((self.stand_in(&mut call, at, manifest), manifest));
        }
        let rights = self.chunking_rights().await;
        if let Some(rule) = &rights.missing {
            return self.refuse_natively_or(&call.args, rights::lacks(rule)).await;
        }
        self.store.wait_for_room().await;
        let count: usize = values.iter().map(|(_, manifest)| manifest.chunks()).sum();
        let is_spread = values.iter().any(|(_, manifest)| manifest.seal.spread);
        let is_modest = request.raw.len() <= ONE_FLIGHT && count <= MOST_CHUNKS_A_FLIGHT && !is_spread;
        let in_one_flight = match &self.transaction {
            Some(transaction) => is_modest || transaction.has_flush,
            // morsel's EXEC would end the client's WATCH.
            None => is_modest && !self.session.watching.get() && !rights.lacks_transactions,
        };
        if !in_one_flight || self.spans_slots(&call) {
            for ((bytes, manifest), (owner, _)) in values.into_iter().zip(call.stored.clone()) {
                call.uploads.push(self.stage(owner, manifest, bytes).await);
            }
            return self.commit_staged(call).await;
        }
        if let Some(flight) = self.flight_for(&call, &values, &rights) {
            return self.fly(call, flight).await;
        }
        let mut chunks = Wire::default();
        for (bytes, manifest) in values {
            let stored = self.store.chunks_of(&manifest, bytes).await;
            fill_chunks(&mut chunks, &self.store.namespace, &manifest, 0, stored);
        }
        let handler = if is_simple(&call) { "commit_simple" } else { "commit_inline" };
        self.route(lane_for(&chunks)).await;
        self.call(call, handler, &rights, Some((chunks, count))).await;
    }

    fn flight_for(&self, call: &Call, values: &[(Bytes, Manifest)], rights: &Chunking) -> Option<Flight> {
        // A client that keeps a link may be tracking the keys that it reads. Redis 6.2 cannot confirm its rights.
        let is_usual = !matches!(self.route, Route::Kept) && rights.has_read_only_scripts;
        let expires = plan::plain_write_expires(call.command, &call.args).filter(|_| is_usual)?;
        let (bytes, manifest) = values.first()?;
        self.store.flight(&call.args, manifest, bytes, expires)
    }

    async fn fly(&mut self, call: Call, Flight { wire, requests, ending }: Flight) {
        self.route(lane_for(&wire)).await;
        if self.aborts_transaction(&call).await {
            return;
        }
        self.has_written = true;
        if self.transaction.is_some() {
            self.send(Reading::Dropped(requests).into(), requests, |out| out.append(wire));
            return self.send(Reading::Flown(Box::new(call), None).into(), 1, |out| out.append(ending));
        }
        self.send(Reading::Flown(Box::new(call), Some(requests + 1)).into(), requests + 3, |out| {
            out.command(&[b"MULTI"]);
            out.append(wire);
            out.append(ending);
            out.command(&[b"EXEC"]);
        });
    }

    /// A later command of a transaction could not wait for a value to be gathered.
    pub(super) fn new_manifest(&self, key: &[u8], length: usize) -> Manifest {
        self.store.sealed_manifest(key, length, self.transaction.is_none())
    }

    /// Puts the manifest in a value's place, and returns the value.
    pub(super) fn stand_in(&self, call: &mut Call, at: usize, manifest: Manifest) -> Bytes {
        let owner = Bytes::copy_from_slice(&call.args[at - call.command.value_gap()]);
        call.stored.push((owner, manifest));
        std::mem::replace(&mut call.args[at], Bytes::copy_from_slice(&manifest.encode(&self.store.namespace)))
    }

    pub(super) async fn begin_upload(&self, owner: Bytes, manifest: Manifest) -> Upload {
        let mut upload = Upload::of(self.store, self.lanes_ahead(), owner, manifest);
        if !self.chunking_rights().await.lacks_transactions {
            upload.haul_if_short().await;
        }
        upload
    }

    pub(super) async fn stage(&self, owner: Bytes, manifest: Manifest, mut bytes: Bytes) -> Upload {
        let mut upload = self.begin_upload(owner, manifest).await;
        while let wanted @ 1.. = upload.wanted() {
            upload.push(bytes.split_to(wanted)).await;
        }
        _ = upload.finish().await;
        upload
    }

    pub(super) async fn commit_staged(&mut self, mut call: Call) {
        for upload in &mut call.uploads {
            if let Err(error) = upload.finish().await {
                let error = crate::proxy::replies::in_native_words(self.session, error, &call.args).await;
                return self.refuse(error).await;
            }
        }
        // An upload that lost chunks has changed its manifest.
        let (command, args) = (call.command, call.args.clone());
        let places = (2..args.len()).filter(|&at| command.is_value(&args, at) && is_manifest(&args[at]));
        for (at, upload) in places.zip(&call.uploads) {
            call.args[at] = Bytes::copy_from_slice(&upload.manifest.encode(&self.store.namespace));
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.staged.extend(call.uploads.iter().map(|it| (it.lanes.clone(), it.owner.clone(), it.manifest)));
        }
        if self.reads_chunks {
            self.await_replies().await;
        }
        if self.spans_slots(&call) {
            return self.commit_by_slot(call).await;
        }
        self.route_for(call.args.iter().map(Bytes::len).sum()).await;
        let rights = self.chunking_rights().await;
        self.commit(call, &rights).await;
    }
}

/// Whether a shorter script can commit it.
pub(super) fn is_simple(call: &Call) -> bool {
    call.args.len() <= MOST_SIMPLE_ARGUMENTS && !plan::is_conditional(call.command, &call.args)
}

fn lane_for(chunks: &Wire) -> Lane {
    if chunks.len() < SLIGHT { Lane::Small } else { Lane::Bulk }
}
