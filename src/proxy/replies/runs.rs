//! Takes a run of small commands apart, when one of its replies needs a closer look.

use std::collections::VecDeque;

use crate::command::Effect;
use crate::plan;
use crate::proxy::expect::{Expect, Reading};
use crate::proxy::session::Session;
use crate::resp::frame;

/// Replaces the run at the front with an expectation for each of its unanswered commands.
pub(super) fn take_apart(session: &Session, expects: &mut VecDeque<Expect>) {
    let Some(mut run) = expects.pop_front() else { return };
    let requests: Vec<&[u8]> = frame::sequence(&run.request).collect();
    session.in_runs.update(|more| more + 1 - run.replies());
    for request in requests.into_iter().rev().take(run.replies()) {
        let request = run.request.slice_ref(request);
        let args = frame::arguments(&request);
        let command = session.proxy.commands.find(&args[0]);
        let gives_values = plan::gives_values(command, &args);
        expects.push_front(Expect {
            reading: if gives_values { Reading::Values } else { Reading::Plain },
            request,
            repeatable: command.effect == Effect::Reads,
            repeats: run.repeats,
            epoch: run.epoch.clone(),
            written: std::mem::take(&mut run.written),
            ..Expect::default()
        });
    }
}
