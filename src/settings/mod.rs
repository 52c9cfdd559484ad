//! Typed configuration: defaults, under a TOML file, under `MORSEL__SECTION__NAME` variables, under flags.
//!
//! [`Settings::load`] returns only settings that are in range and agree with each other. Every [`Error`] names the
//! setting at fault, and neither an error nor `Debug` ever shows a password.

mod admin;
mod audit;
mod error;
mod limits;
mod log;
mod rule;
mod server;
mod sources;
mod storage;
#[cfg(test)]
mod tests;
mod tls;
mod upstream;
mod url;
mod values;

use serde::Deserialize;

pub use self::admin::Admin;
pub use self::audit::Audit;
pub use self::error::Error;
pub use self::limits::Limits;
pub use self::log::{Log, LogFormat};
pub use self::rule::Rule;
pub use self::server::Server;
pub use self::sources::Sources;
pub use self::storage::{Mode, Storage};
pub use self::upstream::{Credentials, Upstream};
pub use self::url::{InvalidUrl, SentinelGroup, Url};
use crate::glob;

/// Everything that can be configured. `config/morsel.toml` shows the defaults.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub server: Server,
    pub upstream: Upstream,
    pub storage: Storage,
    pub limits: Limits,
    pub audit: Audit,
    pub admin: Admin,
    pub log: Log,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
}

impl Settings {
    /// Merges and checks the sources, and reads the password file.
    pub fn load(sources: &Sources) -> Result<Self, Error> {
        let mut settings: Self = sources.merge()?.try_deserialize()?;
        settings.server.check()?;
        settings.upstream.check()?;
        settings.upstream.read_password_file()?;
        settings.admin.read_token()?;
        for (index, rule) in settings.rules.iter().enumerate() {
            rule.check(index)?;
        }
        Ok(settings)
    }

    /// Fails if these differ from the `running` settings in one that only a restart can change.
    pub fn check_reloadable(&self, running: &Self) -> Result<(), Error> {
        macro_rules! changes {
            ($($section:ident.$name:ident),+) => {
                [$((concat!(stringify!($section), ".", stringify!($name)), self.$section.$name != running.$section.$name)),+]
            };
        }
        let places = changes!(server.listen, admin.listen, storage.prefix);
        let others = changes!(server.shutdown_timeout, upstream.connect_timeout, storage.grace, log.level, log.format);
        // Certificates can be renewed, but TLS cannot be turned on or off.
        let tls = ("server.tls_cert", self.server.tls_cert.is_some() != running.server.tls_cert.is_some());
        // A URL shows without its credentials, which may change.
        let url = ("upstream.url", self.upstream.to_string() != running.upstream.to_string());
        match places.into_iter().chain(others).chain([url, tls]).find(|(_, has_changed)| *has_changed) {
            Some((setting, _)) => Err(Error::invalid(setting, "this change needs a restart")),
            None => Ok(()),
        }
    }

    /// Whether any rule refuses writes.
    pub fn has_limits(&self) -> bool {
        self.rules.iter().any(|rule| rule.max_elements.is_some() || rule.max_value_size.is_some())
    }

    /// The first rule that matches.
    pub fn rule_for(&self, key: &[u8]) -> Option<&Rule> {
        self.rules.iter().find(|rule| glob::matches(rule.pattern.as_bytes(), key))
    }

    /// The length above which a string in `key`, or an element of it, counts as big.
    pub fn big_string_for(&self, key: &[u8]) -> usize {
        self.audit.big_string.or_else(|| self.rule_for(key)?.chunk_size).unwrap_or(self.storage.chunk_size)
    }

    /// No string up to this length is big, whatever its key.
    pub fn smallest_big_string(&self) -> usize {
        let chunk_sizes = self.rules.iter().filter_map(|rule| rule.chunk_size);
        self.audit.big_string.unwrap_or_else(|| chunk_sizes.fold(self.storage.chunk_size, usize::min))
    }

    /// The size above which a value written to `key` is split, or `None` if it never is.
    pub fn chunk_size_for(&self, key: &[u8]) -> Option<usize> {
        if self.storage.mode == Mode::Read {
            return None;
        }
        match self.rule_for(key) {
            Some(rule) => rule.chunk.then(|| rule.chunk_size.unwrap_or(self.storage.chunk_size)),
            None => Some(self.storage.chunk_size),
        }
    }
}
