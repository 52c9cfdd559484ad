//! What a script leaves undone, because the parts of a spread value are in other slots than its record.
//!
//! An errand that is lost costs only time: each part comes up in its own slot's schedule, and asks whether it is needed.

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Entry, Store};
use crate::format::Tag;
use crate::resp::frame;
use crate::upstream::Lanes;

const FREE: &[u8] = b"-1";

impl Store {
    /// Runs a function that may free values or look at them, and gives its reply once its errands are done.
    pub async fn run_chore(&self, lanes: &Lanes, tag: Tag, function: &'static str, args: &[&[u8]]) -> Bytes {
        let reply = self.run_in(lanes, tag, Entry::Chore(function), args).await;
        let [result, errands] = frame::elements(&reply).collect::<Vec<_>>()[..] else { return reply };
        join_all(frame::elements(errands).map(|errand| self.run_errand(lanes, tag, errand))).await;
        reply.slice_ref(result)
    }

    /// `errands` in `lua/spread.lua` has the two forms.
    async fn run_errand(&self, lanes: &Lanes, tag: Tag, errand: &[u8]) -> Option<()> {
        let fields: Vec<&[u8]> = frame::elements(errand).collect();
        let id = frame::bulk(fields.first()?)?;
        let settle =
            async |part, fate: &[u8]| self.run_in(lanes, part, Entry::Function("settle_part"), &[id, fate]).await;
        match fields[1..] {
            [parts] => {
                _ = join_all((0..frame::integer(parts)?).map(|part| settle(tag.of_part(part as usize), FREE))).await
            }
            [home, expiry, is_broken] => {
                let (home, is_broken) = (Tag::parse(frame::bulk(home)?)?, frame::integer(is_broken)?.to_string());
                let fate =
                    self.run_in(lanes, home, Entry::Function("fate_of_parts"), &[id, is_broken.as_bytes()]).await;
                let fate = frame::integer(&fate).filter(|&fate| Some(fate) != frame::integer(expiry))?;
                settle(tag, fate.to_string().as_bytes()).await;
            }
            _ => {}
        }
        Some(())
    }
}
