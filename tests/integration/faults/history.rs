//! What the clients saw of one pair of keys, and porcupine's verdict on it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use porcupine_rs::{CheckResult, Model, Operation};

use super::clients::CLIENTS;
use super::group::Group;
use super::sealed::DAMAGE;
use super::steps::{Answer, Pair, Step};
use super::values::Piece;
use crate::support::Reply;

/// Errors that promise that nothing was changed. The checker holds them to it.
const REFUSALS: [&str; 8] =
    ["was not run", "has not run", "nothing was written", "OOM", "EXECABORT", "LOADING", "READONLY", "CLUSTERDOWN"];
const DOUBTS: [&str; 2] = ["may or may not have run", "TRYAGAIN"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered(Answer),
    Refused,
    /// It ran at some time after it was sent, or never.
    Unknown,
}

impl Outcome {
    /// No fault excuses wrong bytes, or an error of another kind.
    pub fn of(step: Step, reply: &Reply) -> Self {
        match step.understand(reply) {
            Some(answer) => Self::Answered(answer),
            // These two have run by the time that the old value is read.
            None if reply.is_error(DAMAGE) && matches!(step, Step::GetDel(_) | Step::GetSet(..)) => Self::Unknown,
            None if reply.is_error(DAMAGE) => Self::Refused,
            None if REFUSALS.iter().any(|part| reply.is_error(part)) => Self::Refused,
            None if DOUBTS.iter().any(|part| reply.is_error(part)) => Self::Unknown,
            None => panic!("{step:?} was answered with {reply:?}"),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Answered(_) => "answered",
            Self::Refused => "refused",
            Self::Unknown => "in doubt",
        }
    }
}

/// One command, or a transaction.
#[derive(Clone, Debug)]
pub struct Atomic {
    pub steps: Vec<(Step, Outcome)>,
    /// The client and its count of answered requests: those of a pipeline overlap in time, but must keep their order.
    turn: Option<(usize, u32)>,
    /// The errors that the client got, for whoever reads a rejected history.
    pub errors: Vec<String>,
    /// Either key may vanish before any of its steps.
    pub meets_eviction: bool,
}

impl Atomic {
    pub fn is_answered(&self) -> bool {
        self.steps.iter().any(|(_, outcome)| matches!(outcome, Outcome::Answered(_)))
    }

    pub fn has_written(&self) -> bool {
        self.steps.iter().any(|(step, outcome)| !step.only_reads() && matches!(outcome, Outcome::Answered(_)))
    }

    fn is_in_doubt(&self) -> bool {
        self.steps.iter().all(|(_, outcome)| *outcome == Outcome::Unknown)
    }

    /// What the keys may hold afterwards: nothing, if Redis would have answered otherwise.
    fn applied_to(&self, mut pairs: BTreeSet<Pair>) -> BTreeSet<Pair> {
        for (step, outcome) in self.steps.iter().filter(|(_, outcome)| *outcome != Outcome::Refused) {
            if self.meets_eviction {
                let evicted = pairs.clone().into_iter().flat_map(|[a, b]| [[a, None], [None, b], [None, None]]);
                pairs.extend(evicted);
            }
            let apply = |mut pair| {
                let answer = step.apply(&mut pair);
                (!matches!(outcome, Outcome::Answered(given) if *given != answer)).then_some(pair)
            };
            // In a transaction that has run, one command alone may be in doubt.
            let skipped = if *outcome == Outcome::Unknown && self.is_answered() { pairs.clone() } else { [].into() };
            pairs = pairs.into_iter().filter_map(apply).chain(skipped).collect();
        }
        pairs
    }
}

#[derive(Clone, Debug)]
pub struct OneRedis;

impl Model for OneRedis {
    /// All that the keys may hold, since a request in doubt may not have run; and each client's last turn.
    type State = (BTreeSet<Pair>, [u32; CLIENTS + 1]);
    type Op = Atomic;
    type Metadata = ();

    fn init() -> Self::State {
        ([Pair::default()].into(), Default::default())
    }

    fn step((before, turns): &Self::State, atomic: &Atomic) -> (bool, Self::State) {
        let mut turns = *turns;
        let in_turn = atomic.turn.is_none_or(|(client, turn)| std::mem::replace(&mut turns[client], turn) + 1 == turn);
        let mut after = atomic.applied_to(before.clone());
        if atomic.is_in_doubt() {
            after.extend(before.iter().cloned());
        }
        (in_turn && !after.is_empty(), (after, turns))
    }
}

pub type History = Vec<Operation<OneRedis>>;

pub fn now() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64
}

pub fn operation(
    time: Range<i64>,
    steps: Vec<(Step, Outcome)>,
    client: Option<usize>,
    errors: Vec<String>,
) -> Operation<OneRedis> {
    let mut op = Atomic { steps, turn: None, errors, meets_eviction: false };
    op.turn = client.filter(|_| op.is_answered()).map(|client| (client, 0));
    Operation { client_id: None, call_time: time.start, return_time: time.end, op, metadata: None }
}

