//! `morsel serve`: settings, logs, bind, run, drain.

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use morsel::admin;
use morsel::net::{Address, Listener, tls};
use morsel::proxy::{self, Proxy};
use morsel::settings::Settings;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;

use super::reload::Reloader;
use super::{Common, logging, runtime};

const EXAMPLES: &str = "\
Examples:
  morsel serve --upstream redis://cache:6379
  morsel serve --listen unix:/run/morsel.sock --chunk-size 10KiB
  morsel serve --mode read --admin 127.0.0.1:9380
  MORSEL__UPSTREAM__PASSWORD_FILE=/run/secrets/redis MORSEL__LOG__FORMAT=json morsel serve

Flags override MORSEL__SECTION__NAME variables, which override the file.
SIGHUP reads the file and the certificates again. SIGTERM and SIGINT let commands in flight finish.";

/// Serve Redis clients, keeping their large values in Redis as chunks
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// Where clients connect, as HOST:PORT or unix:/PATH [default: 127.0.0.1:6380]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,

    /// Serve /live, /ready, /metrics and the page of big and hot keys here, over HTTP [default: off]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,

    /// Values larger than this are split [default: 64KiB]
    #[arg(long, value_name = "SIZE")]
    chunk_size: Option<String>,

    /// "chunk" splits large values; "read" reads chunked values and makes none [default: chunk]
    #[arg(long)]
    mode: Option<String>,
}

impl Serve {
    pub fn run(self, common: Common) -> anyhow::Result<ExitCode> {
        let sources = common.sources([
            ("server.listen", self.listen),
            ("admin.listen", self.admin),
            ("storage.chunk_size", self.chunk_size),
            ("storage.mode", self.mode),
        ]);
        let settings = Settings::load(&sources)?;
        let connector = settings.upstream.connector()?;
        let tls = settings.server.tls()?;
        logging::start(&settings.log);
        raise_open_files_limit(settings.limits.max_clients);

        runtime::block_on(async {
            let shutdown = shutdown_signal().context("cannot handle signals")?;
            let hangups = signal(SignalKind::hangup()).context("cannot handle signals")?;
            let listener = bind(&settings.server.listen, tls.clone()).await?;
            let admin_listener = match &settings.admin.listen {
                Some(address) => Some(bind(address, None).await?),
                None => None,
            };
            let proxy = Proxy::new(settings, connector.clone());
            spawn_local(Reloader { sources, store: proxy.store.clone(), connector, tls }.run(hangups));
            if let Some(listener) = admin_listener {
                spawn_local(admin::serve(proxy.clone(), listener));
            }
            tokio::select! {
                () = proxy::serve(proxy.clone(), listener, shutdown) => {}
                () = proxy.watch.run() => {}
            }
            Ok(ExitCode::SUCCESS)
        })?
    }
}

async fn bind(address: &Address, tls: Option<tls::Server>) -> anyhow::Result<Listener> {
    Listener::bind(address, tls).await.with_context(|| format!("cannot listen on {address}"))
}

/// The usual soft limit of 1,024 is far below `limits.max_clients`.
fn raise_open_files_limit(max_clients: usize) {
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit > max_clients as u64 => {}
        Ok(limit) => tracing::info!(limit, "the limit on open files allows fewer clients than limits.max_clients"),
        Err(error) => tracing::warn!(%error, "cannot raise the limit on open files"),
    }
}

/// Installs the handlers at once, not on the first poll, so that no signal after the port opens is missed.
fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
