//! How long small commands wait while something else loads the server.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Client, cmd};

const INTERVAL: Duration = Duration::from_millis(1);

/// In milliseconds. GETs leave on schedule and are timed from when they were due: a client that waited for each
/// reply would see a long stall only once.
pub fn p99_of_small_gets(port: u16, duration: Duration) -> f64 {
    let mut client = Client::connect(port);
    let mut socket = client.stream().get_ref().try_clone().expect("clone a socket");
    let (request, start) = (cmd!("GET absent").encode(), Instant::now());
    let schedule = || (0..=duration.div_duration_f64(INTERVAL) as u32).map(|index| start + INTERVAL * index);
    let mut delays: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            for due in schedule() {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                socket.write_all(&request).expect("send a GET");
            }
        });
        let delay = |due: Instant| {
            let reply = client.read();
            assert!(reply.is_nil(), "a missing key gave {reply:?}");
            due.elapsed()
        };
        schedule().map(delay).collect()
    });
    delays.sort();
    delays[delays.len() * 99 / 100].as_secs_f64() * 1e3
}
