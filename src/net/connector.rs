//! Outgoing connections.

use std::io;
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::rustls::pki_types::ServerName;

use super::{Address, Reader, Writer, stream, tls};

/// Opens connections to one server.
#[derive(Clone, Debug)]
pub struct Connector {
    address: Address,
    tls: Option<tls::Client>,
    timeout: Duration,
}

impl Connector {
    /// `timeout` covers the name look-up, the connection and the handshake together. `tls` applies to TCP only.
    pub fn new(address: Address, tls: Option<tls::Client>, timeout: Duration) -> Self {
        Self { address, tls, timeout }
    }

    /// For another server, with the same certificates and timeout.
    pub fn to(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Takes the certificates of `newer`, for this and its clones. Open connections stay as they are.
    pub fn renew_certificates(&self, newer: &Self) {
        if let (Some(tls), Some(newer)) = (&self.tls, &newer.tls) {
            tls.renew(newer);
        }
    }

    /// Resolves the name afresh, since a failover may have moved it.
    pub async fn connect(&self) -> io::Result<(Reader, Writer)> {
        stream::within(self.timeout, async {
            match &self.address {
                Address::Tcp { host, port } => self.connect_tcp(host, *port).await,
                Address::Unix(path) => UnixStream::connect(path).await.map(stream::split_unix),
            }
        })
        .await
    }

    async fn connect_tcp(&self, host: &str, port: u16) -> io::Result<(Reader, Writer)> {
        let socket = TcpStream::connect((host, port)).await?;
        stream::tune(&socket)?;
        stream::give_up_early(&socket)?;
        let Some(tls) = &self.tls else {
            return Ok(stream::split_tcp(socket));
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        // Boxed, or a kilobyte of handshake state would be part of every future that may connect.
        let secured = Box::pin(tls.connector().connect(name, socket)).await?;
        Ok(stream::split_tls(secured.into()))
    }
}
