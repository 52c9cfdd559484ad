//! `morsel ready`: a health check for where there is no curl.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use morsel::net::{Address, Connector};
use morsel::settings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Common, runtime};

const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_RESPONSE: u64 = 4096;

const EXAMPLES: &str = "\
Examples:
  morsel ready --admin 127.0.0.1:9380

It asks /ready on the admin port. Exit codes: 0 ready, 1 not.";

/// Ask a serving morsel whether it is ready, as the container image's health check does
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Ready {
    /// Its admin port [default: admin.listen]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,
}

impl Ready {
    pub fn run(self, common: Common) -> anyhow::Result<ExitCode> {
        let address = common.load_settings([("admin.listen", self.admin)])?.admin.listen;
        let address = address.ok_or_else(|| settings::Error::invalid("admin.listen", "must be set, as by --admin"))?;
        let response = runtime::block_on(async { tokio::time::timeout(PATIENCE, ask(&address)).await? })?;
        let response = response.with_context(|| format!("no answer from {address}"))?;
        let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
        anyhow::ensure!(head.split(' ').nth(1) == Some("200"), "not ready: {}", body.trim_end().escape_debug());
        println!("ready");
        Ok(ExitCode::SUCCESS)
    }
}

async fn ask(address: &Address) -> anyhow::Result<String> {
    let (reader, mut writer) = Connector::new(address.clone(), None, PATIENCE).connect().await?;
    writer.write_all(b"GET /ready HTTP/1.0\r\n\r\n").await?;
    let mut response = String::new();
    reader.take(LONGEST_RESPONSE).read_to_string(&mut response).await?;
    Ok(response)
}
