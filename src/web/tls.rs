//! TLS for the port, from PEM files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use crate::config::{Config, Tls, renewal::Renewals};

/// A certificate or key is missing, malformed, or does not fit the others.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as tls.{setting}: {cause}", path.display())]
pub struct TlsError {
    setting: &'static str,
    path: PathBuf,
    cause: BoxError,
}

/// The TLS settings that some files hold, kept up to date as those are renewed.
pub struct Certificates {
    current: Arc<RwLock<Arc<ServerConfig>>>,
    _renewing: AbortOnDropHandle<()>,
}

impl Certificates {
    /// Gives none if the configuration has no `[tls]`.
    pub async fn load(settings: &Config) -> Result<Option<Certificates>, TlsError> {
        let Some(tls) = &settings.tls else { return Ok(None) };
        let renewals = Renewals::of([&tls.cert, &tls.key].into_iter().chain(&tls.client_ca)).await;
        let current = Arc::new(RwLock::new(config(tls)?));
        let (tls, renewed) = (tls.clone(), current.clone());
        let renewing = renewals.follow(move || config(&tls).map(|new| *renewed.write() = new));
        let _renewing = AbortOnDropHandle::new(tokio::spawn(renewing));
        Ok(Some(Certificates { current, _renewing }))
    }

    pub(super) fn current(&self) -> Arc<ServerConfig> {
        self.current.read().clone()
    }
}

/// Offers HTTP/2 and HTTP/1.1, and asks for a client certificate if an authority is configured.
fn config(tls: &Tls) -> Result<Arc<ServerConfig>, TlsError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let chain = load("cert", &tls.cert, certificates)?;
    let clients = match &tls.client_ca {
        Some(path) => load("client_ca", path, |path| client_verifier(path, provider.clone()))?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = load("key", &tls.key, |path| {
        Ok(ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(path)?)?)
    })?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

fn load<T>(
    setting: &'static str,
    path: &Path,
    read: impl FnOnce(&Path) -> Result<T, BoxError>,
) -> Result<T, TlsError> {
    read(path).map_err(|cause| TlsError { setting, path: path.into(), cause })
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
    if found.is_empty() {
        return Err("it holds no certificate in PEM form".into());
    }
    Ok(found)
}

fn client_verifier(
    path: &Path,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, BoxError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate)?;
    }
    Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
}
