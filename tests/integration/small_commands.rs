//! Small commands reach Redis as they were sent, with no script and no companion.

use crate::support::*;

const SMALL: &str = "SET small:a 1; GET small:a; SET small:b v EX 100 NX; INCR small:a; EXPIRE small:a 100;
    MSET small:c 1 small:d 2; MGET small:c small:d; HSET small:h f v; HGETALL small:h; LPUSH small:l x; SADD small:s x;
    ZADD small:z 1 x; XADD small:x * f v; EXISTS small:a; TTL small:a; DEL small:b";
const ROUNDS: usize = 30;

/// What Redis ran while a client pipelined `case` again and again, in MONITOR's words without the quotes.
fn upstream_of(case: &str) -> Vec<String> {
    let stack = Stack::with("", |morsel| morsel.flags("--chunk-size 64"));
    let (mut client, mut monitor) = (stack.client(), stack.direct());
    client.run(case);
    monitor.ok("MONITOR");
    for _ in 0..ROUNDS {
        client.pipeline(&commands(case));
    }
    client.run("ECHO end");
    stack.direct().run("ECHO end");
    let lines = std::iter::repeat_with(|| monitor.read().text().replace('"', ""));
    let command = |line: String| {
        let (source, command) = line.split_once("] ").expect("a source");
        if source.ends_with("lua") { format!("lua: {command}") } else { command.to_owned() }
    };
    lines.map(command).take_while(|line| line != "ECHO end").collect()
}

#[track_caller]
fn assert_sent_as_they_are(upstream: &[String]) {
    let sent = SMALL.split(';').map(|command| command.trim().replace("DEL", "UNLINK")).collect::<Vec<_>>();
    let seen: Vec<_> = upstream.iter().filter(|line| line.contains("small:")).collect();
    assert_eq!(seen.len(), ROUNDS * sent.len(), "{:#?}", &seen[..seen.len().min(40)]);
    for (seen, sent) in seen.into_iter().zip(sent.iter().cycle()) {
        assert_eq!(seen, sent);
    }
}

#[test]
fn small_commands_cost_no_script_and_no_extra_command() {
    for case in [SMALL.to_owned(), format!("MULTI; {SMALL}; EXEC")] {
        let upstream = upstream_of(&case);
        assert_sent_as_they_are(&upstream);
        // The polls for the janitor and for slicing rules, and the probe for the right to UNLINK go by the clock, not by the command.
        let is_expected = |line: &str| {
            ["INFO", "TIME", "ZRANGE", "SELECT", "UNLINK morsel:", "HGETALL morsel:"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let is_own = |line: &&String| !line.contains("small:") && !["MULTI", "EXEC"].contains(&line.as_str());
        let own: Vec<_> = upstream.iter().filter(is_own).collect();
        assert!(own.iter().all(|line| is_expected(line)) && own.len() < ROUNDS, "{own:#?}");
    }
}

#[test]
fn small_commands_stay_native_beside_large_ones() {
    let large = format!("SET large {}; GET large", "x".repeat(300));
    for case in [format!("{large}; {SMALL}; {large}"), format!("MULTI; {large}; {SMALL}; {large}; EXEC")] {
        assert_sent_as_they_are(&upstream_of(&case));
    }
}

#[test]
fn del_goes_up_as_unlink_and_errors_still_name_del() {
    let twin = Twin::start();
    twin.agree("SADD s 1 2 3; SET k $big; DEL s k none; del; MULTI; DEL; EXEC");
    let before = twin.stack.redis.calls("del");
    twin.stack.client().run("SADD s 1; DEL s");
    assert_eq!(twin.stack.redis.calls("del"), before);
    assert_eq!(twin.stack.direct().call("EXISTS s"), Reply::Int(0));
}