/// As if its client had got no answer.
pub fn doubted(operation: &Operation<OneRedis>) -> Operation<OneRedis> {
    let mut operation = operation.clone();
    operation.op.turn = None;
    operation.op.steps.retain(|(step, outcome)| !step.only_reads() && *outcome != Outcome::Refused);
    operation.op.steps.iter_mut().for_each(|(_, outcome)| *outcome = Outcome::Unknown);
    operation
}

/// The requests that say something, each with its client's turn.
fn telling(history: &History) -> History {
    let tells = |(step, outcome): &(Step, Outcome)| match outcome {
        Outcome::Answered(_) => true,
        Outcome::Unknown => !step.only_reads(),
        Outcome::Refused => false,
    };
    let mut telling: History =
        history.iter().filter(|operation| operation.op.steps.iter().any(tells)).cloned().collect();
    let mut turns = [0; CLIENTS + 1];
    for (client, turn) in telling.iter_mut().filter_map(|operation| operation.op.turn.as_mut()) {
        turns[*client] += 1;
        *turn = turns[*client];
    }
    telling
}

/// Whether it is legal with no request in doubt running late. Unlike [`judge`], this is quick to say no.
pub fn is_plainly_legal(history: &History) -> bool {
    porcupine_rs::check_operations_timeout(&telling(history), Duration::from_secs(10)) == CheckResult::Ok
}

/// A verdict of `Unknown` fails too. The complaint shows the requests around the first that cannot be explained.
pub fn judge(history: &History) -> Result<(), String> {
    let telling = telling(history);
    let verdict = check(&telling);
    if verdict == CheckResult::Ok {
        return Ok(());
    }
    let mut ends: Vec<i64> = telling.iter().map(|operation| operation.return_time).collect();
    ends.sort_unstable();
    let first_bad =
        ends.partition_point(|&end| verdict == CheckResult::Illegal && check(&up_to(&telling, end)) == CheckResult::Ok);
    let (from, to) = (ends[first_bad.saturating_sub(15)], ends[first_bad.min(ends.len() - 1)]);
    let near = history.iter().filter(|operation| operation.return_time >= from && operation.call_time <= to);
    let lines: Vec<_> = near.map(|it| format!("{}..{} {:?}", it.call_time, it.return_time, it.op)).collect();
    Err(format!("the checker says {verdict:?}, at the request that ended at {to}:\n{}", lines.join("\n")))
}

/// A request in doubt may run at any later time, which makes the search slow. So the stricter readings go first, in
/// which it has run or been lost soon after its client gave up.
fn check(history: &History) -> CheckResult {
    let mut verdict = CheckResult::Unknown;
    for nanoseconds in [0, 100_000_000, 2_000_000_000, i64::MAX] {
        let mut history = history.clone();
        for operation in history.iter_mut().filter(|operation| operation.op.is_in_doubt()) {
            operation.return_time = operation.return_time.saturating_add(nanoseconds);
        }
        verdict = porcupine_rs::check_operations_timeout(&history, Duration::from_secs(60));
        if verdict == CheckResult::Ok {
            break;
        }
    }
    verdict
}

/// The history as it stood at `end`.
fn up_to(history: &History, end: i64) -> History {
    let begun = history.iter().filter(|operation| operation.call_time <= end);
    let seen = begun.map(|operation| if operation.return_time > end { doubted(operation) } else { operation.clone() });
    seen.filter(|operation| !operation.op.steps.is_empty()).collect()
}

#[test]
fn the_checker_rejects_each_kind_of_bad_history() {
    let [old, new] = [1, 2].map(|id| Piece { id, len: 10 });
    let set = |piece, outcome| (Step::Set(0, piece), outcome);
    let get = |piece| (Step::Get(0), Outcome::Answered(Answer::Value(vec![piece])));
    let done = || Outcome::Answered(Answer::Ok);
    let is_legal = |is_pipeline: bool, steps: Vec<(Step, Outcome)>| {
        let group = Group::new(0);
        group.record(None, now(), vec![set(old, done())], &[]);
        let sent = now();
        for step in steps {
            group.record(Some(0), if is_pipeline { sent } else { now() }, vec![step], &[]);
        }
        judge(&group.into_history()).is_ok()
    };
    assert!(is_legal(false, vec![set(new, done()), get(new)]));
    assert!(is_legal(false, vec![set(new, Outcome::Unknown), get(old), get(new)]));

    assert!(!is_legal(false, vec![set(new, done()), get(old)]), "a lost write");
    assert!(!is_legal(false, vec![set(new, Outcome::Refused), get(new)]), "a refused write that ran");
    assert!(!is_legal(false, vec![set(new, Outcome::Unknown), get(new), get(old)]), "a write that was undone");
    assert!(!is_legal(false, vec![(Step::Get(0), Outcome::Answered(Answer::Nil))]), "nil for a key that exists");
    assert!(!is_legal(true, vec![get(new), set(new, done())]), "a pipeline out of order");
    let twice = (Step::Get(0), Outcome::Answered(Answer::Value(vec![old, new, new])));
    assert!(!is_legal(false, vec![(Step::Append(0, new), Outcome::Unknown), twice]), "a write that ran twice");
}
