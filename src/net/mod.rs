//! Byte streams over TCP, TLS and Unix sockets. Nothing here knows RESP.
//!
//! Every connection comes as a [`Reader`] and a [`Writer`], so the code above has one path for all three transports.

mod address;
mod connector;
mod listener;
mod stream;
#[cfg(test)]
mod tests;
pub mod tls;
mod turn;

pub use address::{Address, InvalidAddress};
pub use connector::Connector;
pub use listener::{Incoming, Listener};
pub use stream::{Reader, Writer, poll_send};
pub use turn::give_way;
