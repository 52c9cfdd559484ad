//! Which neighbours in a pipeline may share one script.

use crate::command::{Args, Command, Treatment};

/// How many such commands may share a script. A handler must need nothing of the proxy, and the script must stay short.
pub fn longest_series(command: &Command, handler: &str) -> usize {
    match handler {
        _ if !matches!(command.treatment, Treatment::Aware(own) | Treatment::InPlace(own) if own == handler) => 1,
        "on_move" | "on_getdel" => 1,
        // Each may go through 512 MiB, and after five seconds Redis would answer everyone else with BUSY.
        "on_bitcount" | "on_bitpos" => 16,
        _ => 64,
    }
}

/// Whether `next` may follow `first`, which has the same command and plan. Redis judges its memory once for a script,
/// so under a limit, a series may take no more than one of its commands could.
pub fn joins_series(command: &Command, first: &impl Args, next: &impl Args, has_memory_limit: bool) -> bool {
    let may_take_much = needs_memory(command) && command.treatment != Treatment::InPlace("on_float");
    let takes_more = next.at(1) != first.at(1) || command.name == "copy";
    next.count() == first.count() && !(has_memory_limit && may_take_much && takes_more)
}

/// Whether Redis refuses the command when it is out of memory.
pub fn needs_memory(command: &Command) -> bool {
    matches!(command.treatment, Treatment::InPlace(_) | Treatment::Aware("on_append" | "on_copy"))
}
