//! The flags that every subcommand takes, and how flags become settings.

use std::path::PathBuf;

use morsel::settings::{self, Settings, Sources};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// Redis, as redis://[USER:PASSWORD@]HOST:PORT, rediss://… or unix:///PATH [default: redis://127.0.0.1:6379]
    #[arg(long, global = true, value_name = "URL")]
    upstream: Option<String>,

    /// A TOML file of settings and rules
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Common {
    /// `flags` are the subcommand's own, each with the name of the setting that it overrides.
    pub fn load_settings(
        self,
        flags: impl IntoIterator<Item = (&'static str, Option<String>)>,
    ) -> Result<Settings, settings::Error> {
        let flags = flags.into_iter().chain([("upstream.url", self.upstream)]);
        Settings::load(&Sources {
            file: self.config,
            environment: std::env::vars_os().collect(),
            flags: flags.filter_map(|(setting, value)| Some((setting, value?))).collect(),
        })
    }
}
