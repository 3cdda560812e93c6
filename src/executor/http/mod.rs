//! Runs a task by sending its payload to a URL.

mod address;
mod reply;
mod signing;

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONTENT_TYPE, RANGE},
};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{RequestBuilder, redirect};

use self::{address::Address, signing::Signer};
use super::{Context, TaskError};
use crate::{
    config::HttpKind,
    proto::{Payload, payload::Body},
    trace,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For a call made by `on_finish`, unless its task or kind has a timeout.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);
/// Percent-encoded in a header, as is all beyond ASCII: controls, the space, and `%` itself.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// One kind's URL, and the connections to it.
pub struct HttpHandler {
    client: reqwest::Client,
    address: Address,
    method: Method,
    headers: HeaderMap,
    signer: Option<Signer>,
    kind_has_timeout: bool,
}

impl HttpHandler {
    /// The error names the setting at fault, and never quotes its value.
    pub fn new(kind: &HttpKind, kind_has_timeout: bool) -> Result<Self, String> {
        let address = Address::parse(kind.url.expose()).map_err(|error| format!("url: {error}"))?;
        let mut headers = HeaderMap::new();
        for (name, value) in &kind.headers {
            let invalid = |what| format!("headers.{name}: not a valid header {what}");
            let mut value = HeaderValue::from_str(value.expose()).map_err(|_| invalid("value"))?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid("name"))?, value);
        }
        let signer = kind.signing_secret.as_ref().map(|secret| Signer::new(secret.expose()));
        let signer = signer.transpose().map_err(|error| format!("signing_secret: {error}"))?;
        let client = client(&address)
            .map_err(|error| format!("cannot make an HTTP client: {}", TaskError::from(error)))?;
        let method = kind.method.clone();
        Ok(HttpHandler { client, address, method, headers, signer, kind_has_timeout })
    }

    /// Makes one request.
    pub async fn run(
        self: Arc<Self>,
        context: Context,
        input: Payload,
    ) -> Result<Payload, TaskError> {
        let request = self.request(&context, input)?;
        let call = async {
            let response = request.send().await.map_err(reply::network_error)?;
            reply::outcome(&context, response, self.headers.contains_key(RANGE)).await
        };
        context.until_stopped(call).await?
    }

    fn request(&self, context: &Context, input: Payload) -> Result<RequestBuilder, TaskError> {
        let key = signing::idempotency_key(context.task_id(), input.as_bytes());
        let mut request = self
            .client
            .request(self.method.clone(), self.address.fill(&input)?)
            .header("idempotency-key", &key)
            .header("taskyard-task-id", utf8_percent_encode(context.task_id(), ESCAPED).to_string())
            .header("taskyard-attempt", context.attempt());
        if !context.key().is_empty() {
            let task_key = utf8_percent_encode(context.key(), ESCAPED);
            request = request.header("taskyard-key", task_key.to_string());
        }
        let assignment = &context.attempt.assignment;
        if assignment.is_on_finish && assignment.timeout.is_none() && !self.kind_has_timeout {
            request = request.timeout(WEBHOOK_TIMEOUT);
        }
        if let Some(traceparent) = trace::outgoing(&assignment.traceparent) {
            request = request.header("traceparent", traceparent);
        }
        let has_body = !matches!(self.method, Method::GET | Method::HEAD);
        let body = if has_body { input.as_bytes() } else { &[] };
        if let Some(signer) = &self.signer {
            let now = jiff::Timestamp::now().as_second();
            request = request
                .header("webhook-id", &key)
                .header("webhook-timestamp", now)
                .header("webhook-signature", signer.sign(&key, now, body));
        }
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, content_type(&input)).body(body.to_vec());
        } else if has_body {
            // Some servers refuse a POST that does not state its length.
            request = request.header(http::header::CONTENT_LENGTH, 0);
        }
        Ok(request.headers(self.headers.clone()))
    }
}

fn client(address: &Address) -> reqwest::Result<reqwest::Client> {
    let builder = || {
        reqwest::Client::builder()
            .user_agent(concat!("taskyard/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
    };
    // The first fails on a machine with no certificate authorities, where `http://` still works.
    builder().build().or_else(|_| {
        if address.is_https() {
            tracing::warn!(
                "this machine has no certificate authorities, so calls to https:// URLs will fail; \
                 install ca-certificates or set SSL_CERT_FILE, and restart"
            );
        }
        builder().tls_certs_only([]).build()
    })
}

fn content_type(input: &Payload) -> &str {
    match (input.content_type.as_str(), &input.body) {
        ("", Some(Body::Text(_))) => "text/plain; charset=utf-8",
        ("", _) => "application/octet-stream",
        (given, _) => given,
    }
}
