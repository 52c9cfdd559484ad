//! What two clients send, in order. Any part of a program can be cut out and leaves a valid program.

use std::fmt;

use crate::support::{Command, Protocol, cmd};

/// A script that runs the calls in its arguments, each given as `call` or `pcall`, a count and the command.
pub const INTERPRETER: &str = "local replies, at = {}, 1
while at <= #ARGV do
  local last = at + 1 + ARGV[at + 1]
  replies[#replies + 1] = redis[ARGV[at]](unpack(ARGV, at + 2, last)) or false
  at = last + 1
end
return replies";

#[derive(Clone)]
pub struct Program {
    pub seed: u64,
    pub protocol: Protocol,
    pub steps: Vec<Step>,
}

#[derive(Clone)]
pub struct Step {
    /// Which client sends it. Each has its own morsel.
    pub client: usize,
    /// Whether it goes out before the reply to this client's step just before it is read.
    pub pipelined: bool,
    pub command: Command,
    /// For a script, what [`INTERPRETER`] is to run, each with the name of the function that runs it.
    pub calls: Vec<(&'static str, Command)>,
}

impl Step {
    pub fn request(&self) -> Command {
        let encode = |(function, call): &(&str, Command)| cmd!(function, call.0.len(), call);
        self.calls.iter().map(encode).fold(self.command.clone(), Command::with)
    }
}

impl Program {
    /// The runs of steps that are written at once.
    pub fn batches(&self) -> impl Iterator<Item = &[Step]> {
        self.steps.chunk_by(|before, step| step.pipelined && step.client == before.client)
    }

    /// Programs a little simpler than this one, the boldest cuts first.
    pub fn simplifications(&self) -> impl Iterator<Item = Self> {
        let len = self.steps.len();
        let widths = (0..=len.max(1).ilog2()).rev().map(|power| 1 << power);
        let cuts = widths.flat_map(move |width| (0..len).step_by(width).map(move |at| at..len.min(at + width)));
        let calls = (0..len).flat_map(|at| (0..self.steps[at].calls.len()).map(move |call| (at, call)));
        let pipelined = (0..len).filter(|&at| self.steps[at].pipelined);

        cuts.map(|cut| self.edited(|steps| drop(steps.drain(cut))))
            .chain(calls.map(|(at, call)| self.edited(|steps| drop(steps[at].calls.remove(call)))))
            .chain(pipelined.map(|at| self.edited(|steps| steps[at].pipelined = false)))
    }

    fn edited(&self, edit: impl FnOnce(&mut Vec<Step>)) -> Self {
        let mut program = self.clone();
        edit(&mut program.steps);
        program
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let command = format!("{:?}", self.command).replace(&INTERPRETER.escape_debug().to_string(), "<interpreter>");
        f.write_str(&command)?;
        self.calls.iter().try_for_each(|(function, call)| write!(f, " {function}({call:?})"))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}, one line for each write to a socket:", self.protocol)?;
        for batch in self.batches() {
            let steps: Vec<_> = batch.iter().map(Step::to_string).collect();
            writeln!(f, "  client {}: {}", batch[0].client, steps.join("  |  "))?;
        }
        Ok(())
    }
}
