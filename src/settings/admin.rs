//! `[admin]`: the HTTP port for probes, metrics and the page of big and hot keys.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};

use super::{Error, values};
use crate::net::Address;

/// Anyone who reaches the port can try tokens as fast as they like.
const SHORTEST_TOKEN: usize = 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    /// Off unless given.
    #[serde(deserialize_with = "address")]
    pub listen: Option<Address>,
    /// Opens the pages that name keys to other hosts. Once loaded, it is the one from `token_file`, if that is set.
    #[serde(deserialize_with = "token")]
    pub token: Option<SecretString>,
    pub token_file: Option<PathBuf>,
}

impl Admin {
    pub(super) fn read_token(&mut self) -> Result<(), Error> {
        let setting = if self.token_file.is_some() { "admin.token_file" } else { "admin.token" };
        if let Some(path) = &self.token_file
            && self.token.replace(values::read_secret(setting, path)?).is_some()
        {
            return Err(Error::invalid(setting, "admin.token is set too"));
        }
        if self.token.as_ref().is_some_and(|token| token.expose_secret().len() < SHORTEST_TOKEN) {
            return Err(Error::invalid(setting, format!("the token must have at least {SHORTEST_TOKEN} characters")));
        }
        Ok(())
    }
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Address>, D::Error> {
    values::parsed(input).map(Some)
}

fn token<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SecretString>, D::Error> {
    Ok(Some(String::deserialize(input)?.into()))
}
