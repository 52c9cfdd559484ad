//! Hands the replies of a series to its commands, as if each had had a script of its own.

use bytes::Bytes;

use super::Replies;
use crate::command::Effect;
use crate::format::Tag;
use crate::proxy::expect::{Call, Expect, Reading, Series};
use crate::proxy::session::Closed;
use crate::resp::{Wire, frame};
use crate::store::{Entry, Manner};
use crate::upstream::Piece;

const NO_GARBAGE: &[u8] = b"*2\r\n:0\r\n";

impl Replies<'_> {
    pub(super) async fn open_series(&self, all: &Expect, mut series: Series, first: Piece) -> Result<(), Closed> {
        let (session, store, count) = (self.session, &self.session.proxy.store, series.members.len());
        let reply = self.whole(first).await?;
        session.in_runs.update(|more| more + 1 - count);
        if series.awaited && self.is_lost_script(&reply, true) {
            return Ok(());
        }
        if series.command.effect != Effect::Reads {
            store.chores.note_write();
        }
        // An error of the script itself, or of its link, is every command's.
        let mut replies: Vec<Bytes> = frame::elements(&reply).map(|envelope| reply.slice_ref(envelope)).collect();
        replies.resize(count, reply.clone());
        if series.handler == "view_range" {
            for (args, reply) in series.members.iter().zip(&mut replies) {
                let range = reply.slice_ref(reply.trim_prefix(NO_GARBAGE));
                *reply = self.short_range(&args[1], &range).unwrap_or_else(|| reply.clone());
            }
        }
        // A range that is fetched later may be gone by then. It runs again, and so do the reads after it.
        let may_repeat = all.repeatable && replies.iter().any(|reply| final_part(reply).is_none());
        series.samples.resize_with(count, || None);
        let mut expects = session.expects.borrow_mut();
        for ((args, reply), sample) in series.members.iter().zip(&mut replies).zip(series.samples).rev() {
            let mut expect = Expect { samples: sample.map(|it| (0, it)).into_iter().collect(), ..Expect::default() };
            match final_part(reply).filter(|_| !may_repeat) {
                Some(part) => *reply = part,
                None => expect.reading = Reading::Handled(Box::new(Call::new(series.command, args.clone()))),
            }
            if may_repeat {
                let mut wire = Wire::default();
                store.write_call(
                    &mut wire,
                    Tag::HOME.at(session.db()),
                    Entry::Handler(series.handler, Manner::default()),
                    args,
                );
                (expect.request, expect.repeatable, expect.epoch) = (wire.into_bytes(), true, all.epoch.clone());
            }
            expects.push_front(expect);
        }
        session.inbox.unread(replies.into_iter());
        Ok(())
    }
}

/// The client's reply, if a handler's needs no closer look.
fn final_part(envelope: &Bytes) -> Option<Bytes> {
    let reply = envelope.trim_prefix(NO_GARBAGE);
    (!matches!(reply.first(), Some(b'*' | b'-'))).then(|| envelope.slice_ref(reply))
}
