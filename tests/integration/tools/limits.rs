//! The rules `max_elements` and `max_value_size`.

use super::watched::Watched;
use crate::support::{Client, Command, KIB, Protocol, Redis, Reply, Rng, cmd, commands, eventually, payload};

const RULES: &str = "rule = [
    { match = 'free:*' },
    { match = 'few:*', max_elements = 5 },
    { match = 'short:*', max_value_size = '100KiB' },
]";

/// Each key, the command that counts it, and one that reads it.
const KEYS: [(&str, &str, &str); 6] = [
    ("few:h", "HLEN", "HGETALL K"),
    ("few:s", "SCARD", "SORT K ALPHA"),
    ("few:z", "ZCARD", "ZRANGE K 0 -1 WITHSCORES"),
    ("few:l", "LLEN", "LRANGE K 0 -1"),
    ("few:x", "XLEN", "XRANGE K - +"),
    ("free:l", "LLEN", "LRANGE K 0 -1"),
];

/// `?` stands for a random digit, and `#` for a rising number.
const WRITES: &str = "HSET few:h ? 1 ? 2|HMSET few:h ? 1|HSETNX few:h ? 1|HINCRBY few:h ? 9007199254740993|HDEL few:h ? ?|\
    HINCRBYFLOAT few:h ? 0.5|SADD few:s ? ? ?|SREM few:s ? ?|SMOVE free:s few:s ?|SADD free:s ?|ZADD few:z 1.5 ? 2 ?|\
    ZADD few:z XX CH 3 ?|ZADD few:z NX INCR 0.1 ?|ZINCRBY few:z 1e17 ?|ZINCRBY few:z inf ?|GEOADD few:z NX 13.4 38.1 ?|\
    ZREM few:z ? ?|RPUSH few:l ? ?|LPUSHX few:l ?|LPOP few:l 2|RPUSH free:l ?|RPOPLPUSH free:l few:l|\
    LINSERT few:l BEFORE ? ?|LMOVE few:l few:l LEFT RIGHT|XADD few:x #-0 f v|XADD few:x MAXLEN 4 #-0 f v|\
    XADD few:x NOMKSTREAM MAXLEN = 9 #-0 f v|SADD few:h ?|HSET few:h odd|DEL few:l";

fn contents(client: &mut Client) -> Vec<Reply> {
    client.pipeline(&KEYS.map(|(key, _, read)| cmd!(read.replace(" K", &format!(" {key}")))))
}

#[test]
fn a_write_is_refused_exactly_when_redis_would_grow_past_the_limit() {
    let (redis, oracle) = (Redis::start(), Redis::start());
    let (watched, writes) = (Watched::start(&redis, |it| it.config(RULES)), WRITES.split('|').collect::<Vec<_>>());
    let (mut rng, mut refused) = (Rng(1), 0);
    for protocol in Protocol::BOTH {
        let (mut client, mut plain) = (watched.client().speaking(protocol), oracle.client().speaking(protocol));
        [&mut client, &mut plain].into_iter().for_each(|it| it.ok("FLUSHALL"));
        for step in 1..600 {
            let template = rng.pick(&writes).replace('#', &step.to_string());
            let text: String =
                template.chars().map(|c| if c == '?' { rng.pick(b"12345678") as char } else { c }).collect();
            // A rehearsal on copies in database 1 shows what Redis would do.
            let copy = KEYS.iter().map(|it| it.0).chain(["free:s"]).map(|key| cmd!("COPY", key, key, "DB 1"));
            plain.pipeline(&copy.chain([cmd!("SELECT 1"), cmd!(text)]).collect::<Vec<_>>());
            let sizes = plain.pipeline(&KEYS.map(|(key, count, _)| cmd!(count, key))[..5]);
            plain.run("FLUSHDB; SELECT 0");
            let reply = client.call(text.as_str());
            if sizes.iter().any(|size| size.int() > 5) {
                assert!(reply.is_error("max_elements = 5"), "{text} gave {reply:?}");
                refused += 1;
            } else {
                assert_eq!(reply, plain.call(text.as_str()), "{text}");
            }
            assert_eq!(contents(&mut client), contents(&mut plain), "after {text}");
        }
    }
    assert!(refused > 100);
    assert_eq!(watched.metric("refused_writes_total"), Some(refused.into()));
}

