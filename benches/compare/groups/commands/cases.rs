//! Commands whose replies are known beforehand.

use super::DEPTH;
use crate::load::reply::{array, bulk, int, ok, status};
use crate::load::{Exchange, Routine, pipelined};
use crate::stack::Front;
use crate::support::{Command, Redis, cmd};

const ALL: &[Front] = Front::ALL;
const NOT_TWEMPROXY: &[Front] = Front::BUT_TWEMPROXY;

/// Commands between two refills.
const PASS: usize = 4 * DEPTH;
const LUA_GET: &[u8] = b"return redis.call('GET', KEYS[1])";
const LUA_SET: &[u8] = b"return redis.call('SET', KEYS[1], ARGV[1])";

type Case = (&'static str, &'static [Front], fn(&Fixture) -> Routine);

pub const CASES: &[Case] = &[
    ("EXPIRE", ALL, |it| it.repeat(cmd!("EXPIRE", it.key, 3600), int(1))),
    ("GET", ALL, |it| it.repeat(cmd!("GET", it.key), bulk(it.value))),
    ("SET", ALL, |it| it.repeat(cmd!("SET", it.key, it.value), ok())),
    ("GETSET", ALL, |it| it.repeat(cmd!("GETSET", it.key, it.value), bulk(it.value))),
    ("MGET of 100 keys", ALL, mget),
    ("MULTI, SET, GET, EXEC", NOT_TWEMPROXY, |it| it.cycle(&[transaction(it)])),
    ("WATCH, then that transaction", NOT_TWEMPROXY, watched_transaction),
    ("EVAL of a GET", ALL, |it| it.repeat(cmd!("EVAL", LUA_GET, 1, it.key), bulk(it.value))),
    ("EVALSHA of a GET", ALL, |it| evalsha(it, LUA_GET, cmd!(1, it.key), bulk(it.value))),
    ("EVALSHA of a SET", ALL, |it| evalsha(it, LUA_SET, cmd!(1, it.key, it.value), ok())),
    ("STRLEN", ALL, |it| it.repeat(cmd!("STRLEN", it.key), int(it.value.len()))),
    ("GETRANGE of 32 bytes", ALL, |it| it.repeat(cmd!("GETRANGE", it.key, 16, 47), bulk(&it.value[16..48]))),
    ("GETRANGE from the end", ALL, getrange_from_the_end),
    ("BITCOUNT", ALL, bitcount),
    ("APPEND of 16 bytes", ALL, append),
    ("RENAME", NOT_TWEMPROXY, rename),
    ("COPY", NOT_TWEMPROXY, |it| it.repeat(cmd!("COPY", it.key, it.other_key(0), "REPLACE"), int(1))),
    ("DEL", ALL, |it| it.use_up(|key| Exchange::new(cmd!("DEL", key), int(1)))),
    ("DUMP", ALL, |it| it.repeat(cmd!("DUMP", it.key), bulk(&dump(it.value)))),
    ("RESTORE", ALL, |it| it.repeat(cmd!("RESTORE", it.key, 0, dump(it.value), "REPLACE"), ok())),
    ("SETBIT, the first on its key", ALL, first_setbit),
    ("RPUSH, BLPOP", NOT_TWEMPROXY, push_and_pop),
];

/// What one client has to work with.
pub struct Fixture<'a> {
    key: String,
    value: &'a [u8],
}

impl<'a> Fixture<'a> {
    pub fn new(client: usize, value: &'a [u8]) -> Self {
        Self { key: format!("client:{client}"), value }
    }

    fn other_key(&self, index: usize) -> String {
        format!("{}:{index}", self.key)
    }

    fn fill(&self, keys: &[String]) -> Vec<Exchange> {
        pipelined(&keys.iter().map(|key| Exchange::set(key, self.value)).collect::<Vec<_>>(), DEPTH)
    }

    fn repeat(&self, command: Command, reply: Vec<u8>) -> Routine {
        self.cycle(&[Exchange::new(command, reply)])
    }

