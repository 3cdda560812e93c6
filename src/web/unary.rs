//! Any unary call, with one message as the body of the request and one as that of the response.

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::header::CONTENT_TYPE;
use tonic::Status;

use super::{
    body,
    bridge::{self, Bridge, Format, Way},
    deadline::Deadline,
    error::HttpError,
    peer::Peer,
};
use crate::{grpc::Method, limits, proto::JSON};

pub(super) const PROTOBUF: &str = "application/proto";

pub(super) async fn call(
    bridge: &Bridge,
    peer: &Peer,
    (service, method): (&str, &str),
    format: Format,
    request: Request,
) -> Result<Response, HttpError> {
    let method = bridge::find(service, method, Way::Post)?;
    let (head, body) = request.into_parts();
    let call = async {
        let (bytes, shares) = body::read(body, limits::REQUEST_BYTES).await?;
        let request = bridge.encode(&method, format, bytes.into()).await?;
        // From here on the request is within the budgets of any gRPC call.
        drop(shares);
        Ok::<_, HttpError>(bridge.call(&method, &head.headers, request).await?.message().await?)
    };
    let reply = Deadline::of(&head.headers)?.limit(call).await?;
    let reply = reply.ok_or_else(|| Status::internal("the call ended without a reply"))?;
    let (content_type, reply) = match format {
        Format::Json => (JSON, (bridge::to_json(&method, reply)? + "\n").into()),
        Format::Protobuf => (PROTOBUF, reply),
    };
    let reply =
        if Method::of(method.name()).may_refuse_reply() { peer.hold(reply)?.0 } else { reply };
    Ok(([(CONTENT_TYPE, content_type)], reply).into_response())
}
