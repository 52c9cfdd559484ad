//! Runs the like commands of several clients in one script: starting one costs Redis more than a look-up in it does.
//!
//! Each of those clients awaits its reply and has no other unanswered request, so any order among them is right.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::command::Sliced;
use crate::format::Tag;
use crate::resp::frame;
use crate::store::{Entry, Store};
use crate::upstream::Lanes;

/// Keeps a script under a millisecond.
const MOST_COMMANDS: usize = 64;
/// A Redis that can answer this soon is busy with a script for much of its round trip.
const NEAR: Duration = Duration::from_micros(400);
/// For the script before. If that takes longer its link may be held up, and others are free.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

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

#[derive(Default)]
pub(in crate::store) struct Gathering {
    /// The commands that have yet to be sent. A group is here for as long as a task sends for it.
    unsent: RefCell<HashMap<GroupKey, Vec<Waiting>>>,
    /// The quickest answer decides, since load slows any Redis down, and then gathering pays most.
    is_near: Cell<bool>,
}

impl Store {
    /// Answers with the handler's reply. The command runs even if nobody awaits that any more.
    pub fn run_gathered(
        self: &Rc<Self>,
        lanes: Rc<Lanes>,
        like: Likeness,
        args: Vec<Bytes>,
    ) -> oneshot::Receiver<Bytes> {
        let (key, (reply, receiver)) = ((Rc::as_ptr(&lanes), like, args.len()), oneshot::channel());
        let mut unsent = self.gathering.unsent.borrow_mut();
        let group = unsent.entry(key).or_insert_with(|| {
            spawn_local(self.clone().send_group(lanes.clone(), key));
            Vec::new()
        });
        group.push(Waiting { args, reply });
        if group.len() == MOST_COMMANDS {
            spawn_local(self.clone().run_together(lanes, like, std::mem::take(group)));
        }
        receiver
    }

    /// Starts after the tasks of all clients that are ready. Commands then gather while the script before theirs runs:
    /// a nearby Redis could not have begun them sooner.
    async fn send_group(self: Rc<Self>, lanes: Rc<Lanes>, key: GroupKey) {
        let Gathering { unsent, is_near } = &self.gathering;
        let take = || unsent.borrow_mut().get_mut(&key).map(std::mem::take).filter(|group| !group.is_empty());
        while let Some(commands) = take() {
            let script = spawn_local(self.clone().run_together(lanes.clone(), key.1, commands));
            if is_near.get() {
                _ = timeout(LONGEST_WAIT, script).await;
            }
        }
        unsent.borrow_mut().remove(&key);
    }

    async fn run_together(self: Rc<Self>, lanes: Rc<Lanes>, like: Likeness, commands: Vec<Waiting>) {
        let count = commands.len().to_string();
        let args = commands.iter().flat_map(|command| &command.args).map(|arg| &arg[..]);
        let args: Vec<&[u8]> = args.chain([count.as_bytes()]).collect();
        let sent = Instant::now();
        let all = self.run_as(&lanes, like.tag, Entry::Gathered(like.row), like.read_only, &args).await;
        self.gathering.is_near.update(|is_near| is_near || sent.elapsed() < NEAR);
        let mut replies = frame::elements(&all);
        let garbage = replies.next().and_then(frame::integer);
        self.note_garbage(like.tag.at(lanes.identity.db), garbage.unwrap_or(0));
        for command in commands {
            // An error of the script itself, or of its link, is every command's.
            _ = command.reply.send(replies.next().map_or_else(|| all.clone(), Bytes::copy_from_slice));
        }
    }
}
