//! A client has the rights that Redis gives it, and never morsel's.

use crate::support::*;

#[test]
fn a_client_does_not_inherit_the_upstream_password() {
    let stack = Stack::with("--requirepass secret", |morsel| morsel);
    stack.client().run("AUTH secret; SET k $big");
    let (mut client, mut direct) = (stack.client(), Client::connect(stack.redis.port()));
    let case = "GET k; STRLEN k; DBSIZE; PING; SELECT 1; MULTI; HELLO 3; CLIENT SETNAME x; SCRIPT LOAD `return 1`;
                AUTH wrong; AUTH nobody secret; HELLO 3 AUTH default wrong; GET k; AUTH secret; AUTH wrong; EXISTS k;
                RESET; GET k";
    for command in commands(case) {
        assert_eq!(client.call(&command), direct.call(&command), "{command:?}");
    }
    assert_eq!(client.pipeline(&commands("HELLO 3 AUTH default secret; GET k"))[1], Reply::bulk(big()));
}

#[test]
fn no_chunk_is_staged_for_a_client_that_is_not_admitted() {
    let stack = Stack::with("--requirepass secret", |morsel| morsel.set("storage.grace", "10m"));
    let mut client = stack.client();
    // Redis itself closes on a large request before AUTH, so the write may fail.
    let sent = client.try_write(&cmd!("SET k", huge()).encode());
    let outcome = sent.and_then(|()| client.try_read());
    assert!(outcome.as_ref().map_or(true, |reply| reply.is_error("")), "{outcome:?}");
    assert_eq!(stack.redis.keys("*"), []);
}

#[test]
fn redis_admits_each_new_client_itself() {
    let redis = Redis::start();
    let mut admin = redis.client();
    admin.run("ACL SETUSER proxy on >own ~* &* +@all; ACL SETUSER app on >first ~* +@all");
    let morsel = Morsel::to(&format!("redis://proxy:own@127.0.0.1:{}", redis.port())).start();
    let (mut anonymous, mut named) = (morsel.client(), morsel.client());
    anonymous.run("SET k $big");
    named.run("AUTH app first; GET k");

    admin.run("CONFIG SET requirepass secret; ACL SETUSER app resetpass >second");
    morsel.client().fails("GET k", "NOAUTH");
    morsel.client().fails("AUTH app first", "WRONGPASS");
    morsel.client().run("AUTH app second; GET k");
    assert_eq!(named.call("GET k"), Reply::bulk(big()));

    admin.run("ACL SETUSER app off");
    morsel.client().fails("AUTH app second", "WRONGPASS");
}

#[test]
fn a_narrow_user_is_refused_as_on_redis() {
    let twin = Twin { stack: Stack::with("", |morsel| morsel.tolerate("NOPERM")), oracle: Redis::start() };
    for (rules, case) in [
        ("~app:* ~morsel:* +@all", "SET app:k $huge; APPEND app:k x; RENAME app:k app:j; GET app:j; ACL WHOAMI"),
        ("~app:* ~morsel:* +@all", "GET secret; STRLEN secret; SET secret $other; COPY secret app:k; GETDEL secret"),
        ("~app:* ~morsel:* +@all", "MULTI; SET app:k $big; SET secret $other; EXEC; EXISTS app:k"),
        ("~app:* ~morsel:* +@all", "MULTI; SET app:k 1; GET secret; EXEC; EXISTS app:k"),
        ("~* +@all -set -strlen", "SET secret $other; STRLEN secret; GET secret"),
        ("~* +@all -get", "GET secret; MULTI; GET secret; EXEC"),
        ("~* +@all -unlink", "SET k v; DEL k; MULTI; DEL secret; EXEC"),
        ("~* +@all -del", "DEL secret; EXISTS secret"),
        (
            "~app:* +@all -@scripting",
            "SET app:k v; GET app:k; STRLEN app:k; APPEND app:k w; RENAME app:k app:j; DEL app:j",
        ),
    ] {
        twin.agree(&format!("SET secret $big; ACL SETUSER app reset on >pw {rules}; AUTH app pw; {case}"));
    }
}

