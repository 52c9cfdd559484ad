//! Clients' Lua scripts and functions see values, never manifests, and keep their own SHAs and line numbers.

use crate::support::*;

const READ: &[u8] = b"return redis.call('GET', 'k')";

fn sha(source: &[u8]) -> String {
    sha1_smol::Sha1::from(source).digest().to_string()
}

#[test]
fn scripts_read_and_write_chunked_values_on_undeclared_keys() {
    let twin = Twin::start();
    for script in [
        "return redis.call('GET', 'k') == ARGV[1]",
        "return {#ARGV[1], redis.sha1hex(ARGV[1]), redis.call('set', 'j', ARGV[1]), redis.call('strlen', 'j')}",
        "return redis.call('SET', 'j', string.rep('ab', 2000000), 'EX', 100)",
        "return redis.call('MSET', 'j', redis.call('GET', 'k') .. 'x', 'k', 7)",
        "for i = 1, 100 do redis.call('APPEND', 'j', string.rep(i, 1000)) end",
        "redis.call('RESTORE', 'j', 0, redis.call('DUMP', 'k'))",
        "return _G.redis.call('GET', 'k')",
        "return _G['redis']['pcall']('GET', 'k')",
        "return server.call('GET', 'k')",
        "local call = redis.call; return {pcall(call, 'GET', 'k')}",
        "return cjson.decode(cjson.encode({#redis.call('GETRANGE', 'k', 10, -10)})) -- a comment at the end",
        "#!lua flags=no-writes\nreturn redis.call('GET', 'k')",
    ] {
        twin.agree_in_chunks(&format!("SET k $big; EVAL `{script}` 0 $big; MGET k j"));
    }
}

#[test]
fn errors_name_the_clients_own_sha_and_line() {
    let twin = Twin::start();
    for script in [
        "local a = 1\nlocal b = nil\nreturn b.c",
        "\n\nerror('mine')",
        "\nreturn (",
        "\nreturn undefined",
        "\nleaked = 1",
        "\n\nreturn redis.call('INCR', 'k')",
        "\nredis.call('LPUSH', 'k', 'x')\nreturn 1",
        "\nredis.call('SET', 'k', ARGV[1], 'EX', 0)\nreturn 1",
        "\nreturn redis.pcall('SET', 'k', ARGV[1], 'EX', 0)",
        "\nredis.call('NOSUCH')",
        "\nredis.call('GET', {})",
        "\nredis.call()",
        "\nreturn redis.error_reply('MINE own')",
        "#!lua\n\nerror('mine')",
        "#!lua flags=no-writes\nredis.call('SET', 'k', ARGV[1])",
        "#!lua flags=nonsense\nreturn 1",
    ] {
        let by_sha = format!("SCRIPT LOAD `{script}`; EVALSHA {} 0 $other", sha(script.as_bytes()));
        twin.agree(&format!("SET k $big; EVAL `{script}` 0 $other; {by_sha}; GET k"));
    }
}

#[test]
fn a_sha_works_across_morsels_restarts_and_flushall_until_script_flush() {
    let mut stack = Stack::start();
    let evalsha = cmd!("EVALSHA", sha(READ), 0);
    let is_known = |morsel: &Morsel| {
        let mut client = morsel.client();
        client.run("SELECT 4; SET k $big");
        let (exists, reply) = (client.call(cmd!("SCRIPT EXISTS", sha(READ))), client.call(&evalsha));
        assert!(reply == Reply::bulk(big()) || reply.is_error("NOSCRIPT"), "{reply:?}");
        assert_eq!(exists, Reply::array([Reply::Int(i64::from(!reply.is_error("")))]));
        !reply.is_error("")
    };
    let second = Morsel::start(&stack.redis);
    for load in [cmd!("SCRIPT LOAD", READ), cmd!("EVAL", READ, 0)] {
        assert!(!is_known(&stack.morsel) && !is_known(&second));
        stack.client().call(&load);
        assert!(is_known(&second), "through another morsel after {load:?}");
        for flush in ["PING", "FLUSHALL", "FLUSHDB", "SWAPDB 0 1"] {
            stack.morsel.restart();
            stack.client().run(flush);
            stack.morsel.restart();
            assert!(is_known(&stack.morsel), "after {load:?}, {flush} and a restart");
        }
        second.client().ok("SCRIPT FLUSH");
    }
}

