//! Real servers, the real binary and a raw client, for every test and benchmark that works from outside.
//!
//! Everything listens on loopback, and every process is killed when its owner is dropped. Nothing here imports the
//! crate under test. `REDIS_SERVER` names the server binary; the default is `redis-server` on the `PATH`.

// Several targets include this folder, and each uses a part of it.
#![allow(dead_code, unused_imports)]

mod case;
mod client;
mod cluster;
mod command;
mod morsel;
mod port;
mod process;
mod random;
mod redis;
mod relay;
mod reply;
mod sentinel;
mod stack;
mod twin;
mod wait;

pub use case::{big, commands, huge, other};
pub use client::{Client, Protocol};
pub use cluster::Cluster;
pub use command::{Arg, Command};
pub use morsel::{Morsel, MorselBuilder};
pub use port::Port;
pub use process::Process;
pub use random::{Rng, json, payload};
pub use redis::{MANIFEST_LEN, PREFIX, Redis};
pub use relay::{Hold, Relay};
pub use reply::Reply;
pub use sentinel::{Sentinel, Watched};
pub use stack::{Stack, outlast_grace};
pub use twin::Twin;
pub use wait::{eventually, within};

pub(crate) use command::cmd;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