    /// Stores the value under the key, then goes round `exchanges`.
    fn cycle(&self, exchanges: &[Exchange]) -> Routine {
        let timed = exchanges.iter().cycle().take(DEPTH).cloned().collect();
        Routine { setup: vec![Exchange::set(&self.key, self.value)], timed, ..Routine::default() }
    }

    /// Gives each command a key that was just written.
    fn use_up(&self, exchange: impl Fn(&String) -> Exchange) -> Routine {
        let keys: Vec<_> = (0..PASS).map(|index| self.other_key(index)).collect();
        Routine { refill: self.fill(&keys), timed: keys.iter().map(exchange).collect(), ..Routine::default() }
    }
}

fn mget(it: &Fixture) -> Routine {
    let keys: Vec<_> = (0..100).map(|index| it.other_key(index)).collect();
    let routine = it.repeat(cmd!("MGET", keys.join(" ")), array(&vec![bulk(it.value); keys.len()]));
    Routine { setup: it.fill(&keys), ..routine }
}

fn transaction(it: &Fixture) -> Exchange {
    Exchange::new(cmd!("MULTI"), ok())
        .and(cmd!("SET", it.key, it.value), status("QUEUED"))
        .and(cmd!("GET", it.key), status("QUEUED"))
        .and(cmd!("EXEC"), array(&[ok(), bulk(it.value)]))
}

fn watched_transaction(it: &Fixture) -> Routine {
    let watch = Exchange { operations: 0, ..Exchange::new(cmd!("WATCH", it.key), ok()) };
    it.cycle(&pipelined(&[watch, transaction(it)], 2))
}

fn evalsha(it: &Fixture, lua: &[u8], arguments: Command, reply: Vec<u8>) -> Routine {
    let sha = sha1_smol::Sha1::from(lua).digest().to_string();
    let mut routine = it.repeat(cmd!("EVALSHA", sha, arguments), reply.clone());
    // twemproxy has no SCRIPT LOAD.
    routine.setup.push(Exchange::new(cmd!("EVAL", lua, arguments), reply));
    routine
}

fn getrange_from_the_end(it: &Fixture) -> Routine {
    it.repeat(cmd!("GETRANGE", it.key, "-32 -1"), bulk(&it.value[it.value.len() - 32..]))
}

fn bitcount(it: &Fixture) -> Routine {
    it.repeat(cmd!("BITCOUNT", it.key), int(it.value.iter().map(|byte| byte.count_ones() as usize).sum()))
}

fn append(it: &Fixture) -> Routine {
    let tail = [b'+'; 16];
    let append = |count| Exchange::new(cmd!("APPEND", it.key, tail), int(it.value.len() + count * tail.len()));
    let refill = vec![Exchange::set(&it.key, it.value)];
    Routine { refill, timed: (1..=PASS).map(append).collect(), ..Routine::default() }
}

fn rename(it: &Fixture) -> Routine {
    let rename = |from, to| Exchange::new(cmd!("RENAME", from, to), ok());
    let other = it.other_key(0);
    it.cycle(&[rename(&it.key, &other), rename(&other, &it.key)])
}

/// On a chunked key, that is the one which thaws it, as long as it changes the bit.
fn first_setbit(it: &Fixture) -> Routine {
    let bit = usize::from(it.value[0] & 1);
    it.use_up(|key| Exchange::new(cmd!("SETBIT", key, 7, 1 - bit), int(bit)))
}

fn push_and_pop(it: &Fixture) -> Routine {
    let list = it.other_key(0);
    let popped = array(&[bulk(list.as_bytes()), bulk(it.value)]);
    it.cycle(&[Exchange::new(cmd!("RPUSH", list, it.value), int(1)).and(cmd!("BLPOP", list, 10), popped)])
}

/// The format depends on the server's version, so a server is asked.
fn dump(value: &[u8]) -> Vec<u8> {
    let redis = Redis::start();
    let mut client = redis.client();
    client.ok(cmd!("SET key", value));
    client.call("DUMP key").bytes().to_vec()
}
