//! When two replies agree: byte for byte, but for what Redis itself leaves open.

use super::program::Step;
use crate::support::{Client, Command, Reply, cmd};

/// TTLs in a program are 1,000 seconds apart or more.
const CLOCK_SLACK_SECS: i64 = 200;

pub struct Judge {
    /// A connection to the oracle, in a database that programs do not use.
    scratch: Client,
    /// What each client has queued in its transaction.
    queued: [Vec<Step>; 2],
    /// Every short argument so far: no other key can exist.
    names: Vec<Vec<u8>>,
}

impl Judge {
    pub fn new(mut scratch: Client) -> Self {
        scratch.ok("SELECT 9");
        Self { scratch, queued: Default::default(), names: Vec::new() }
    }

    pub fn check(&mut self, step: &Step, expected: &Reply, actual: &Reply) -> Result<(), String> {
        self.names.extend(step.request().0.into_iter().filter(|arg| arg.len() < 32));
        let queued = &mut self.queued[step.client];
        match (step.command.name().as_str(), expected, actual) {
            (_, Reply::Status(status), _) if status == "QUEUED" => queued.push(step.clone()),
            ("MULTI", Reply::Status(_), _) => queued.clear(),
            ("EXEC", Reply::Many(_, expected), Reply::Many('*', actual)) if expected.len() == actual.len() => {
                let mut replies = std::mem::take(queued).into_iter().zip(expected.iter().zip(actual));
                return replies.try_for_each(|(step, (expected, actual))| self.check_step(&step, expected, actual));
            }
            _ => {}
        }
        self.check_step(step, expected, actual)
    }

    fn check_step(&mut self, step: &Step, expected: &Reply, actual: &Reply) -> Result<(), String> {
        let agree = match (expected, actual) {
            _ if is_stated_limit(step, actual) => true,
            (Reply::Many('*', expected), Reply::Many('*', actual)) if !step.calls.is_empty() => {
                let mut replies = step.calls.iter().zip(expected.iter().zip(actual));
                expected.len() == actual.len()
                    && replies.all(|((_, call), (left, right))| self.agree(call, left, right))
            }
            _ => self.agree(&step.command, expected, actual),
        };
        if agree { Ok(()) } else { Err(format!("at {step}\n  Redis:  {expected:?}\n  morsel: {actual:?}")) }
    }

    fn agree(&mut self, command: &Command, expected: &Reply, actual: &Reply) -> bool {
        if expected == actual {
            return true;
        }
        match (command.name().as_str(), expected, actual) {
            ("TTL" | "EXPIRETIME", Reply::Int(left @ 1..), Reply::Int(right @ 1..)) => {
                (left - right).abs() < CLOCK_SLACK_SECS
            }
            ("PTTL" | "PEXPIRETIME", Reply::Int(left @ 1..), Reply::Int(right @ 1..)) => {
                (left - right).abs() < 1000 * CLOCK_SLACK_SECS
            }
            ("KEYS" | "SCAN", _, _) => sorted(expected) == sorted(actual),
            ("RANDOMKEY", Reply::Bulk(_), Reply::Bulk(key)) => self.names.contains(key),
            // A payload is opaque: it may be compressed or not, and lists a set in any order.
            ("DUMP", Reply::Bulk(left), Reply::Bulk(right)) => self.restored(left) == self.restored(right),
            _ => false,
        }
    }

    fn restored(&mut self, dump: &[u8]) -> Vec<Reply> {
        self.scratch.pipeline(&[cmd!("RESTORE key 0", dump), cmd!("TYPE key"), cmd!("GET key"), cmd!("DEL key")])
    }
}

/// docs/commands.md: a read-only script cannot run these on a chunked value, and is told so.
fn is_stated_limit(step: &Step, actual: &Reply) -> bool {
    let is_refusal = |reply: &Reply| reply.is_error("cannot run on a replica or in a read-only script");
    step.command.name().ends_with("_RO")
        && step.calls.iter().any(|(_, call)| ["LCS", "DIGEST", "SORT_RO"].contains(&call.name().as_str()))
        && (is_refusal(actual) || matches!(actual, Reply::Many(_, items) if items.iter().any(is_refusal)))
}

/// The reply with each array of strings in order.
fn sorted(reply: &Reply) -> Reply {
    let Reply::Many(kind, items) = reply else { return reply.clone() };
    let mut items: Vec<_> = items.iter().map(sorted).collect();
    if items.iter().all(|item| matches!(item, Reply::Bulk(_))) {
        items.sort();
    }
    Reply::Many(*kind, items)
}
