//! SIGHUP: new settings and certificates for a running `serve`, all of them or none.

use std::rc::Rc;

use morsel::net::{Connector, tls};
use morsel::settings::{self, Settings, Sources};
use morsel::store::Store;
use tokio::signal::unix::Signal;

pub struct Reloader {
    pub sources: Sources,
    pub store: Rc<Store>,
    /// Clones of those in use, which share their certificates.
    pub connector: Connector,
    pub tls: Option<tls::Server>,
}

impl Reloader {
    pub async fn run(self, mut hangups: Signal) {
        while hangups.recv().await.is_some() {
            match self.reload() {
                Ok(()) => tracing::info!("reloaded the settings"),
                Err(error) => tracing::error!(%error, "cannot reload, so the settings stay as they were"),
            }
        }
    }

    fn reload(&self) -> Result<(), settings::Error> {
        let settings = Settings::load(&self.sources)?;
        settings.check_reloadable(&self.store.settings)?;
        let (connector, tls) = (settings.upstream.connector()?, settings.server.tls()?);
        self.connector.renew_certificates(&connector);
        if let (Some(running), Some(newer)) = (&self.tls, &tls) {
            running.renew(newer);
        }
        self.store.reload(settings);
        Ok(())
    }
}
