//! Serves clients. docs/architecture.md follows a request through it.
//!
//! Each client is one task (`client`). Its `requests` half sends commands to Redis and queues an [`expect::Expect`] for
//! each; its `replies` half works through that queue. The two share a [`session::Session`].

mod client;
mod expect;
mod heap;
mod input;
mod output;
mod replies;
mod requests;
mod rights;
mod session;
mod shared;

use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

pub use self::shared::Proxy;
use crate::janitor;
use crate::net::Listener;

/// How often idle links are closed and users' rights are forgotten.
const TIDY: Duration = Duration::from_secs(5);
const ACCEPT_AGAIN: Duration = Duration::from_millis(20);

/// Serves until `shutdown`, then lets what is in flight finish. It must run in a `LocalSet`.
pub async fn serve(proxy: Rc<Proxy>, listener: Listener, shutdown: impl Future<Output = ()>) {
    heap::keep_buffers();
    let settings = proxy.store.current();
    tracing::info!(address = %listener.local_address(), upstream = %settings.upstream, mode = %settings.storage.mode, "listening");
    let store = &proxy.store;
    let mut upkeep = pin!(async { tokio::join!(janitor::run(store), store.follow_rules(), tidy(&proxy)) });
    tokio::select! {
        () = accept(&proxy, &listener) => {}
        _ = &mut upkeep => {}
        () = shutdown => {}
    }
    drop(listener);
    tracing::info!(clients = proxy.clients.count(), "stopping");
    tokio::select! {
        outcome = timeout(settings.server.shutdown_timeout, proxy.clients.drain()) => if outcome.is_err() {
            tracing::warn!(clients = proxy.clients.count(), "closing the clients that outlasted server.shutdown_timeout");
        },
        _ = upkeep => {}
    }
}

async fn accept(proxy: &Rc<Proxy>, listener: &Listener) {
    let mut warned: Option<Instant> = None;
    proxy.store.learn_rules().await;
    loop {
        match listener.accept().await {
            Ok(incoming) => drop(spawn_local(client::serve(proxy.clone(), incoming))),
            // Most likely there are no file descriptors left, and spare links hold some.
            Err(error) => {
                if warned.is_none_or(|at| at.elapsed() > TIDY) {
                    tracing::warn!(%error, "cannot accept a client");
                    warned = Some(Instant::now());
                }
                proxy.store.pool.trim();
                sleep(ACCEPT_AGAIN).await;
            }
        }
    }
}

async fn tidy(proxy: &Proxy) {
    loop {
        sleep(TIDY).await;
        proxy.store.pool.trim();
        proxy.gate.trim();
        proxy.rights.forget();
        heap::trim();
    }
}
