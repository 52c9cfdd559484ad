//! Runs the like commands of several clients in one script: starting one costs Redis more than a look-up in it does.
//!
//! Each of those clients awaits its reply and has no other unanswered request, so any order among them is right.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use crate::command::Sliced;
use crate::format::Tag;
use crate::resp::frame;
use crate::store::{Entry, Store};
use crate::upstream::Lanes;

/// Keeps a script under a millisecond.
const MOST_COMMANDS: usize = 64;

/// What the commands of one script have in common, besides their lanes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Likeness {
    pub row: Sliced,
    pub read_only: bool,
    pub tag: Tag,
}

struct Waiting {
    args: Vec<Bytes>,
    reply: oneshot::Sender<Bytes>,
}

/// The lanes, the likeness and the number of arguments.
type GroupKey = (*const Lanes, Likeness, usize);

/// The commands that have yet to be sent.
#[derive(Default)]
pub(in crate::store) struct Gathering(RefCell<HashMap<GroupKey, Vec<Waiting>>>);

impl Store {
    /// Answers as [`Entry::Sliced`] would. The command runs even if nobody awaits that any more.
    pub fn run_gathered(
        self: &Rc<Self>,
        lanes: Rc<Lanes>,
        like: Likeness,
        args: Vec<Bytes>,
    ) -> oneshot::Receiver<Bytes> {
        let (key, (reply, receiver)) = ((Rc::as_ptr(&lanes), like, args.len()), oneshot::channel());
        let mut unsent = self.gathering.0.borrow_mut();
        let group = unsent.entry(key).or_default();
        group.push(Waiting { args, reply });
        if group.len() == 1 {
            let store = self.clone();
            // The task starts after those of all clients that are ready now.
            tokio::task::spawn_local(async move {
                if store.gathering.0.borrow()[&key].len() > 1 {
                    // With several clients busy, one more look at their sockets pays.
                    tokio::task::yield_now().await;
                }
                let mut group = store.gathering.0.borrow_mut().remove(&key).unwrap_or_default();
                let part = || (!group.is_empty()).then(|| group.split_off(group.len().saturating_sub(MOST_COMMANDS)));
                join_all(std::iter::from_fn(part).map(|part| store.run_together(&lanes, like, part))).await;
            });
        }
        receiver
    }

    async fn run_together(&self, lanes: &Lanes, like: Likeness, commands: Vec<Waiting>) {
        let count = commands.len().to_string();
        let args = commands.iter().flat_map(|command| &command.args).map(|arg| &arg[..]);
        let args: Vec<&[u8]> = args.chain([count.as_bytes()]).collect();
        let all = self.run_as(lanes, like.tag, Entry::Gathered(like.row), like.read_only, &args).await;
        let mut replies = frame::elements(&all);
        let garbage = replies.next().unwrap_or_default();
        for command in commands {
            // An error of the script itself, or of its link, is every command's.
            let reply = replies.next().map_or_else(|| all.clone(), |it| [b"*2\r\n", garbage, it].concat().into());
            _ = command.reply.send(reply);
        }
    }
}
