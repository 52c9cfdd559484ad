//! Seeded properties of the code that reads bytes from outside. Unlike the other tests, these call the library.

mod invariants;
mod replies;
mod requests;
mod stored;
mod wire;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(6380), failure_persistence: None, ..ProptestConfig::default() }
}

/// Bytes that often look like the protocol itself, with lengths of one, two and three digits.
fn payload() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![select(&b"\r\n\r\n$*+-:012"[..]), any::<u8>()].boxed();
    prop_oneof![4 => vec(byte.clone(), 0..12), 1 => vec(byte, 95..105)]
}

/// The sizes of successive reads.
fn reads() -> impl Strategy<Value = Vec<usize>> {
    prop_oneof![Just(vec![1]), vec(1..40_usize, 1..8)]
}

/// A stream with a few bytes changed, dropped or added.
fn damaged(stream: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (any::<Index>(), 0..3_usize, vec(select(&b"\r\n\0 \"'\\$*%|-0199"[..]), 0..3));
    (stream, vec(edit, 1..4)).prop_map(|(mut stream, edits)| {
        for (at, dropped, added) in edits {
            let at = at.index(stream.len() + 1);
            stream.splice(at..stream.len().min(at + dropped), added);
        }
        stream
    })
}
