//! Why settings were refused.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use config::ConfigError;

/// Always the user's to fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {reason}", path.display())]
    Syntax { path: PathBuf, line: usize, reason: String },
    #[error("{setting}: {reason}")]
    Invalid { setting: String, reason: String },
}

impl Error {
    pub fn invalid(setting: impl Into<String>, reason: impl Display) -> Self {
        Self::Invalid { setting: setting.into(), reason: reason.to_string() }
    }
}

/// Puts the setting's name first, and leaves out the value that `config` would quote: it may be a password.
impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        let (setting, reason) = match error {
            ConfigError::Type { key, expected, .. } => (key, format!("expected {expected}")),
            ConfigError::At { key, error, .. } => (key, error.to_string()),
            ConfigError::NotFound(key) => (Some(key), "must be set".to_owned()),
            other => (None, other.to_string()),
        };
        // `config` leaves out the dot in `rule[0].match`.
        let setting = setting.as_deref().unwrap_or("settings").replace(']', "].");
        Self::invalid(setting.trim_end_matches('.'), reason)
    }
}
