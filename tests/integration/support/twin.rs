//! A stack beside a plain Redis that says what the answers should be.

use super::{KIB, Protocol, Redis, Stack, commands};

pub struct Twin {
    pub stack: Stack,
    pub oracle: Redis,
}

impl Twin {
    pub fn start() -> Self {
        Self { stack: Stack::start(), oracle: Redis::start() }
    }

    /// Runs a case (see [`commands`]) on empty databases: in both protocols, one command at a time and pipelined.
    #[track_caller]
    pub fn agree(&self, case: &str) {
        let commands = commands(case);
        for (protocol, depth) in Protocol::BOTH.into_iter().flat_map(|it| [(it, 1), (it, commands.len())]) {
            let [expected, actual] = [self.oracle.client(), self.stack.client()].map(|client| {
                let mut client = client.speaking(protocol);
                client.ok("FLUSHALL");
                commands.chunks(depth).flat_map(|batch| client.pipeline(batch)).collect::<Vec<_>>()
            });
            for (command, (expected, actual)) in commands.iter().zip(expected.iter().zip(&actual)) {
                assert_eq!(actual, expected, "{command:?} in {protocol:?}, {depth} at a time, of: {case}");
            }
        }
    }

    /// Like [`Self::agree`], and the case must leave no string above the default chunk size.
    #[track_caller]
    pub fn agree_in_chunks(&self, case: &str) {
        self.agree(case);
        assert!(self.stack.redis.longest_string() <= 64 * KIB, "a big string is left by: {case}");
    }
}
