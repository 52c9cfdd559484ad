//! The command shapes of client libraries and frameworks, sent raw. The scripts imitate theirs.

use crate::support::*;

#[test]
fn opening_handshakes_get_native_answers() {
    let twin = Twin::start();
    for case in [
        // redis-py, ioredis, node-redis
        "client setinfo LIB-NAME redis-py; client setinfo LIB-VER 8.0.0; client setinfo nonsense x; ping",
        // go-redis, Lettuce
        "ACL SETUSER app on >pw ~* +@all; auth app pw; client setname web; select 3; client getname",
        // rueidis
        "CLIENT TRACKING ON OPTIN; CLUSTER SLOTS; CLIENT CACHING YES; MULTI; PTTL k; GET k; EXEC",
        // StackExchange.Redis
        "CLIENT SETNAME x; CONFIG GET timeout; CLUSTER NODES; ECHO tracer; SUBSCRIBE __Booksleeve_MasterChanged; PING",
    ] {
        twin.agree(case);
    }

    let hello = "hello 3 auth app pw setname web";
    let [expected, actual] = [twin.oracle.client(), twin.stack.client()].map(|mut client| client.call(hello));
    let without_id = |hello: &Reply| {
        hello.items().chunks(2).filter(|pair| pair[0].text() != "id").flatten().cloned().collect::<Vec<_>>()
    };
    assert_eq!(without_id(&actual), without_id(&expected));
}

#[test]
fn caches_get_native_answers_and_leave_no_big_string() {
    let twin = Twin::start();
    for case in [
        // Django
        "GET :1:k; SET :1:k $big NX EX 300; SET :1:k $other NX; EXPIRE :1:k 60; PERSIST :1:k; KEYS :1:*; GET :1:k",
        "MULTI; MSET a $big b $huge; EXPIRE a 60; EXPIRE b 60; EXEC; MGET a b c; FLUSHDB; GET a",
        // Flask-Caching, keyv, connect-redis
        "SETNX k $big; EXPIRE k 60; GET k; EXPIRE k 60; MULTI; SET a $other PX 60000; SET b $big; EXEC; MGET a b",
        // Spring cache, Rails, WordPress
        "SETEX k 60 $big; GETEX k PX 60000; MGET k j;
         EVAL `local page = redis.call('SCAN', 0, 'MATCH', '*', 'COUNT', 9999)
               for _, key in ipairs(page[2]) do redis.call('DEL', key) end return #page[2]` 0; GET k",
        // Laravel
        "MULTI; SETEX a 60 $big; SETEX b 60 $other; EXEC;
         EVAL `return redis.call('exists', KEYS[1]) < 1 and redis.call('setex', KEYS[1], ARGV[2], ARGV[1])`
         1 c $huge 60; EXISTS c; MGET a b c",
        // Redisson
        "SET k $big; GETSET k $other; APPEND k $big; STRLEN k; GETRANGE k 149990 150010; SET k $big;
         EVAL `if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('set', KEYS[1], ARGV[2]) return 1 end`
         1 k $big $other;
         EVAL `redis.call('copy', 'k', 'a') redis.call('rename', 'a', 'b')
               redis.call('restore', 'c', 0, redis.call('dump', 'b'))` 0; MGET k a b c",
        // Celery's results
        "MULTI; SETEX task 86400 $huge; PUBLISH task $huge; EXEC; GET task; SCRIPT EXISTS 0123",
    ] {
        twin.agree_in_chunks(case);
    }
}

#[test]
fn queues_and_sessions_get_native_answers() {
    let twin = Twin::start();
    let add_job = "local id = redis.call('INCR', KEYS[1]) redis.call('HMSET', ARGV[1] .. id, 'data', ARGV[2])
                   redis.call('ZADD', ARGV[1] .. 'marker', 0, id) return id";
    let sha = sha1_smol::Sha1::from(add_job).digest().to_string();
    for case in [
        // Celery
        "LPUSH celery $huge; BRPOP celery other 1",
        // RQ
        "WATCH job; MULTI; HSET job data $huge status queued; RPUSH queue job; XADD results 1-1 value $big; EXEC;
         BLMOVE queue busy LEFT RIGHT 1; HGET job data; XRANGE results - +",
        // BullMQ
        &format!(
            "SCRIPT LOAD `{add_job}`; MULTI; EVALSHA {sha} 1 bull:id bull: $huge; EXEC; BZPOPMIN bull:marker 1;
             HGET bull:1 data"
        ),
        // Spring Session
        "CONFIG SET notify-keyspace-events Egx; HMSET old attribute $big; PEXPIRE old 60000; APPEND expires:old ``;
         RENAME old new; PERSIST new; HGETALL new",
        // ASP.NET cache, Magento
        "EVALSHA 1617c9fb2bda7d790bb1aaa320c1099d81825e64 0;
         EVAL `redis.call('HSET', KEYS[1], 'data', ARGV[1]) redis.call('EXPIRE', KEYS[1], 60)` 1 k $big; HMGET k data;
         SADD a 1; SADD b 1 2; SUNION a none; SINTER a b; SDIFF b a",
        // Sidekiq, Laravel queues, Redisson's buckets
        "ZADD retry 1 $big; ZRANGEBYSCORE retry -inf 5; ZREM retry $big; LPUSH queue $big; LREM queue 1 $big;
         BITFIELD stats OVERFLOW SAT INCRBY u16 #3 1; SET k $big; SETRANGE k 100000 $other; GET k",
    ] {
        twin.agree(case);
    }
}
