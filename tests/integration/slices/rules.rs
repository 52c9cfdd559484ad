//! Which keys are sliced, by whom, and what the others cost.

use super::*;

#[test]
fn a_running_morsel_adopts_a_rule_before_any_key_is_sliced() {
    let redis = Redis::start();
    let unaware = Morsel::before(&redis).flags("--mode read").start();
    let mut client = unaware.client();
    let slicer = Morsel::before(&redis).config(&rule(10)).start();
    fill(&mut slicer.client(), "HSET sh", 0..100);
    assert_eq!(redis.client().call("TYPE sh"), Reply::status("set"));
    let replies = client.pipeline(&commands("MULTI; HSET sh f100 100; HLEN sh; TYPE sh; EXEC"));
    assert_eq!(replies[4], Reply::array([Reply::Int(1), Reply::Int(101), Reply::status("hash")]));

    // It reads and writes what is sliced, and slices nothing itself.
    fill(&mut client, "HSET sother", 0..100);
    assert_eq!(redis.client().call("HLEN sother"), Reply::Int(100));

    redis.client().run("DEL morsel:{0000}s:rules");
    eventually("the rule is recorded again", || !redis.keys("morsel:*rules").is_empty());
    drop(slicer);
    assert_eq!(fields_of(&Morsel::start(&redis).client().call("HGETALL sh")), filled(101));
}

#[test]
fn a_client_that_goes_round_morsel_is_refused() {
    let stack = sliced_stack("", 10);
    fill(&mut stack.client(), "HSET sh", 0..100);
    fill(&mut stack.client(), "SADD ss", 0..100);
    for command in ["HGET sh f1", "HSET sh f1 2", "HGETALL sh", "SADD ss 1", "SMEMBERS ss", "GET sh"] {
        stack.direct().fails(command, "WRONGTYPE");
    }
}

#[test]
fn a_key_that_is_renamed_out_of_the_rule_becomes_plain() {
    let stack = sliced_stack("", 10);
    let mut client = stack.client();
    fill(&mut client, "HSET sh", 0..1000);
    client.run("EXPIRE sh 1000; RENAME sh plain");
    assert_eq!(fields_of(&stack.direct().call("HGETALL plain")), filled(1000));
    assert!(client.call("TTL plain").int() > 0);
    stack.redis.wait_until_reclaimed();
}

#[test]
fn keys_under_no_rule_cost_no_script() {
    let stack = sliced_stack("", 10);
    let scripts =
        || ["eval", "evalsha", "eval_ro", "evalsha_ro"].map(|name| stack.redis.calls(name)).iter().sum::<usize>();
    let (mut client, before) = (stack.client(), scripts());
    for _ in 0..100 {
        fill(&mut client, "HSET h", 0..20);
        client.run("HGETALL h; SADD t 1; SUNIONSTORE u t; TYPE h; SET s 1; GET s; MULTI; HDEL h f1; EXEC; DEL s");
    }
    // The janitor's own go by the clock.
    assert!(scripts() - before < 50);
    let types = stack.redis.calls("type");
    client.run("EVAL `redis.call('HSET', 'h', 'f', 's'); return redis.call('SMEMBERS', 't')` 0");
    assert_eq!(stack.redis.calls("type"), types);
}

#[test]
fn a_user_has_its_own_rights_on_a_sliced_key() {
    let stack = sliced_stack("", 10);
    fill(&mut stack.client(), "HSET sh", 0..100);
    fill(&mut stack.client(), "SADD ss", 0..100);
    stack.client().run("HSET small f v");
    let as_user = |rules: &str| {
        let name = format!("u{}", rules.len());
        stack.direct().ok(cmd!("ACL SETUSER", name, "reset on >pw", rules));
        let mut client = stack.client();
        client.ok(cmd!("AUTH", name, "pw"));
        client
    };
    let denied = "HVALS sh; HMSET sh f1 2; SISMEMBER ss f1; SPOP ss; SMEMBERS ss; SINTER ss; SMOVE ss st f1";
    let mut client = as_user("~* +@all -hvals -hmset -sismember -spop -smembers -sinter -smove");
    for command in commands(denied) {
        client.fails(command, "NOPERM");
    }
    as_user("~other ~morsel:* +@all").fails("HGET sh f1", "NOPERM");

    if stack.redis.has_command("EVAL_RO") {
        let mut client = as_user("%R~s* ~morsel:* +@all");
        assert_eq!(fields_of(&client.call("HGETALL sh")), filled(100));
        for command in commands("HSET sh f1 2; HDEL sh f1; SPOP ss; SMOVE ss other f1; RENAME sh other") {
            client.fails(command, "NOPERM");
        }
    }

    let mut client = as_user("~s* +@all");
    assert_eq!(client.call("HGET small f"), Reply::bulk("v"));
    client.fails("HGET sh f1", "~morsel:*");
    client.fails("RENAME sh sh2", "~morsel:*");
    assert_eq!(fields_of(&stack.client().call("HGETALL sh")), filled(100));
    assert_eq!(stack.client().call("SCARD ss"), Reply::Int(100));
}

