//! The one thread on which a subcommand runs.

use std::io;

use tokio::task::LocalSet;

/// If every client that is ready were read before anything is sent on, all would move in step, and Redis and morsel
/// would wait for each other in turn.
const SOCKETS_A_TURN: usize = 8;

/// Runs `work` to its end, and with it the tasks that it spawns.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_io_events_per_tick(SOCKETS_A_TURN).enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, work);
    // Dropping the runtime would wait for any name look-up that is stuck.
    runtime.shutdown_background();
    Ok(outcome)
}
