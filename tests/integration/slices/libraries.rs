//! What session stores, caches and queues do with their hashes, under a slicing rule. The scripts imitate theirs.

use super::*;

/// Every case leaves a long field value behind, which must be in chunks.
fn agree(cases: &[&str]) {
    let twin = Twin { stack: sliced_stack("", 5000), oracle: Redis::start() };
    for case in cases {
        twin.agree(case);
        let (_, memory) = largest_key(&twin.stack.redis);
        assert!(twin.stack.redis.longest_string() > 0 && memory < 100 * KIB as i64, "{memory} bytes in a key: {case}");
        twin.stack.client().scan("").iter().for_each(|key| drop(twin.stack.client().call(cmd!("DEL", key))));
        twin.stack.redis.wait_until_reclaimed();
    }
}

#[test]
fn spring_session_renames_a_hash_with_long_attributes() {
    agree(&["HMSET spring:old creationTime 1 maxInactiveInterval 1800 attr:cart $huge attr:user $big;
         SADD spring:expirations:60 expires:old; PEXPIRE spring:expirations:60 2100000; APPEND spring:expires:old ``;
         PEXPIRE spring:expires:old 1800000; PEXPIRE spring:old 2100000; HMGET spring:old attr:cart attr:user;
         RENAME spring:old spring:new; RENAME spring:expires:old spring:expires:new; EXISTS spring:old;
         HMSET spring:new lastAccessedTime 2 attr:user $other attr:cart ``; PERSIST spring:new; TTL spring:new;
         SREM spring:expirations:60 expires:old; HDEL spring:new creationTime maxInactiveInterval lastAccessedTime;
         HGET spring:new attr:cart; HDEL spring:new attr:cart; HGETALL spring:new"]);
}

#[test]
fn an_expired_session_is_announced_and_its_chunks_are_freed() {
    let stack = sliced_stack("", 5000);
    let (mut client, mut listener) = (stack.client(), stack.client());
    client.run("CONFIG SET notify-keyspace-events Egx; HMSET spring:id creationTime 1 attr:cart $huge");
    let session = BTreeMap::from([(b"creationTime".to_vec(), b"1".to_vec()), (b"attr:cart".to_vec(), huge())]);
    assert!(is_sliced(&stack, "spring:id") && fields_of(&client.call("HGETALL spring:id")) == session);
    listener.run("SUBSCRIBE __keyevent@0__:expired");
    client.run("PEXPIRE spring:id 1");
    assert_eq!(listener.read().items()[2].text(), "spring:id");
    stack.redis.wait_until_reclaimed();
}

#[test]
fn asp_net_keeps_an_entry_in_a_field_directly_or_by_script() {
    let set = "redis.call('HSET', KEYS[1], 'absexp', ARGV[1], 'sldexp', ARGV[2], 'data', ARGV[4])
               if ARGV[3] ~= '-1' then redis.call('EXPIRE', KEYS[1], ARGV[3]) end return 1";
    agree(&[
        "HMSET site:k absexp -1 sldexp 600 data $big; EXPIRE site:k 60; HMGET site:k absexp sldexp data;
         HMSET site:k absexp -1 sldexp 600 data $huge; HMGET site:k absexp sldexp; HMGET site:k absexp sldexp data",
        &format!(
            "EVAL `{set}` 1 site:k -1 600 60 $huge; HMGET site:k absexp sldexp data; EXPIRE site:k 60; UNLINK site:k;
             HMGET site:k absexp sldexp data; EVAL `{set}` 1 site:k -1 -1 -1 $big; TTL site:k; HGET site:k data"
        ),
    ]);
}

#[test]
fn rq_saves_a_job_in_a_transaction_under_watch() {
    agree(&["WATCH srq:job; HGET srq:job status; MULTI; SADD srq:queues default; HSET srq:job status queued;
             HSET srq:job data $huge origin default meta $big; RPUSH srq:queue job; EXEC;
             BLMOVE srq:queue srq:busy LEFT RIGHT 1; HMGET srq:job data meta status; TYPE srq:job;
             MULTI; HSET srq:job status finished result $other; EXPIRE srq:job 500; HINCRBY srq:worker done 1;
             HINCRBYFLOAT srq:worker time 0.5; HDEL srq:job meta; EXEC; HMGET srq:job data meta result"]);
}

#[test]
fn bullmq_stores_arguments_in_hashes_whose_names_its_scripts_build() {
    let add = "local id = redis.call('INCR', KEYS[1]) redis.call('HMSET', ARGV[1] .. id, 'name', 'n', 'data', ARGV[2])
               redis.call('ZADD', ARGV[1] .. 'marker', 0, id) return id";
    let take = "local job, all = {}, redis.call('HGETALL', ARGV[1] .. ARGV[2])
                for at = 1, #all, 2 do job[all[at]] = all[at + 1] end
                return { redis.call('HINCRBY', ARGV[1] .. ARGV[2], 'ats', 1), #all, job.name, job.data }";
    let finish = "return redis.call('HSET', ARGV[1] .. ARGV[2], 'returnvalue', ARGV[3], 'finishedOn', 1)";
    let sha = sha1_smol::Sha1::from(add).digest().to_string();
    agree(&[&format!(
        "SCRIPT LOAD `{add}`; MULTI; EVALSHA {sha} 1 sbull:id sbull: $huge; EVALSHA {sha} 1 sbull:id sbull: $big; EXEC;
         BZPOPMIN sbull:marker 1; EVAL `{take}` 0 sbull: 1; EVAL `{finish}` 0 sbull: 1 $other;
         HMGET sbull:1 data returnvalue ats; EVAL `return redis.call('DEL', ARGV[1] .. 2)` 0 sbull:; HGETALL sbull:2"
    )]);
}
