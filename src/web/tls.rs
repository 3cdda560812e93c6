//! TLS for the port, from PEM files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tower::BoxError;

use crate::config::Tls;

/// A certificate or key is missing, malformed, or does not fit the others.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as tls.{setting}: {cause}", path.display())]
pub struct TlsError {
    setting: &'static str,
    path: PathBuf,
    cause: BoxError,
}

/// Offers HTTP/2 and HTTP/1.1, and asks for a client certificate if an authority is configured.
pub(super) fn config(tls: &Tls) -> Result<Arc<ServerConfig>, TlsError> {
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
