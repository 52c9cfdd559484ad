//! Which neighbours in a pipeline may share one script.

use crate::command::{Args, Command, Treatment};

/// Redis judges its memory once for a script, so an offset may make a string only about this long unjudged.
const NEAR_OFFSET: usize = 1 << 20;

/// Whether the handler is quick and needs nothing of the proxy, so that starting its script is most of its cost.
pub fn runs_in_series(command: &Command, handler: &str) -> bool {
    matches!(command.treatment, Treatment::Aware(own) | Treatment::InPlace(own) if own == handler)
        && !matches!(handler, "on_copy" | "on_move" | "on_getdel")
}

/// Whether `next` may follow `first`, which has the same command and plan.
pub fn joins_series(command: &Command, first: &impl Args, next: &impl Args) -> bool {
    let has_offset = matches!(command.treatment, Treatment::InPlace(handler) if handler != "on_float");
    next.count() == first.count()
        && (!has_offset || next.at(1) == first.at(1) || next.natural(2).is_some_and(|offset| offset < NEAR_OFFSET))
}

/// Whether Redis refuses the command when it is out of memory.
pub fn needs_memory(command: &Command) -> bool {
    matches!(command.treatment, Treatment::InPlace(_) | Treatment::Aware("on_append"))
}
