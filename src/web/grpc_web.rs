//! gRPC-Web: a gRPC call whose trailers come at the end of the body, where a browser can read them.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use tonic::Status;
use tonic_web::GrpcWebLayer;
use tower::{Layer, ServiceExt};

use super::{
    body,
    bridge::{self, Bridge},
    error::{HttpError, invalid},
    peer::{Peer, Replies},
};
use crate::{grpc::Method, limits};

pub(super) const CONTENT_TYPE_PREFIX: &str = "application/grpc-web";
const BINARY: &str = "application/grpc-web+proto";
const BASE64: &str = "application/grpc-web-text+proto";

pub(super) async fn call(
    bridge: &Bridge,
    peer: Arc<Peer>,
    (service, method): (&str, &str),
    request: Request,
) -> Result<Response, HttpError> {
    // A method that is not the API's own, such as a health check, is left to the gRPC layer.
    bridge::method(service, method).iter().try_for_each(bridge::check_takes_one_request)?;
    let (head, body) = request.into_parts();
    let is = |header, content_type: &str| {
        let spellings = [content_type, content_type.trim_end_matches("+proto")];
        head.headers.get(header).is_some_and(|value| spellings.iter().any(|it| value == it))
    };
    if !is(CONTENT_TYPE, BINARY) && !is(CONTENT_TYPE, BASE64) {
        return Err(invalid(format!("gRPC-Web's Content-Type must be {BINARY} or {BASE64}")).into());
    }
    let replies_in_base64 = is(ACCEPT, BASE64);
    let (bytes, shares) = body::read(body, limits::REQUEST_BYTES).await?;
    // From here on the request is within the budgets of any gRPC call.
    drop(shares);

    let peer = Method::of(method).may_refuse_reply().then_some(peer);
    let grpc = bridge.grpc.clone().map_response({
        let peer = peer.clone();
        move |response| Replies::within(response, peer)
    });
    let request = Request::from_parts(head, Body::from(bytes));
    let response = GrpcWebLayer::new().layer(grpc).oneshot(request).await;
    let response = response.map_err(Status::from_error)?.map(|body| match peer {
        // Base64 is a copy, which outlives the share of the budget that the original took.
        Some(peer) if replies_in_base64 => {
            Body::from_stream(body::paced(body.into_data_stream(), peer))
        }
        _ => Body::new(body),
    });
    Ok(([body::UNBUFFERED], response).into_response())
}

/// Turns an HTTP error into a response that has only a status, which it may carry in its headers.
pub(super) fn error(mut response: Response, status: &Status) -> Response {
    if status.add_header(response.headers_mut()).is_err() {
        return response;
    }
    *response.status_mut() = StatusCode::OK;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(BINARY));
    body::replace(response, Body::empty())
}
