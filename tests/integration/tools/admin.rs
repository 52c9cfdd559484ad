//! The admin port: who is answered, and with what.

use std::net::{Ipv4Addr, TcpStream};

use super::run;
use super::watched::Watched;
use crate::support::{Redis, cmd, eventually, huge};

const NAMING_KEYS: [&str; 2] = ["/", "/keys.json"];

#[test]
fn without_a_token_keys_are_named_only_to_requests_meant_for_loopback() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel);
    for path in NAMING_KEYS {
        let status = |headers: &str| watched.ask(&format!("GET {path} HTTP/1.1\r\n{headers}\r\n")).0;
        assert_eq!(["Host: localhost:1", "Host: 127.0.0.1:1", "Host: [::1]:1"].map(status), [200; 3]);
        assert_eq!(["Host: rebound.example", "Host: localhost\r\nX-Forwarded-For: 192.0.2.1"].map(status), [403; 2]);
    }
    assert_eq!(watched.ask("GET /metrics HTTP/1.1\r\nHost: pod.example\r\n").0, 200);
    assert_eq!([watched.get("/other").0, watched.ask("DELETE /live HTTP/1.0\r\n").0], [404, 405]);
}

#[test]
fn a_token_guards_the_pages_that_name_keys_and_no_others() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel.set("admin.token", "0123456789abcdef"));
    for path in NAMING_KEYS {
        let status =
            |it| watched.ask(&format!("GET {path} HTTP/1.1\r\nHost: pod.example\r\nAuthorization: {it}\r\n")).0;
        assert_eq!(["Bearer 0123456789abcdef", "Basic bWU6MDEyMzQ1Njc4OWFiY2RlZg=="].map(status), [200; 2]);
        assert_eq!(
            ["Bearer 0123456789abcde", "Bearer 0123456789abcdef0", "Basic bWU6", "Bearer"].map(status),
            [401; 4]
        );
        assert_eq!(watched.get(path).0, 401);
    }
    assert_eq!(["/live", "/ready", "/metrics"].map(|path| watched.get(path).0), [200; 3]);
}

#[test]
fn idle_connections_do_not_keep_a_probe_out() {
    let redis = Redis::start();
    let watched = Watched::start(&redis, |morsel| morsel);
    let _idle: Vec<_> = (0..200).map(|_| TcpStream::connect((Ipv4Addr::LOCALHOST, watched.admin.number()))).collect();
    assert_eq!(watched.get("/live").0, 200);
}

#[test]
fn it_is_not_ready_while_redis_hangs_or_while_it_drains() {
    let mut redis = Redis::start();
    let mut watched = Watched::start(&redis, |morsel| morsel.tolerate("waiting for Redis"));
    let ready = format!("ready --admin 127.0.0.1:{}", watched.admin.number());
    run(&redis, &ready).exits(0);
    redis.process.signal("STOP");
    run(&redis, &ready).exits(1).says("not ready: Redis does not answer");
    assert_eq!((watched.get("/ready").0, watched.get("/live").0), (503, 200));
    assert_eq!((watched.metric("upstream_up"), watched.metric("janitor_lag_seconds")), (Some(0.0), None));
    redis.process.signal("CONT");
    eventually("it is ready", || watched.get("/ready").0 == 200);

    let mut uploader = watched.client();
    uploader.write(&cmd!("SET k", huge()).encode()[..3 << 20]);
    eventually("the upload has begun", || !redis.chunks().is_empty());
    watched.morsel.process.signal("TERM");
    eventually("it is stopping", || watched.get("/ready") == (503, "stopping\n".to_owned()));
}

#[test]
fn it_is_ready_when_only_its_clients_have_the_password() {
    let redis = Redis::start();
    redis.client().run("ACL SETUSER app on >secret ~* +@all; CONFIG SET requirepass other");
    let watched = Watched::start(&redis, |morsel| morsel.tolerate("not chunking"));
    assert_eq!(watched.get("/ready").0, 200);
    watched.reaches("upstream_fit", 0.0);
}
