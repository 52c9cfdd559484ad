//! The rules `max_elements` and `max_value_size`: which writes are refused outright, and which Redis has to judge.

use super::{Plan, Refusal};
use crate::command::{Args, Command, Treatment};
use crate::settings::Settings;

/// Lua passes at most 8,000 arguments.
pub(super) const MOST_LIMITED_ARGUMENTS: usize = 7000;

/// Where the key is, if this command can add elements to a collection. `lua/limits.lua` counts them.
pub fn added_to(command: &Command) -> Option<usize> {
    match command.name {
        "hset" | "hmset" | "hsetnx" | "hsetex" | "hincrby" | "hincrbyfloat" | "sadd" | "zadd" | "zincrby"
        | "geoadd" | "lpush" | "rpush" | "lpushx" | "rpushx" | "linsert" | "xadd" => Some(1),
        "smove" | "lmove" | "rpoplpush" => Some(2),
        _ => None,
    }
}

/// Where the key is, if this command makes a whole key out of other keys or a payload.
fn made(command: &Command, args: &impl Args) -> Option<usize> {
    match command.name {
        "rename" | "renamenx" | "copy" | "bitop" => Some(2),
        "restore" | "restore-asking" | "sunionstore" | "sinterstore" | "sdiffstore" | "zunionstore" | "zinterstore"
        | "zdiffstore" | "zrangestore" | "geosearchstore" => Some(1),
        "sort" | "georadius" | "georadiusbymember" => command.keys.positions(args).nth(1),
        _ => None,
    }
}

/// The plan that takes the place of the usual one, if a rule limits this request.
pub fn limited(command: &Command, args: &impl Args, settings: &Settings) -> Option<Plan> {
    if !command.accepts(args.count()) {
        return None;
    }
    if command.treatment == Treatment::Put {
        let mut values = (2..args.count()).filter(|&at| command.is_value(args, at));
        return values
            .find_map(|at| too_large(settings, args.at(at - command.value_gap()), args.at(at).len()))
            .map(Plan::Refuse);
    }
    if let Some(at) = made(command, args) {
        return limits_making(command, args, settings, args.at(at)).then(|| counted(args, "make_within_limit"));
    }
    let key_at = added_to(command);
    let length = match command.name {
        "append" => args.at(2).len(),
        "setrange" if !args.at(3).is_empty() => args.natural(2)?.saturating_add(args.at(3).len()),
        "setbit" => args.natural(2)? / 8 + 1,
        "bitfield" => (2..args.count()).filter_map(|at| end_of_field(args, at)).max()?.div_ceil(8),
        "lset" => args.at(3).len(),
        _ => (key_at? + 1..args.count()).map(|at| args.at(at).len()).max().unwrap_or(0),
    };
    let key = args.at(key_at.unwrap_or(1));
    let rule = settings.rule_for(key)?;
    match too_large(settings, key, length) {
        Some(refusal) => Some(Plan::Refuse(refusal)),
        None if command.name == "append" => rule.max_value_size.and(Some(Plan::Emulate("append_within_limit"))),
        None => key_at.and(rule.max_elements).map(|_| counted(args, "add_within_limit")),
    }
}

/// Whether the rule of `target` may refuse what this command makes of it.
fn limits_making(command: &Command, args: &impl Args, settings: &Settings, target: &[u8]) -> bool {
    let limits_of = |key| settings.rule_for(key).map_or((None, None), |it| (it.max_elements, it.max_value_size));
    let limits @ (elements, length) = limits_of(target);
    match command.name {
        "rename" | "renamenx" if limits == limits_of(args.at(1)) => false,
        "rename" | "renamenx" | "copy" | "restore" | "restore-asking" => elements.or(length).is_some(),
        "bitop" => length.is_some(),
        _ => elements.is_some(),
    }
}

fn counted(args: &impl Args, handler: &'static str) -> Plan {
    if args.count() > MOST_LIMITED_ARGUMENTS { Plan::Refuse(Refusal::TooManyToCount) } else { Plan::Emulate(handler) }
}

/// Without such a handler, the command must not run.
pub fn enforces_limit(handler: &str) -> bool {
    handler.ends_with("_within_limit")
}

pub fn too_large(settings: &Settings, key: &[u8], length: usize) -> Option<Refusal> {
    let limit = settings.rule_for(key)?.max_value_size?;
    (length > limit).then_some(Refusal::TooLarge { length, limit })
}

/// The bit after the field, if a SET or INCRBY of BITFIELD starts at `at`.
fn end_of_field(args: &impl Args, at: usize) -> Option<usize> {
    let number = |digits| usize::try_from(crate::resp::integer(digits)?).ok();
    let width = number(args.at(at + 1).get(1..)?).filter(|_| args.is(at, "set") || args.is(at, "incrby"))?;
    let start = match args.at(at + 2) {
        [b'#', index @ ..] => number(index)?.saturating_mul(width),
        offset => number(offset)?,
    };
    Some(start.saturating_add(width))
}
