//! What a request needs of a value that is compressed or spread.

use super::{Plan, is_conditional};
use crate::command::{Args, Command, Treatment};

/// Which chunks must be plain. In every case, all must be in the owner's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Home,
    /// The one with this offset, or else the last.
    Byte(usize),
    All,
}

/// `None` if the request reads no chunk inside Redis. `is_queued` says whether it is in a transaction.
pub fn need(command: &Command, args: &impl Args, plan: Plan, is_queued: bool) -> Option<Need> {
    use Treatment::*;
    match (plan, command.treatment) {
        (Plan::Special, Eval | EvalSha | FCall) => Some(Need::All),
        (Plan::Split | Plan::Emulate(_), Put) => is_conditional(command, args).then_some(Need::All),
        (Plan::Emulate(_), Whole(_) | InPlace(_)) => Some(Need::All),
        (Plan::Emulate(_), Aware(_) | GetEx) => match command.name {
            "append" => Some(Need::Byte(usize::MAX)),
            "getbit" => Some(Need::Byte(args.natural(2)? / 8)),
            "bitcount" | "bitpos" => Some(Need::All),
            "getrange" | "substr" => is_queued.then_some(Need::All),
            // Its new name may be under no rule, or wanted by a transaction.
            "rename" | "renamenx" | "copy" => Some(Need::All),
            "move" if is_queued => Some(Need::All),
            "move" | "persist" | "getex" => Some(Need::Home),
            _ => None,
        },
        _ => None,
    }
}