#[test]
fn a_user_who_lacks_what_chunks_need_is_told_the_missing_rule() {
    let stack = Stack::with("", |morsel| morsel.tolerate("NOPERM"));
    for (rules, missing) in [("~app:* +@all", "~morsel:"), ("~app:* ~morsel:* +@all -@scripting", "+@scripting")] {
        let mut client = stack.client();
        client.run(&format!("SET app:k old; ACL SETUSER app reset on >pw {rules}; AUTH app pw"));
        client.fails(cmd!("SET app:k", big()), missing);
        assert_eq!(client.call("GET app:k"), Reply::bulk("old"));
    }

    let mut client = stack.client();
    client.run("SET app:k $big; ACL SETUSER reader on >pw ~app:* +@all; AUTH reader pw");
    client.fails("GET app:k", "~morsel:");
}

#[test]
fn a_tenant_needs_only_its_own_pattern_when_the_prefix_lies_inside_it() {
    let redis = Redis::start();
    redis.client().run("ACL SETUSER tenant on >pw ~tenant:* +@all");
    let url = format!("redis://tenant:pw@127.0.0.1:{}", redis.port());
    let morsel = Morsel::to(&url).set("storage.prefix", "tenant:morsel:").short_grace().start();
    let mut client = morsel.client();
    client.run("AUTH tenant pw; SET tenant:k $huge");
    assert!(redis.is_chunked("tenant:k"));
    assert_eq!(client.call("GETDEL tenant:k"), Reply::bulk(huge()));
    eventually("the janitor has run", || redis.keys("*").is_empty());
}

#[test]
fn a_morsel_that_cannot_run_the_janitor_does_not_chunk_and_says_why() {
    let redis = Redis::start();
    redis.client().run("ACL SETUSER weak on >pw ~* +@all -@scripting");
    let morsel = Morsel::to(&format!("redis://weak:pw@127.0.0.1:{}", redis.port())).tolerate("NOPERM").start();
    morsel.client().run("SET k $big");
    assert_eq!(redis.client().call("GET k"), Reply::bulk(big()));
    assert!(morsel.log().contains("NOPERM"), "{}", morsel.log());
}

#[test]
fn a_client_whose_user_is_deleted_is_disconnected_even_if_the_name_comes_back() {
    let stack = Stack::with("", |morsel| morsel.tolerate("WRONGPASS"));
    for (state, probe) in [("PING", "GET small"), ("GET k", "GET k"), ("WATCH k", "GET k"), ("PING", "SET k $huge")] {
        stack.client().run("MSET k $big small v; ACL SETUSER app reset on >pw ~* &* +@all");
        let mut client = stack.client();
        client.run(&format!("AUTH app pw; {state}"));
        stack.direct().run("ACL DELUSER app; ACL SETUSER app on >another ~* &* +@all");
        // One request may cross the close on its way, and get an error.
        let outcome = client.try_call(&commands(probe)[0]);
        assert!(outcome.as_ref().map_or(true, |reply| reply.is_error("")), "{probe} after {state}: {outcome:?}");
        assert!(client.try_call("PING").map_or(true, |reply| reply.is_error("") && client.is_closed()));
        stack.client().fails("AUTH app pw", "WRONGPASS");
        assert_eq!(stack.client().call("GET k"), Reply::bulk(big()));
    }
}

#[test]
fn rights_that_are_taken_away_end_at_once() {
    let stack = Stack::start();
    stack.client().run("MSET k $big small v; ACL SETUSER app on >pw ~* +@all");
    let mut clients = [stack.client(), Client::connect(stack.redis.port())];
    clients.iter_mut().for_each(|client| client.run("AUTH app pw; GET k; STRLEN k; DEL none"));
    // morsel finds out every few seconds whether DEL may go up as UNLINK.
    stack.direct().ok("ACL SETUSER app -unlink");
    eventually("DEL is sent as it is", || clients[0].call("DEL none") == Reply::Int(0));
    for narrowing in ["-strlen", "resetkeys ~morsel:* ~none", "-@all"] {
        stack.direct().ok(cmd!("ACL SETUSER app", narrowing));
        for command in commands("DEL none; GET k; STRLEN k; GET small") {
            let [actual, native] = clients.each_mut().map(|client| client.call(&command));
            assert_eq!(
                actual.is_error("NOPERM"),
                native.is_error("NOPERM"),
                "{command:?} after {narrowing}: {actual:?}"
            );
        }
    }
}

