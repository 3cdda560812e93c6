//! `POST /<service>/<method>`: any unary call as JSON.

use std::sync::Arc;

use axum::{
    Extension,
    body::Body,
    extract::{Path, State},
    response::IntoResponse,
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use mime_guess::Mime;
use tonic::Status;

use super::{
    body,
    bridge::{self, Bridge, Way},
    deadline::Deadline,
    error::{HttpError, invalid},
    peer::Peer,
};
use crate::{grpc::Method, limits, proto::JSON};

pub(super) async fn call(
    State(bridge): State<Arc<Bridge>>,
    Extension(peer): Extension<Arc<Peer>>,
    Path((service, method)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, HttpError> {
    let method = bridge::find(&service, &method, Way::Post)?;
    // A form on a foreign page can send any type but this one without asking first.
    if !is_json(&headers) {
        let status = invalid("send the request with Content-Type: application/json");
        return Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, status));
    }
    let call = async {
        let (json, share) = body::read(body, limits::REQUEST_BYTES).await?;
        let request = bridge.encode(&method, json.into()).await?;
        // From here on the request is within the budgets of any gRPC call.
        drop(share);
        Ok::<_, HttpError>(bridge.call(&method, &headers, request).await?.message().await?)
    };
    let reply = Deadline::of(&headers)?.limit(call).await?;
    let reply = reply.ok_or_else(|| Status::internal("the call ended without a reply"))?;
    let reply = Bytes::from(reply + "\n");
    Ok((
        [(CONTENT_TYPE, JSON)],
        if Method::of(method.name()).may_refuse_reply() { peer.hold(reply)?.0 } else { reply },
    ))
}

fn is_json(headers: &HeaderMap) -> bool {
    let mime = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.parse::<Mime>().ok());
    mime.is_some_and(|mime| mime.essence_str() == JSON)
}
