//! Connections to Redis. They carry bytes and count replies, and know nothing of chunks.
//!
//! Every request handed to a [`Link`] gets exactly one reply in its sender's [`Inbox`], in order: Redis's, or an error
//! that says whether the request may have run. Nothing is ever sent twice.

mod driver;
mod gate;
mod identity;
mod inbox;
mod link;
mod pool;

pub use gate::Gate;
pub use identity::{Identity, Login};
pub use inbox::{Inbox, Piece, Replies};
pub use link::{Failure, Link};
pub use pool::{Lane, Lanes, Pool};
