//! Decides what to do with one request, from its command and arguments alone. No I/O and no clock.

mod limits;
mod rdb;
mod scan;
mod sealing;
mod series;
mod slicing;

pub use self::limits::{added_to, enforces_limit, limited, too_large};
pub use self::scan::{WIDEST_COUNT, scan_count};
pub use self::sealing::{Need, need};
pub use self::series::{joins_series, longest_series, needs_memory};
pub use self::slicing::{Cover, sliced};
use crate::command::{Args, Command, Keys, Treatment};
use crate::format::{self, MANIFEST_LEN, Namespace};

/// What a plan depends on besides the request.
pub struct Policy<'a, F> {
    pub namespace: &'a Namespace,
    pub allow_keys: bool,
    /// Chunks expire soon after their owner, so they must get a longer TTL together with it.
    pub chunks_expire: bool,
    /// No value up to this length is split, so most never need `chunk_size_for`.
    pub smallest_chunk_size: usize,
    pub chunk_size_for: F,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// The request goes to Redis as it is, and so does the reply to the client.
    Forward,
    /// The same, but manifests in the reply become values.
    Join,
    /// The same, but morsel's keys are taken out of the reply.
    Hide,
    Unlink,
    /// At least one value is split.
    Split,
    /// This handler of the Lua library runs the command.
    Emulate(&'static str),
    /// Its keys are thawed, and then it runs natively.
    Thaw,
    Refuse(Refusal),
    /// It concerns the connection, or scripts; its [`Treatment`] says more.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("ERR morsel: keys that start with this prefix are morsel's own")]
    ReservedKey,
    #[error("ERR morsel: KEYS is turned off by server.allow_keys; use SCAN")]
    Keys,
    #[error("ERR unknown command: its name holds a NUL byte")]
    NulInName,
    #[error("ERR morsel: replicas and backups must connect to Redis itself")]
    Replication,
    #[error(
        "ERR morsel: this write would make a value of {length} bytes, and the key's rule has max_value_size = {limit}"
    )]
    TooLarge { length: usize, limit: usize },
    #[error(
        "ERR morsel: the key's rule has max_elements, so one command takes at most {} arguments",
        limits::MOST_LIMITED_ARGUMENTS
    )]
    TooManyToCount,
}

#[inline]
pub fn plan(command: &Command, args: &impl Args, policy: &Policy<'_, impl Fn(&[u8]) -> Option<usize>>) -> Plan {
    use Treatment::*;
    if !command.accepts(args.count()) {
        // Redis has the words for this, and runs nothing. But it ends a transaction at a malformed EXEC.
        return if command.treatment == Exec { Plan::Special } else { Plan::Forward };
    }
    if command.keys.positions(args).any(|at| policy.namespace.owns(args.at(at))) {
        return Plan::Refuse(Refusal::ReservedKey);
    }
    match command.treatment {
        Native => Plan::Forward,
        Get => Plan::Join,
        Put => put(command, args, policy),
        Del => Plan::Unlink,
        GetEx if args.find(2, "persist").is_some() => Plan::Emulate("on_persist"),
        GetEx if policy.chunks_expire && args.count() > 2 => Plan::Emulate("on_expire"),
        GetEx => Plan::Join,
        Aware("on_expire") if !policy.chunks_expire => Plan::Forward,
        List if command.name == "keys" && !policy.allow_keys => Plan::Refuse(Refusal::Keys),
        List | Info => Plan::Hide,
        // No chunked value is an integer.
        InPlace("on_float") if command.name == "increx" && args.find(2, "byfloat").is_none() => Plan::Forward,
        Moves("on_restore") => match rdb::string_length(args.at(3)) {
            Some(length) if length > policy.smallest_chunk_size || length == MANIFEST_LEN => {
                Plan::Emulate("on_restore")
            }
            _ => Plan::Forward,
        },
        Whole("exact_bitfield") | InPlace("exact_bitfield") if !has_wide_field(args) => Plan::Emulate("on_bitfield"),
        Aware(handler) | Whole(handler) | Moves(handler) | InPlace(handler) | Counts(handler) => {
            if may_meet_manifest(handler, args) { Plan::Emulate(handler) } else { Plan::Forward }
        }
        // By a chance of its hash, Redis may take it for the command before the NUL.
        Unknown if args.at(0).contains(&0) => Plan::Refuse(Refusal::NulInName),
        Unknown => Plan::Thaw,
        Replication => Plan::Refuse(Refusal::Replication),
        // Only with BLOCK do these block.
        Blocking if command.keys == Keys::Streams && args.find(1, "block").is_none() => Plan::Forward,
        _ => Plan::Special,
    }
}

