//! The first SETBIT on a long value, which has to make it plain.

use crate::figures::median;
use crate::report;
use crate::runner::Runner;
use crate::stack::{Front, Stack, time_and_stall};
use crate::support::{MIB, Reply, cmd, payload};

const WAYS: [(Front, &str); 3] =
    [(Front::Direct, "SETBIT k 7 1"), (Front::Morsel, "SETBIT k 7 1"), (Front::Morsel, "MULTI; SETBIT k 7 1; EXEC")];

pub fn run(runner: &Runner) {
    eprintln!("measuring thaws");
    let line = |size| {
        let mut value = payload(0, size);
        value[0] = 0;
        let figures = WAYS.into_iter().flat_map(|(front, commands)| {
            let turns = Vec::from_iter((0..runner.options.rounds).map(|_| turn(front, commands, &value)));
            [0, 1].map(|figure| report::number(median(turns.iter().map(|turn| turn[figure]).collect())))
        });
        [report::size(size)].into_iter().chain(figures).collect()
    };
    let lines = runner.attempt("thaws", || [MIB, 16 * MIB, 256 * MIB].map(line));
    let heads = ["Size", "direct: ms", "stall", "morsel: ms", "stall", "in a transaction: ms", "stall"];
    report::table(
        "The first SETBIT",
        "A stall is in milliseconds, and at least 1.",
        &heads,
        lines.into_iter().flatten(),
    );
}

fn turn(front: Front, commands: &str, value: &[u8]) -> [f64; 2] {
    let stack = Stack::start(front);
    let mut client = stack.client();
    client.ok(cmd!("SET k", value));
    let [seconds, stall] = time_and_stall(&stack.redis, || client.run(commands));
    assert_eq!(client.call("GETRANGE k 0 1"), Reply::bulk([1, value[1]]));
    [seconds * 1e3, stall]
}
