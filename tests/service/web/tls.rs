//! TLS and client certificates on the shared port.

use std::fs;

use http::Version;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use reqwest::ClientBuilder;
use taskyard::{Client, client::Transport};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use super::*;

const TLS: &str = "[tls]\ncert = 'server.pem'\nkey = 'server.key'\n";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, unique());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for loopback, and its key.
    fn issue(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// A folder that holds `ca.pem`, `server.pem` and `server.key`.
    fn folder(&self) -> Database {
        let (db, (cert, key)) = (Database::sqlite(), self.issue());
        for (name, pem) in [("ca.pem", self.0.pem()), ("server.pem", cert), ("server.key", key)] {
            fs::write(db.dir().join(name), pem).unwrap();
        }
        db
    }

    fn https(&self) -> ClientBuilder {
        let root = reqwest::Certificate::from_pem(self.0.pem().as_bytes()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([root])
    }

    /// Makes a gRPC call, as the holder of a certificate from `issuer` if there is one.
    async fn grpc(&self, node: &Node, issuer: Option<&Authority>) -> Result<(), Status> {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.0.pem()));
        if let Some((cert, key)) = issuer.map(Authority::issue) {
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = Channel::from_shared(secure_url(node)).unwrap().tls_config(tls).unwrap();
        let mut tasks = Client::new(Transport::new(endpoint.connect_lazy())).tasks();
        within("a call over TLS", tasks.list(ListRequest::default())).await.map(drop)
    }
}

fn secure_url(node: &Node) -> String {
    format!("https://{}/", node.address)
}

#[tokio::test]
async fn one_tls_port_serves_grpc_and_both_versions_of_http() {
    let ca = Authority::new();
    let node = ca.folder().serve(TLS).await;
    assert!(http_client().get(node.url("/")).send().await.is_err(), "plain HTTP was answered");

    ca.grpc(&node, None).await.unwrap();
    for (client, version) in
        [(ca.https(), Version::HTTP_2), (ca.https().http1_only(), Version::HTTP_11)]
    {
        let page = send(client.build().unwrap().get(secure_url(&node))).await;
        assert_eq!((page.status().as_u16(), page.version()), (200, version));
    }
}

#[tokio::test]
async fn with_a_client_ca_only_its_certificates_get_in() {
    let ca = Authority::new();
    let node = ca.folder().serve(&format!("{TLS}client_ca = 'ca.pem'")).await;
    ca.grpc(&node, Some(&ca)).await.unwrap();
    ca.grpc(&node, None).await.unwrap_err();
    ca.grpc(&node, Some(&Authority::new())).await.unwrap_err();
    ca.https().build().unwrap().get(secure_url(&node)).send().await.unwrap_err();
}

#[tokio::test]
async fn a_bad_certificate_or_key_stops_the_start_by_name() {
    let ca = Authority::new();
    for (file, content, setting) in [
        ("server.pem", "not PEM".to_owned(), "tls.cert"),
        ("server.key", ca.issue().1, "tls.key"),
        ("ca.pem", String::new(), "tls.client_ca"),
    ] {
        let db = ca.folder();
        fs::write(db.dir().join(file), content).unwrap();
        let refusal = db.launch(&format!("{TLS}client_ca = 'ca.pem'")).refusal().await;
        assert!(refusal.contains(file) && refusal.contains(setting), "{refusal}");
    }
}
