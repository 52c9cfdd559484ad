//! Chooses a fault and the stage at which it strikes, and heals it again.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::group::Group;
use super::history::{Outcome, now};
use super::rig::Rig;
use super::steps::Step;
use super::{Tally, clients, count};
use crate::support::*;

const CHUNK_WRITE: &[u8] = b"$2\r\nXX\r\n$7\r\nKEEPTTL\r\n";
const MANIFEST: &[u8] = b"$56\r\n\xF5morsel\0";
const CHUNK_READ: &[u8] = b"$3\r\nGET\r\n$49\r\nmorsel:";
/// These scripts take no keys, and differ in the length of their first argument: an id, a janitor's name, a time.
const LEASE: &[u8] = b"$1\r\n0\r\n$32\r\n";
const SWEEP: &[u8] = b"$1\r\n0\r\n$16\r\n";
const RECLAIM: &[u8] = b"$1\r\n0\r\n$13\r\n";

/// A relay stops a morsel at a stage, by the bytes that pass at that stage only.
pub const STAGES: [(&str, Hold, &[u8]); 12] = [
    ("before a chunk is written", Hold::Requests, CHUNK_WRITE),
    ("after a chunk is written", Hold::Answers, CHUNK_WRITE),
    ("before a commit", Hold::Requests, MANIFEST),
    ("after a commit", Hold::Answers, MANIFEST),
    ("after a manifest is read", Hold::Replies, MANIFEST),
    ("before a chunk is read", Hold::Requests, CHUNK_READ),
    ("after a chunk is read", Hold::Answers, CHUNK_READ),
    ("before a lease changes", Hold::Requests, LEASE),
    ("after a lease changes", Hold::Answers, LEASE),
    ("before a sweep", Hold::Requests, SWEEP),
    ("after a sweep", Hold::Answers, SWEEP),
    ("before chunks are freed", Hold::Requests, RECLAIM),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillMorsel,
    FreezeMorsel,
    OutlastLeases,
    Cut,
    Delay,
    HalfClose,
    RestartRedis,
    FreezeRedis,
    FailOver,
    ScriptFlush,
    FlushDb,
    ClientKill,
    FillMemory,
}

pub struct Nemesis {
    rng: Rng,
    /// Dealt in a shuffled order, so that a short run meets every kind.
    deck: Vec<Fault>,
    is_long: bool,
    struck: usize,
}

impl Nemesis {
    pub fn new(rng: Rng, is_long: bool) -> Self {
        Self { rng, deck: Vec::new(), is_long, struck: 0 }
    }

    fn deal(&mut self) -> Fault {
        use Fault::*;
        self.struck += 1;
        if self.is_long && self.struck % 400 == 200 {
            return OutlastLeases;
        }
        if self.deck.is_empty() {
            self.deck = [[KillMorsel; 4], [FreezeMorsel; 4], [Cut, Cut, Delay, HalfClose]].concat();
            self.deck.extend([RestartRedis, FreezeRedis, FailOver, ScriptFlush, FlushDb, ClientKill, FillMemory]);
        }
        self.deck.swap_remove(self.rng.range(0..self.deck.len()))
    }

    pub fn strike(&mut self, rig: &mut Rig, groups: &[Group], tally: &mut Tally) {
        let (fault, victim, (stage, hold, part)) = (self.deal(), self.rng.range(0..3), self.rng.pick(&STAGES));
        let (pause, coin) = (Duration::from_millis(self.rng.range(20..400) as u64), self.rng.one_in(2));
        let (relay, morsel) = (&rig.relays[victim], &mut rig.morsels[victim]);

        relay.hold(hold, part);
        let waiting = Instant::now();
        eventually("the stage is reached or given up", || relay.is_holding() || waiting.elapsed().as_millis() > 600);
        count(tally, format!("struck {}", if relay.is_holding() { stage } else { "at no chosen stage" }));
        count(tally, format!("fault {fault:?}"));

        match fault {
            Fault::KillMorsel => {
                morsel.process.signal("KILL");
                // What it had sent is lost, or still arrives.
                if coin {
                    relay.cut()
                } else {
                    relay.resume()
                }
                morsel.restart();
            }
            Fault::FreezeMorsel | Fault::OutlastLeases => {
                morsel.process.signal("STOP");
                relay.resume();
                sleep(if fault == Fault::FreezeMorsel { 2 * pause } else { Duration::from_secs(40) });
                morsel.process.signal("CONT");
            }
            Fault::Cut => relay.cut(),
            Fault::Delay => {
                relay.delay(pause / 10);
                sleep(pause);
                relay.resume();
                sleep(pause);
                relay.delay(Duration::ZERO);
            }
            Fault::HalfClose => relay.half_close(if coin { Hold::Requests } else { Hold::Replies }),
            Fault::RestartRedis => rig.primary.restart(),
            Fault::FreezeRedis => {
                rig.primary.process.signal("STOP");
                sleep(pause);
                rig.primary.process.signal("CONT");
            }
            Fault::FailOver => rig.fail_over(),
            Fault::ScriptFlush => rig.primary.client().ok("SCRIPT FLUSH"),
            Fault::FlushDb => flush(if coin { rig.primary.port() } else { rig.ports()[(victim + 1) % 3] }, groups),
            Fault::ClientKill => rig.primary.client().run("CLIENT KILL TYPE normal"),
            Fault::FillMemory => {
                let mut client = rig.primary.client();
                client.ok(cmd!("CONFIG SET maxmemory", rig.primary.stat("used_memory") + MIB));
                let filler = cmd!("RPUSH filler", vec![0; 256 * KIB]);
                eventually("the memory is full", || (0..20).any(|_| client.call(&filler).is_error("OOM")));
                relay.resume();
                sleep(pause);
                client.run("CONFIG SET maxmemory 0; DEL filler");
            }
        }
        rig.relays[victim].resume();
        sleep(pause / 2);
    }
}

/// Only database 1 is ever flushed, so that an orphan in database 0 stays to be found.
fn flush(port: u16, groups: &[Group]) {
    let Ok(mut client) = clients::connect(port, 1, 2) else { return };
    let call_time = now();
    let outcome = client.try_call("FLUSHDB").map_or(Outcome::Unknown, |reply| Outcome::of(Step::Flush, &reply));
    for group in groups.iter().filter(|group| group.db == 1) {
        group.record(None, call_time, vec![(Step::Flush, outcome.clone())], &[]);
    }
}
