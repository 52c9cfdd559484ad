//! TLS configuration from PEM files. There is no way to skip verification: a private CA is named instead.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Why TLS could not be set up. Never quotes a file, which may hold a private key.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{} holds no {expected} in PEM form", path.display())]
    NotPem { path: PathBuf, expected: &'static str },
    #[error("not set, and this system has no CA certificates")]
    NoSystemRoots,
    #[error("unusable certificate or key: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("unusable CA certificates: {0}")]
    UnusableRoots(#[from] VerifierBuilderError),
}

/// The certificates that prove who one side is, leaf first.
pub struct Chain(Vec<CertificateDer<'static>>);

impl Chain {
    pub fn read(path: &Path) -> Result<Self, Error> {
        CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(Self(chain)) })
            .map_err(|error| file_error(path, "certificate", error))
    }
}

/// The private key of a [`Chain`]'s leaf.
pub struct Key(PrivateKeyDer<'static>);

impl Key {
    pub fn read(path: &Path) -> Result<Self, Error> {
        PrivateKeyDer::from_pem_file(path).map(Self).map_err(|error| file_error(path, "unencrypted private key", error))
    }
}

/// The authorities that one side trusts.
pub struct Roots(RootCertStore);

impl Roots {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        for certificate in Chain::read(path)?.0 {
            store.add(certificate)?;
        }
        Ok(Self(store))
    }

    /// System bundles often hold a few certificates that cannot be parsed; the others still serve.
    pub fn system() -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if store.is_empty() { Err(Error::NoSystemRoots) } else { Ok(Self(store)) }
    }
}

/// The side that connects.
#[derive(Clone, Debug)]
pub struct Client(Rc<RefCell<Arc<ClientConfig>>>);

impl Client {
    pub fn new(roots: Roots, identity: Option<(Chain, Key)>) -> Result<Self, Error> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots.0);
        let config = match identity {
            Some((chain, key)) => builder.with_client_auth_cert(chain.0, key.0)?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Rc::new(RefCell::new(Arc::new(config)))))
    }

    /// From now on, this and its clones shake hands as `newer` would.
    pub fn renew(&self, newer: &Self) {
        self.0.swap(&newer.0);
    }

    pub(super) fn connector(&self) -> TlsConnector {
        self.0.borrow().clone().into()
    }
}

/// The side that listens.
#[derive(Clone, Debug)]
pub struct Server(Rc<RefCell<Arc<ServerConfig>>>);

impl Server {
    /// With `client_roots`, every client must show a certificate that one of them signed.
    pub fn new((chain, key): (Chain, Key), client_roots: Option<Roots>) -> Result<Self, Error> {
        let verifier = match client_roots {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(Arc::new(roots.0), provider()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.0, key.0)?;
        Ok(Self(Rc::new(RefCell::new(Arc::new(config)))))
    }

    /// From now on, this and its clones shake hands as `newer` would.
    pub fn renew(&self, newer: &Self) {
        self.0.swap(&newer.0);
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.0.borrow().clone().into()
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is small and quick to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn file_error(path: &Path, expected: &'static str, error: pem::Error) -> Error {
    match error {
        pem::Error::Io(cause) => Error::Unreadable { path: path.to_owned(), cause },
        _ => Error::NotPem { path: path.to_owned(), expected },
    }
}
