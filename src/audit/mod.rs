//! The work behind the subcommands: finding big keys, converting and removing keys, and checking a Redis.
//!
//! Each runs as a [`Job`], in short steps with pauses between them, and holds a bounded amount in memory. Stopping one
//! at any moment, even by SIGKILL, leaves every key whole. Nothing here prints.

mod collections;
mod conversion;
mod database;
pub mod delete;
pub mod doctor;
mod examine;
pub mod inspect;
mod job;
mod ledger;
mod measure;
pub mod migrate;
mod pages;
mod replies;
pub mod report;
pub mod restore;
pub mod scan;
mod slices;
pub mod strays;

pub use conversion::{Event, Outcome};
pub use job::{Job, Progress, Scope};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use Redis at {upstream}: {reason}")]
    Unusable { upstream: String, reason: String },
    /// With Redis's error, or that of the connection.
    #[error("{0}")]
    Redis(String),
    #[error("Redis sent a reply that morsel does not understand")]
    Unexpected,
    #[error("Redis has not answered for a minute")]
    Silent,
    #[error("interrupted; it is safe to run this again")]
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;
