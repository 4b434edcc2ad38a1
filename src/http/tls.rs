//! The server's certificate. It is read again when its files change, so a renewal needs no restart.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use kiroku_api::{Error, Result};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject as _;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

const MAX_FILE_BYTES: usize = 1 << 20;

pub(crate) struct Tls {
    /// The certificate's, and its key's.
    files: [PathBuf; 2],
    current: Mutex<(Modified, TlsAcceptor)>,
}

type Modified = [Option<SystemTime>; 2];

fn modified(files: &[PathBuf; 2]) -> Modified {
    files.each_ref().map(|path| path.metadata().and_then(|it| it.modified()).ok())
}

impl Tls {
    pub(crate) fn load(certificate: PathBuf, key: PathBuf) -> Result<Self> {
        let files = [certificate, key];
        Ok(Self { current: Mutex::new((modified(&files), read(&files)?)), files })
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        let (now, (known, acceptor)) = (
            modified(&self.files),
            &mut *self.current.lock().unwrap_or_else(PoisonError::into_inner),
        );
        if std::mem::replace(known, now) != now {
            match read(&self.files) {
                Ok(newer) => *acceptor = newer,
                Err(error) => tracing::warn!(%error, "the earlier certificate stays in use"),
            }
        }
        acceptor.clone()
    }
}

fn unusable(path: &Path, what: &str, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{} cannot be used as the {what}: {why}", path.display()))
        .hint("it takes a PEM file with the certificate and then its chain, and one with the private key, which has no passphrase")
}

fn text_of(path: &Path, what: &str) -> Result<String> {
    let bytes =
        kiroku_config::read_past(path, MAX_FILE_BYTES).map_err(|why| unusable(path, what, why))?;
    Ok(kiroku_schemas::text::decode(&bytes).text)
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let text = text_of(certificate, "certificate")?;
    let chain: Vec<_> = (CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<std::result::Result<_, _>>())
    .map_err(|why| unusable(certificate, "certificate", why))?;
    chain.first().ok_or_else(|| unusable(certificate, "certificate", "it has none in PEM"))?;
    let secret = PrivateKeyDer::from_pem_slice(text_of(key, "key")?.as_bytes())
        .map_err(|_| unusable(key, "key", "it has none in PEM"))?;
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|it| it.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(|why| unusable(key, "key of that certificate", why))?).into())
}