/// Redis lets a connection outlive its password. morsel cannot open another with it, and then says so by closing.
#[test]
fn a_client_that_outlives_its_password_is_served_or_disconnected() {
    let stack = Stack::with("", |morsel| morsel.tolerate("WRONGPASS"));
    stack.client().run("MSET k $huge small v; RPUSH queue job");
    for (user, probe) in
        ["GET k", "SET j $big", "SET j $huge", "BLPOP queue 0", "WATCH k", "SELECT 1"].iter().enumerate()
    {
        let mut client = stack.client();
        client.run(&format!("ACL SETUSER {user} on >first ~* +@all; AUTH {user} first; GET small"));
        stack.direct().ok(cmd!("ACL SETUSER", user, "resetpass >second"));
        assert_eq!(client.call("GET small"), Reply::bulk("v"));
        if client.try_call(&commands(probe)[0]).is_ok_and(|reply| reply.is_error("")) {
            assert!(client.try_call("PING").is_err(), "{probe} failed, and the client was left connected");
        }
    }
}

#[test]
fn a_strangers_odd_request_costs_nobody_else_their_login() {
    let stack = Stack::with("--requirepass secret", |morsel| morsel);
    let long = "x".repeat(20_000);
    let odd = [format!("ECHO {long}\r\n"), format!("AUTH {long}\r\n"), format!("MGET {}\r\n", "k ".repeat(50))];
    for request in odd.iter().cycle().take(30) {
        let (mut stranger, mut client) = (stack.client(), stack.client());
        stranger.write(request.as_bytes());
        client.ok("AUTH secret");
        assert!(stranger.read().is_error(""));
    }
}

/// The rules that docs/guarantees.md gives a user.
fn documented_rules(user: &str) -> Vec<&'static str> {
    let (_, rest) = include_str!("../../docs/guarantees.md").split_once(&format!("ACL SETUSER {user} ")).expect(user);
    rest.lines().next().expect("a line").split_whitespace().collect()
}

fn morsel_as(redis: &Redis, rules: &[&str]) -> Morsel {
    redis.client().ok(cmd!("ACL SETUSER morsel reset", rules.join(" ")));
    Morsel::to(&format!("redis://morsel:PASSWORD@127.0.0.1:{}", redis.port()))
        .set("storage.prefix", "app:morsel:")
        .short_grace()
        .tolerate("chunking")
        .start()
}

#[test]
fn the_documented_least_acls_are_enough() {
    let redis = Redis::with("--maxmemory 200mb --maxmemory-policy volatile-lru");
    let morsel = morsel_as(&redis, &documented_rules("morsel"));
    let [mut writer, mut reader] = ["writer", "reader"].map(|user| {
        // Redis 6.2 has no read-only scripts, and refuses their names.
        let is_known = |rule: &&str| rule.strip_prefix('+').is_none_or(|name| redis.has_command(name));
        let rules = documented_rules(user).into_iter().filter(is_known);
        redis.client().ok(rules.fold(cmd!("ACL SETUSER", user), Command::with));
        let mut client = morsel.client();
        client.run(&format!("AUTH {user} PASSWORD; SELECT 1"));
        client
    });
    for value in [big(), huge()] {
        writer.ok(cmd!("SET app:k", value));
        assert_eq!(reader.call("GET app:k"), Reply::bulk(&value));
        writer.ok(cmd!("SET app:k", value, "PX 2000"));
        assert_eq!(writer.call("GET app:k"), Reply::bulk(&value));
    }
    assert!(!redis.keys("app:morsel:{*}c:*").is_empty());
    eventually("nothing is left", || redis.keys("*").is_empty());
    // Only Redis 6.2 can refuse RESET, and morsel then does without it.
    let refusals = redis.client().call("ACL LOG");
    assert!(refusals.items().iter().all(|entry| entry.field("object").text() == "reset"), "{refusals:?}");
}

