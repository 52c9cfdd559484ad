//! `[upstream]`: how morsel reaches Redis.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;
use serde::Deserialize;

use super::tls::read_identity;
use super::{Error, Url, values};
use crate::net::{Connector, tls};

/// Displays as its URL, without the credentials.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    /// Once loaded, its password is the one from `password_file`, if that is set.
    #[serde(deserialize_with = "values::parsed")]
    pub url: Url,
    pub password_file: Option<PathBuf>,
    /// Sentinels have users and passwords of their own.
    pub sentinel_user: Option<String>,
    pub sentinel_password_file: Option<PathBuf>,
    /// Trusted in place of the system's authorities.
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    #[serde(deserialize_with = "values::timeout")]
    pub connect_timeout: Duration,
}

/// What morsel authenticates with for its own work. Never used on a client's behalf.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub user: Option<String>,
    pub password: SecretString,
}

impl Default for Upstream {
    fn default() -> Self {
        Self {
            url: Url::default(),
            password_file: None,
            sentinel_user: None,
            sentinel_password_file: None,
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
            connect_timeout: Duration::from_secs(3),
        }
    }
}

impl Upstream {
    pub fn credentials(&self) -> Option<Credentials> {
        Some(Credentials { user: self.url.user.clone(), password: self.url.password.clone()? })
    }

    pub fn sentinel_credentials(&self) -> Option<Credentials> {
        Some(Credentials { user: self.sentinel_user.clone(), password: self.url.sentinels.as_ref()?.password.clone()? })
    }

    /// Reads the certificates, if the URL asks for TLS. Opens no connection.
    pub fn connector(&self) -> Result<Connector, Error> {
        let tls = self.url.tls.then(|| self.tls()).transpose()?;
        Ok(Connector::new(self.url.address.clone(), tls, self.connect_timeout))
    }

    fn tls(&self) -> Result<tls::Client, Error> {
        let roots = self.tls_ca.as_deref().map_or_else(tls::Roots::system, tls::Roots::read);
        let roots = roots.map_err(|error| Error::invalid("upstream.tls_ca", error))?;
        let identity = read_identity("upstream", self.tls_cert.as_deref(), self.tls_key.as_deref())?;
        tls::Client::new(roots, identity).map_err(|error| Error::invalid("upstream.tls_cert", error))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        // A TLS setting that would have no effect must not pass for protection.
        for (name, file) in [("tls_ca", &self.tls_ca), ("tls_cert", &self.tls_cert), ("tls_key", &self.tls_key)] {
            if file.is_some() && !self.url.tls {
                return Err(Error::invalid(format!("upstream.{name}"), "needs a rediss:// URL in upstream.url"));
            }
        }
        if self.sentinel_password_file.is_some() && self.url.sentinels.is_none() {
            return Err(Error::invalid("upstream.sentinel_password_file", "needs a redis+sentinel:// URL"));
        }
        if self.sentinel_user.is_some() && self.sentinel_password_file.is_none() {
            return Err(Error::invalid("upstream.sentinel_user", "needs upstream.sentinel_password_file"));
        }
        match (&self.url.user, &self.url.password, &self.password_file) {
            (_, Some(_), Some(_)) => Err(Error::invalid("upstream.password_file", "upstream.url has a password too")),
            // redis-cli reads a lone word before the @ as a password, and most libraries as a user.
            (Some(_), None, None) => Err(Error::invalid(
                "upstream.url",
                "has a user and no password: write :PASSWORD@ or USER:PASSWORD@, or set upstream.password_file",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn read_password_file(&mut self) -> Result<(), Error> {
        if let (Some(path), Some(group)) = (&self.sentinel_password_file, &mut self.url.sentinels) {
            group.password = Some(values::read_secret("upstream.sentinel_password_file", path)?);
        }
        let Some(path) = &self.password_file else { return Ok(()) };
        self.url.password = Some(values::read_secret("upstream.password_file", path)?);
        Ok(())
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}
