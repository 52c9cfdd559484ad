//! Puts values in the place of the manifests in a reply.

use bytes::Bytes;

use super::Replies;
use crate::command::Args;
use crate::format::{Id, MAGIC, Manifest};
use crate::proxy::expect::{Call, Expect, Reading};
use crate::proxy::rights;
use crate::proxy::session::Closed;
use crate::resp::{Wire, frame};
use crate::store::{DAMAGED, Download, Entry, Loss, Manner, Miss, ONE_FLIGHT, Snapshot};
use crate::upstream::Piece;

/// For a client that has this much to read already, everything is streamed.
const BEHIND: usize = 4 << 20;
const MOST_REPEATS: u8 = 4;

const REPLACED: &str = "TRYAGAIN morsel: the value was replaced while it was being read";
const UNREAD: &str = "TRYAGAIN morsel: the command has run, but the value that it gave could not be read";

pub(super) enum Part {
    Bytes(Bytes),
    /// With its key.
    Value(Bytes, Snapshot),
}

/// Why a reply with values cannot be given.
pub(super) enum Setback {
    Replaced,
    /// The error is about the request for its chunks, not about the client's command.
    Unreachable(Bytes),
    Error(Bytes),
}

#[inline]
pub(super) fn may_hold_manifest(reply: &[u8]) -> bool {
    match reply.first() {
        Some(b'$') => reply.starts_with(b"$56\r\n\xF5"),
        Some(b'*') => frame::contains(reply, MAGIC),
        _ => false,
    }
}

/// The ids and chunks in the reply of the script `rescue`.
pub(super) fn rescued_in(reply: &Bytes) -> impl Iterator<Item = (Id, Vec<Bytes>)> {
    let mut fields = frame::elements(reply);
    let chunks = |list| frame::elements(list).filter_map(frame::bulk).map(|chunk| reply.slice_ref(chunk)).collect();
    std::iter::from_fn(move || Some((Id::parse(frame::bulk(fields.next()?)?)?, chunks(fields.next()?))))
}

