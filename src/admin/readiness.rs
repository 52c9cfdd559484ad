//! Whether this morsel should be sent clients.

use std::time::Duration;

use tokio::time::timeout;

use crate::proxy::Proxy;
use crate::resp::frame;
use crate::store::{Store, is_denial};
use crate::upstream::Lane;

/// Just inside the second that Kubernetes gives a probe.
const PATIENCE: Duration = Duration::from_millis(900);

/// Why it is not ready, if it is not.
pub(super) async fn obstacle(proxy: &Proxy) -> Option<&'static str> {
    if proxy.clients.is_draining() { Some("stopping") } else { upstream_obstacle(&proxy.store).await }
}

/// Asks Redis there and then, so the answer is never stale. Refusing morsel's own user is an answer too: clients have
/// their own credentials.
pub(super) async fn upstream_obstacle(store: &Store) -> Option<&'static str> {
    let link = store.own(0).shared(Lane::Small);
    let Ok(reply) = timeout(PATIENCE, link.call(&[b"PING"])).await else { return Some("Redis does not answer") };
    match frame::error_text(&reply)?.as_str() {
        error if is_denial(error) => None,
        error if error.starts_with("LOADING") => Some("Redis is loading its data"),
        error if error.starts_with("ERR morsel") => Some("Redis cannot be reached"),
        _ => Some("Redis refuses commands"),
    }
}