#[test]
fn a_script_sent_again_after_another_morsels_flush_is_known_to_both() {
    let stack = Stack::start();
    let second = Morsel::start(&stack.redis);
    stack.client().call(cmd!("EVAL", READ, 0));
    second.client().ok("SCRIPT FLUSH");
    stack.client().pipeline(&[cmd!("EVAL", READ, 0), cmd!("PING")]);
    assert_eq!(second.client().call(cmd!("SCRIPT EXISTS", sha(READ))), Reply::array([Reply::Int(1)]));
}

#[test]
fn a_script_loaded_round_morsel_never_runs_unwrapped() {
    let stack = Stack::start();
    stack.client().run("SET k $big");
    stack.direct().call(cmd!("SCRIPT LOAD", READ));
    stack.client().fails(cmd!("EVALSHA", sha(READ), 0), "NOSCRIPT");
}

#[test]
fn morsels_own_scripts_may_vanish_at_any_moment() {
    let twin = Twin::start();
    let steps = ["SET k $big", "APPEND k x", "STRLEN k", "RENAME k j", "GETDEL j", "SET k $huge", "GET k"];
    twin.agree_in_chunks(&steps.join("; SCRIPT FLUSH; "));
    twin.agree_in_chunks(&format!("MULTI; {}; EXEC", steps.join("; SCRIPT FLUSH; ")));

    let (mut client, mut direct) = (twin.stack.client(), twin.stack.direct());
    for _ in 0..20 {
        client.send_all(&commands("SET k $big; APPEND k x; SET k small GET; GETDEL k"));
        direct.ok("SCRIPT FLUSH");
        let appended = Reply::bulk([big(), b"x".to_vec()].concat());
        assert_eq!(client.read_many(4), [Reply::ok(), Reply::Int(200_001), appended, Reply::bulk("small")]);
        direct.ok("SCRIPT FLUSH");
    }
    twin.stack.redis.wait_until_reclaimed();
}

const LIBRARY: &str = "#!lua name=values
local function put(keys, args) return redis.call('SET', 'k', args[1]) end
redis.register_function('put', put)
redis.register_function{function_name = 'get', flags = {'no-writes'}, callback = function()
  return redis.call('GET', 'k')
end}
redis.register_function('fail', function()
  redis.call('INCR', 'k')
end)";

#[test]
fn functions_work_as_scripts_do() {
    let twin = Twin::start();
    let calls = "FCALL put 0 $huge; FCALL_RO get 0; FCALL fail 0; FCALL_RO put 0 $big; FCALL none 0; GET k";
    twin.agree_in_chunks(&format!("FUNCTION LOAD REPLACE `{LIBRARY}`; FUNCTION LOAD `{LIBRARY}`; {calls}"));
    twin.agree("FUNCTION LOAD `#!lua name=broken\n\nreturn (`; FUNCTION DELETE values; FCALL get 0");
}

#[test]
fn a_library_keeps_its_source_and_works_through_another_morsel_unless_loaded_round_morsel() {
    let stack = Stack::start();
    let mut client = stack.client();
    if !stack.redis.has_command("FCALL") {
        return client.fails("FCALL get 0", "unknown command");
    }
    client.run(&format!("SET k $big; FUNCTION LOAD `{LIBRARY}`"));
    assert_eq!(client.call("FUNCTION LIST WITHCODE").items()[0].field("library_code").text(), LIBRARY);
    let dump = client.call("FUNCTION DUMP");
    client.run(&format!("FUNCTION FLUSH; FUNCTION LOAD `{}`", LIBRARY.replace("name=values", "name=rival")));
    let collision = client.call(cmd!("FUNCTION RESTORE", dump.bytes()));
    assert!(collision.is_error("already exists") && !collision.is_error("morsel"), "{collision:?}");
    assert_eq!(Morsel::start(&stack.redis).client().call("FCALL get 0"), Reply::bulk(big()));

    let unwrapped = "#!lua name=plain\nredis.register_function('plain', function() return redis.call('GET', 'k') end)";
    stack.direct().run(&format!("FUNCTION LOAD `{unwrapped}`"));
    client.fails("FCALL plain 0", "FUNCTION LOAD");
}
