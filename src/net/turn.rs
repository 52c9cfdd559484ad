//! Keeps a long transfer from holding the thread.

use tokio::task::{spawn_local, yield_now};

/// Returns once the runtime has looked at its sockets. A plain yield would end at the task's next wake-up, and a
/// client and its link can wake each other for milliseconds.
pub async fn give_way() {
    _ = spawn_local(yield_now()).await;
}
