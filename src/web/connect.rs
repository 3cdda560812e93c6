//! What the Connect protocol adds to a plain POST: its deadline, its errors and its streams.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use async_stream::{stream, try_stream};
use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{
    body,
    bridge::{self, Bridge, Format, Way},
    deadline::Deadline,
    error::{self, HttpError, invalid},
    peer::Peer,
};
use crate::{grpc::Method, limits};

pub(super) const VERSION: &str = "connect-protocol-version";
pub(super) const JSON_STREAM: &str = "application/connect+json";
pub(super) const PROTOBUF_STREAM: &str = "application/connect+proto";

/// The flags that start an envelope.
const MESSAGE: u8 = 0;
const END_OF_STREAM: u8 = 2;

/// Checks a request's Connect headers, and restates its deadline as gRPC's.
pub(super) fn accept(mut request: Request) -> Result<Request, Status> {
    let headers = request.headers_mut();
    for name in ["content-encoding", "connect-content-encoding"] {
        if headers.get(name).is_some_and(|encoding| encoding != "identity") {
            return Err(Status::unimplemented("a Connect request must not be compressed"));
        }
    }
    if let Some(header) = headers.get("connect-timeout-ms") {
        let milliseconds = header.to_str().ok().and_then(|text| text.parse().ok());
        let milliseconds =
            milliseconds.ok_or_else(|| invalid("connect-timeout-ms must be a whole number"))?;
        let mut timed = tonic::Request::new(());
        timed.set_timeout(Duration::from_millis(milliseconds).min(limits::DURATION));
        headers.extend(timed.into_parts().0.into_headers());
    }
    Ok(request)
}

/// Makes a server-streaming call.
pub(super) async fn stream(
    bridge: &Bridge,
    peer: Arc<Peer>,
    (service, method): (&str, &str),
    format: Format,
    request: Request,
) -> Result<Response, HttpError> {
    let method = bridge::find(service, method, Way::Stream)?;
    let deadline = Deadline::of(request.headers())?;
    let mut replies = deadline.limit(bridge.post(&method, format, request, only_message)).await?;
    let is_counted = Method::of(method.name()).may_refuse_reply();
    let envelopes = try_stream! {
        while let Some(reply) = deadline.limit(replies.message()).await? {
            yield match format {
                Format::Json => envelope(MESSAGE, bridge::to_json(&method, reply)?),
                Format::Protobuf => envelope(MESSAGE, reply),
            };
        }
    };
    let envelopes = match is_counted {
        true => body::paced(envelopes, peer).left_stream(),
        false => envelopes.right_stream(),
    };
    let body = Body::from_stream(with_end(envelopes).map(Ok::<_, Infallible>));
    Ok(([(CONTENT_TYPE, stream_type(format)), body::UNBUFFERED], body).into_response())
}

fn only_message(body: Bytes) -> Result<Bytes, Status> {
    match body.split_first_chunk() {
        Some((&[MESSAGE, a, b, c, d], rest))
            if u32::from_be_bytes([a, b, c, d]) as usize == rest.len() =>
        {
            Ok(body.slice_ref(rest))
        }
        _ => Err(invalid("the body must be one uncompressed message in a Connect envelope")),
    }
}

fn envelope(flags: u8, content: impl AsRef<[u8]>) -> Bytes {
    let content = content.as_ref();
    [&[flags][..], &(content.len() as u32).to_be_bytes(), content].concat().into()
}

/// Adds the last envelope, which says whether the stream failed.
fn with_end(envelopes: impl Stream<Item = Result<Bytes, Status>>) -> impl Stream<Item = Bytes> {
    stream! {
        let mut envelopes = pin!(envelopes);
        let failure = loop {
            match envelopes.try_next().await {
                Ok(Some(envelope)) => yield envelope,
                end => break end.err(),
            }
        };
        yield end_of_stream(failure.as_ref());
    }
}

fn end_of_stream(failure: Option<&Status>) -> Bytes {
    let end = failure.map_or(json!({}), |status| json!({ "error": to_json(status) }));
    envelope(END_OF_STREAM, end.to_string())
}

fn stream_type(format: Format) -> &'static str {
    match format {
        Format::Json => JSON_STREAM,
        Format::Protobuf => PROTOBUF_STREAM,
    }
}

/// Turns an HTTP error into a unary call's, which keeps its HTTP status.
pub(super) fn unary_error(response: Response, status: &Status) -> Response {
    body::replace(response, to_json(status).to_string())
}

/// Turns an HTTP error into a stream that ends at once.
pub(super) fn stream_error(mut response: Response, format: Format, status: &Status) -> Response {
    *response.status_mut() = StatusCode::OK;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(stream_type(format)));
    body::replace(response, end_of_stream(Some(status)))
}

fn to_json(status: &Status) -> Value {
    let code = match status.code() {
        Code::Cancelled => "canceled".into(),
        code => error::name(code).to_lowercase(),
    };
    let rich = tonic_types::Status::decode(status.details()).unwrap_or_default();
    let details = rich.details.iter().map(|any| {
        let name = any.type_url.rsplit('/').next();
        json!({ "type": name, "value": BASE64_STANDARD_NO_PAD.encode(&any.value) })
    });
    json!({ "code": code, "message": status.message(), "details": Value::from_iter(details) })
}
