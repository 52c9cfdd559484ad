//! Random commands on hashes and sets.
//!
//! In a template, `a|b` is a choice, `a,b` is two arguments, `?a` is optional, `+a` comes one to four times and `*a` up to
//! forty. A lower-case word is a placeholder, and `\a` is the literal `a`.

use crate::support::{Command, Redis, Rng, payload};

/// The rule covers the keys that start with `s`, but for `sx`. `s1` to `s3` are what SORT's patterns reach.
const HASHES: &[&[u8]] = &[b"s1", b"s1", b"s1", b"s2", b"s2", b"s\r\n\0\xff", b"plain"];
const SETS: &[&[u8]] = &[b"s3", b"s3", b"s3", b"s4", b"s4", b"s5", b"sx"];
const JUNK: &[&[u8]] = &[b"", b"junk", b"-1", b"1.5", b"99999999999999999999"];

/// A command that would give a random answer is asked for everything, or for nothing.
const TEMPLATES: &[(usize, &str)] = &[
    (12, "HSET|HSET|HMSET hash *member,value"),
    (12, "HSET|HMSET|HSETNX hash member value"),
    (10, "HGET|HGET|HEXISTS|HSTRLEN hash member"),
    (4, "HMGET hash +member"),
    (8, "HDEL hash member"),
    (4, "HDEL hash +member"),
    (3, "HDEL hash *member *member *member"),
    (10, "HGETALL|HGETALL|HKEYS|HVALS|HLEN hash"),
    (5, "HINCRBY hash member 1|-7|0|-0|01|1e2|9007199254740993|9223372036854775807"),
    (3, "HINCRBYFLOAT hash member 0.5|-3|1e100"),
    (2, "HRANDFIELD hash 0|1000 ?WITHVALUES"),
    (3, "HSCAN hash 0 COUNT 100000 ?MATCH,1*|MATCH,*2 ?NOVALUES"),
    (2, "HGETDEL hash fields"),
    (2, "HGETEX hash ?PERSIST|EX,100000|EXAT,1 fields"),
    (2, "HSETEX hash ?FNX|FXX ?KEEPTTL|EX,100000 FIELDS 1,member,value|2,member,value,member,value"),
    (1, "HEXPIRE,hash,100000|HPEXPIREAT,hash,1 ?NX|XX fields"),
    (2, "HTTL|HPERSIST|HEXPIRETIME hash fields"),
    (12, "SADD set *member"),
    (8, "SADD|SREM|SISMEMBER set member"),
    (5, "SREM|SMISMEMBER set +member"),
    (3, "SREM set *member *member *member"),
    (8, "SMEMBERS|SMEMBERS|SCARD set"),
    (3, "SRANDMEMBER|SRANDMEMBER|SPOP set 0|1000"),
    (3, "SSCAN set 0 COUNT 100000 ?MATCH,1* ?NOVALUES"),
    (6, "SMOVE set set member"),
    (6, "SUNION|SINTER|SDIFF +set"),
    (6, "SUNIONSTORE|SINTERSTORE|SDIFFSTORE set|set|key +set"),
    (3, "SINTERCARD 1,set|2,set,set|3,set,set,set ?LIMIT,0|LIMIT,3"),
    (3, "ZUNION|ZINTER|ZDIFF 1,set|2,set,set ?WITHSCORES"),
    (2, "ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE key 1,set|2,set,set"),
    (1, "ZINTERCARD 2 set set"),
    (3, r"SORT|SORT_RO set ALPHA ?LIMIT,1,9 ?GET,#|GET,\s*->1|GET,\s*->2,GET,\s* ?DESC"),
    (1, r"SORT set ALPHA ?GET,\s*->1 STORE key"),
    (2, r"SORT \list BY \s*->1|\s*->2 ?GET,\s*->3 GET #"),
    (1, r"RPUSH \list 1 2 3"),
    (4, "TYPE|TYPE|EXISTS|TTL|PERSIST key"),
    (3, "EXPIRE key 100000"),
    (3, "DEL|UNLINK key"),
    (6, "RENAME|RENAME|RENAMENX hash,hash|set,set|key,key"),
    (5, "COPY hash,hash|set,set|key,key ?DB,0|DB,1 ?REPLACE"),
    (2, "MOVE key 0|1"),
    (2, "SELECT 0|0|1"),
    (1, "SWAPDB 0 1"),
    (1, "FLUSHDB"),
    (3, r"SCAN 0 COUNT 1000000 ?TYPE,\hash|TYPE,\set|TYPE,\string"),
    (2, "DBSIZE"),
    (3, "GET|GETDEL|STRLEN|INCR|LLEN|LPOP|ZCARD|XLEN|PFCOUNT|MGET key"),
    (2, "SET|SETNX|APPEND|GETSET|LPUSH key value"),
];

