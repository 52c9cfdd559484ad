//! A short GETRANGE of a value that morsel has seen takes no script, and is right whatever has become of the key.

use crate::support::*;

/// The first range of `$big` is in its first chunk, and the last two meet its end.
const RANGES: &str = "GETRANGE k 0 99; GETRANGE k 65520 65520; GETRANGE k 199990 200100; GETRANGE k 200050 200060";

fn scripts_for_reads(redis: &Redis) -> usize {
    redis.calls("eval_ro") + redis.calls("evalsha_ro")
}

#[test]
fn answers_are_native_after_another_morsel_has_changed_the_key() {
    let twin = Twin::start();
    let other = Morsel::before(&twin.stack.redis).short_grace().start();
    let changes = [
        "PING",
        "APPEND k 12345",
        "APPEND k $other",
        "SET k $other",
        "SET k small",
        "DEL k",
        "DEL k; RPUSH k x",
        "SETRANGE k 3 thawed",
        "RENAME k j; SET k $huge",
        "SWAPDB 0 1",
    ];
    let ranges = commands(RANGES);
    for (change, depth) in changes.into_iter().flat_map(|change| [(change, 1), (change, ranges.len())]) {
        let pairs = [(twin.oracle.client(), twin.oracle.client()), (twin.stack.client(), other.client())];
        let [expected, actual] = pairs.map(|(mut reader, mut writer)| {
            reader.run("FLUSHALL; SET k $big");
            writer.run(change);
            Vec::from_iter(ranges.chunks(depth).chain([&ranges[..]]).flat_map(|batch| reader.pipeline(batch)))
        });
        assert_eq!(actual, expected, "after {change}, {depth} at a time");
    }
}

#[test]
fn odd_ranges_and_quiet_clients_are_answered_as_by_redis() {
    let twin = Twin::start();
    let ranges = ["5 4", "-5 -1", "0 -1", "65500 65600", "0 16384", "+1 2", "01 2", "0 9223372036854775807", "1 x"];
    for range in ranges.into_iter().chain(["9223372036854775807 9223372036854775807"]) {
        twin.agree(&format!("SET k $big; GETRANGE k {range}; SELECT 1; GETRANGE k {range}"));
    }
    let mut client = twin.stack.client();
    client.run("SET k $big");
    client.send_all(&commands("CLIENT REPLY SKIP; GETRANGE k 0 1"));
    assert!(client.is_silent_for(std::time::Duration::from_millis(100)));
    assert_eq!(client.call("GETRANGE k 2 3"), Reply::bulk(&big()[2..4]));
}

#[test]
fn one_range_is_enough_to_learn_of_a_value() {
    let stack = Stack::start();
    Morsel::start(&stack.redis).client().run("SET k $big");
    let mut client = stack.client();
    assert_eq!(client.call("GETRANGE k 7 9"), Reply::bulk(&big()[7..10]));
    let before = scripts_for_reads(&stack.redis);
    let expected = [0..100, 65_520..65_521, 199_990..200_000, 0..0].map(|range| Reply::bulk(&big()[range]));
    assert_eq!(client.pipeline(&commands(RANGES)), expected);
    assert_eq!(client.call("GETRANGE k 7 9"), Reply::bulk(&big()[7..10]));
    assert_eq!(scripts_for_reads(&stack.redis), before);
}

#[test]
fn a_lost_chunk_or_a_denied_key_gives_no_bytes() {
    let stack = Stack::with("", |morsel| morsel.tolerate("damaged"));
    let mut client = stack.client();
    client.run("SET k $big; ACL SETUSER app on nopass ~morsel:* +@all; AUTH app any");
    client.fails("GETRANGE k 0 9", "NOPERM");

    let mut client = stack.client();
    client.run("GET k");
    stack.direct().call(stack.redis.chunks().iter().fold(cmd!("DEL"), Command::with));
    client.fails("GETRANGE k 0 9", "damaged");
}
