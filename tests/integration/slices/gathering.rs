//! The same command from many clients at once runs in one script, and each client still gets its own answer.

use super::*;

const CLIENTS: usize = 80;

/// Gives each client a command while morsel is stopped, so that it finds them all waiting.
fn at_once(stack: &mut Stack, clients: &mut [Client], command: impl Fn(usize) -> Command) -> Vec<Reply> {
    stack.morsel.process.signal("STOP");
    clients.iter_mut().enumerate().for_each(|(number, client)| client.send(command(number)));
    stack.morsel.process.signal("CONT");
    clients.iter_mut().map(Client::read).collect()
}

fn connect(stack: &Stack, opening: &str) -> Vec<Client> {
    let mut clients: Vec<Client> = (0..CLIENTS).map(|_| stack.client()).collect();
    clients.iter_mut().for_each(|client| client.run(opening));
    clients
}

#[test]
fn each_client_gets_the_native_reply_whatever_the_others_meet() {
    let (mut stack, oracle) = (sliced_stack("", 10), Redis::start());
    for mut client in [stack.client(), oracle.client()] {
        fill(&mut client, "HSET sh", 0..40);
        fill(&mut client, "SADD ss", 0..40);
        client.run("HSET sh f4 $big f8 $other f12 text f16 9007199254740993; HSET splain f2 2; SET stext x");
    }
    // No two clients have the same member, so their order changes no reply.
    let key = |number: usize| ["sh", "ss", "splain", "stext", "sh", "snew", "ss", "sh"][number % 8];
    for hello in ["HELLO 2", "HELLO 3"] {
        let (mut clients, mut native) = (connect(&stack, hello), oracle.client());
        native.run(hello);
        for (name, rest) in [
            ("HGET", ""),
            ("SISMEMBER", ""),
            ("HINCRBY", "5"),
            ("HMGET", "none"),
            ("HDEL", ""),
            ("HSET", "changed"),
            ("SREM", ""),
            ("SADD", ""),
            ("HSET", "value odd"),
            ("HSTRLEN", ""),
        ] {
            let command = |number| cmd!(name, key(number), format!("f{number}"), rest);
            let expected: Vec<Reply> = (0..CLIENTS).map(|number| native.call(command(number))).collect();
            assert_eq!(at_once(&mut stack, &mut clients, command), expected, "{name} {rest} after {hello}");
            let sizes = commands("HLEN sh; SCARD ss; HLEN splain; HLEN snew");
            assert_eq!(clients[0].pipeline(&sizes), native.pipeline(&sizes), "after {name}");
        }
        assert_eq!(fields_of(&clients[0].call("HGETALL sh")), fields_of(&native.call("HGETALL sh")));
    }
}

#[test]
fn many_writes_take_few_scripts_and_each_counts_once() {
    let mut stack = sliced_stack("", 10);
    fill(&mut stack.client(), "HSET sh", 0..40);
    let (mut clients, mut watcher) = (connect(&stack, "PING"), stack.client());
    watcher.ok("WATCH sh");
    stack.direct().run("SCRIPT FLUSH; CONFIG RESETSTAT");
    let mut sums = at_once(&mut stack, &mut clients, |_| cmd!("HINCRBY sh f0 1"));
    assert!(stack.redis.calls("evalsha") < CLIENTS / 2);
    sums.sort();
    assert_eq!(sums, (1..=CLIENTS as i64).map(Reply::Int).collect::<Vec<_>>());
    assert!(watcher.pipeline(&commands("MULTI; EXEC"))[1].is_nil());
}

#[test]
fn no_write_gets_past_a_full_redis_or_its_users_rights_with_anothers() {
    let mut stack = sliced_stack("", 10);
    fill(&mut stack.client(), "HSET sh", 0..CLIENTS);
    fill(&mut stack.client(), "HSET sforbidden", 0..CLIENTS);
    stack.direct().ok("ACL SETUSER narrow on >pw ~sh ~morsel:* +@all");
    let mut clients = connect(&stack, "AUTH narrow pw");
    let replies =
        at_once(&mut stack, &mut clients, |n| cmd!("HINCRBY", ["sh", "sforbidden"][n % 2], format!("f{n}"), 0));
    for (number, reply) in replies.into_iter().enumerate() {
        assert!(if number % 2 == 0 { reply == Reply::Int(number as i64) } else { reply.is_error("NOPERM") });
    }

    stack.direct().ok("CONFIG SET maxmemory 1");
    // Such a sum is made in a scratch key.
    let replies = at_once(&mut stack, &mut clients, |n| cmd!("HINCRBY sh", format!("f{n}"), 1i64 << 60));
    assert!(replies.iter().all(|reply| reply.is_error("OOM")), "{replies:?}");
    assert_eq!(fields_of(&stack.client().call("HGETALL sh")), filled(CLIENTS));
}