impl Replies<'_> {
    /// For a command that Redis ran itself.
    pub(super) async fn join_reply(&mut self, mut expect: Expect, first: Piece) -> Result<(), Closed> {
        let args = frame::arguments(&expect.request);
        if !expect.likely.is_empty() {
            // Joining remembers those that still hold.
            let (hints, db) = (&self.session.proxy.store.hints, self.session.db());
            args[1..].iter().filter_map(|key| hints.written(db, key)).for_each(|hint| hints.forget(&hint));
        }
        if !first.bytes.starts_with(b"*") && !may_hold_manifest(&first.bytes) {
            return self.pass(first).await;
        }
        let reply = self.whole(first).await?;
        self.session.fetch_ahead();
        self.likely = std::mem::take(&mut expect.likely);
        let joined = self.join(reply, &args).await;
        self.likely.clear();
        if let Err(setback) = joined {
            self.recover(setback, Expect { reading: Reading::Values, ..expect }, args);
        }
        Ok(())
    }

    /// The values of the reply belong to the keys from `args[1]` on.
    pub(super) async fn join(&mut self, reply: Bytes, args: &[Bytes]) -> Result<(), Setback> {
        let store = &self.session.proxy.store;
        let (mut parts, mut rest) = (Vec::new(), reply.clone());
        let lone = (!reply.starts_with(b"*")).then_some(&reply[..]);
        for (element, key) in frame::elements(&reply).chain(lone).zip(args.iter().skip(1)) {
            let Some(manifest) = frame::bulk(element).and_then(|bytes| Manifest::decode(bytes, &store.namespace))
            else {
                continue;
            };
            let manifest =
                manifest.map_err(|error| Setback::Error(frame::error(format_args!("ERR morsel: {error}"))))?;
            store.hints.remember(self.session.db(), key, manifest);
            parts.push(Part::Bytes(frame::cut_out(&mut rest, element)));
            parts.push(Part::Value(key.clone(), Snapshot::whole(manifest)));
        }
        parts.push(Part::Bytes(rest));
        self.deliver(parts).await
    }

    /// Gives the client the whole reply, or nothing. Small values are fetched first; large ones are leased, and streamed.
    pub(super) async fn deliver(&mut self, mut parts: Vec<Part>) -> Result<(), Setback> {
        let (session, lanes) = (self.session, self.session.lanes());
        for part in &mut parts {
            if let Part::Value(_, snapshot) = part
                && let Some(bytes) = self.rescued.get(&snapshot.manifest.id).and_then(|it| snapshot.cut_from(it))
            {
                let mut wire = Wire::default();
                wire.shared_bulk(bytes.into_bytes());
                *part = Part::Bytes(wire.into_bytes());
            }
        }
        let size = |part: &Part| if let Part::Value(_, snapshot) = part { snapshot.range.len() } else { 0 };
        let streams = parts.iter().map(size).sum::<usize>() > ONE_FLIGHT || session.output.borrow().backlog() > BEHIND;
        let start = |part: &Part| {
            let Part::Value(_, snapshot) = part else { return None };
            let begun = self.likely.iter().position(|it| it.snapshot == *snapshot && it.has_begun() && !streams);
            let fresh = || Download::new(&session.proxy.store, &lanes, snapshot.clone());
            let mut download = begun.map_or_else(fresh, |at| self.likely.swap_remove(at));
            if !streams {
                download.ask_ahead();
            }
            Some(download)
        };
        let downloads: Vec<Option<Download>> = parts.iter().map(start).collect();
        // Each stream, with what goes before it.
        let (mut leased, mut wire) = (Vec::new(), Wire::default());
        for (part, download) in parts.into_iter().zip(downloads) {
            let (key, snapshot, mut download) = match (part, download) {
                (Part::Value(key, snapshot), Some(download)) => (key, snapshot, download),
                (Part::Bytes(bytes), _) => {
                    wire.share(bytes);
                    continue;
                }
                _ => continue,
            };
            let mut value = Wire::default();
            value.header(b'$', snapshot.range.len());
            match if streams { download.lease().await } else { download.read_all(&mut value).await } {
                Ok(()) => {
                    session.proxy.watch.metrics.chunked_reads.add(snapshot.range.len());
                    self.emitted.update(|size| size + snapshot.range.len());
                    wire.append(value);
                    if streams {
                        leased.push((std::mem::take(&mut wire), download));
                    }
                    wire.put(b"\r\n");
                }
                Err(miss) => wire.put(self.explain(miss, &key, &snapshot).await?),
            }
        }
        let mut output = session.output.borrow_mut();
        for (before, download) in leased {
            output.end().append(before);
            output.stream(download);
        }
        output.end().append(wire);
        Ok(())
    }

    /// What stands for a value whose chunks could not be read, if anything may.
    async fn explain(&self, miss: Miss, key: &[u8], snapshot: &Snapshot) -> Result<&'static [u8], Setback> {
        let (store, lanes) = (&self.session.proxy.store, self.session.lanes());
        match miss {
            Miss::Refused(error) if error.starts_with(b"-NOPERM") => {
                let lacking: &[u8] = match () {
                    () if frame::contains(&error, b"'touch'") => b"touch",
                    () if frame::contains(&error, b"'get'") => b"get",
                    () => b"keys",
                };
                return Err(Setback::Error(rights::lacks(&store.acl_rule(lacking))));
            }
            Miss::Refused(error) => return Err(Setback::Unreachable(error)),
            Miss::Chunk => {}
        }
        let loss = store.explain_loss(&lanes, key, snapshot.manifest).await.map_err(Setback::Unreachable)?;
        self.session.proxy.watch.count_loss(loss);
        match loss {
            Loss::Replaced => Err(Setback::Replaced),
            Loss::Damaged => {
                tracing::error!(id = %snapshot.manifest.id, "a value is damaged: a chunk is missing that Redis cannot have evicted");
                Err(Setback::Error(frame::error(DAMAGED)))
            }
            Loss::Evicted | Loss::ReplacedAndEvicted if snapshot.is_range => Ok(b"$0\r\n\r\n"),
            Loss::Evicted | Loss::ReplacedAndEvicted => Ok(lanes.identity.protocol.nil()),
        }
    }

    /// Runs a read again, and all those sent after it, so that none gives an older state than the one before.
    pub(super) fn recover(&mut self, setback: Setback, mut expect: Expect, args: Vec<Bytes>) {
        let session = self.session;
        let (mut expects, link) = (session.expects.borrow_mut(), session.link.borrow());
        let may_repeat =
            expect.repeatable && expect.repeats < MOST_REPEATS && expects.iter().all(|later| later.repeatable);
        let (Setback::Replaced, true, Some(link)) = (&setback, may_repeat, &*link) else {
            return self.emit(match setback {
                Setback::Replaced => frame::error(REPLACED),
                // Redis's words, or the link's, would say that nothing has run.
                Setback::Unreachable(error) if !session.heed(&error) && !expect.repeatable => frame::error(UNREAD),
                Setback::Unreachable(error) | Setback::Error(error) => error,
            });
        };
        expect.repeats += 1;
        // It has lost twice, so this time the chunks are pinned as the manifest is read.
        let (store, mut wire) = (&session.proxy.store, Wire::default());
        let tag = store.tag_of(args.at(1));
        if expect.repeats > 1
            && matches!(expect.reading, Reading::Values)
            && args.iter().skip(1).all(|key| store.tag_of(key) == tag)
        {
            store.write_call(&mut wire, tag.at(session.db()), Entry::Handler("read_and_pin", Manner::default()), &args);
            expect.request = wire.into_bytes();
            expect.reading = Reading::Handled(Box::new(Call::new(session.proxy.commands.find(args.at(0)), args)));
        }
        let stale = expects.iter().map(Expect::replies).sum();
        expects.push_front(expect);
        for expect in expects.iter_mut().filter(|expect| expect.replies() > 0) {
            expect.epoch = expect.epoch.take().map(|_| session.proxy.store.epochs.current());
            link.send(&session.inbox, expect.replies(), |wire| wire.share(expect.request.clone()));
        }
        if stale > 0 {
            expects.push_front(Reading::Dropped(stale).into());
        }
    }
}
