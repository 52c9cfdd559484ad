//! The two halves of a connection, and the socket options that both directions share.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;
use tokio_util::io::poll_write_buf;

/// The receiving half. Under TLS, a peer that closes without saying so reads as `UnexpectedEof`, not as zero bytes.
pub type Reader = Box<dyn AsyncRead + Unpin>;

/// The sending half. TLS keeps what the socket would not take, so `flush` after a batch; on a plain socket that is free.
pub type Writer = Box<dyn AsyncWrite + Unpin>;

/// Shorter than the idle timeouts of common NAT gateways and load balancers, which start at four minutes.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const SERVER_SILENCE: Duration = Duration::from_secs(30);

/// Writes some of `bytes`. A plain send costs the kernel less than a vectored write, so one piece takes that.
#[inline]
pub fn poll_send(writer: &mut Writer, cx: &mut Context<'_>, bytes: &mut impl Buf) -> Poll<io::Result<usize>> {
    if bytes.chunk().len() < bytes.remaining() {
        return poll_write_buf(Pin::new(writer), cx, bytes);
    }
    Pin::new(writer).poll_write(cx, bytes.chunk()).map_ok(|count| {
        bytes.advance(count);
        count
    })
}

/// A listener on `[::]` sees IPv4 clients as `::ffff:a.b.c.d`.
pub(super) fn is_loopback(peer: &SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback()
}

/// Writes are batched above this layer, so Nagle's algorithm would only delay them; keepalive finds dead peers.
pub(super) fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    if stream.peer_addr().is_ok_and(|peer| is_loopback(&peer)) {
        // BBR would pace packets with timers, though there is no network to spare. A sandbox may refuse the choice.
        _ = SockRef::from(stream).set_tcp_congestion(b"reno");
    }
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE).with_interval(KEEPALIVE_INTERVAL);
    SockRef::from(stream).set_tcp_keepalive(&keepalive)
}

/// A server that vanishes without a reset, as in most cloud failovers, would otherwise be waited for a quarter of an hour.
pub(super) fn give_up_early(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(SERVER_SILENCE))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(SERVER_SILENCE / 3).with_interval(SERVER_SILENCE / 6))
}

pub(super) fn split_tcp(stream: TcpStream) -> (Reader, Writer) {
    let (reader, writer) = stream.into_split();
    (Box::new(reader), Box::new(writer))
}

pub(super) fn split_unix(stream: UnixStream) -> (Reader, Writer) {
    let (reader, writer) = stream.into_split();
    (Box::new(reader), Box::new(writer))
}

pub(super) fn split_tls(stream: TlsStream<TcpStream>) -> (Reader, Writer) {
    let (reader, writer) = tokio::io::split(stream);
    (Box::new(reader), Box::new(writer))
}

/// Gives `attempt` at most `limit`, and reports the excess as the I/O error that a caller already handles.
pub(super) async fn within<T>(limit: Duration, attempt: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, attempt)
        .await
        .unwrap_or_else(|_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {limit:?}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_peers_are_local() {
        for peer in ["127.0.0.1:1", "127.8.8.8:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(is_loopback(&peer.parse().unwrap()), "{peer}");
        }
        for peer in ["192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1"] {
            assert!(!is_loopback(&peer.parse().unwrap()), "{peer}");
        }
    }
}