#[test]
fn a_collection_that_is_already_too_big_may_change_and_shrink() {
    let redis = Redis::start();
    redis.client().run("HSET few:h 1 a 2 a 3 a 4 a 5 a 6 a 7 a");
    (1..8).for_each(|id| redis.client().run(&format!("XADD few:x {id} f v")));
    let watched = Watched::start(&redis, |it| it.config(RULES));
    let mut client = watched.client();
    client.run("HSET few:h 1 b; HDEL few:h 7; XADD few:x MINID 2 8 f v; RPUSH free:l 1 2 3 4 5 6");
    client.fails("HSET few:h 1 c 7 c", "would make 7 elements");
    client.fails("XADD few:x MINID 2 9 f v", "max_elements");
    assert_eq!(client.call("HGET few:h 1"), Reply::bulk("b"));
    client.fails((0..9000).fold(cmd!("SADD few:s"), Command::with), "at most 7000 arguments");

    let replies = client.pipeline(&commands("MULTI; SADD few:s 1 2 3 4; SADD few:s 5 6; SADD few:s 5; EXEC"));
    assert!(matches!(replies[4].items(), [Reply::Int(4), Reply::Error(_), Reply::Int(1)]), "{replies:?}");
}

#[test]
fn no_way_of_writing_makes_a_value_past_the_limit() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |it| it.config(RULES));
    let (mut client, almost) = (watched.client(), payload(1, 100 * KIB - 1));
    client.ok(cmd!("SET short:k", almost));
    let refused = "SET short:k $big; SET short:k $huge; SETEX short:k 9 $big; GETSET short:k $big; APPEND short:k ab;
        MSET short:k $huge free:k $huge; MSET free:k $huge short:k $big; SETRANGE short:k 102399 ab;
        SETBIT short:k 819200 1; BITFIELD short:k GET u8 0 SET u8 #102400 1; HSET short:h f $big; RPUSH short:l a $huge";
    for command in commands(refused) {
        client.fails(&command, "max_value_size = 102400");
    }
    let replies = client.pipeline(&commands("MULTI; SET free:k 1; SET short:k $big; EXEC"));
    assert!(replies[3].is_error("EXECABORT"), "{replies:?}");
    assert_eq!((client.scan("").len(), client.call("GET short:k")), (1, Reply::bulk(&almost)));

    assert_eq!(client.call("APPEND short:k a"), Reply::Int(100 * KIB as i64));
    client.run("SETBIT short:k 819199 1; BITFIELD short:k SET u8 #102399 1; SET short:k small; SET free:k $huge");
}

/// Each makes `few:t` or `short:t` out of keys under no limit. `%` is `5` or `6`: the elements of the source.
const MAKERS: &str = "RENAME hash% few:t|RENAMENX set% few:t|COPY list% few:t|COPY stream% few:t DB 1 REPLACE|\
    COPY zset% few:t REPLACE|SUNIONSTORE few:t set% set5|SINTERSTORE few:t set% set6|SDIFFSTORE few:t set% none|\
    ZUNIONSTORE few:t 2 zset% set5|ZINTERSTORE few:t 2 zset% set6 WEIGHTS 2 3|ZDIFFSTORE few:t 1 zset%|\
    ZRANGESTORE few:t zset6 1 % BYSCORE|SORT set% DESC STORE few:t|SORT list% GET text5 STORE other STORE few:t|\
    SORT set% BY hash6->1 STORE few:t|GEOSEARCHSTORE few:t zset6 FROMMEMBER 1 BYRADIUS 9 km COUNT %|\
    GEORADIUSBYMEMBER zset% 1 9 km STOREDIST few:t|RENAME text% short:t|COPY text% short:t|BITOP OR short:t text5 text%";

