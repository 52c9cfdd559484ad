//! What to do with a reply, decided when its request is sent.

use std::rc::Rc;

use bytes::Bytes;

use crate::command::{Command, Effect, Sliced};
use crate::format::{Manifest, Tag};
use crate::resp::Protocol;
use crate::store::{Download, Epoch, Sha, Store, Upload, Written};
use crate::upstream::Login;
use crate::watch::Sample;

#[derive(Default)]
pub(super) struct Expect {
    pub reading: Reading,
    /// As it went to Redis. Kept only if it may run again, or its reply may hold manifests.
    pub request: Bytes,
    /// It changes nothing, and nothing binds it to its place.
    pub repeatable: bool,
    pub repeats: u8,
    /// It was sent after MULTI, so its true reply may come in that of EXEC.
    pub queued: bool,
    /// Its reply may never come.
    pub blocks: bool,
    /// CLIENT REPLY has turned its reply off.
    pub muted: bool,
    /// The requests half waits, to unseal what it may meet and send it again.
    pub awaits_unsealing: bool,
    pub epoch: Option<Epoch>,
    /// Chunked values that it may have replaced.
    pub written: Vec<Written>,
    /// The values that its keys held when last seen.
    pub likely: Vec<Download>,
    /// Its sampled commands, the last first, each with the number of replies that follow its own.
    pub samples: Vec<(usize, Box<Sample>)>,
}

#[derive(Default)]
pub(super) enum Reading {
    #[default]
    Plain,
    /// Stands for several small commands. At the first reply that needs more than passing on, it is taken apart.
    Run {
        left: usize,
        gives_values: bool,
    },
    /// Manifests become values.
    Values,
    /// morsel's keys are left out.
    Listing(&'static Command),
    /// A handler of the Lua library ran in the command's place.
    Handled(Box<Call>),
    /// The command ran at the end of a flight: in the client's transaction, or in one of so many requests of morsel's.
    Flown(Box<Call>, Option<usize>),
    Series(Box<Series>),
    Script(Box<ScriptCall>),
    /// Of FCALL, with the name that the client used, and its slot's tag.
    FunctionCall(Box<(Bytes, Tag)>),
    /// Of FUNCTION LIST, STATS, LOAD or RESTORE.
    Functions,
    /// Nothing was sent, and this is the reply.
    Local(Box<Bytes>),
    /// This is the reply, whatever Redis says.
    Instead(Box<Bytes>),
    /// This is the reply, unless Redis's is an error.
    UnlessError(Box<Bytes>),
    /// This many replies are to requests of morsel's own.
    Dropped(usize),
    /// Values that a flush later in the transaction takes away.
    Rescued,
    /// Redis's reply passes unchanged, and unless it is an error, this has happened.
    Event(Box<Event>),
    Exec,
    /// Confirmations of this kind: so many, or with zero, until no subscription is left.
    Confirmations(Audience, usize),
}

pub(super) struct Call {
    pub command: &'static Command,
    /// The client's, with a manifest in place of each split value.
    pub args: Vec<Bytes>,
    /// The values that it stores, and their keys.
    pub stored: Vec<(Bytes, Manifest)>,
    /// Their leases last until the commit is answered.
    pub uploads: Vec<Upload>,
    /// It stands in a transaction of morsel's own, with this many chunks after it.
    pub wrapped_with: Option<usize>,
    /// It is one slot's part of the client's command, which the requests half answers.
    pub is_part: bool,
    /// The requests half waits, to send the script again if Redis has lost it.
    pub awaited: bool,
    /// The requests half waits, to thaw a long value and send the command again.
    pub defers_thaw: bool,
    /// What runs instead of the handler, under a slicing rule.
    pub sliced: Option<SlicedCall>,
}

/// Several commands that one script ran, each through the same handler.
pub(super) struct Series {
    pub command: &'static Command,
    pub handler: &'static str,
    pub members: Rc<[Vec<Bytes>]>,
    pub samples: Vec<Option<Box<Sample>>>,
    /// The requests half waits, to send the script again if Redis has lost it.
    pub awaited: bool,
}

#[derive(Clone, Copy)]
pub(super) struct SlicedCall {
    pub row: Sliced,
    /// It goes as a read-only script.
    pub read_only: bool,
    /// The script declares no keys.
    pub hides_keys: bool,
}

pub(super) struct ScriptCall {
    pub sha: Sha,
    pub wrapped: Sha,
    pub tag: Tag,
    /// If the client sent it, so that from now on it may use the SHA.
    pub source: Option<Bytes>,
    /// It sent the source, and morsel sent a SHA.
    pub by_sha: bool,
    pub awaited: bool,
}

pub(super) enum Event {
    Greeted {
        login: Option<Login>,
        protocol: Option<Protocol>,
    },
    Selected(u32),
    Reset,
    Multi,
    Discarded,
    Unwatched,
    Monitoring,
    /// The map of scripts belongs in database 0, and these may have lost or gained it.
    Flushed(Vec<u32>),
    RightsChanged,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Channels,
    Patterns,
    Shards,
}

impl Audience {
    /// For a command that subscribes or unsubscribes.
    pub fn of(command: &Command) -> Self {
        match command.name {
            "subscribe" | "unsubscribe" => Self::Channels,
            "psubscribe" | "punsubscribe" => Self::Patterns,
            _ => Self::Shards,
        }
    }
}

impl Call {
    pub fn new(command: &'static Command, args: Vec<Bytes>) -> Self {
        Self {
            command,
            args,
            stored: Vec::new(),
            uploads: Vec::new(),
            wrapped_with: None,
            is_part: false,
            awaited: false,
            defers_thaw: false,
            sliced: None,
        }
    }

    /// The same call, but for the uploads, whose leases stay with this one.
    pub fn again(&self) -> Self {
        let (stored, args) = (self.stored.clone(), self.args.clone());
        Self {
            stored,
            is_part: self.is_part,
            defers_thaw: self.defers_thaw,
            sliced: self.sliced,
            ..Self::new(self.command, args)
        }
    }

    pub fn tag(&self, store: &Store) -> Tag {
        store.tag_for(self.command, &self.args)
    }

    pub fn only_reads(&self) -> bool {
        self.command.effect == Effect::Reads
    }
}

impl Expect {
    /// How many replies a repeatable one still awaits from Redis.
    pub fn replies(&self) -> usize {
        match self.reading {
            Reading::Local(_) => 0,
            Reading::Run { left, .. } => left,
            _ => 1,
        }
    }
}

impl From<Reading> for Expect {
    #[inline]
    fn from(reading: Reading) -> Self {
        Self { reading, ..Self::default() }
    }
}

impl From<Event> for Expect {
    fn from(event: Event) -> Self {
        Reading::Event(Box::new(event)).into()
    }
}
