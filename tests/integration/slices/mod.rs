//! Hashes and sets under a slicing rule.

mod cluster;
mod differential;
mod gathering;
mod grammar;
mod libraries;
mod limits;
mod loss;
mod rules;
mod snapshots;
mod tools;

use std::collections::BTreeMap;

use crate::support::*;

/// A rule for keys that start with `s`, which slices above so many members.
fn rule(slice_above: usize) -> String {
    format!("[[rule]]\nmatch = 's*'\nslice = true\nslice_above = {slice_above}\n")
}

/// Records that rule as one of long standing, so that no morsel has to wait for the others to adopt it.
fn record_rule(redis: &Redis, slice_above: usize) {
    let value = format!("0 {slice_above}");
    redis.client().call(cmd!("HSET morsel:{0000}s:rules", cmd!("s*").encode(), value.as_bytes()));
}

fn sliced_stack(redis_arguments: &str, slice_above: usize) -> Stack {
    let redis = Redis::with(redis_arguments);
    record_rule(&redis, slice_above);
    Stack { morsel: Morsel::before(&redis).short_grace().config(&rule(slice_above)).start(), redis }
}

/// Whether Redis has a marker in place of this hash or set.
fn is_sliced(stack: &Stack, key: &str) -> bool {
    stack.direct().call(cmd!("TYPE", key)) != stack.client().call(cmd!("TYPE", key))
}

/// Gives a hash the fields `f0`, `f1`…, each with its number as its value; with SADD, a set those members.
fn fill(client: &mut Client, start: &str, members: std::ops::Range<usize>) {
    for first in members.clone().step_by(500) {
        let add = |command: Command, n| match command.with(format!("f{n}")) {
            command if start.starts_with('H') => command.with(n),
            command => command,
        };
        let reply = client.call((first..members.end.min(first + 500)).fold(cmd!(start), add));
        assert!(!reply.is_error(""), "{reply:?}");
    }
}

/// What [`fill`] makes of a hash.
fn filled(count: usize) -> BTreeMap<Vec<u8>, Vec<u8>> {
    (0..count).map(|n| (format!("f{n}").into_bytes(), n.to_string().into_bytes())).collect()
}

/// A reply to HGETALL, which must not repeat a field.
#[track_caller]
fn fields_of(reply: &Reply) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let pairs = reply.items().chunks(2).map(|pair| (pair[0].bytes().to_vec(), pair[1].bytes().to_vec()));
    let fields: BTreeMap<_, _> = pairs.collect();
    assert_eq!(2 * fields.len(), reply.items().len(), "a field came twice");
    fields
}

/// The most members, and the most memory, that any key of database 0 has.
fn largest_key(redis: &Redis) -> (i64, i64) {
    let keys = redis.keys("*").into_iter().map(|(_, key)| key);
    let sizes = |key: Vec<u8>| [cmd!("HLEN", key), cmd!("SCARD", key), cmd!("MEMORY USAGE", key, "SAMPLES 0")];
    let replies = redis.client().pipeline(&keys.flat_map(sizes).collect::<Vec<_>>());
    let number = |reply: &Reply| if let Reply::Int(number) = reply { *number } else { 0 };
    let most =
        |of: fn(usize) -> bool| replies.iter().enumerate().filter(|(at, _)| of(at % 3)).map(|it| number(it.1)).max();
    (most(|at| at < 2).unwrap_or(0), most(|at| at == 2).unwrap_or(0))
}

/// Values that make the reply too long for the sockets to hold, so that it is still under way while others write.
fn fill_wide(client: &mut Client) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let size = |n| if n % 200 == 0 { 100 * KIB } else { 12 * KIB };
    let fields: BTreeMap<_, _> = (0..2000).map(|n| (format!("f{n}").into_bytes(), payload(n, size(n)))).collect();
    client.pipeline(&fields.iter().map(|(field, value)| cmd!("HSET sh", field, value)).collect::<Vec<_>>());
    fields
}

fn begin_reading(morsel: &Morsel, case: &str) -> Client {
    let mut reader = morsel.client();
    reader.send_all(&commands(case));
    assert!(!reader.is_silent_for(std::time::Duration::from_secs(60)));
    reader
}
