//! Commands that belong to a connection: CLIENT, blocking, subscriptions, MONITOR, WAIT and RESET.

use crate::support::*;

fn wait_until_blocked(redis: &Redis, clients: usize) {
    eventually("the blocked clients are as expected", || redis.stat("blocked_clients") == clients);
}

#[test]
fn clients_that_shake_hands_as_libraries_do_share_connections() {
    let stack = Stack::start();
    let version = stack.direct().call("HELLO 3").field("version").clone();
    let connect = |_| {
        let mut client = stack.client();
        assert_eq!(client.call("hello 3").field("version"), &version);
        client.pipeline(&commands("client setinfo LIB-NAME x; client setinfo LIB-VER 1.0"));
        client.fails("client maint_notifications on", "");
        client.run("select 1; set k $big; get k; multi; incr n; exec");
        client
    };
    let mut clients: Vec<_> = (0..40).map(connect).collect();
    eventually("few connections remain", || stack.redis.stat("connected_clients") < 15);
    assert_eq!(clients[0].info("redis_version"), stack.direct().info("redis_version"));
}

#[test]
fn a_client_has_its_own_id_name_and_database() {
    let stack = Stack::start();
    let (mut first, mut second, mut asker) = (stack.client(), stack.client(), stack.client());
    first.run("CLIENT SETNAME first; SELECT 2");
    second.run("HELLO 3 SETNAME second");
    assert!(asker.call("CLIENT GETNAME").is_nil());
    let list = asker.call("CLIENT LIST").text();
    assert!(list.contains(" name=first ") && list.contains(" name=second "), "{list}");

    let id = first.call("CLIENT ID").int();
    assert_ne!(second.call("CLIENT ID").int(), id);
    assert_eq!(first.call("CLIENT GETNAME"), Reply::bulk("first"));
    for line in [first.call("CLIENT INFO").text(), asker.call(cmd!("CLIENT LIST ID", id)).text()] {
        assert!(line.starts_with(&format!("id={id} ")) && line.contains(" name=first ") && line.contains(" db=2 "));
    }
    first.fails(cmd!("CLIENT SETNAME", b"two words"), "cannot contain spaces");
}

#[test]
fn client_kill_closes_that_client_and_no_other() {
    let stack = Stack::start();
    let (mut victim, mut bystander) = (stack.client(), stack.client());
    bystander.run("SET k $big");
    let id = victim.call("CLIENT ID").int();
    assert_eq!(stack.client().call(cmd!("CLIENT KILL ID", id)), Reply::Int(1));
    assert!(victim.is_closed());
    assert_eq!(bystander.call("GET k"), Reply::bulk(big()));
}

#[test]
fn client_reply_silences_large_commands_too() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.send_all(&commands(
        "CLIENT REPLY SKIP; SET a $huge; STRLEN a; CLIENT REPLY OFF; SET b $big; GET a; CLIENT REPLY ON; GET b",
    ));
    assert_eq!(client.read_many(3), [Reply::Int(huge().len() as i64), Reply::ok(), Reply::bulk(big())]);
}

#[test]
fn a_blocked_client_holds_up_its_own_commands_only() {
    let stack = Stack::start();
    let mut client = stack.client();
    client.send_all(&commands("SELECT 1; SET k $big; GET k; BLPOP queue 0; SET k $other GET"));
    assert_eq!(client.read_many(3)[2], Reply::bulk(big()));
    wait_until_blocked(&stack.redis, 1);

    let replies = stack.client().pipeline(&commands("SELECT 1; GET k; RPUSH queue $other"));
    assert_eq!(replies[1], Reply::bulk(big()));
    assert_eq!(client.read_many(2), [Reply::array([Reply::bulk("queue"), Reply::bulk(other())]), Reply::bulk(big())]);
}

#[test]
fn a_blocked_client_can_be_unblocked_and_takes_nothing_once_it_has_left() {
    let stack = Stack::start();
    let mut client = stack.client();
    let id = client.call("CLIENT ID").int();
    client.send("XREAD BLOCK 0 STREAMS events $");
    wait_until_blocked(&stack.redis, 1);
    assert_eq!(stack.client().call(cmd!("CLIENT UNBLOCK", id, "ERROR")), Reply::Int(1));
    assert!(client.read().is_error("UNBLOCKED"));

    client.send("BRPOP queue 0");
    wait_until_blocked(&stack.redis, 1);
    drop(client);
    wait_until_blocked(&stack.redis, 0);
    assert_eq!(stack.client().pipeline(&commands("RPUSH queue job; LLEN queue"))[1], Reply::Int(1));
}

#[test]
fn subscribers_get_what_they_would_from_redis() {
    let Twin { stack, oracle } = &Twin::start();
    let kinds = [("SUBSCRIBE", "PUBLISH"), ("PSUBSCRIBE", "PUBLISH"), ("SSUBSCRIBE", "SPUBLISH")];
    for (subscribe, publish) in kinds.into_iter().filter(|(subscribe, _)| oracle.has_command(subscribe)) {
        for protocol in Protocol::BOTH {
            let unsubscribe = subscribe.replace("SUB", "UNSUB");
            let [expected, actual] = [oracle.port(), stack.morsel.port()].map(|port| {
                let mut client = Client::connect(port).speaking(protocol);
                client.send_all(&commands(&format!("SET k $big; GET k; {subscribe} {{c}}1 {{c}}2")));
                let mut seen = client.read_many(4);
                seen.push(Client::connect(port).call(cmd!(publish, "{c}2", huge())));
                let rest = format!("PING; GET k; SET k $other; {unsubscribe} {{c}}1; {unsubscribe}; GET k");
                client.send_all(&commands(&rest));
                seen.extend(client.read_many(7));
                seen
            });
            assert_eq!(actual, expected, "{subscribe} in {protocol:?}");
        }
    }
}

#[test]
fn monitor_shows_the_commands_of_other_clients() {
    let stack = Stack::start();
    let mut monitor = stack.client();
    monitor.ok("MONITOR");
    stack.client().run("SET k $big; SET seen 1");
    let mut lines = std::iter::repeat_with(|| monitor.read().text()).take(1000);
    assert!(lines.any(|line| line.ends_with(r#""SET" "seen" "1""#)));
}

#[test]
fn wait_does_not_count_a_frozen_replica() {
    let stack = Stack::start();
    let mut replica = stack.redis.replica();
    for value in ["small", "$big"] {
        let mut client = stack.client();
        replica.process.signal("STOP");
        assert_eq!(client.pipeline(&commands(&format!("SET k {value}; WAIT 1 200")))[1], Reply::Int(0), "{value}");
        let in_transaction = stack.client().pipeline(&commands(&format!("SET k {value}; MULTI; WAIT 1 0; EXEC")));
        assert_eq!(in_transaction[3], Reply::array([Reply::Int(0)]), "{value}");
        replica.process.signal("CONT");
        assert_eq!(client.call("WAIT 1 30000"), Reply::Int(1));
    }
    assert_eq!(replica.chunks().len(), stack.redis.chunks().len());
}

#[test]
fn reset_returns_a_connection_to_its_first_state() {
    let twin = Twin::start();
    for state in ["SELECT 1; CLIENT SETNAME x", "MULTI; SET k $other", "WATCH k; SET k $big", "SUBSCRIBE c"] {
        twin.agree(&format!("SET k $big; {state}; RESET; CLIENT GETNAME; MULTI; MGET k none; EXEC"));
    }
}
