//! A [`Connector`] against a [`Listener`], over each transport.

use std::time::Duration;
use std::{fs, io};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// A self-signed certificate for `localhost`, which is also its own authority.
struct Certificate(TempDir);

impl Certificate {
    fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("cert"), made.cert.pem()).unwrap();
        fs::write(folder.path().join("key"), made.signing_key.serialize_pem()).unwrap();
        Self(folder)
    }

    fn identity(&self) -> (tls::Chain, tls::Key) {
        (tls::Chain::read(&self.0.path().join("cert")).unwrap(), tls::Key::read(&self.0.path().join("key")).unwrap())
    }

    fn roots(&self) -> tls::Roots {
        tls::Roots::read(&self.0.path().join("cert")).unwrap()
    }
}

async fn listen(tls: Option<tls::Server>) -> Listener {
    Listener::bind(&"localhost:0".parse().unwrap(), tls).await.unwrap()
}

fn by_name(listener: &Listener) -> Address {
    let Address::Tcp { port, .. } = listener.local_address() else { panic!("not a TCP listener") };
    Address::Tcp { host: "localhost".to_owned(), port }
}

/// Sends more than the socket buffers hold, and checks that all of it arrives.
async fn transfer(listener: &Listener, address: Address, tls: Option<tls::Client>) -> io::Result<()> {
    let sent = b"morsel".repeat(1 << 20);
    let client = async {
        let (mut reader, mut writer) = Connector::new(address, tls, Duration::from_secs(30)).connect().await?;
        assert!(writer.is_write_vectored());
        writer.write_all(&sent).await?;
        writer.flush().await?;
        reader.read_u8().await
    };
    let server = async {
        let incoming = listener.accept().await?;
        assert!(incoming.is_local());
        let (mut reader, mut writer) = incoming.open().await?;
        let mut received = vec![0; sent.len()];
        reader.read_exact(&mut received).await?;
        assert!(received == sent);
        writer.write_u8(b'+').await?;
        writer.flush().await
    };
    tokio::try_join!(client, server).map(|(receipt, ())| assert_eq!(receipt, b'+'))
}

#[tokio::test]
async fn bytes_cross_tcp() {
    let listener = listen(None).await;
    transfer(&listener, listener.local_address(), None).await.unwrap();
}

#[tokio::test]
async fn a_port_in_use_is_refused() {
    let listener = listen(None).await;
    assert_eq!(Listener::bind(&by_name(&listener), None).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
}

#[tokio::test]
async fn an_abandoned_unix_socket_is_replaced_and_removed_afterwards() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("socket");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());

    let listener = Listener::bind(&Address::Unix(path.clone()), None).await.unwrap();
    transfer(&listener, listener.local_address(), None).await.unwrap();
    drop(listener);
    assert!(!path.exists());
}

#[tokio::test]
async fn a_live_unix_socket_or_another_file_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
    let _live = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    fs::write(&file, "data").unwrap();

    for path in [socket, file] {
        let error = Listener::bind(&Address::Unix(path.clone()), None).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
        assert!(path.exists());
    }
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate_for_the_right_name() {
    let (server, stranger) = (Certificate::new(), Certificate::new());
    let listener = listen(Some(tls::Server::new(server.identity(), None).unwrap())).await;
    let trusting = |authority: &Certificate| Some(tls::Client::new(authority.roots(), None).unwrap());

    transfer(&listener, by_name(&listener), trusting(&server)).await.unwrap();
    for (address, authority) in [(by_name(&listener), &stranger), (listener.local_address(), &server)] {
        let error = transfer(&listener, address, trusting(authority)).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{error}");
    }
}

#[tokio::test]
async fn a_client_authority_admits_only_its_own_clients() {
    let (server, client, stranger) = (Certificate::new(), Certificate::new(), Certificate::new());
    let listener = listen(Some(tls::Server::new(server.identity(), Some(client.roots())).unwrap())).await;
    let showing = |identity| Some(tls::Client::new(server.roots(), identity).unwrap());

    transfer(&listener, by_name(&listener), showing(Some(client.identity()))).await.unwrap();
    for identity in [None, Some(stranger.identity())] {
        let error = transfer(&listener, by_name(&listener), showing(identity)).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData, "{error}");
    }
}

#[tokio::test]
async fn the_connect_timeout_covers_the_handshake() {
    let silent = listen(None).await;
    let tls = tls::Client::new(Certificate::new().roots(), None).unwrap();
    let outcome = Connector::new(by_name(&silent), Some(tls), Duration::from_millis(50)).connect().await;
    assert_eq!(outcome.err().map(|error| error.kind()), Some(io::ErrorKind::TimedOut));
}
