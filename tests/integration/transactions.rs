//! MULTI, EXEC and WATCH round chunked values.

use crate::support::*;

#[test]
fn transactions_with_large_values_give_native_answers() {
    let twin = Twin::start();
    for case in [
        "MULTI; SET a $huge; GET a; SET a $big GET; MSET b $other c small; GETDEL b; EXEC",
        "MULTI; SET a $huge; DISCARD",
        "MULTI; SET a $huge; NOSUCH; SET b $big; EXEC",
        "MULTI; SET a $huge; SET b; EXEC",
        "MULTI; SET a $big EX 0; INCR b; SET c $other; INCR c; EXEC",
        "MULTI; SELECT 1; SET a $huge; SELECT 0; SET b $big; EXEC; SELECT 1",
        "WATCH a; SET a $big; MULTI; SET b $huge; EXEC",
    ] {
        twin.agree(&format!("{case}; MGET a b c"));
    }
}

#[test]
fn a_flush_or_swap_keeps_its_place_among_large_reads_and_writes() {
    let twin = Twin::start();
    for barrier in ["FLUSHDB", "FLUSHALL", "SWAPDB 0 1", "MOVE a 1"] {
        let (before, after) = ("SET a $huge; SET b $big", "MGET a b c; SELECT 1; MGET a b c");
        twin.agree_in_chunks(&format!("{before}; MGET a b; {barrier}; SET c $huge; {after}"));
        twin.agree_in_chunks(&format!("{before}; MULTI; MGET a b; {barrier}; SET c $huge; GET c; EXEC; {after}"));
    }
}

#[test]
fn a_watch_breaks_exactly_when_it_would_on_redis() {
    let Twin { stack, oracle } = &Twin::start();
    let changes = "SET k $other; SET k small; APPEND k x; SETRANGE k 5 x; SETBIT k 5 1; DEL k; EXPIRE k 100;
                   RENAME k j; GET k; STRLEN k; GETRANGE k 0 9; DUMP k; COPY k j; SET k $other NX; PERSIST k;
                   BITFIELD_RO k GET u8 0; BITOP NOT j k; INCR k; SET j $other; SETBIT k 5 0; BITFIELD k INCRBY i64 3 0;
                   BITFIELD k OVERFLOW FAIL INCRBY u8 0 999; BITFIELD k INCRBY u8 1599999 0;
                   BITFIELD k INCRBY u8 0 1 INCRBY u8 0 -1";
    for change in commands(changes) {
        let [expected, actual] = [oracle.port(), stack.morsel.port()].map(|port| {
            let mut watcher = Client::connect(port);
            watcher.run("DEL j; SET k $big; WATCH k");
            Client::connect(port).call(&change);
            watcher.pipeline(&commands("MULTI; SET result $big; EXEC"))
        });
        assert_eq!(actual, expected, "after {change:?}");
    }
}

#[test]
fn a_thaw_does_not_cancel_the_clients_watch() {
    let stack = Stack::start();
    for in_place in ["SETRANGE k 5 x", "BITFIELD k INCRBY i64 0 1"] {
        let mut client = stack.client();
        client.run(&format!("SET k $big; WATCH guard; {in_place}"));
        stack.client().run("INCR guard");
        assert!(client.pipeline(&commands("MULTI; PING; EXEC"))[2].is_nil(), "after {in_place}");
    }
}

#[test]
fn the_janitor_does_not_break_a_watch() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.run("SET k $big; EXPIRE k 1000; WATCH k");
    outlast_grace();
    assert_eq!(client.pipeline(&commands("MULTI; GET k; EXEC"))[2], Reply::array([Reply::bulk(big())]));
}

#[test]
fn a_value_is_read_before_the_transaction_renames_and_flushes_it() {
    let twin = Twin::start();
    twin.agree("SET a $big; MULTI; GET a; RENAME a b; FLUSHDB; EXEC");
    twin.agree("SET a $big; MULTI; GET a; EVAL `redis.call('RENAME', 'a', ARGV[1])` 0 b; FLUSHDB; EXEC");
}
