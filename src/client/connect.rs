//! Connecting over the network.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Response, uri::PathAndQuery};
use tonic::{
    Request,
    body::Body,
    client::Grpc,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::{
    Client, Error, Transport,
    error::{is_broken_connection, root_cause},
};
use crate::config::{Secret, text::without_line_ending};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// The longest that it takes to find a connection dead.
pub(super) const LONGEST_FAILURE: Duration = PING_INTERVAL.saturating_mul(2);
const STREAM_WINDOW: u32 = 2 << 20;
/// Larger than a stream's, so that a stream that nobody reads does not stall the others.
const CONNECTION_WINDOW: u32 = 64 << 20;

/// Where and how to connect. Made by [`Client::builder`].
#[derive(Clone, Debug)]
pub struct ClientBuilder {
    address: String,
    token: Option<Secret>,
    ca: Option<Certificate>,
    identity: Option<(Vec<u8>, Secret)>,
}

impl Client {
    /// Connects to `HOST:PORT`, `http://HOST:PORT` or `https://HOST:PORT`, with no token.
    pub async fn connect(address: impl Into<String>) -> Result<Client, Error> {
        Client::builder(address).connect().await
    }

    /// Starts a connection that needs a token or certificates.
    pub fn builder(address: impl Into<String>) -> ClientBuilder {
        let address = address.into().trim().into();
        ClientBuilder { address, token: None, ca: None, identity: None }
    }

    /// The same client on a connection of its own, for one who cannot wait for pings to find this
    /// one dead.
    pub(crate) fn on_new_connection(&self) -> Option<Client> {
        let client = ClientBuilder::clone(self.builder.as_ref()?).connect_lazy().ok()?;
        Some(client.retry_for(self.retry_for))
    }
}

impl ClientBuilder {
    /// Sends this bearer token with every call. A line ending after it is dropped.
    pub fn token(self, token: impl Into<Secret>) -> Self {
        ClientBuilder { token: Some(without_line_ending(token.into().expose()).into()), ..self }
    }

    /// Uses TLS, and trusts this PEM certificate in place of the system's authorities.
    pub fn ca_certificate(self, pem: impl AsRef<[u8]>) -> Self {
        ClientBuilder { ca: Some(Certificate::from_pem(pem)), ..self }
    }

    /// Uses TLS, and shows the server this PEM certificate.
    pub fn identity(self, certificate: impl Into<Vec<u8>>, key: impl Into<Secret>) -> Self {
        ClientBuilder { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Connects now, and fails at once if no gRPC server answers. Later breaks mend by themselves.
    pub async fn connect(self) -> Result<Client, Error> {
        let unreachable = |cause| Error::Connect { address: self.address.clone(), cause };
        let channel =
            self.endpoint()?.connect().await.map_err(|error| unreachable(root_cause(&error)))?;
        let greeting = tokio::time::timeout(CONNECT_TIMEOUT, greet(channel.clone())).await;
        greeting.unwrap_or_else(|_| Err("it does not answer".into())).map_err(unreachable)?;
        self.client(channel)
    }

    /// Connects at the first call, so that the server need not be up yet. Needs a Tokio runtime.
    pub fn connect_lazy(self) -> Result<Client, Error> {
        self.client(self.endpoint()?.connect_lazy())
    }

    /// The address with its scheme, which is `https` by default once there are certificates.
    pub fn origin(&self) -> String {
        let implied = if self.has_certificates() { "https" } else { "http" };
        let (scheme, host) = self.address.split_once("://").unwrap_or((implied, &self.address));
        format!("{scheme}://{}", host.trim_end_matches('/'))
    }

    fn has_certificates(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    fn endpoint(&self) -> Result<Endpoint, Error> {
        let endpoint = Endpoint::from_shared(self.origin())
            .ok()
            .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")))
            .ok_or_else(|| {
                Error::Settings(format!(
                    "{:?} is not a server's address; expected HOST:PORT or https://HOST:PORT",
                    self.address
                ))
            })?
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        match endpoint.uri().scheme_str() {
            Some("https") => endpoint.tls_config(self.tls()).map_err(|error| {
                Error::Settings(format!("cannot set up TLS: {}", root_cause(&error)))
            }),
            _ if self.has_certificates() => {
                Err(Error::Settings("certificates were given, but the address is http://".into()))
            }
            _ => Ok(endpoint),
        }
    }

    fn tls(&self) -> ClientTlsConfig {
        let tls = match &self.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(ca.clone()),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match &self.identity {
            Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key.expose())),
            None => tls,
        }
    }

    fn client(&self, channel: Channel) -> Result<Client, Error> {
        let mut transport = Transport::new(channel.map_response(without_gateway_page));
        if let Some(token) = &self.token {
            let header = HeaderValue::try_from(format!("Bearer {}", token.expose()))
                .map_err(|_| Error::Settings("the token must be visible ASCII".into()))?;
            transport = transport.with_authorization(header);
        }
        Ok(Client { builder: Some(Arc::new(self.clone())), ..Client::new(transport) })
    }
}

/// Drops the page that a proxy sends when it has lost its server. tonic would take that for a bad
/// message, and without it gives `UNAVAILABLE`, which is tried again.
fn without_gateway_page(response: Response<Body>) -> Response<Body> {
    match response.status().as_u16() {
        502..=504 => response.map(|_| Body::empty()),
        _ => response,
    }
}

/// Makes one health call, whatever its answer. A port that wants TLS or a client certificate
/// accepts the connection and only then breaks it, which later calls would take for an outage.
async fn greet(channel: Channel) -> Result<(), String> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| root_cause(&error))?;
    let path = PathAndQuery::from_static("/grpc.health.v1.Health/Check");
    match grpc.unary(Request::new(()), path, ProstCodec::<(), ()>::default()).await {
        Err(status) if is_broken_connection(&status) => Err(format!(
            "it closed the connection ({}); does it need https:// or a client certificate?",
            root_cause(&status)
        )),
        _ => Ok(()),
    }
}
