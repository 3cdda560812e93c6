//! Makes any gRPC call from JSON or protobuf, knowing the API only through its descriptors.

use std::sync::Arc;

use axum::extract::Request;
use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, uri::PathAndQuery};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::{
    Status, Streaming,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::MetadataMap,
};

use super::{
    body,
    error::{HttpError, invalid},
};
use crate::{
    client::Transport,
    limits,
    proto::{
        DESCRIPTORS,
        json::{keep_digits, without_mark},
    },
};

/// The headers that pass from an HTTP request to its gRPC call.
const FORWARDED: [&str; 4] = ["authorization", "traceparent", "tracestate", "grpc-timeout"];
/// Levels of JSON in a request. Each takes up to three of the hundred that protobuf allows.
const DEPTH: usize = 32;
/// JSON values in a request. Two bytes of JSON can take a kilobyte in memory.
const VALUES: usize = 100_000;
/// Larger requests are parsed one at a time, away from the threads that serve calls.
const SMALL_BYTES: usize = 16 << 10;

/// What the HTTP routes share.
pub(super) struct Bridge {
    pub(super) grpc: Transport,
    pub(super) shutdown: CancellationToken,
    large_parse: Arc<Mutex<()>>,
}

impl Bridge {
    pub(super) fn new(grpc: Transport, shutdown: CancellationToken) -> Self {
        Bridge { grpc, shutdown, large_parse: Arc::default() }
    }

    /// Turns a method's request into protobuf.
    pub(super) async fn encode(
        &self,
        method: &MethodDescriptor,
        format: Format,
        request: Bytes,
    ) -> Result<Bytes, Status> {
        let input = method.input();
        match format {
            Format::Protobuf => return Ok(request),
            Format::Json if request.len() <= SMALL_BYTES => return to_protobuf(input, &request),
            Format::Json => {}
        }
        let turn = self.large_parse.clone().lock_owned().await;
        let parse = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            to_protobuf(input, &request)
        });
        parse.await.map_err(|error| Status::internal(error.to_string()))?
    }

    /// Reads a POST's body, and starts the call with the message that `unwrap` finds in it.
    pub(super) async fn post(
        &self,
        method: &MethodDescriptor,
        format: Format,
        request: Request,
        unwrap: fn(Bytes) -> Result<Bytes, Status>,
    ) -> Result<Streaming<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let (bytes, shares) = body::read(body, limits::REQUEST_BYTES).await?;
        let message = self.encode(method, format, unwrap(bytes.into())?).await?;
        // From here on the request is within the budgets of any gRPC call.
        drop(shares);
        Ok(self.call(method, &head.headers, message).await?)
    }

    /// Starts a call that takes one request. A unary call is a stream of one response.
    pub(super) async fn call(
        &self,
        method: &MethodDescriptor,
        headers: &HeaderMap,
        message: Bytes,
    ) -> Result<Streaming<Bytes>, Status> {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        let path = PathAndQuery::try_from(path).expect("protobuf names are valid in a path");
        let mut grpc = Grpc::new(self.grpc.clone()).max_decoding_message_size(limits::REPLY_BYTES);
        grpc.ready().await.map_err(Status::from_error)?;
        let request = on_behalf_of(headers, message);
        Ok(grpc.server_streaming(request, path, Encoded).await?.into_inner())
    }
}

/// How a caller writes its messages.
#[derive(Clone, Copy)]
pub(super) enum Format {
    Json,
    Protobuf,
}

/// How a method can be reached over HTTP.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Post,
    /// A WebSocket, or a Connect stream.
    Stream,
}

pub(super) fn method(service: &str, name: &str) -> Option<MethodDescriptor> {
    DESCRIPTORS.get_service_by_name(service)?.methods().find(|method| method.name() == name)
}

