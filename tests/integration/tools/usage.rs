//! What all subcommands have in common.

use std::process::{Command, Stdio};

use super::{Ran, run, tool};
use crate::support::{Morsel, Port, Redis, Sentinel, cmd};

const ALL: [&str; 6] = ["scan", "migrate", "restore", "delete --match * --yes", "inspect k", "doctor"];

#[test]
fn a_redis_that_cannot_be_used_is_named_with_the_cause() {
    let (closed, redis) = (Port::reserve(), Redis::with("--requirepass right"));
    for words in ALL {
        let ran = Ran::of(&mut tool(&format!("redis://127.0.0.1:{}", closed.number()), words));
        ran.exits(1).says(&format!("cannot use Redis at redis://127.0.0.1:{}: Connection refused", closed.number()));
        let ran = Ran::of(&mut tool(&format!("redis://:hunter2@127.0.0.1:{}", redis.port()), words));
        ran.exits(1).says("WRONGPASS").omits("hunter2");
        Ran::of(&mut tool(&format!("redis://127.0.0.1:{}", redis.port()), words)).exits(1).says("NOAUTH");
    }
}

#[test]
fn a_morsel_is_not_taken_for_redis() {
    let redis = Redis::start();
    let morsel = Morsel::start(&redis);
    for words in ALL {
        Ran::of(&mut tool(&format!("redis://127.0.0.1:{}", morsel.port()), words)).exits(1).says("it is a morsel");
    }
}

#[test]
fn neither_a_sentinel_nor_a_database_that_does_not_exist_passes_for_an_empty_one() {
    let redis = Redis::start();
    let sentinel = Sentinel::with(redis.port(), None, "");
    for words in ALL {
        Ran::of(&mut tool(&format!("redis://127.0.0.1:{}", sentinel.port.number()), words)).exits(1).says("a Sentinel");
    }
    Ran::of(&mut tool(&redis.url(), "scan --db 99")).exits(1).says("DB index is out of range");
    Ran::of(&mut tool(&redis.url(), "scan --db 15")).exits(0);
}

#[test]
fn an_empty_redis_stays_empty() {
    let redis = Redis::start();
    for words in ["scan", "scan --format html", "scan --format csv", "migrate", "restore", "delete --match * --yes"] {
        run(&redis, words).exits(0);
    }
    assert_eq!(redis.keys("*"), []);
    for words in ["scan --pace 0", "scan --big-string many", "scan --format xml", r#"inspect "\q""#] {
        run(&redis, words).exits(2);
    }
}

#[test]
fn a_reader_that_leaves_ends_the_run_quietly() {
    let redis = Redis::start();
    redis.client().pipeline(&(0..5000).map(|n| cmd!("SET", format!("{n:050}"), 1)).collect::<Vec<_>>());
    let mut child =
        tool(&redis.url(), "delete --match *").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(1), &b""[..]));
}

#[test]
fn bash_completes_subcommands_and_values() {
    let script = Ran::of(Morsel::command().args(["completions", "bash"])).exits(0).out;
    let complete = |words: &str, arguments: &str| {
        let ask = format!("COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _morsel morsel {arguments}");
        Ran::of(Command::new("bash").args(["-c", &format!("{script}\n{ask}; echo ${{COMPREPLY[*]}}")])).out
    };
    assert_eq!(complete("morsel mi", "mi morsel"), "migrate\n");
    assert_eq!(complete("morsel scan --format h", "h --format"), "html\n");
}
