//! Any unary call, with one message as the body of the request and one as that of the response.

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use http::header::CONTENT_TYPE;
use tonic::Status;

use super::{
    bridge::{self, Bridge, Format, Way},
    deadline::Deadline,
    error::HttpError,
    peer::Peer,
};
use crate::{grpc::Method, proto::JSON};

pub(super) const PROTOBUF: &str = "application/proto";

pub(super) async fn call(
    bridge: &Bridge,
    peer: &Peer,
    (service, method): (&str, &str),
    format: Format,
    request: Request,
) -> Result<Response, HttpError> {
    let method = bridge::find(service, method, Way::Post)?;
    let deadline = Deadline::of(request.headers())?;
    let call = async {
        Ok::<_, HttpError>(bridge.post(&method, format, request, Ok).await?.message().await?)
    };
    let reply = deadline.limit(call).await?;
    let reply = reply.ok_or_else(|| Status::internal("the call ended without a reply"))?;
    let (content_type, reply) = match format {
        Format::Json => (JSON, (bridge::to_json(&method, reply)? + "\n").into()),
        Format::Protobuf => (PROTOBUF, reply),
    };
    let reply =
        if Method::of(method.name()).may_refuse_reply() { peer.hold(reply)?.0 } else { reply };
    Ok(([(CONTENT_TYPE, content_type)], reply).into_response())
}
