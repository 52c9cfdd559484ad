//! Decides where one request goes, from its command and arguments alone.

use super::merge::Merge;
use crate::command::{Args, Command, Keys, Treatment};
use crate::format::slot_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Slot(Aim),
    /// Its keys are in several slots, and each slot gets a command of its own.
    Split(Merge),
    /// Any node can answer it.
    Home,
    Everywhere(Spread, Merge),
    Scan,
    /// It reads or changes the state of a connection.
    Own,
    Tracking,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spread {
    Primaries,
    /// All nodes that hold keys, which a new one does before it has a slot.
    Keyspace,
    /// It changes a setting that replicas must have too.
    AllNodes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Aim {
    pub slot: u16,
    pub reach: Reach,
}

/// What a request needs of a slot that is moving, whose keys are on two nodes meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    /// If it is sent elsewhere, so is every later request for the same key.
    OneKey,
    /// It may be turned away while a later request for one of its keys is not.
    Keys,
    /// A script also uses keys that it does not declare, so it never follows ASK.
    WholeSlot,
}

#[inline]
pub(super) fn route(command: &Command, args: &impl Args) -> Route {
    use Treatment::*;
    if !command.accepts(args.count()) {
        return if command.treatment == Exec { Route::Exec } else { Route::Home };
    }
    let mut keys = command.keys.positions(args);
    let Some(first) = keys.next() else { return without_keys(command, args) };
    let slot = slot_of(args.at(first));
    let reach = match command.treatment {
        Watch => return Route::Watch,
        Eval | EvalSha | FCall => Reach::WholeSlot,
        _ if keys.next().is_none() => Reach::OneKey,
        _ => Reach::Keys,
    };
    let merge = match command.name {
        _ if reach != Reach::Keys => None,
        "mget" => Some(Merge::ByKey),
        "mset" if args.count() % 2 == 1 => Some(Merge::Same),
        "del" | "unlink" | "exists" | "touch" => Some(Merge::Sum),
        _ => None,
    };
    match merge.filter(|_| !is_within(slot, command.keys, args)) {
        Some(merge) => Route::Split(merge),
        None => Route::Slot(Aim { slot, reach }),
    }
}

pub(super) fn is_within(slot: u16, keys: Keys, args: &impl Args) -> bool {
    keys.positions(args).all(|at| slot_of(args.at(at)) == slot)
}

fn without_keys(command: &Command, args: &impl Args) -> Route {
    use Treatment::*;
    let is_any = |words: &[&str]| words.iter().any(|word| args.is(1, word));
    let primaries = |merge| Route::Everywhere(Spread::Primaries, merge);
    match command.name {
        // The first argument of an unlisted command is most likely its key. If not, a redirect says so.
        "" | "spublish" if args.count() > 1 => Route::Slot(Aim { slot: slot_of(args.at(1)), reach: Reach::Keys }),
        "dbsize" => Route::Everywhere(Spread::Keyspace, Merge::Sum),
        "keys" => Route::Everywhere(Spread::Keyspace, Merge::Union),
        "flushall" | "flushdb" => Route::Everywhere(Spread::Keyspace, Merge::Same),
        "info" => primaries(Merge::Info),
        "wait" | "waitaof" => primaries(Merge::Least),
        "save" | "bgsave" | "bgrewriteaof" => primaries(Merge::Same),
        "script" | "function" if is_any(&["load", "flush", "delete", "restore"]) => primaries(Merge::Same),
        "script" | "function" if is_any(&["kill"]) => primaries(Merge::Any),
        "script" if is_any(&["exists"]) => primaries(Merge::Least),
        "pubsub" if is_any(&["shardchannels"]) => primaries(Merge::Union),
        "pubsub" if is_any(&["shardnumsub"]) => primaries(Merge::Sum),
        "config" if is_any(&["set", "rewrite", "resetstat"]) => Route::Everywhere(Spread::AllNodes, Merge::Same),
        "acl" if is_any(&["setuser", "deluser", "load", "save"]) => Route::Everywhere(Spread::AllNodes, Merge::Same),
        "scan" => Route::Scan,
        "client" if is_any(&["pause", "unpause"]) => primaries(Merge::Same),
        "client" if is_any(&["tracking", "trackinginfo", "getredir", "caching"]) => Route::Tracking,
        "client" if is_any(&["unblock"]) => Route::Refused,
        "clusterscan" | "swapdb" | "shutdown" | "failover" | "trimslots" => Route::Refused,
        _ => match command.treatment {
            Multi => Route::Multi,
            Exec => Route::Exec,
            Discard => Route::Discard,
            Unwatch => Route::Unwatch,
            Auth | Hello | Select | Reset | Client | Subscription | Monitor | Private => Route::Own,
            _ => Route::Home,
        },
    }
}
