//! The one thread on which a subcommand runs.

use std::io;

use tokio::task::LocalSet;

/// Runs `work` to its end, and with it the tasks that it spawns.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, work);
    // Dropping the runtime would wait for any name look-up that is stuck.
    runtime.shutdown_background();
    Ok(outcome)
}
