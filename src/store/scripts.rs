//! morsel's own scripts, built when first needed.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;

use super::linker::Linker;
use super::slices::entry_code;
use crate::command::Sliced;
use crate::resp::Wire;

/// A SHA-1 in lower-case hex.
pub type Sha = [u8; 40];

/// Where a script starts: a function of the Lua library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// Takes a client's command, and answers with the bytes of garbage and the client's reply.
    Handler(&'static str),
    /// The same for a write by a client that may be tracking the keys it reads.
    UntrackedHandler(&'static str),
    /// Takes the script's arguments.
    Function(&'static str),
    /// Takes the script's arguments as a table, and answers with any failure as it was raised.
    Step(&'static str),
    /// A handler for a key under a slicing rule.
    Sliced(Sliced),
}

pub struct Script {
    pub body: Bytes,
    pub sha: Sha,
}

impl Script {
    pub fn new(body: Bytes) -> Self {
        Self { sha: Self::sha_of(&body), body }
    }

    pub fn sha_of(body: &[u8]) -> Sha {
        let mut sha = [0; 40];
        sha.copy_from_slice(sha1_smol::Sha1::from(body).digest().to_string().as_bytes());
        sha
    }

    /// Starts an EVAL or EVALSHA that `rest` more arguments will complete.
    pub fn write_head(&self, wire: &mut Wire, with_body: bool, read_only: bool, rest: usize) {
        wire.header(b'*', 2 + rest);
        if with_body {
            wire.bulk(if read_only { b"EVAL_RO" } else { b"EVAL" });
            wire.shared_bulk(self.body.clone());
        } else {
            wire.bulk(if read_only { b"EVALSHA_RO" } else { b"EVALSHA" });
            wire.bulk(&self.sha);
        }
    }
}

#[derive(Default)]
pub(super) struct Scripts {
    pub linker: Linker,
    built: RefCell<HashMap<Entry, Rc<Script>>>,
}

impl Scripts {
    pub fn get(&self, entry: Entry) -> Rc<Script> {
        self.built.borrow_mut().entry(entry).or_insert_with(|| Rc::new(Script::new(self.build(entry).into()))).clone()
    }

    fn build(&self, entry: Entry) -> String {
        let code = match entry {
            Entry::Function(name) => format!("return {name}(unpack(ARGV))"),
            Entry::Step(name) => format!("return attempt({name},ARGV)"),
            Entry::Sliced(row) => return format!("local context=table.remove(ARGV){}", entry_code(&self.linker, &row)),
            Entry::Handler(name) | Entry::UntrackedHandler(name) => {
                let mode = if entry == Entry::Handler(name) { "" } else { "untracked=true " };
                let may_meet_loss = self.linker.link(name).contains("function lose(");
                let runner = if may_meet_loss { "emulate" } else { "attempt" };
                format!("{mode}local reply={runner}({name},ARGV)return{{garbage,reply}}")
            }
        };
        format!("local context=table.remove(ARGV){}", self.linker.link(&code))
    }
}