#[derive(Clone)]
pub struct Grammar {
    templates: Vec<&'static str>,
    /// What every key starts with.
    pub tag: &'static str,
}

impl Grammar {
    pub fn for_server(server: &Redis) -> Self {
        let copies = |&(weight, template): &(usize, &'static str)| {
            let name = template.split([' ', '|', ',']).next().expect("a name");
            // A command that this server lacks is still worth an occasional try.
            [template].repeat(if server.has_command(name) { 3 * weight } else { 1 })
        };
        Self { templates: TEMPLATES.iter().flat_map(copies).collect(), tag: "" }
    }

    pub fn command(&self, rng: &mut Rng) -> Command {
        let template = rng.pick(&self.templates);
        let mut command = self.expand(template, rng);
        // A spoilt count could leave the answer open.
        let is_open = ["SCAN", "RAND", "SPOP"].iter().any(|name| template.contains(name));
        let args = &mut command.0;
        match rng.range(0..48) {
            0 if args.len() > 1 && !is_open && !template.contains("SORT") => drop(args.pop()),
            1 if args.len() > 2 && !is_open && !template.contains("SORT") => {
                let at = rng.range(2..args.len());
                args[at] = rng.pick(JUNK).to_vec();
            }
            2 => args.push(rng.pick(JUNK).to_vec()),
            3 => args[0].make_ascii_lowercase(),
            _ => {}
        }
        command
    }

    pub fn expand(&self, template: &str, rng: &mut Rng) -> Command {
        let mut args = Vec::new();
        for word in template.split(' ') {
            let (times, choices) = match word.split_at(1) {
                ("?", choices) => (rng.range(0..2), choices),
                ("+", choices) => (rng.range(1..5), choices),
                ("*", choices) => (rng.range(1..40), choices),
                _ => (1, word),
            };
            for _ in 0..times {
                for token in rng.pick(&choices.split('|').collect::<Vec<_>>()).split(',') {
                    match token {
                        "fields" => args.extend(self.expand("FIELDS 1,member|3,member,member,member", rng).0),
                        _ => args.push(self.argument(token, rng)),
                    }
                }
            }
        }
        Command(args)
    }

    fn argument(&self, token: &str, rng: &mut Rng) -> Vec<u8> {
        let key = |name: &[u8]| [self.tag.as_bytes(), name].concat();
        match (token, rng.range(0..20)) {
            ("hash", 1..) | ("key", 10..) | ("set", 0) => key(rng.pick(HASHES)),
            ("hash" | "key" | "set", _) => key(rng.pick(SETS)),
            ("member", 0) => rng.pick(&[&b""[..], b"\r\n\0\xf5", &[b'm'; 150]]).to_vec(),
            ("member", _) => rng.range(0..40).to_string().into_bytes(),
            ("value", 0) => Vec::new(),
            ("value", 1) => payload(rng.word(), rng.range(50..70)),
            ("value", 2) => payload(rng.word(), rng.range(60..400)),
            ("value", 3) => format!("{}.5{}", rng.range(0..9), "0".repeat(90)).into_bytes(),
            ("value", _) => rng.range(0..1000).to_string().into_bytes(),
            _ if token == r"\list" || token.starts_with(r"\s*") => key(&token.as_bytes()[1..]),
            _ => {
                assert!(!token.starts_with(char::is_lowercase), "unknown placeholder {token}");
                token.trim_start_matches('\\').into()
            }
        }
    }
}
