//! The flags that every subcommand takes, and how flags become settings.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use morsel::audit::Scope;
use morsel::settings::{self, Settings, Sources};
use morsel::text::Key;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// Redis, as redis://[USER:PASSWORD@]HOST:PORT, rediss://…, redis+sentinel://… or unix:///PATH
    /// [default: redis://127.0.0.1:6379]
    #[arg(long, global = true, value_name = "URL")]
    upstream: Option<String>,

    /// A TOML file of settings and rules
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// The flags of the subcommands that go through the keys.
#[derive(clap::Args)]
pub struct Sweep {
    /// Only keys that match this Redis glob
    #[arg(id = "match", long, value_name = "GLOB", value_parser = key_parser())]
    pattern: Option<Key>,

    /// Only this database [default: all]
    #[arg(long, value_name = "NUMBER")]
    db: Option<u32>,

    /// Keep Redis busy for at most this share of the time; 100 never pauses [default: 25]
    #[arg(long, value_name = "PERCENT")]
    pace: Option<String>,
}

impl Sweep {
    pub fn scope(&self) -> Scope {
        Scope { pattern: self.pattern.clone(), db: self.db }
    }

    pub fn pace(&self) -> (&'static str, Option<String>) {
        ("audit.pace", self.pace.clone())
    }
}

/// Takes any bytes, and keys in double quotes as morsel prints them.
pub fn key_parser() -> impl TypedValueParser<Value = Key> {
    OsStringValueParser::new().try_map(|text: OsString| Key::parse(text.as_encoded_bytes()))
}

impl Common {
    /// `flags` are the subcommand's own, each with the name of the setting that it overrides.
    pub fn load_settings(
        self,
        flags: impl IntoIterator<Item = (&'static str, Option<String>)>,
    ) -> Result<Settings, settings::Error> {
        Settings::load(&self.sources(flags))
    }

    pub fn sources(self, flags: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Sources {
        let flags = flags.into_iter().chain([("upstream.url", self.upstream)]);
        Sources {
            file: self.config,
            environment: std::env::vars_os().collect(),
            flags: flags.filter_map(|(setting, value)| Some((setting, value?))).collect(),
        }
    }
}
