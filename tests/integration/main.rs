//! Black-box tests: the real binary before real servers, with a plain Redis as the oracle.
//!
//! `REDIS_SERVER` names the server binary. Tests that take minutes are ignored; run them with `-- --ignored`.

mod redis_crate;
mod support;

mod access;
mod cache;
mod cluster;
mod command_table;
mod connections;
mod decoders;
mod differential;
mod eviction;
mod faults;
mod fixtures;
mod flights;
mod globs;
mod guesses;
mod hauls;
mod hidden_keys;
mod isolation;
mod janitor;
mod lacking_rights;
mod libraries;
mod limits;
mod load;
mod manual;
mod odd_arguments;
mod operation;
mod pooled_links;
mod protocol;
mod reads;
mod scripts;
mod sealed;
mod sentinel;
mod series;
mod settings;
mod slices;
mod small_commands;
mod spacers;
mod thaws;
mod tools;
mod tracking;
mod transactions;
mod transports;
mod uploads;
mod values;
