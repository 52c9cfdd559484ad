//! The request scanner, against `redis-protocol` for good requests and against Redis for the rest.

use std::io::Read;
use std::net::Shutdown;

use morsel::command::COMMANDS;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::invariants::{self, ADMITTED, Arguments, scan_requests};
use super::{damaged, payload, reads, seeded};
use crate::support::{Command, Redis, Reply};

/// Real commands, with arguments that steer the search for their keys.
fn request() -> impl Strategy<Value = Arguments> {
    let words = &["0", "1", "2", "-1", "9223372036854775807", "keys", "store", "streams", "get", "by", "*->", ""][..];
    let argument = prop_oneof![payload(), select(words).prop_map(Vec::from)];
    let name = (0..COMMANDS.len()).prop_map(|row| COMMANDS[row].name.into());
    (name, vec(argument, 0..12)).prop_map(|(name, rest)| [vec![name], rest].concat())
}

fn encode(requests: &[Arguments]) -> Vec<u8> {
    requests.iter().flat_map(|arguments| Command(arguments.clone()).encode()).collect()
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn requests_come_out_as_they_went_in_wherever_they_are_cut(requests in vec(request(), 1..4), reads in reads()) {
        prop_assert_eq!(scan_requests(&encode(&requests), &reads, ADMITTED), (requests, None));
    }

    #[test]
    fn damaged_requests_read_the_same_wherever_they_are_cut(
        stream in damaged(vec(request(), 1..3).prop_map(|requests| encode(&requests))),
        reads in reads(),
    ) {
        invariants::requests(&stream, &reads);
    }
}

#[test]
fn redis_finds_the_same_words_and_the_same_error_in_an_inline_command() {
    let redis = Redis::start();
    let is_valkey = redis.client().info("valkey_version").is_some();
    let parts = &[" ", " ", "\t", "\r", "\x0b", "\x0c", "\"", "\"", "'", "'", "\\", "\\x", "4", "f", "n", "z", "é"][..];
    let check = |parts: Vec<&str>| {
        let line = format!("RPUSH list first {}\r\n", parts.concat());
        // Valkey 9 lets a word go on after its closing quote; morsel follows Redis.
        let line = if is_valkey { line.replace('"', "\" ").replace('\'', "' ") } else { line };
        let mut client = redis.client();
        client.call("DEL list");
        client.write(line.as_bytes());
        let reply = client.read();
        match scan_requests(line.as_bytes(), &[1], ADMITTED) {
            (_, Some(error)) => assert_eq!(reply, Reply::Error(format!("ERR Protocol error: {error}"))),
            (requests, None) => {
                assert_eq!(
                    redis.client().call("LRANGE list 0 -1"),
                    Reply::array(requests[0][2..].iter().map(Reply::bulk))
                );
            }
        }
        Ok(())
    };
    TestRunner::new(seeded(600)).run(&vec(select(parts), 0..10), check).unwrap();
}

#[test]
fn redis_finds_the_same_error_in_a_damaged_request() {
    let redis = Redis::start();
    let stream = Just(b"*2\r\n$4\r\nECHO\r\n$12\r\nhello, world\r\n".to_vec());
    let check = |stream: Vec<u8>| {
        let mut client = redis.client();
        client.write(&stream);
        client.stream().get_ref().shutdown(Shutdown::Write).expect("close the sending half");
        let mut said = Vec::new();
        client.stream().read_to_end(&mut said).expect("replies, then a close");
        let said = String::from_utf8_lossy(&said);
        let native = said.split_once("-ERR Protocol error: ").map(|(_, error)| error.trim_end_matches("\r\n"));
        // A NUL hides the end of a length line from Redis, which then waits; Valkey is stricter about line ends.
        if !stream.contains(&0) && native != Some("invalid CRLF in request") {
            let error =
                scan_requests(&stream, &[1], ADMITTED).1.map(|error| error.to_string().replace(['\r', '\n'], " "));
            assert_eq!(error.as_deref(), native, "for {}", stream.escape_ascii());
        }
        Ok(())
    };
    TestRunner::new(seeded(600)).run(&damaged(stream), check).unwrap();
}
