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
        None if key_at.and(rule.max_elements).is_none() => None,
        None if args.count() > MOST_LIMITED_ARGUMENTS => Some(Plan::Refuse(Refusal::TooManyToCount)),
        None => Some(Plan::Emulate("add_within_limit")),
    }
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
