//! Incoming connections.

use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket, UnixStream};

use super::{Address, Reader, Writer, stream, tls};

/// Room for a whole fleet's pools connecting at once. The kernel lowers it to `somaxconn`.
const BACKLOG: u32 = 65_535;

/// A client that never finishes its handshake must not keep its place for ever.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A bound socket. Dropping it removes a Unix socket's file.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    address: Address,
}

#[derive(Debug)]
enum Socket {
    Tcp(TcpListener, Option<tls::Server>),
    Unix(UnixListener),
}

impl Listener {
    /// `tls` applies to TCP only.
    pub async fn bind(address: &Address, tls: Option<tls::Server>) -> io::Result<Self> {
        match address {
            Address::Tcp { host, port } => {
                let listener = bind_tcp(host, *port).await?;
                Ok(Self { address: listener.local_addr()?.into(), socket: Socket::Tcp(listener, tls) })
            }
            Address::Unix(path) => Ok(Self { address: address.clone(), socket: Socket::Unix(bind_unix(path).await?) }),
        }
    }

    /// Where clients reach it, with the real port if port 0 was asked for.
    pub fn local_address(&self) -> Address {
        self.address.clone()
    }

    /// Cancel-safe. The handshake is left to [`Incoming::open`], so that a slow client holds up no other.
    pub async fn accept(&self) -> io::Result<Incoming> {
        Ok(Incoming(match &self.socket {
            Socket::Tcp(listener, tls) => {
                let (socket, peer) = listener.accept().await?;
                Accepted::Tcp { socket, peer, tls: tls.clone() }
            }
            Socket::Unix(listener) => Accepted::Unix(listener.accept().await?.0),
        }))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            // If this fails, the next start replaces the file.
            let _ = fs::remove_file(path);
        }
    }
}

/// Listens on the first of the name's addresses that this machine has.
async fn bind_tcp(host: &str, port: u16) -> io::Result<TcpListener> {
    let mut outcome = Err(io::Error::new(io::ErrorKind::NotFound, "the name has no address"));
    for address in tokio::net::lookup_host((host, port)).await? {
        outcome = listen_on(address);
        // Moving on from a port in use would leave two servers behind one name.
        if !outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
            break;
        }
    }
    outcome
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    if is_abandoned_socket(path).await {
        fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    socket.listen(BACKLOG)
}

/// A killed process leaves its socket file behind. A live socket, or any other file, is not ours to remove.
async fn is_abandoned_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// A client that has connected and not yet been spoken to.
#[derive(Debug)]
pub struct Incoming(Accepted);

#[derive(Debug)]
enum Accepted {
    Tcp { socket: TcpStream, peer: SocketAddr, tls: Option<tls::Server> },
    Unix(UnixStream),
}

impl Incoming {
    /// Whether the client came over loopback or a Unix socket, which is what protected mode asks.
    pub fn is_local(&self) -> bool {
        match &self.0 {
            Accepted::Tcp { peer, .. } => stream::is_loopback(peer),
            Accepted::Unix(_) => true,
        }
    }

    /// The address at which the client reached this host.
    pub fn reached_at(&self) -> Option<SocketAddr> {
        match &self.0 {
            Accepted::Tcp { socket, .. } => socket.local_addr().ok(),
            Accepted::Unix(_) => None,
        }
    }

    /// Sets the socket's options and, under TLS, shakes hands.
    pub async fn open(self) -> io::Result<(Reader, Writer)> {
        let (socket, tls) = match self.0 {
            Accepted::Tcp { socket, tls, .. } => (socket, tls),
            Accepted::Unix(socket) => return Ok(stream::split_unix(socket)),
        };
        stream::tune(&socket)?;
        let Some(tls) = tls else {
            return Ok(stream::split_tcp(socket));
        };
        // Boxed, or every client's task would carry the handshake's state for life.
        let secured = Box::pin(stream::within(HANDSHAKE_TIMEOUT, tls.acceptor().accept(socket))).await?;
        Ok(stream::split_tls(secured.into()))
    }
}
