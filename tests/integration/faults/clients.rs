//! Clients that send random commands, pipelines and transactions, and record all that they see.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::group::Group;
use super::history::{Outcome, now};
use super::steps::Step;
use super::values::Piece;
use crate::support::*;

pub const CLIENTS: usize = 12;

/// The connection is of no more use.
pub struct Gone;

impl From<io::Error> for Gone {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, WouldBlock};
        assert!(!matches!(error.kind(), InvalidData | WouldBlock), "a reply was malformed, or never came: {error}");
        Self
    }
}

pub struct Worker {
    number: usize,
    rng: Rng,
}

pub fn connect(port: u16, db: usize, protocol: u16) -> Result<Client, Gone> {
    let mut client = Client::try_connect(port)?;
    for command in [cmd!("HELLO", protocol), cmd!("SELECT", db)] {
        if client.try_call(command)?.is_error("") {
            return Err(Gone);
        }
    }
    Ok(client)
}

/// A write that fails shows as a failed read, after the replies that did arrive.
fn send(client: &mut Client, commands: impl IntoIterator<Item = Command>) {
    let bytes: Vec<_> = commands.into_iter().map(|command| command.encode()).collect();
    let _ = client.try_write(&bytes.concat());
}

impl Worker {
    pub fn new(number: usize, rng: Rng) -> Self {
        Self { number, rng }
    }

    pub fn work(mut self, ports: &[u16], groups: &[Group], stop: &AtomicBool) {
        while !stop.load(Ordering::Relaxed) {
            let db = groups[self.rng.range(0..groups.len())].db;
            let groups: Vec<_> = groups.iter().filter(|group| group.db == db).collect();
            if let Ok(mut client) = connect(self.rng.pick(ports), db, self.rng.pick(&[2, 3])) {
                while !stop.load(Ordering::Relaxed) && self.act(&mut client, &groups).is_ok() {}
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Reads and deletes both keys, trying until it has every answer.
    pub fn empty(mut self, port: u16, group: &Group) {
        for step in [group.read(0), group.read(1), Step::Del(0), Step::Del(1)] {
            let may_fail = group.may_be_damaged() && step.only_reads();
            let mut attempt = || self.pipeline(&mut connect(port, group.db, 2)?, group, &[step]);
            eventually("a command is answered", || attempt().is_ok_and(|is_answered| is_answered) || may_fail);
        }
    }

    fn act(&mut self, client: &mut Client, groups: &[&Group]) -> Result<(), Gone> {
        let group = self.rng.pick(groups);
        self.request(client, group)?;
        if let Some(witness) = &group.witness {
            let (call_time, reply) = (now(), witness.write(client));
            let seen = reply.as_ref().map_or_else(|error| Reply::Error(error.to_string()), Reply::clone);
            if seen.is_error("") {
                group.record(None, call_time, Vec::new(), &[seen]);
            }
            reply?;
        }
        Ok(())
    }

    fn request(&mut self, client: &mut Client, group: &Group) -> Result<(), Gone> {
        let key = self.rng.range(0..2);
        let steps: Vec<_> = (0..self.rng.range(2..5)).map(|_| group.random_step(&mut self.rng)).collect();
        match self.rng.range(0..50) {
            0..32 => self.pipeline(client, group, &steps[..1]).map(drop),
            32..40 => self.pipeline(client, group, &steps).map(drop),
            40..45 => self.transaction(client, group, None, &steps),
            45..49 => {
                let (call_time, read) = (now(), group.read(key));
                let watched = client.try_call(cmd!("WATCH", group.keys[key]))?;
                if watched != Reply::ok() {
                    group.record(None, call_time, Vec::new(), &[watched]);
                    return Err(Gone);
                }
                let reply = client.try_call(read.command(&group.keys))?;
                let seen = (read, Outcome::of(read, &reply));
                group.record(Some(self.number), call_time, vec![seen.clone()], &[reply]);
                self.transaction(client, group, Some(seen), &steps[..1])
            }
            _ => {
                // Leaves in the middle of a read and of a write, which must then never run.
                let write = Step::Set(key, Piece::new(&mut self.rng)).command(&group.keys).encode();
                send(client, [group.read(key).command(&group.keys)]);
                client.try_write(&write[..self.rng.range(1..write.len())])?;
                Err(Gone)
            }
        }
    }

    /// Returns whether all steps were answered.
    fn pipeline(&mut self, client: &mut Client, group: &Group, steps: &[Step]) -> Result<bool, Gone> {
        let (call_time, mut all_answered) = (now(), Ok(true));
        send(client, steps.iter().map(|step| step.command(&group.keys)));
        for &step in steps {
            let reply = all_answered.is_ok().then(|| client.try_read().map_err(Gone::from).ok()).flatten();
            let outcome = reply.as_ref().map_or(Outcome::Unknown, |reply| Outcome::of(step, reply));
            let is_answered = matches!(outcome, Outcome::Answered(_));
            all_answered = all_answered.and_then(|all| reply.as_ref().map(|_| all && is_answered).ok_or(Gone));
            group.record(Some(self.number), call_time, vec![(step, outcome)], reply.as_slice());
        }
        all_answered
    }

    /// If the transaction runs, what was read under WATCH must still be true.
    fn transaction(
        &mut self,
        client: &mut Client,
        group: &Group,
        watched: Option<(Step, Outcome)>,
        steps: &[Step],
    ) -> Result<(), Gone> {
        let (call_time, body) = (now(), steps.iter().map(|step| step.command(&group.keys)));
        send(client, [cmd!("MULTI")].into_iter().chain(body).chain([cmd!("EXEC")]));
        let replies: Result<Vec<_>, Gone> = (0..steps.len() + 2).map(|_| Ok(client.try_read()?)).collect();
        let Ok([opened, queued @ .., executed]) = replies.as_deref() else {
            group.record(
                Some(self.number),
                call_time,
                steps.iter().map(|&step| (step, Outcome::Unknown)).collect(),
                &[],
            );
            return Err(Gone);
        };
        let is_queued = |reply: &Reply| *reply == Reply::status("QUEUED");
        assert!(queued.iter().all(|it| is_queued(it) || it.is_error("")), "ran outside MULTI: {opened:?} {queued:?}");
        if let Reply::Many(_, results) = executed {
            assert!(*opened == Reply::ok() && queued.iter().all(is_queued) && results.len() == steps.len());
            let outcomes = steps.iter().zip(results).map(|(&step, reply)| (step, Outcome::of(step, reply)));
            group.record(Some(self.number), call_time, watched.into_iter().chain(outcomes).collect(), results);
        } else {
            assert!(!executed.is_nil() || watched.is_some(), "a nil EXEC without WATCH");
            let outcome = if executed.is_nil() { Outcome::Refused } else { Outcome::of(Step::Flush, executed) };
            let outcomes = steps.iter().map(|&step| (step, outcome.clone())).collect();
            group.record(Some(self.number), call_time, outcomes, std::slice::from_ref(executed));
        }
        Ok(())
    }
}
