//! A read gives one whole value that was written, however late its chunks are asked for.

use crate::support::*;

/// A morsel whose replies from Redis can be held back, beside another that is not delayed.
struct Race {
    delayed: Morsel,
    relay: Relay,
    stack: Stack,
}

impl Race {
    fn start() -> Self {
        let stack = Stack::start();
        let relay = Relay::to(stack.redis.port());
        Self { delayed: Morsel::to(&relay.url()).short_grace().start(), relay, stack }
    }

    /// Sends a case, and returns once Redis has answered with the manifest of `k`, which is held back.
    fn stall(&self, case: &str) -> Client {
        self.stack.client().run("FLUSHALL; MSET k $big j $big");
        self.relay.hold_replies(self.stack.direct().call("GET k").bytes());
        let mut client = self.delayed.client();
        client.send_all(&commands(case));
        self.relay.wait_until_holding();
        client
    }

    /// The replies to a case whose manifests arrive only after their chunks have been freed.
    fn lose(&self, case: &str) -> Vec<Reply> {
        let mut client = self.stall(case);
        let old = self.stack.redis.chunks();
        self.stack.client().run("MSET k $other j $other");
        eventually("the old chunks are freed", || self.stack.redis.chunks().iter().all(|chunk| !old.contains(chunk)));
        self.relay.resume();
        client.read_many(commands(case).len())
    }
}

#[test]
fn a_read_that_loses_its_chunks_to_an_overwrite_runs_again_with_the_reads_after_it() {
    let (race, new) = (Race::start(), Reply::bulk(other()));
    assert_eq!(race.lose("GET k; EXISTS k; GET j"), [new.clone(), Reply::Int(1), new.clone()]);
    assert_eq!(race.lose("MGET j k"), [Reply::array([new.clone(), new.clone()])]);
    let start = Reply::bulk(&other()[..2]);
    let ranges = race.lose("GETRANGE k 0 -1; GETRANGE j 0 1; GETRANGE j 0 -1; GET k");
    assert_eq!(ranges, [new.clone(), start.clone(), new.clone(), new.clone()]);
    assert_eq!(
        race.lose("GET k; GETRANGE k 0 1; GETRANGE j 0 1; GETRANGE k 0 1")[1..],
        [(); 3].map(|()| start.clone())
    );
}

#[test]
fn a_read_that_cannot_run_again_in_order_answers_a_retryable_error() {
    let race = Race::start();
    let replies = race.lose("GET k; INCR counter");
    assert!(replies[0].is_error("TRYAGAIN"), "{replies:?}");
    assert_eq!(replies[1], Reply::Int(1));

    let replies = race.lose("MULTI; GET k; INCR counter; EXEC");
    assert!(replies[3].items()[0].is_error("TRYAGAIN"), "{replies:?}");
    assert_eq!(replies[3].items()[1], Reply::Int(1));
}

#[test]
fn a_read_that_removes_the_value_leases_it_at_once() {
    let race = Race::start();
    let mut client = race.stall("GETDEL k; SET j small GET");
    outlast_grace();
    race.relay.resume();
    assert_eq!(client.read_many(2), [Reply::bulk(big()), Reply::bulk(big())]);
}

#[test]
fn a_morsel_keeps_what_its_own_unanswered_reads_may_need() {
    let mut race = Race::start();
    race.stack.client().run("SET k $big");
    // Another morsel's janitor would be within its rights to free the chunks.
    race.stack.morsel.process.kill();
    race.relay.hold_replies(race.stack.direct().call("GET k").bytes());
    let mut client = race.delayed.client();
    client.send_all(&commands("GET k; SET k small"));
    race.relay.wait_until_holding();
    outlast_grace();
    race.relay.resume();
    assert_eq!(client.read_many(2), [Reply::bulk(big()), Reply::ok()]);
}

#[test]
fn a_slow_reader_gets_the_values_as_they_were_when_it_asked() {
    let stack = Stack::start();
    let (value, second) = (payload(9, 40 * MIB), Morsel::before(&stack.redis).short_grace().start());
    stack.client().ok(cmd!("MSET first", value, "queued", huge(), "short", big()));

    let mut slow = stack.client();
    slow.send_all(&commands("GET first; GET queued; GET short; SET asked 1"));
    eventually("the reads have run", || stack.direct().call("EXISTS asked") == Reply::Int(1));
    second.client().run("DEL first queued short");
    outlast_grace();
    assert_eq!(slow.read_many(3), [value, huge(), big()].map(Reply::Bulk));
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_reply_that_has_begun_and_cannot_go_on_ends_in_a_close() {
    let stack = Stack::with("", |morsel| morsel.tolerate(""));
    let mut client = stack.client();
    client.ok(cmd!("SET k", payload(9, 100 * MIB)));
    client.send("GET k");
    eventually("the reply begins", || !client.is_silent_for(std::time::Duration::from_millis(10)));
    stack.direct().ok("FLUSHALL");
    assert_eq!(client.try_read().map_err(|error| error.kind()), Err(std::io::ErrorKind::UnexpectedEof));
}

#[test]
fn a_lost_chunk_is_reported_as_damage_where_nothing_evicts() {
    let stack = Stack::with("", |morsel| morsel.tolerate("damaged").tolerate("lost"));
    let mut client = stack.client();
    for value in ["$big", "$huge"] {
        client.run(&format!("FLUSHALL; SET k {value}"));
        stack.direct().call(cmd!("DEL", stack.redis.chunks()[1]));
        for read in commands("GET k; BITCOUNT k; DUMP k; SETRANGE k 0 x; EVAL `return redis.call('GET', 'k')` 0") {
            client.fails(read, "damaged");
        }
        assert!(stack.redis.is_chunked("k"), "the evidence must stay");
        client.run("SET k $other");
        assert_eq!(client.call("GET k"), Reply::bulk(other()));
    }
}
