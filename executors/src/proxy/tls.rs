//! Opening TLS to the hosts that have a credential. The authority is made for one command, and its
//! key is never written down.

use std::error::Error;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use kiroku_schemas::network::Endpoint;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject as _;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::environment::CERTIFICATES;

type Fault = Box<dyn Error + Send + Sync>;

pub(super) struct Interceptor {
    authority: CertifiedIssuer<'static, KeyPair>,
    pub(super) connector: TlsConnector,
}

/// Those that this machine trusts, and those that its variables name for one program or another.
pub(super) fn roots() -> Vec<CertificateDer<'static>> {
    let files = CERTIFICATES.iter().filter_map(std::env::var_os);
    let named = files.flat_map(CertificateDer::pem_file_iter).flatten().flatten();
    let mut all: Vec<_> = rustls_native_certs::load_native_certs().certs;
    all.extend(named);
    all.sort_by(|one, other| one.as_ref().cmp(other.as_ref()));
    all.dedup();
    all
}

pub(super) fn bundle(roots: &[CertificateDer<'_>], own: Option<&Interceptor>) -> String {
    let in_pem = |certificate: &CertificateDer<'_>| {
        let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
        let lines: String = lines.collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    own.map(|it| it.authority.der()).into_iter().chain(roots).map(in_pem).collect()
}

impl Interceptor {
    pub(super) fn new(roots: &[CertificateDer<'static>]) -> Result<Self, Fault> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Kiroku sandbox proxy");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let client = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok(Self {
            authority: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            connector: Arc::new(client).into(),
        })
    }

    /// Answers in the host's name.
    pub(super) fn acceptor(&self, host: &Endpoint) -> Result<TlsAcceptor, Fault> {
        let (mut params, key) = (CertificateParams::new([host.name()])?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "Kiroku sandbox host");
        // Python's strict checks ask for both.
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.authority)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut server = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        server.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(server).into())
    }
}
