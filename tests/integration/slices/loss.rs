//! Eviction, damage and a full Redis.

use super::*;

/// Each key of the one collection in turn: its header, its slices and the chunks of its value.
fn with_each_part_missing(policy: &str, check: impl Fn(&Stack, &mut Client)) {
    let stack = sliced_stack(&format!("--maxmemory-policy {policy}"), 40);
    let mut client = stack.client();
    for part in 0.. {
        client.run("FLUSHALL; HSET sh big $other");
        fill(&mut client, "HSET sh", 0..20);
        let mut chunks = stack.redis.chunks();
        // The ids are new each time, and the numbers of chunks are not.
        chunks.sort_by_key(|key| {
            (stack.direct().call(cmd!("STRLEN", key)), key.rsplit(|&byte| byte == b':').next().map(Vec::from))
        });
        let Some(key) = chunks.get(part) else { return assert!(part > 8) };
        stack.direct().call(cmd!("DEL", key));
        check(&stack, &mut client);
    }
}

#[test]
fn an_evicted_part_takes_the_whole_key_with_it() {
    with_each_part_missing("allkeys-lru", |_, client| {
        assert_eq!(client.call("HGETALL sh"), Reply::array([]));
        assert_eq!(client.pipeline(&commands("EXISTS sh; HSET sh f1 1; HLEN sh")), [0, 1, 1].map(Reply::Int));
    });
}

#[test]
fn a_field_is_never_absent_while_its_key_exists() {
    with_each_part_missing("allkeys-lru", |_, client| {
        for field in (0..20).map(|n| format!("f{n}")).chain(["big".to_owned()]) {
            let replies = client.pipeline(&[cmd!("HGET sh", field), cmd!("EXISTS sh")]);
            assert!(!replies[0].is_error("") && (!replies[0].is_nil() || replies[1] == Reply::Int(0)), "{replies:?}");
        }
    });
}

#[test]
fn where_nothing_is_evicted_a_missing_part_is_an_error() {
    with_each_part_missing("noeviction", |_, client| {
        client.fails("HGETALL sh", "damaged");
        assert_eq!(client.pipeline(&commands("EXISTS sh; DEL sh")), [1, 1].map(Reply::Int));
    });
}

#[test]
fn the_janitor_removes_what_eviction_has_broken() {
    let stack = sliced_stack("--maxmemory-policy allkeys-lru", 10);
    fill(&mut stack.client(), "SADD ss", 0..100);
    let slice = stack.redis.keys("morsel:*c:*:7").remove(0).1;
    stack.direct().call(cmd!("DEL", slice));
    stack.redis.wait_until_reclaimed();
    assert_eq!(stack.client().call("EXISTS ss"), Reply::Int(0));
}

#[test]
fn a_full_cache_gives_each_hash_whole_or_not_at_all() {
    for policy in ["allkeys-lru", "allkeys-random", "volatile-lru"] {
        let redis = Redis::with(&format!("--maxmemory 5mb --maxmemory-policy {policy}"));
        record_rule(&redis, 100);
        let morsel = Morsel::before(&redis).short_grace().config(&rule(100)).tolerate("no longer there").start();
        let fields = |number: u64| -> BTreeMap<_, _> {
            let size = |n| if n == 0 { 70 * KIB } else { 1000 };
            (0..60).map(|n| (format!("f{n}").into_bytes(), payload(100 * number + n, size(n)))).collect()
        };
        let (mut client, mut rng, mut outcomes) = (morsel.client(), Rng(1), [0; 2]);
        for number in 0..150 {
            let key = format!("s{number}");
            let write =
                fields(number).into_iter().fold(cmd!("HSET", key), |all, (field, value)| cmd!(all, field, value));
            let writes = [cmd!("MULTI"), write, cmd!("EXPIRE", key, 1000), cmd!("EXEC")];
            // Under volatile-lru, slices get their TTL when the janitor has looked.
            eventually("there is room", || matches!(client.pipeline(&writes)[3], Reply::Many(..)));
            let earlier = rng.range(0..number as usize + 1) as u64;
            match client.try_call(cmd!("HGETALL", format!("s{earlier}"))) {
                Ok(reply) if reply.items().is_empty() => outcomes[0] += 1,
                Ok(reply) => {
                    assert!(fields_of(&reply) == fields(earlier), "s{earlier} under {policy}");
                    outcomes[1] += 1;
                }
                Err(_) => client = morsel.client(),
            }
        }
        assert!(outcomes[0] > 0 && outcomes[1] > 0, "{outcomes:?} under {policy}");
    }
}

#[test]
fn slices_are_volatile_exactly_while_their_owner_is() {
    for policy in ["volatile-lru", "volatile-ttl"] {
        let stack = sliced_stack(&format!("--maxmemory-policy {policy}"), 10);
        let mut client = stack.client();
        let volatile = || {
            let ttls =
                stack.direct().pipeline(&stack.redis.chunks().iter().map(|key| cmd!("TTL", key)).collect::<Vec<_>>());
            (ttls.iter().any(|ttl| ttl.int() > 0), ttls.iter().all(|ttl| ttl.int() > 1000))
        };
        fill(&mut client, "HSET sh", 0..700);
        client.run("HSET sh big $big; EXPIRE sh 1000");
        eventually("every part has a TTL", || volatile().1);
        fill(&mut client, "HSET sh", 700..900);
        client.run("HSET sh other $other; HDEL sh f1 f2 f3 f4 f5 f6");
        assert!(volatile().1);
        client.run("PERSIST sh");
        assert!(!volatile().0);
    }
}

#[test]
fn a_full_redis_refuses_growth_and_allows_removal() {
    let stack = sliced_stack("", 10);
    let mut client = stack.client();
    fill(&mut client, "HSET sh", 0..200);
    fill(&mut client, "SADD ss", 0..200);
    client.run("HSET sh big $big");
    stack.direct().ok("CONFIG SET maxmemory 1");
    for refused in ["HSET sh f1 x", "HSET sh new x other y", "HINCRBY sh f1 1", "SADD ss new", "SUNIONSTORE st ss"] {
        client.fails(refused, "OOM");
    }
    client.run("SPOP ss; SREM ss f1 f2; HDEL sh big");
    client.call((50..200).fold(cmd!("HDEL sh"), |all, n| all.with(format!("f{n}"))));
    assert_eq!(fields_of(&client.call("HGETALL sh")), filled(50));
    client.run("RENAME sh sh2; DEL sh2 ss");
    stack.redis.wait_until_reclaimed();
}
