//! Whole reads are of one moment, however long the client takes.

use super::*;

#[test]
fn a_slow_reader_gets_the_moment_at_which_it_asked() {
    let stack = sliced_stack("", 100);
    let mut writer = stack.client();
    let mut expected = fill_wide(&mut writer);
    let mut readers = vec![(begin_reading(&stack.morsel, "HGETALL sh"), expected.clone())];
    for round in 0..3 {
        readers.push((begin_reading(&stack.morsel, "HGETALL sh"), expected.clone()));
        let gone: Vec<_> = expected.keys().step_by(2).cloned().collect();
        writer.call(gone.iter().fold(cmd!("HDEL sh"), Command::with));
        expected.retain(|field, _| !gone.contains(field));
        for n in (0..2000).step_by(50) {
            let (field, value) = (format!("f{n}").into_bytes(), payload(n + round + 1, 70 * KIB));
            writer.call(cmd!("HSET sh", field, value));
            expected.insert(field, value);
        }
    }
    assert_eq!(writer.call("DBSIZE"), Reply::Int(1));
    writer.run("RENAME sh sh2; DEL sh2");
    outlast_grace();
    for (mut reader, expected) in readers {
        assert!(fields_of(&reader.read()) == expected);
    }
    stack.redis.wait_until_reclaimed();
}

#[test]
fn later_commands_of_a_pipeline_or_transaction_do_not_show() {
    let stack = sliced_stack("", 10);
    let mut client = stack.client();
    for later in ["HDEL sh f1; HSET sh f2 x", "DEL sh", "MOVE sh 1", "FLUSHALL", "SWAPDB 0 1", "RENAME sh plain"] {
        for case in [format!("HGETALL sh; {later}"), format!("MULTI; HGETALL sh; {later}; EXEC")] {
            client.run("FLUSHALL");
            fill(&mut client, "HSET sh", 0..500);
            let mut replies = client.pipeline(&commands(&case));
            let reply = if case.starts_with("MULTI") {
                replies.pop().expect("EXEC").items()[0].clone()
            } else {
                replies.remove(0)
            };
            assert_eq!(fields_of(&reply), filled(500), "{case}");
        }
    }
}

#[test]
fn a_reader_that_leaves_or_loses_its_snapshot_leaves_nothing_behind() {
    let redis = Redis::start();
    record_rule(&redis, 100);
    let morsel = Morsel::before(&redis).short_grace().tolerate("no longer there").start();
    let mut writer = morsel.client();
    fill_wide(&mut writer);
    let before: Vec<_> = redis.chunks();
    let leaver = begin_reading(&morsel, "HGETALL sh");
    writer.run("HSET sh f1 1");
    let mut loser = begin_reading(&morsel, "HVALS sh");
    drop(leaver);
    for key in redis.chunks().into_iter().filter(|key| !before.contains(key)) {
        redis.client().call(cmd!("DEL", key));
    }
    writer.run("HSET sh f2 2");
    assert!(loser.try_read().is_err(), "a reply without its snapshot must not be finished");
    assert_eq!(writer.call("HLEN sh"), Reply::Int(2000));
    writer.run("DEL sh");
    redis.wait_until_reclaimed();
}

#[test]
fn a_replica_and_a_read_only_script_can_read() {
    let stack = sliced_stack("", 10);
    fill(&mut stack.client(), "HSET sh", 0..500);
    let replica = stack.redis.replica();
    let morsel = Morsel::start(&replica);
    assert_eq!(fields_of(&morsel.client().call("HGETALL sh")), filled(500));
    assert_eq!(morsel.client().call("HGET sh f7"), Reply::bulk("7"));
    morsel.client().fails("HSET sh f7 8", "READONLY");
    if stack.redis.has_command("EVAL_RO") {
        let read = cmd!("EVAL_RO", b"return redis.call('HGETALL', KEYS[1])", "1 sh");
        assert_eq!(fields_of(&stack.client().call(read)), filled(500));
    }
}
