use super::*;

const CODECS: [&str; 2] = ["lz4", "zstd"];

fn compressing(codec: &str, flags: &str) -> Stack {
    let (redis, rule) = (Redis::start(), rule(&format!("compress = '{codec}'")));
    record_rule(&redis);
    Stack { morsel: Morsel::before(&redis).short_grace().flags(flags).config(&rule).start(), redis }
}

#[test]
fn json_takes_at_most_a_quarter_of_its_native_memory_with_zstd() {
    let (stack, native) = (compressing("zstd", ""), Redis::start());
    let [with, without] = [(stack.client(), &stack.redis), (native.client(), &native)].map(|(mut client, redis)| {
        let before = redis.stat("used_memory");
        (0..100).for_each(|seed| client.ok(cmd!("SET", format!("z{seed}"), json(seed, 300 * KIB))));
        redis.stat("used_memory") - before
    });
    assert!(with * 4 <= without, "{with} bytes against {without}");
    assert_eq!(stack.client().call("GET z7"), Reply::bulk(json(7, 300 * KIB)));
}

#[test]
fn chunks_that_do_not_shrink_are_stored_as_they_are() {
    for codec in CODECS {
        let (stack, value) = (compressing(codec, ""), [payload(1, 2 * MIB), vec![0; 2 * MIB]].concat());
        stack.client().ok(cmd!("SET z", value));
        assert!((2 * MIB..2 * MIB + 100 * KIB).contains(&stored_bytes(&stack.redis)));
        assert_eq!(stack.client().call("GET z"), Reply::bulk(&value));
    }
}

/// The value is more than a script would expand by itself.
#[test]
fn a_morsel_without_the_rule_gives_native_answers() {
    let stack = compressing("lz4", "");
    let reader = Morsel::before(&stack.redis).short_grace().start();
    assert_native_answers(&stack.morsel, &reader, &json(1, 5 * MIB));
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_range_or_an_append_leaves_the_other_chunks_compressed() {
    let (stack, value) = (compressing("zstd", ""), json(1, 4 * MIB));
    let mut client = stack.client();
    client.ok(cmd!("SET z", value));
    let (stored, gets) = (stored_bytes(&stack.redis), stack.redis.calls("get"));
    assert_eq!(client.call("GETRANGE z 100000 100009"), Reply::bulk(&value[100_000..100_010]));
    assert_eq!((stored_bytes(&stack.redis), stack.redis.calls("get")), (stored, gets + 1));
    client.run("APPEND z x; GETBIT z 0");
    assert!(stored_bytes(&stack.redis) < stored + 128 * KIB);
    assert_eq!(client.call("GET z"), Reply::bulk([&value[..], b"x"].concat()));
}

#[test]
fn a_transaction_changes_a_large_value_that_it_has_just_written() {
    let (stack, mut value) = (compressing("lz4", ""), json(1, 5 * MIB));
    let replies = stack.client().pipeline(&[cmd!("MULTI"), cmd!("SET z", value), cmd!("SETRANGE z 9 !"), cmd!("EXEC")]);
    assert_eq!(replies[3], Reply::array([Reply::ok(), Reply::Int(value.len() as i64)]));
    value[9] = b'!';
    assert_eq!(stack.client().call("GET z"), Reply::bulk(&value));
}

#[test]
fn a_transaction_reads_a_value_before_it_flushes() {
    let (stack, value) = (compressing("zstd", ""), json(1, 200 * KIB));
    stack.client().ok(cmd!("SET z", value));
    let replies = stack.client().pipeline(&commands("MULTI; GET z; FLUSHALL; EXEC"));
    assert_eq!(replies[3], Reply::array([Reply::bulk(&value), Reply::ok()]));
}

/// Redis's Lua has no codecs, so these are morsel's own. The shapes reach each kind of block, table and literals.
#[test]
fn a_script_expands_a_value_whose_name_it_builds() {
    let read = cmd!("EVAL", b"return redis.call('GET', 'z' .. ARGV[1])", "0 1");
    for (codec, flags) in
        [("lz4", ""), ("zstd", "--chunk-size 200"), ("zstd", "--chunk-size 3KiB"), ("zstd", "--chunk-size 300KiB")]
    {
        let stack = compressing(codec, flags);
        let (mut client, length) =
            (stack.client(), if flags.ends_with("200") || flags.ends_with(" 3KiB") { 20 * KIB } else { 330 * KIB });
        let mut rng = Rng(7);
        let runs = (0..length / 50).flat_map(|_| vec![rng.word() as u8; rng.range(1..400)]).take(length).collect();
        let masked = |mask: u8| Vec::from_iter(payload(2, length).iter().map(|byte| byte & mask));
        let skewed =
            Vec::from_iter(payload(3, 2 * length).chunks(2).map(|pair| pair[0] & pair[1] & (pair[0] >> 1 | 0x81)));
        let repeated = payload(4, 70).repeat(length / 70);
        let far = [payload(5, length / 3), vec![0; length / 3], payload(5, length / 3)].concat();
        for value in [json(1, length), vec![7; length], runs, masked(3), masked(0x3f), skewed, repeated, far] {
            client.ok(cmd!("SET z1", value));
            let is_compressed = client.call("MEMORY USAGE z1").int() < value.len() as i64;
            assert!(is_compressed || !flags.ends_with("300KiB"));
            let stored = stack.redis.calls("set");
            assert_eq!(client.call(&read), Reply::bulk(&value), "{codec} {flags}");
            assert_eq!(stack.redis.calls("set"), stored, "the proxy has rewritten it");
        }
    }
}

#[test]
fn a_script_that_would_expand_too_much_succeeds_when_it_is_sent_again() {
    let (stack, value) = (compressing("lz4", ""), vec![b'x'; 5 * MIB]);
    let (mut client, read) = (stack.client(), cmd!("EVAL", b"return #redis.call('GET', 'z' .. ARGV[1])", "0 1"));
    client.ok(cmd!("SET z1", value));
    client.fails(&read, "TRYAGAIN morsel: this command met a compressed or spread value");
    assert_eq!(client.call(&read), Reply::Int(5 * MIB as i64));
}

#[test]
fn a_chunk_that_expands_past_its_place_is_an_error() {
    for codec in CODECS {
        let stack = compressing(codec, "--chunk-size 1KiB");
        let bomb = compressing(codec, "");
        bomb.client().ok(cmd!("SET z", vec![0; 200 * KIB]));
        let first_chunk = |redis: &Redis| redis.chunks().into_iter().find(|key| key.ends_with(b":0")).unwrap();
        let packed = bomb.direct().call(cmd!("GET", first_chunk(&bomb.redis)));
        stack.client().ok(cmd!("SET z1", json(1, 4 * KIB)));
        stack.direct().ok(cmd!("SET", first_chunk(&stack.redis), packed.bytes()));
        stack.client().fails("GET z1", "damaged");
        stack.client().fails(cmd!("EVAL", b"return redis.call('GET', 'z' .. 1)", 0), "damaged");
    }
}

#[test]
fn nothing_is_sealed_before_every_morsel_has_had_the_time_to_adopt_the_rule() {
    let mut stack = Stack::with("", |morsel| morsel.config(""));
    stack.morsel.reload(&rule("compress = 'lz4'"));
    let is_compressed = || {
        stack.client().ok(cmd!("SET z", vec![0; 200 * KIB]));
        stack.client().call("MEMORY USAGE z").int() < 100_000
    };
    assert!(!is_compressed());
    eventually("the rule is in force", is_compressed);
}
