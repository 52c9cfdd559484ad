//! `[server]`: how clients reach morsel.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::tls::read_identity;
use super::{Error, values};
use crate::net::{Address, tls};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    #[serde(deserialize_with = "values::parsed")]
    pub listen: Address,
    /// Refuse clients from other hosts while Redis asks for no password.
    pub protected_mode: bool,
    /// False refuses the KEYS command.
    pub allow_keys: bool,
    /// How long commands in flight may take to finish after a signal to stop.
    #[serde(deserialize_with = "values::duration")]
    pub shutdown_timeout: Duration,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// Clients must show a certificate that this authority signed.
    pub tls_client_ca: Option<PathBuf>,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: Address::Tcp { host: "127.0.0.1".to_owned(), port: 6380 },
            protected_mode: true,
            allow_keys: true,
            shutdown_timeout: Duration::from_secs(10),
            tls_cert: None,
            tls_key: None,
            tls_client_ca: None,
        }
    }
}

impl Server {
    /// Reads the certificates for the listener. `None` means that clients connect without TLS.
    pub fn tls(&self) -> Result<Option<tls::Server>, Error> {
        let Some(identity) = read_identity("server", self.tls_cert.as_deref(), self.tls_key.as_deref())? else {
            return Ok(None);
        };
        let client_roots = self.tls_client_ca.as_deref().map(tls::Roots::read).transpose();
        let client_roots = client_roots.map_err(|error| Error::invalid("server.tls_client_ca", error))?;
        tls::Server::new(identity, client_roots).map(Some).map_err(|error| Error::invalid("server.tls_cert", error))
    }

    /// A TLS setting that would have no effect must not pass for protection.
    pub(super) fn check(&self) -> Result<(), Error> {
        if self.tls_client_ca.is_some() && self.tls_cert.is_none() {
            return Err(Error::invalid("server.tls_client_ca", "needs server.tls_cert and server.tls_key"));
        }
        if self.tls_cert.is_some() && matches!(self.listen, Address::Unix(_)) {
            return Err(Error::invalid("server.tls_cert", "needs a host and port in server.listen, not a Unix socket"));
        }
        Ok(())
    }
}
