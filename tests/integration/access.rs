//! A client has the rights that Redis gives it, and never morsel's.

use std::io::Write;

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
    let sent = client.stream().get_mut().write_all(&cmd!("SET k", huge()).encode());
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
