//! morsel, a Redis proxy that splits oversized values into chunks. docs/architecture.md follows a request through it.
//!
//! Imports point down this map. Modules marked `*` do no I/O and read no clock.
//!
//! ```text
//! cli                           one file for each subcommand; all the wiring (in the binary)
//! admin                         probes, metrics and the page of big and hot keys, over HTTP
//! proxy                         serving clients
//! watch                         hot keys, growing collections and scheduled scans
//! janitor  audit                giving memory back; scan, migrate and the other tools
//! store                         chunked values in Redis, and the Lua that changes them; knows no clients
//! plan*  upstream  metrics*     what to do with a request; connections to Redis, which know no chunks; counters
//! command*  settings            the command table; typed configuration
//! format*                       every stored byte and key name, and the codecs
//! resp*  net  glob*  text*      the protocol as raw bytes; sockets; Redis's patterns; keys and sizes for people
//! ```

pub mod admin;
pub mod audit;
pub mod command;
pub mod format;
pub mod glob;
pub mod janitor;
pub mod metrics;
pub mod net;
pub mod plan;
pub mod proxy;
pub mod resp;
pub mod settings;
pub mod store;
pub mod text;
pub mod upstream;
pub mod watch;