#[test]
fn the_documented_users_run_the_subcommands_beside_another_tenant() {
    let redis = Redis::start();
    redis.client().run("SET app:k $big; HSET app:h f v; SET blog:k $big; HSET blog:h f v");
    let run = |user: &str, words: &str, says: &str| {
        redis.client().ok(cmd!("ACL SETUSER", user, documented_rules(user).join(" ")));
        let url = format!("redis://{user}:PASSWORD@127.0.0.1:{}", redis.port());
        let mut command = Morsel::command();
        command.env("MORSEL__STORAGE__PREFIX", "app:morsel:").env("MORSEL__STORAGE__GRACE", "100ms");
        let output = command.args(words.split(' ')).args(["--upstream", &url]).output().expect("run morsel");
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(says), "{output:?}");
    };
    run("morsel", "doctor", "may do all");
    run("operator", "migrate", "Split 1 string");
    run("operator", "scan", "1 chunked value");
    run("operator", "inspect app:k", "whole");
    run("operator", "doctor --repair", "1 chunked value");
    run("operator", "restore", "None of morsel's keys is left");
    assert_eq!(redis.client().call("MGET app:k blog:k"), Reply::array([Reply::bulk(big()), Reply::bulk(big())]));
}

#[test]
fn a_morsel_that_lacks_any_documented_right_says_which() {
    let (redis, rules) = (Redis::start(), documented_rules("morsel"));
    // Redis 6.2 cannot be asked about a user's commands.
    if !redis.has_command("eval_ro") {
        return;
    }
    for lacking in rules.iter().filter_map(|rule| rule.strip_prefix('+')).filter(|&name| name != "select") {
        let morsel = morsel_as(&redis, &[&rules[..], &[&format!("-{lacking}")]].concat());
        let names_it = |line: &str| line.contains("not chunking") && line.contains(lacking);
        within(std::time::Duration::from_secs(20), &format!("morsel asks for {lacking}"), || {
            morsel.log().lines().any(names_it)
        });
    }
}

#[test]
fn everything_works_where_config_and_debug_are_closed_as_on_managed_redis() {
    let closed =
        ["CONFIG", "DEBUG", "RESET", "MONITOR", "SAVE"].map(|name| format!("--rename-command {name} no-{name}"));
    let arguments =
        format!("--requirepass secret --maxmemory 40mb --maxmemory-policy allkeys-lru {}", closed.join(" "));
    let stack = Stack::with(&arguments, |morsel| morsel);
    stack.client().fails("GET k", "NOAUTH");
    let mut client = stack.client();
    client.run("AUTH secret; SET k $huge; SET j $big; EVAL `redis.call('APPEND', 'j', 'x')` 0");
    assert_eq!(client.call("GET k"), Reply::bulk(huge()));
    client.run("DEL j");
    // It has learned the eviction policy, or this would be damage.
    stack.direct().call(stack.redis.chunks().iter().fold(cmd!("DEL"), Command::with));
    assert!(client.call("GET k").is_nil());
    stack.redis.wait_until_reclaimed();
}

#[test]
fn a_morsel_that_may_not_enter_a_database_says_so() {
    let redis = Redis::start();
    redis.client().run("ACL SETUSER weak on >pw ~* +@all -select");
    let morsel = Morsel::to(&format!("redis://weak:pw@127.0.0.1:{}", redis.port())).tolerate("NOPERM").start();
    morsel.client().run("SELECT 1; SET k $big");
    eventually("morsel names the command", || morsel.log().contains("'select'"));
}

/// Redis 8 itself leaves out the reply to such an AUTH, which would pair every later reply with the wrong request.
#[test]
fn a_wrong_password_in_a_pipeline_is_answered_in_its_place() {
    let stack = Stack::with("--requirepass secret", |morsel| morsel);
    stack.client().run("AUTH secret; SET k $big");
    for state in ["PING", "CLIENT ID"] {
        let mut client = stack.client();
        client.run(&format!("AUTH secret; {state}"));
        let replies = client.pipeline(&commands("PING; AUTH wrong; PING; HELLO 2 AUTH default wrong; GET k"));
        assert!(replies[1].is_error("WRONGPASS") && replies[3].is_error("WRONGPASS"), "{replies:?}");
        assert_eq!(replies[4], Reply::bulk(big()));
    }
}
