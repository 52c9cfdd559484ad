//! Connections to Redis. They carry bytes and count replies, and know nothing of chunks.
//!
//! Every request handed to a [`Link`] gets exactly one reply in its sender's [`Inbox`], in order: Redis's, or an error
//! that says whether the request may have run. Nothing that may have run is ever sent twice.

mod cluster;
mod driver;
mod gate;
mod identity;
mod inbox;
mod link;
mod loan;
mod pool;
mod sentinel;
mod target;

pub use cluster::{Cluster, Map};
pub use gate::Gate;
pub use identity::{Identity, Login};
pub use inbox::{Inbox, Piece, Replies};
pub use link::{Failure, Link};
pub use loan::Loan;
pub use pool::{Lane, Lanes, Pool};
pub use target::Target;

/// An error, or its text, as a reason: without the words that a failed link has for a client.
pub fn cause_in(error: &[u8]) -> String {
    let text = crate::resp::frame::error_text(error).unwrap_or_else(|| String::from_utf8_lossy(error).into_owned());
    text.split_once("the command was not run: ").map_or(&*text, |(_, cause)| cause).to_owned()
}
