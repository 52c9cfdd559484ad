//! Values that a rule has compressed or spread. The rule is for keys that start with `z`.

mod compressed;
mod spread;

use crate::support::*;

/// Records the rule as one of long standing, so that no morsel has to wait for the others to adopt it.
pub fn record_rule(redis: &Redis) {
    redis.client().call(cmd!("HSET morsel:{0000}s:rules", cmd!(b"", "z*").encode(), 0));
}

fn rule(settings: &str) -> String {
    format!("[[rule]]\nmatch = 'z*'\n{settings}")
}

/// The bytes in all chunks.
pub fn stored_bytes(redis: &Redis) -> usize {
    let lengths = Vec::from_iter(redis.chunks().iter().map(|key| cmd!("STRLEN", key)));
    redis.client().pipeline(&lengths).iter().map(|length| length.int() as usize).sum()
}

/// Commands that need the bytes of `z{k}`. Each case must find the value sealed, so it is written anew.
const CASES: &[&str] = &[
    "STRLEN z{k}; GETRANGE z{k} 70000 70010; GETRANGE z{k} 5 -5; GET z{k}",
    "GETBIT z{k} 800001; GETBIT z{k} 9999999999; BITCOUNT z{k}; BITPOS z{k} 0 70000",
    "APPEND z{k} tail; APPEND z{k} $big; GET z{k}",
    "SETRANGE z{k} 70000 x; SETBIT z{k} 1 1; GET z{k}",
    "RENAME z{k} plain{k}; BITCOUNT plain{k}; GET plain{k}",
    "COPY z{k} z2{k}; DEL z{k}; GET z2{k}",
    "EXPIRE z{k} 1000; PERSIST z{k}; GETDEL z{k}",
    "MULTI; GETRANGE z{k} 0 -1; RENAME z{k} plain{k}; SETRANGE plain{k} 1 x; GET plain{k}; EXEC",
    "MULTI; SET z{k} $json; RENAME z{k} z2{k}; COPY z2{k} z{k}; BITCOUNT z{k}; EXEC",
    "EVAL `return redis.sha1hex(redis.call('GET', KEYS[1]))` 1 z{k}",
    "EVAL `return redis.sha1hex(redis.call('GET', ARGV[1]))` 1 other{k} z{k}",
    "WATCH z{k}; BITCOUNT z{k}; MULTI; SET other{k} 1; EXEC",
];

/// `writer` has the rule, and `reader` need not.
fn assert_native_answers(writer: &Morsel, reader: &Morsel, value: &[u8]) {
    let oracle = Redis::start();
    for case in CASES.iter().map(|case| commands(case)) {
        let [expected, actual] =
            [(oracle.client(), oracle.client()), (writer.client(), reader.client())].map(|mut it| {
                it.0.run("DEL z2{k} plain{k} other{k}");
                it.0.ok(cmd!("SET z{k}", value));
                it.1.pipeline(&case)
            });
        assert_eq!(actual, expected, "{case:?}");
    }
    writer.client().run("DEL z{k} z2{k} plain{k} other{k}");
}