#[test]
fn a_user_who_lacks_any_one_command_leaves_no_change_half_done() {
    let stack = sliced_stack("", 2);
    let (mut admin, long) = (stack.client(), "x".repeat(100));
    let changes = commands(&format!(
        "HDEL sh f0; SREM ss f0; HSET sh f1 {long}; SADD ss new; HSET sh a 1 b 2 c 3 d 4 e $other; HDEL sh big;
         HDEL sh f2 f3 f4 f5 f6 f7 f8 f9 f10 f11; HINCRBYFLOAT sh new 1.5; SMOVE ss st f11; SPOP ss 5; HSET sh h $huge"
    ));
    let attempt = |admin: &mut Client, client: &mut Client| {
        admin.run("DEL sh ss st; HSET sh big $big; SADD st 1 2 3");
        fill(admin, "HSET sh", 0..12);
        fill(admin, "SADD ss", 0..12);
        // Each key agrees with its count, and a change that failed has left no trace.
        let look = |admin: &mut Client| {
            let replies =
                admin.pipeline(&commands("HGETALL sh; HLEN sh; SMEMBERS ss; SCARD ss; SMEMBERS st; SCARD st"));
            let mut sizes = replies.chunks(2).zip([2, 1, 1]);
            assert!(sizes.all(|(it, width)| it[0].items().len() as i64 == width * it[1].int()), "{replies:?}");
            (fields_of(&replies[0]), replies[3].int(), replies[5].int())
        };
        let mut before = look(admin);
        for change in &changes {
            let (reply, after) = (client.call(change), look(admin));
            assert!(!reply.is_error("") || after == before, "{change:?} was answered with {reply:?}");
            before = after;
        }
    };
    attempt(&mut admin, &mut stack.client());
    let stats = stack.direct().call("INFO commandstats").text();
    let used = stats.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split([':', '|']).next());
    for name in used.filter(|name| !["auth", "hello", "ping", "reset"].contains(name)) {
        println!("without {name}");
        stack.direct().ok(cmd!("ACL SETUSER", name, "on >pw ~* +@all", format!("-{name}")));
        let mut client = stack.client();
        client.ok(cmd!("AUTH", name, "pw"));
        attempt(&mut admin, &mut client);
    }
}

#[test]
fn max_elements_counts_the_members_of_a_sliced_key() {
    let redis = Redis::start();
    record_rule(&redis, 10);
    let morsel = Morsel::before(&redis).config(&(rule(10) + "max_elements = 100")).start();
    let mut client = morsel.client();
    fill(&mut client, "HSET sh", 0..100);
    fill(&mut client, "SADD ss", 0..100);
    client.run("HSET sh f1 2; HINCRBY sh f1 1; SADD ss f1; SADD st new; HSET sh f2 $huge");
    for command in commands("HSET sh new 1; HINCRBY sh new 1; HSET sh new $huge; SADD ss new; SMOVE st ss new") {
        client.fails(command, "max_elements = 100");
    }
    client.fails("SADD sh new", "WRONGTYPE");
    client.run("SADD many new; SUNIONSTORE many ss many");
    let payload = client.call("DUMP many");
    client.fails(cmd!("RESTORE su 0", payload.bytes()), "max_elements = 100");
    let making = "SUNIONSTORE su ss st; ZUNIONSTORE su 2 ss st; SORT many ALPHA STORE su; COPY many su; RENAME many su";
    commands(making).into_iter().for_each(|command| client.fails(command, "max_elements = 100"));
    assert_eq!(client.pipeline(&commands("HLEN sh; SCARD ss")), [100, 100].map(Reply::Int));
}

#[test]
fn within_max_elements_every_command_that_it_limits_runs() {
    let redis = Redis::start();
    record_rule(&redis, 2);
    let morsel = Morsel::before(&redis).config(&(rule(2) + "max_elements = 100")).start();
    let twin = Twin { stack: Stack { morsel, redis }, oracle: Redis::start() };
    twin.agree(
        "HSET sh a 1 b 2 c 3; HMSET sh d 4; HSETNX sh e $huge; HSETEX sh FIELDS 1 f 6; HINCRBY sh a 1;
         HINCRBYFLOAT sh b 0.5; SADD ss 1 2 3 4; SMOVE ss st 1; SUNIONSTORE su ss st; SINTERSTORE su su ss;
         SDIFFSTORE su su st; ZUNIONSTORE sz 1 ss; ZINTERSTORE sz 2 sz su; ZDIFFSTORE sz 2 sz st; SORT ss STORE sl;
         COPY sh sh2; SADD plain 1 2 3; RENAME plain sp; SADD plain 4; RENAMENX plain sq; RESTORE sr 0 junk;
         RESTORE-ASKING sr 0 junk; HMGET sh2 a b c d e f; SORT su; SORT sp; SCARD sq; LRANGE sl 0 -1; ZCARD sz",
    );
}

#[test]
fn a_hash_with_field_ttls_is_plain() {
    let stack = sliced_stack("", 10);
    let mut client = stack.client();
    if !stack.redis.has_command("HEXPIRE") {
        return client.fails("HEXPIRE sh 1000 FIELDS 1 f1", "unknown command");
    }
    fill(&mut client, "HSET sh", 0..100);
    client.run("HEXPIRE sh 1000 FIELDS 1 f1");
    fill(&mut client, "HSET sh", 100..2000);
    assert!(stack.direct().call("HTTL sh FIELDS 1 f1").items()[0].int() > 0);
    fill(&mut client, "HSET slarge", 0..20_001);
    client.fails("HEXPIRE slarge 1000 FIELDS 1 f1", "cannot have a TTL");
}
