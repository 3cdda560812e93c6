//! Runs a task by sending its payload to a URL.

mod address;
mod signing;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use reqwest::{RequestBuilder, Response, redirect};

use self::{address::Address, signing::Signer};
use super::{Context, TaskError};
use crate::{
    config::HttpKind,
    limits,
    proto::{Payload, payload::Body},
    trace,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SHORTEST_SNOOZE: Duration = Duration::from_secs(1);

/// One kind's URL, and the connections to it.
pub struct HttpHandler {
    client: reqwest::Client,
    address: Address,
    method: Method,
    headers: HeaderMap,
    signer: Option<Signer>,
}

impl HttpHandler {
    /// The error names the setting at fault, and never quotes its value.
    pub fn new(kind: &HttpKind) -> Result<Self, String> {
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
        let client = reqwest::Client::builder()
            .user_agent(concat!("taskyard/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(|error| format!("cannot make an HTTP client: {}", TaskError::from(error)))?;
        Ok(HttpHandler { client, address, method: kind.method.clone(), headers, signer })
    }

    /// Makes one request.
    pub async fn run(
        self: Arc<Self>,
        context: Context,
        input: Payload,
    ) -> Result<Payload, TaskError> {
        let request = self.request(&context, input)?;
        let call = async { outcome(&context, request.send().await.map_err(network_error)?).await };
        context.until_stopped(call).await?
    }

    fn request(&self, context: &Context, input: Payload) -> Result<RequestBuilder, TaskError> {
        let key = signing::idempotency_key(context.task_id(), input.as_bytes());
        let mut request = self
            .client
            .request(self.method.clone(), self.address.fill(&input)?)
            .header("idempotency-key", &key);
        if let Some(traceparent) = trace::outgoing(&context.attempt.assignment.traceparent) {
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

async fn outcome(context: &Context, mut response: Response) -> Result<Payload, TaskError> {
    let status = response.status();
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    if status.is_success() {
        let content_type = header(CONTENT_TYPE).unwrap_or_default().replace('\t', " ");
        let body = read(&mut response, limits::PAYLOAD_BYTES).await?;
        return Ok(Payload::from_bytes(body, limits::cut(content_type, limits::TEXT_BYTES)));
    }
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
        && let Some(delay) = header(RETRY_AFTER).and_then(retry_after)
    {
        let longest = context.attempt.assignment.max_backoff.and_then(|most| most.try_into().ok());
        let delay = delay.min(longest.unwrap_or(delay)).max(SHORTEST_SNOOZE);
        return Err(TaskError::snooze_similar(delay));
    }
    let mut message = format!("HTTP {status}");
    if status.is_redirection() {
        message += " (redirects are not followed)";
    }
    let body = read(&mut response, limits::ERROR_BYTES).await.unwrap_or_default();
    if !body.trim_ascii().is_empty() {
        message = format!("{message}: {}", String::from_utf8_lossy(body.trim_ascii()));
    }
    let may_pass = status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    Err(if may_pass { message.into() } else { TaskError::permanent(message) })
}

fn content_type(input: &Payload) -> &str {
    match (input.content_type.as_str(), &input.body) {
        ("", Some(Body::Text(_))) => "text/plain; charset=utf-8",
        ("", _) => "application/octet-stream",
        (given, _) => given,
    }
}

/// Reads the body, but stops as soon as it is longer than `limit`.
async fn read(response: &mut Response, limit: usize) -> Result<Vec<u8>, TaskError> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await.map_err(network_error)?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The URL may hold a secret.
fn network_error(error: reqwest::Error) -> TaskError {
    error.without_url().into()
}

/// Reads seconds or a date.
fn retry_after(value: &str) -> Option<Duration> {
    if let Ok(date) = httpdate::parse_http_date(value) {
        return Some(date.duration_since(SystemTime::now()).unwrap_or_default());
    }
    let seconds = value.parse::<f64>().ok().filter(|seconds| !seconds.is_nan())?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, limits::DURATION.as_secs_f64())))
}
