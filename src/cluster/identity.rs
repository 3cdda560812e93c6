//! Nodes prove themselves to each other, and encrypt, with one key that the database carries. So whoever
//! can pass for a node could already write every table.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer,
    server::WebPkiClientVerifier, version::TLS13,
};
use tower::BoxError;

use crate::store::Db;

/// What a node asks for in its TLS hello. No real host has this name.
pub const NODE_NAME: &str = "node.taskyard.invalid";

#[derive(Clone)]
pub struct Identity {
    pub server: Arc<ServerConfig>,
    pub(super) client: Arc<ClientConfig>,
}

impl Identity {
    pub async fn load(db: &Db) -> Result<Identity, BoxError> {
        let new = KeyPair::generate()?.serialize_pem();
        let key = KeyPair::from_pem(&db.secret("node", || new.clone()).await?)?;

        // Each node makes the certificates anew. They agree, since their names and their key do.
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "Taskyard");
        let authority = CertifiedIssuer::self_signed(authority, &key)?;
        let own = CertificateParams::new([NODE_NAME.to_owned()])?.signed_by(&key, &authority)?;
        let (chain, key) = (vec![own.der().clone()], PrivateKeyDer::try_from(key.serialize_der())?);

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone())?;
        let (roots, provider) = (Arc::new(roots), Arc::new(aws_lc_rs::default_provider()));
        let nodes = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(nodes.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Identity { server: server.into(), client: client.into() })
    }
}
