//! Certificates for servers and their callers.

use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use taskyard::{Client, client::Transport};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use super::{Api, Node, unique};

/// A certificate authority that nothing else trusts.
pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, unique());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for loopback, and its key.
    pub fn issue(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// Writes `ca.pem`, `server.pem` and `server.key`.
    pub fn write_to(&self, dir: &Path) {
        let (cert, key) = self.issue();
        for (name, pem) in [("ca.pem", self.0.pem()), ("server.pem", cert), ("server.key", key)] {
            fs::write(dir.join(name), pem).unwrap();
        }
    }

    /// A caller that trusts this authority, and holds a certificate from `issuer` if there is one.
    pub fn caller(&self, node: &Node, issuer: Option<&Authority>) -> Api {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.0.pem()));
        if let Some((cert, key)) = issuer.map(Authority::issue) {
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = Channel::from_shared(format!("https://{}", node.address)).unwrap();
        let channel = endpoint.tls_config(tls).unwrap().connect_lazy();
        Api { client: Client::new(Transport::new(channel.clone())), channel }
    }
}