/// Finds a method. If it cannot be reached this way, the error says how it can.
pub(super) fn find(service: &str, name: &str, way: Way) -> Result<MethodDescriptor, Status> {
    let method = method(service, name)
        .ok_or_else(|| Status::not_found(format!("there is no method {service}/{name}")))?;
    check_takes_one_request(&method)?;
    let advice = match (method.is_server_streaming(), way) {
        (true, Way::Post) => format!("streams; open a WebSocket at /ws/{service}/{name}"),
        (false, Way::Stream) => format!("does not stream; POST to /{service}/{name}"),
        _ => return Ok(method),
    };
    Err(invalid(format!("{name} {advice}")))
}

pub(super) fn check_takes_one_request(method: &MethodDescriptor) -> Result<(), Status> {
    if method.is_client_streaming() {
        let name = method.name();
        return Err(invalid(format!("{name} takes a stream of requests; call it over gRPC")));
    }
    Ok(())
}

/// A gRPC request with the credentials, trace and deadline of an HTTP one.
pub(super) fn on_behalf_of<M>(headers: &HeaderMap, message: M) -> tonic::Request<M> {
    let mut forwarded = HeaderMap::new();
    for name in FORWARDED {
        if let Some(value) = headers.get(name) {
            forwarded.insert(name, value.clone());
        }
    }
    tonic::Request::from_parts(MetadataMap::from_headers(forwarded), Default::default(), message)
}

/// Turns a method's reply from protobuf into JSON.
pub(super) fn to_json(method: &MethodDescriptor, reply: Bytes) -> Result<String, Status> {
    let reply = DynamicMessage::decode(method.output(), reply)
        .map_err(|error| Status::internal(error.to_string()))?;
    serde_json::to_string(&reply).map_err(|error| Status::internal(error.to_string()))
}

fn to_protobuf(descriptor: MessageDescriptor, json: &[u8]) -> Result<Bytes, Status> {
    let json = without_mark(json);
    if json.trim_ascii().is_empty() {
        return Ok(Bytes::new());
    }
    check_shape(json)?;
    let mut reader = serde_json::Deserializer::from_slice(json);
    let mut track = serde_path_to_error::Track::new();
    let tracked = serde_path_to_error::Deserializer::new(&mut reader, &mut track);
    let parsed = DynamicMessage::deserialize(descriptor.clone(), tracked);
    match parsed.and_then(|message| reader.end().map(|()| message)) {
        Ok(mut message) => {
            keep_digits(&mut message, json);
            Ok(message.encode_to_vec().into())
        }
        Err(error) => {
            let text = format!("not a valid {}: at {}: {error}", descriptor.name(), track.path());
            Err(invalid(limits::cut(text, limits::ERROR_BYTES)))
        }
    }
}

/// Measures JSON before anything is built from it.
fn check_shape(json: &[u8]) -> Result<(), Status> {
    let (mut depth, mut values, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'{' | b'[' => (depth, values) = (depth + 1, values + 1),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > DEPTH || values > VALUES {
            return Err(invalid(format!(
                "a JSON request may nest {DEPTH} deep and hold {VALUES} values; \
                 send large payloads in `text`, or fewer tasks at a time"
            )));
        }
    }
    Ok(())
}

/// Sends and receives messages that are already encoded.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Encoded
    }

    fn decoder(&mut self) -> Self {
        Encoded
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(bytes.copy_to_bytes(bytes.remaining())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz;

    #[test]
    fn fuzzed_json_is_refused_or_becomes_a_request_that_can_be_decoded() {
        let task = br#"{"task": {"kind": "a\"", "delay": "1s", "payload": {"json": {"a": [[1], {"b": null}]}}}}"#;
        fuzz(&[task], |json| {
            let input = DESCRIPTORS.get_message_by_name("taskyard.v1.SubmitRequest").unwrap();
            if let Ok(request) = to_protobuf(input, json) {
                crate::proto::SubmitRequest::decode(&request[..]).unwrap();
            }
        });
    }
}
