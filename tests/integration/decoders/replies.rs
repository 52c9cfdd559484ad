//! The reply scanner, against `redis-protocol`.

use morsel::resp::frame;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use redis_protocol::{resp2, resp3};

use super::invariants::{self, scan_replies};
use super::{damaged, payload, reads, seeded};

fn sized(kind: char, payload: &[u8]) -> Vec<u8> {
    [format!("{kind}{}\r\n", payload.len()).as_bytes(), payload, b"\r\n"].concat()
}

fn aggregate(kind: char, count: usize, items: &[Vec<u8>]) -> Vec<u8> {
    [format!("{kind}{count}\r\n").into_bytes(), items.concat()].concat()
}

fn scalar(lines: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let common = &["+OK", "+", "+7", "+OKAY", "-ERR *2", ":0", ":12", ":-9223372036854775808"][..];
    let line = prop_oneof![select(common), select(lines)].prop_map(|line| format!("{line}\r\n").into_bytes());
    prop_oneof![line, payload().prop_map(|payload| sized('$', &payload))]
}

fn resp2_reply() -> impl Strategy<Value = Vec<u8>> {
    scalar(&["$-1", "*-1"])
        .prop_recursive(4, 40, 12, |item| vec(item, 0..12).prop_map(|items| aggregate('*', items.len(), &items)))
}

fn resp3_reply() -> impl Strategy<Value = Vec<u8>> {
    let leaf = prop_oneof![
        4 => scalar(&["_", "#t", "#f", ",1.5", ",-inf", ",3", "(123456789012345678901234567890"]),
        1 => payload().prop_map(|payload| sized('!', &payload)),
        1 => payload().prop_map(|payload| sized('=', &[b"txt:", &payload[..]].concat())),
    ];
    leaf.prop_recursive(4, 40, 12, |item| {
        // redis-protocol hashes the members of a set and the keys of a map, and cannot hash an aggregate.
        let key = || payload().prop_map(|payload| sized('$', &payload));
        let pairs = vec((key(), item.clone()).prop_map(|(key, value)| [key, value].concat()), 0..4).boxed();
        prop_oneof![
            (select(&['*', '>'][..]), vec(item, 0..12)).prop_map(|(kind, items)| aggregate(kind, items.len(), &items)),
            vec(key(), 0..4).prop_map(|members| aggregate('~', members.len(), &members)),
            pairs.clone().prop_map(|pairs| aggregate('%', pairs.len(), &pairs)),
            (pairs, key()).prop_map(|(pairs, value)| [aggregate('|', pairs.len(), &pairs), value].concat()),
        ]
    })
}

/// Where each reply ends, by a decoder that gives the length of the first.
fn ends(stream: &[u8], first_len: impl Fn(&[u8]) -> usize) -> Vec<usize> {
    let next = |&end: &usize| (end < stream.len()).then(|| end + first_len(&stream[end..]));
    std::iter::successors(Some(0), next).skip(1).collect()
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn resp2_replies_end_where_they_should(replies in vec(resp2_reply(), 1..4), reads in reads()) {
        let stream = replies.concat();
        let expected = ends(&stream, |rest| resp2::decode::decode(rest).unwrap().unwrap().1);
        prop_assert_eq!(scan_replies(&stream, &reads), (expected, false));
    }

    #[test]
    fn resp3_replies_end_where_they_should(replies in vec(resp3_reply(), 1..4), reads in reads()) {
        let stream = replies.concat();
        let expected = ends(&stream, |rest| resp3::decode::complete::decode_range(rest).unwrap().unwrap().1);
        prop_assert_eq!(scan_replies(&stream, &reads), (expected, false));
    }

    #[test]
    fn the_elements_of_an_array_are_its_replies(items in vec(resp3_reply(), 0..5)) {
        let array = aggregate('*', items.len(), &items);
        prop_assert_eq!(frame::elements(&array).collect::<Vec<_>>(), items);
    }

    #[test]
    fn damaged_replies_read_the_same_wherever_they_are_cut(stream in damaged(resp3_reply()), reads in reads()) {
        invariants::replies(&stream, &reads);
    }
}

#[test]
fn a_million_nested_arrays_need_no_stack() {
    let stream = "*1\r\n".repeat(1_000_000) + ":1\r\n";
    assert_eq!(scan_replies(stream.as_bytes(), &[4096]), (vec![stream.len()], false));
}

#[test]
fn counts_that_add_up_past_64_bits_are_malformed() {
    assert_eq!(scan_replies("%9223372036854775807\r\n".repeat(2).as_bytes(), &[1]), (vec![], true));
}