#[inline]
fn put(command: &Command, args: &impl Args, policy: &Policy<'_, impl Fn(&[u8]) -> Option<usize>>) -> Plan {
    if (2..args.count()).any(|at| splits(command, args, at, policy)) {
        Plan::Split
    } else if is_conditional(command, args) {
        Plan::Emulate("commit_inline")
    } else if gives_values(command, args) {
        // It cannot run again, so the old value is leased as it is read.
        Plan::Emulate("on_swap")
    } else {
        Plan::Forward
    }
}

/// Whether this argument is a value that goes into chunks.
#[inline]
pub fn splits(
    command: &Command,
    args: &impl Args,
    at: usize,
    policy: &Policy<'_, impl Fn(&[u8]) -> Option<usize>>,
) -> bool {
    let value = args.at(at);
    (value.len() > policy.smallest_chunk_size || value.len() == MANIFEST_LEN)
        && command.is_value(args, at)
        && format::needs_chunks(value, (policy.chunk_size_for)(args.at(at - command.value_gap())))
}

/// A SET that compares the old value.
#[inline]
pub fn is_conditional(command: &Command, args: &impl Args) -> bool {
    args.count() > 4
        && command.name == "set"
        && (3..args.count()).any(|at| args.at(at).get(..2).is_some_and(|start| start.eq_ignore_ascii_case(b"if")))
}

/// For a write of one value that needs nothing of the old one: whether its key then has a TTL.
pub fn plain_write_expires(command: &Command, args: &impl Args) -> Option<bool> {
    let (mut at, mut expires) = (2 + command.value_gap(), command.value_gap() == 2);
    while at < args.count() {
        let sets_ttl = ["ex", "px", "exat", "pxat"].iter().any(|option| args.is(at, option));
        if !sets_ttl && !args.is(at, "nx") && !args.is(at, "xx") {
            return None;
        }
        (at, expires) = (at + 1 + usize::from(sets_ttl), expires || sets_ttl);
    }
    matches!(command.name, "set" | "setex" | "psetex" | "setnx").then_some(expires)
}

/// Whether a reply to this command holds whole string values.
#[inline]
pub fn gives_values(command: &Command, args: &impl Args) -> bool {
    match command.treatment {
        Treatment::Put => command.name == "getset" || command.name == "set" && args.find(3, "get").is_some(),
        treatment => matches!(treatment, Treatment::Get | Treatment::GetEx | Treatment::Aware("on_getdel")),
    }
}

/// Whether a BITFIELD may give a number that Lua would round.
fn has_wide_field(args: &impl Args) -> bool {
    (3..args.count()).any(|at| matches!(args.at(at), [b'i' | b'u' | b'I' | b'U', b'5' | b'6', _]))
}

/// Some forms of a command never look into a string, and need no script.
fn may_meet_manifest(handler: &str, args: &impl Args) -> bool {
    let names_strings = |at: usize| {
        let after_star = memchr::memchr(b'*', args.at(at)).map(|star| &args.at(at)[star + 1..]);
        after_star.is_some_and(|rest| memchr::memmem::find(rest, b"->").is_none_or(|arrow| arrow + 2 == rest.len()))
    };
    match handler {
        "on_memory" => args.is(1, "usage") && args.count() > 2,
        "on_object" => args.is(1, "encoding") && args.count() == 3,
        "on_sort" => (3..args.count()).any(|at| (args.is(at - 1, "by") || args.is(at - 1, "get")) && names_strings(at)),
        "on_delex" => args.count() > 2,
        "on_stralgo" => args.find(2, "keys").is_some(),
        _ => true,
    }
}
