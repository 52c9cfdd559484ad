//! `[limits]`: what clients may cost.

use std::time::Duration;

use serde::Deserialize;

use super::values::{self, GIB, MIB};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Clients connected at once.
    #[serde(deserialize_with = "values::count")]
    pub max_clients: usize,
    /// Bytes in one argument.
    #[serde(deserialize_with = "values::size")]
    pub max_value_size: usize,
    /// Bytes held in memory for one request.
    #[serde(deserialize_with = "values::size")]
    pub max_request_size: usize,
    /// Bytes of replies that one client has not read.
    #[serde(deserialize_with = "values::size")]
    pub client_buffer: usize,
    /// Bytes buffered for all clients together.
    #[serde(deserialize_with = "values::size")]
    pub total_buffer: usize,
    /// How long a client may pause in the middle of a large value.
    #[serde(deserialize_with = "values::timeout")]
    pub upload_stall: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_clients: 10_000,
            max_value_size: 512 * MIB,
            max_request_size: GIB,
            client_buffer: GIB,
            total_buffer: 2 * GIB,
            upload_stall: Duration::from_secs(60),
        }
    }
}