#[test]
fn a_key_that_is_made_out_of_others_is_held_to_its_limits() {
    let sliced = RULES.replace("max_elements = 5", "max_elements = 5, slice = true, slice_above = 2");
    let sliced = sliced.replace("]", "{ match = '[hs][ae][st]*', slice = true, slice_above = 2 }]");
    for rules in [RULES, &sliced] {
        let (redis, oracle) = (Redis::start(), Redis::start());
        let watched = Watched::start(&redis, |it| it.config(rules));
        let (mut client, mut plain) = (watched.client(), oracle.client());
        let fill = |client: &mut Client| {
            client.run("DEL few:t short:t");
            for size in [5, 6] {
                client.run(&format!("DEL hash{size} set{size} zset{size} list{size} stream{size}"));
                client.ok(cmd!(format!("SET text{size}"), payload(1, 100 * KIB + size - 5)));
                let add = "HSET hash% # v; SADD set% #; ZADD zset% # #; RPUSH list% #; XADD stream% #-0 f v";
                (1..=size).for_each(|n| client.run(&add.replace('%', &size.to_string()).replace('#', &n.to_string())));
            }
        };
        if rules == sliced {
            eventually("a set is sliced", || {
                fill(&mut client);
                redis.client().call("TYPE set6") == Reply::status("hash")
            });
        }
        for maker in MAKERS.split('|') {
            [&mut client, &mut plain].into_iter().for_each(fill);
            client.fails(maker.replace('%', "6").as_str(), "the key's rule has max_");
            assert_eq!(client.call("EXISTS few:t short:t other"), Reply::Int(0), "{maker}");
            let after = format!("{}; TYPE few:t; GET short:t; SORT few:t ALPHA", maker.replace('%', "5"));
            assert_eq!(client.pipeline(&commands(&after)), plain.pipeline(&commands(&after)), "{maker}");
        }
        fill(&mut plain);
        for (source, target) in [("hash", "few:t"), ("text", "short:t")] {
            let [fitting, large] = [5, 6].map(|size| plain.call(cmd!(format!("DUMP {source}{size}"))));
            client.fails(cmd!("RESTORE", target, "0", large.bytes(), "REPLACE"), "the key's rule has max_");
            client.ok(cmd!("RESTORE", target, "0", fitting.bytes(), "REPLACE"));
        }
        // What Redis would decline or refuse stays as it is.
        for same in ["RENAMENX set6 few:t", "COPY set6 few:t", "RENAME none few:t", "SUNIONSTORE few:t list6"] {
            plain.run("HSET few:t a b");
            assert_eq!(client.call(same), plain.call(same), "{same}");
        }
        assert_eq!(redis.keys("morsel:{0000}t:*"), []);
    }
}

#[test]
fn a_key_that_is_already_too_big_may_be_renamed_and_made_smaller() {
    let redis = Redis::start();
    redis.client().run("SADD few:s 1 2 3 4 5 6 7; SADD free:s 1");
    let watched = Watched::start(&redis, |it| it.config(RULES));
    let mut client = watched.client();
    client.run("RENAME few:s few:t; SDIFFSTORE few:t few:t free:s");
    client.fails("SUNIONSTORE few:t few:t free:s", "would make 7 elements");
}

#[test]
fn a_user_who_may_not_run_scripts_cannot_get_round_a_limit() {
    let redis = Redis::start();
    redis.client().ok("ACL SETUSER app on >secret ~* +@all -@scripting");
    let watched = Watched::start(&redis, |it| it.config(RULES));
    let mut client = watched.client();
    client.run("AUTH app secret; SADD free:s 1 2 3 4 5 6");
    client.fails("SADD few:s 1 2 3 4 5 6", "+@scripting");
}
