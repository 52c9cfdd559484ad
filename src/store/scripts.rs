//! morsel's own scripts, built when first needed.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;

use super::linker::Linker;
use super::slices::{entry_code, gathered_code};
use crate::command::Sliced;
use crate::resp::Wire;

/// A SHA-1 in lower-case hex.
pub type Sha = [u8; 40];

/// Where a script starts: a function of the Lua library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// Takes a client's command, and answers with the bytes of garbage and the client's reply.
    Handler(&'static str, Manner),
    /// A lean handler for several commands in turn, and whether they need memory. It answers with a list of its answers.
    Series(&'static str, bool),
    /// Takes the script's arguments.
    Function(&'static str),
    /// Takes nothing, and its script has no context.
    Bare(&'static str),
    /// Like a function, but it answers with its result and the errands that it leaves.
    Chore(&'static str),
    /// Takes the script's arguments as a table, and answers with any failure as it was raised.
    Step(&'static str),
    /// A handler for a key under a slicing rule.
    Sliced(Sliced),
    /// The same for several clients' commands at once.
    Gathered(Sliced),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Manner {
    /// For a write by a client that may be tracking the keys it reads.
    pub untracked: bool,
    /// Without the codecs, where no value is compressed, or the proxy can unseal it and try again.
    pub lean: bool,
    /// It answers [`THAW_AHEAD`](super::THAW_AHEAD) instead of thawing a long value.
    pub defers_thaw: bool,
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
            Entry::Bare(name) => return self.linker.link(&format!("return {name}()")),
            Entry::Chore(name) => format!("return{{{name}(unpack(ARGV)),errands}}"),
            Entry::Step(name) => format!("return attempt({name},ARGV)"),
            Entry::Sliced(row) => return format!("local context=table.remove(ARGV){}", entry_code(&self.linker, &row)),
            Entry::Gathered(row) => {
                return format!("local context=table.remove(ARGV){}", gathered_code(&self.linker, &row));
            }
            Entry::Series(name, needs_memory) => {
                let code = format!("return run_series({name},{},{needs_memory})", self.runner_of(name));
                return format!("local context=table.remove(ARGV){}", self.linker.link_without(&["expand"], &[&code]));
            }
            Entry::Handler(name, Manner { untracked, lean, defers_thaw }) => {
                let flags = [(untracked, "untracked=true "), (defers_thaw, "defers_thaw=true ")];
                let mode: String = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
                let full = format!("{mode}reply={}({name},ARGV)", self.runner_of(name));
                let (shortcut, rest) = match shortcut_for(name).filter(|_| !untracked) {
                    Some((condition, false)) => (format!("if {condition} then return{{0,run(ARGV)}}end "), full),
                    Some((condition, true)) => (
                        format!(
                            "if {condition} then reply=run(ARGV)if try('strlen',KEYS[1])~=56 then return{{0,reply}}end end "
                        ),
                        format!("if reply then attempt(disarm,KEYS[1])else {full}end "),
                    ),
                    None => (String::new(), full),
                };
                let lacking: &[&str] = if lean { &["expand"] } else { &[] };
                let code = self.linker.link_without(lacking, &[&shortcut, &(rest + "return{garbage,reply}")]);
                return format!("local context=table.remove(ARGV)local reply {code}");
            }
        };
        format!("local context=table.remove(ARGV){}", self.linker.link(&code))
    }

    fn runner_of(&self, handler: &str) -> &'static str {
        let may_meet_loss = self.linker.link(handler).contains("function lose(");
        if may_meet_loss { "emulate" } else { "attempt" }
    }
}

/// When a handler would only run the client's command, and whether that may leave a string that looks like a manifest.
fn shortcut_for(handler: &str) -> Option<(&'static str, bool)> {
    match handler {
        "on_strlen" | "view_range" | "on_getrange" | "on_getbit" | "on_bitcount" | "on_bitpos" | "on_dump"
        | "on_digest" | "on_lcs" | "on_getdel" | "on_swap" | "on_delex" | "on_delifeq" | "on_persist" | "on_rename"
        | "on_move" | "on_float" => Some(("all_plain()", false)),
        // With more arguments, its target may be in another database.
        "on_copy" => Some(("#ARGV<5 and all_plain()", false)),
        "on_setbit" | "on_setrange" | "on_bitfield" => Some(("all_plain()", true)),
        "on_append" => Some(("all_plain(#ARGV[3])", true)),
        _ => None,
    }
}
