//! The wire: inline commands, malformed requests, long pipelines, and replies that strain a parser.

use std::io::Read;

use crate::support::*;

#[test]
fn inline_and_malformed_requests_get_native_replies_until_the_close() {
    let Twin { stack, oracle } = &Twin::start();
    for request in [
        "PING\r\nSET k \"a b\\x00\\n\"\nGET k\r\n\r\n  ECHO   'it\\'s'\r\nQUIT\r\n",
        "*0\r\n*-1\r\n*1\r\n$4\r\nping\r\n*2\r\n$3\r\nGET\r\n$0\r\n\r\nQUIT\r\n",
        "NOSUCH a b\r\nGET\r\nSELECT 99\r\nSELECT x\r\nHELLO 4\r\nAUTH x\r\nQUIT\r\nPING\r\n",
        "PING\r\nSET k \"unbalanced\r\n",
        "PING\r\n*x\r\n",
        "PING\r\n*1\r\n+PING\r\n",
        "PING\r\n*1\r\n$-5\r\n",
        "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870913\r\n",
    ] {
        let [expected, actual] = [oracle.client(), stack.client()].map(|mut client| {
            client.write(request.as_bytes());
            let mut replies = String::new();
            client.stream().read_to_string(&mut replies).expect("replies, then a close");
            replies
        });
        assert_eq!(actual, expected, "for {request:?}");
    }
}

#[test]
fn an_inline_value_is_chunked_too() {
    let stack = Stack::with("", |morsel| morsel.flags("--chunk-size 64"));
    let (mut client, value) = (stack.client(), "v".repeat(500));
    client.write(format!("SET k {value}\r\nGET k\r\n").as_bytes());
    assert_eq!(client.read_many(2), [Reply::ok(), Reply::bulk(value)]);
    assert!(stack.redis.is_chunked("k"));
}

#[test]
fn a_connection_changes_protocol_and_database_in_mid_pipeline() {
    let stack = Stack::start();
    let case = "SET k $big; HELLO 3; GET k; SELECT 1; GET k; SET k $other; HELLO 2; MGET k none; SELECT 0; GET k";
    let replies = stack.client().pipeline(&commands(case));
    assert_eq!(replies[2], Reply::bulk(big()));
    assert_eq!(replies[4], Reply::Nil('_'));
    assert_eq!(replies[7], Reply::array([Reply::bulk(other()), Reply::Nil('$')]));
    assert_eq!(replies[9], Reply::bulk(big()));
}

#[test]
fn a_pipeline_of_50_mb_each_way_may_be_written_before_any_reply_is_read() {
    let stack = Stack::start();
    for len in [5_000, 500_000] {
        let values: Vec<_> = (0..50_000_000 / len).map(|n| payload(n as u64, len)).collect();
        let pair = |(n, value)| [cmd!("SET", n, value), cmd!("GET", n)];
        let replies = stack.client().pipeline(&values.iter().enumerate().flat_map(pair).collect::<Vec<_>>());
        for (value, replies) in values.iter().zip(replies.chunks(2)) {
            assert_eq!(replies, [Reply::ok(), Reply::bulk(value)]);
        }
    }
}

#[test]
fn commands_written_just_before_a_half_close_still_run() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.send_all(&commands("SET k $big; SET done 1"));
    client.stream().get_ref().shutdown(std::net::Shutdown::Write).expect("close the sending half");
    eventually("the last command has run", || stack.direct().call("GET done") == Reply::bulk("1"));
    assert_eq!(stack.client().call("GET k"), Reply::bulk(big()));
}

#[test]
fn wide_deep_and_unusual_replies_pass_unchanged() {
    let twin = Twin::start();
    twin.agree("EVAL `local t = {} for i = 1, 200000 do t[i] = i end return t` 0");
    twin.agree("EVAL `local t = {} for i = 1, 300 do t = {t} end return t` 0");
    twin.agree("ZADD z 1.5 a inf b; ZRANGE z 0 -1 WITHSCORES; SADD s 1; SMEMBERS s; HSET h f $huge; HGETALL h");
    twin.agree("EVAL `redis.setresp(3) return {true, false, {double = 0.1}, {map = {a = 1}}}` 0; COMMAND INFO get");

    let mut client = twin.stack.client().speaking(Protocol::Resp3);
    assert_eq!(client.call("COMMAND").items().len() as i64, client.call("COMMAND COUNT").int());
}
