//! Which requests may meet a sliced key.

use super::Plan;
use crate::command::{Args, Command, Sliced};
use crate::glob;

/// The keys that one slicing rule covers: those that match its pattern, and no rule before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cover {
    pub pattern: String,
    pub exceptions: Vec<String>,
}

impl Cover {
    pub fn includes(&self, key: &[u8]) -> bool {
        matches(&self.pattern, key) && !self.exceptions.iter().any(|exception| matches(exception, key))
    }

    /// Whether a SORT pattern may name a field of a covered hash.
    fn may_include_field(&self, pattern: &[u8]) -> bool {
        let fixed = self.pattern.bytes().take_while(|byte| !b"*?[\\".contains(byte));
        memchr::memmem::find(pattern, b"->").is_some()
            && pattern.iter().take_while(|&&byte| byte != b'*').zip(fixed).all(|(&left, right)| left == right)
    }
}

/// As the scripts judge it: to them, stars match the empty key too.
fn matches(pattern: &str, key: &[u8]) -> bool {
    if key.is_empty() { pattern.bytes().all(|byte| byte == b'*') } else { glob::matches(pattern.as_bytes(), key) }
}

/// The script that a request needs because of these rules, if it needs one.
#[inline]
pub fn sliced(covers: &[Cover], command: &Command, args: &impl Args, usual: Plan) -> Option<Sliced> {
    if covers.is_empty() { None } else { under_rules(covers, command, args, usual) }
}

fn under_rules(covers: &[Cover], command: &Command, args: &impl Args, usual: Plan) -> Option<Sliced> {
    let names_covered = || command.keys.positions(args).any(|at| covers.iter().any(|it| it.includes(args.at(at))));
    let is_affected = match command.name {
        "scan" => (3..args.count()).any(|at| args.is(at - 1, "type") && (args.is(at, "hash") || args.is(at, "set"))),
        "sort" | "sort_ro" => {
            names_covered() || (3..args.count()).any(|at| covers.iter().any(|it| it.may_include_field(args.at(at))))
        }
        // A payload that starts with zero is a string's.
        "restore" | "restore-asking" => !args.at(3).starts_with(&[0]) && names_covered(),
        "expire" | "expireat" | "pexpire" | "pexpireat" => usual != Plan::Forward && names_covered(),
        "memory" => args.is(1, "usage") && names_covered(),
        "object" => args.is(1, "encoding") && args.count() == 3 && names_covered(),
        _ => names_covered(),
    };
    (is_affected && command.accepts(args.count())).then(|| Sliced::of(command))?
}
