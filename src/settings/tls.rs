//! The certificate and key that `[server]` and `[upstream]` name in the same way.

use std::path::Path;

use super::Error;
use crate::net::tls::{Chain, Key};

/// Reads a section's `tls_cert` and `tls_key`, which come together or not at all.
pub fn read_identity(section: &str, cert: Option<&Path>, key: Option<&Path>) -> Result<Option<(Chain, Key)>, Error> {
    let (cert_setting, key_setting) = (format!("{section}.tls_cert"), format!("{section}.tls_key"));
    match (cert, key) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(Error::invalid(key_setting, format!("must be set along with {cert_setting}"))),
        (None, Some(_)) => Err(Error::invalid(cert_setting, format!("must be set along with {key_setting}"))),
        (Some(cert), Some(key)) => Ok(Some((
            Chain::read(cert).map_err(|error| Error::invalid(cert_setting, error))?,
            Key::read(key).map_err(|error| Error::invalid(key_setting, error))?,
        ))),
    }
}
