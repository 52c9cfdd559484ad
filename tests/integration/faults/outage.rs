//! Judges a history in which a primary was lost together with its latest writes.
//!
//! After each request, its client adds a number to a small native set in the same slot: the witness. A replica has a
//! prefix of its primary's writes. So a request that was answered before a surviving number was sent must have survived
//! too, and one that was sent after a lost number was acknowledged must be lost. Only the few in between are in doubt.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use porcupine_rs::Operation;

use super::history::{self, History, OneRedis, Outcome, now};
use super::steps::{Answer, Step};
use super::values::Piece;
use super::{Tally, add};
use crate::support::*;

pub struct Witness {
    key: String,
    /// When each acknowledged number was sent and answered. The number is the first of these times.
    writes: Mutex<Vec<Range<i64>>>,
    /// What was answered before it came from the old primary, and what was sent after it, from the new.
    outage: Mutex<Option<Range<i64>>>,
}

impl Witness {
    pub fn new(key: String) -> Self {
        Self { key, writes: Mutex::default(), outage: Mutex::default() }
    }

    pub fn write(&self, client: &mut Client) -> std::io::Result<Reply> {
        let sent = now();
        let reply = client.try_call(cmd!("SADD", self.key, sent))?;
        self.writes.lock().expect("the writes").extend((!reply.is_error("")).then(|| sent..now()));
        Ok(reply)
    }

    pub fn note_outage(&self, outage: Range<i64>) {
        assert_eq!(self.outage.lock().expect("an outage").replace(outage), None, "a history can have only one");
    }

    pub fn judge(self, history: &History, port: u16, tally: &mut Tally) -> Result<(), String> {
        let numbers = Client::connect(port).call(cmd!("SMEMBERS", self.key)).texts();
        let survivors: BTreeSet<i64> = numbers.iter().map(|number| number.parse().expect("a number")).collect();
        let writes = self.writes.into_inner().expect("the writes");
        let (kept, lost): (Vec<_>, Vec<_>) = writes.into_iter().partition(|write| survivors.contains(&write.start));
        add(tally, "native writes kept", kept.len());
        add(tally, "native writes lost", lost.len());
        let Some(outage) = self.outage.into_inner().expect("an outage") else {
            return if lost.is_empty() { history::judge(history) } else { Err("native writes were lost".to_owned()) };
        };
        if lost.iter().any(|write| write.start > outage.end) {
            return Err("a deposed primary was still written to".to_owned());
        }
        let cut = Cut::new(outage, &kept, &lost);
        let writes = history.iter().filter(|operation| operation.op.has_written());
        writes.for_each(|write| add(tally, format!("writes to a failing primary, {:?}", cut.fate(write)), 1));
        cut.judge(history)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Kept,
    KeptOrLost,
    Lost,
    /// Either primary may have answered it.
    InOutage,
    Later,
}

/// Where replication ended, as far as the native writes show.
struct Cut {
    outage: Range<i64>,
    kept_until: i64,
    lost_from: i64,
}

impl Cut {
    fn new(outage: Range<i64>, kept: &[Range<i64>], lost: &[Range<i64>]) -> Self {
        let kept_until = kept.iter().filter(|write| write.end < outage.start).map(|write| write.start).max();
        let lost_from = lost.iter().map(|write| write.end).min();
        Self { outage, kept_until: kept_until.unwrap_or(i64::MIN), lost_from: lost_from.unwrap_or(i64::MAX) }
    }

    fn fate(&self, operation: &Operation<OneRedis>) -> Fate {
        match (operation.call_time, operation.return_time) {
            (sent, _) if sent > self.outage.end => Fate::Later,
            (_, answered) if answered >= self.outage.start => Fate::InOutage,
            (_, answered) if answered < self.kept_until => Fate::Kept,
            (sent, _) if sent > self.lost_from => Fate::Lost,
            _ => Fate::KeptOrLost,
        }
    }

    /// Each primary's history must be linearizable, and each answer in the outage must fit one of them.
    fn judge(&self, history: &History) -> Result<(), String> {
        use Fate::*;
        let view = |certain: &[Fate], absent: Fate, believed: Option<usize>| {
            let present = history.iter().enumerate().filter(|(_, operation)| self.fate(operation) != absent);
            let seen = present.map(|(at, operation)| {
                let is_certain = certain.contains(&self.fate(operation)) || believed == Some(at);
                if is_certain { operation.clone() } else { history::doubted(operation) }
            });
            seen.collect::<History>()
        };
        let old = |believed| view(&[Kept, KeptOrLost, Lost], Later, believed);
        let new = |believed| view(&[Kept, Later], Lost, believed);
        history::judge(&old(None)).map_err(|complaint| format!("on the old primary, {complaint}"))?;
        history::judge(&new(None)).map_err(|complaint| format!("on the new primary, {complaint}"))?;
        let unplaced = (0..history.len()).filter(|&at| self.fate(&history[at]) == InOutage);
        let views = unplaced.filter(|&at| history[at].op.is_answered()).map(|at| [old(Some(at)), new(Some(at))]);
        let mut unclear = views.filter(|views| !views.iter().any(history::is_plainly_legal));
        unclear.try_for_each(|[old, new]| history::judge(&old).or_else(|_| history::judge(&new)))
    }
}

#[test]
fn a_write_may_be_lost_only_where_the_native_writes_after_it_are() {
    let [first, second, third] = [1, 2, 3].map(|id| Piece { id, len: 10 });
    let is_legal = |kept: &[Range<i64>], lost: &[Range<i64>], read_at: i64, read: Option<Piece>| {
        let set = |piece| (Step::Set(0, piece), Outcome::Answered(Answer::Ok));
        let get = (Step::Get(0), Outcome::Answered(read.map_or(Answer::Nil, |piece| Answer::Value(vec![piece]))));
        let steps = [(10, set(first)), (20, set(second)), (30, set(third)), (read_at, get)];
        let history = steps.map(|(at, step)| history::operation(at..at + 1, vec![step], None, Vec::new()));
        Cut::new(40..50, kept, lost).judge(&history.into()).is_ok()
    };
    let [after_first, after_second, after_third] = [15..16, 25..26, 35..36].map(|write| [write]);
    assert!(is_legal(&after_first, &after_second, 60, Some(first)));
    assert!(is_legal(&after_first, &after_second, 60, Some(second)));
    assert!(is_legal(&after_first, &after_second, 45, Some(third)));

    assert!(!is_legal(&after_second, &after_third, 60, Some(first)), "lost, though a later native write was kept");
    assert!(!is_legal(&after_first, &after_second, 60, Some(third)), "kept, though an earlier native write was lost");
    assert!(!is_legal(&after_first, &after_second, 60, None), "a false miss afterwards");
    assert!(!is_legal(&after_first, &after_second, 45, None), "a false miss in the outage");
}
