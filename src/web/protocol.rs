//! `POST /<service>/<method>`: tells plain JSON, Connect and gRPC-Web apart, and answers each in kind.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, Request, State},
    middleware::Next,
    response::Response,
};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use mime_guess::Mime;
use tonic::Status;

use super::{
    bridge::{Bridge, Format},
    connect,
    error::{HttpError, invalid},
    grpc_web,
    peer::Peer,
    unary,
};
use crate::proto::JSON;

#[derive(Clone, Copy)]
enum Protocol {
    Json,
    ConnectUnary(Format),
    ConnectStream(Format),
    GrpcWeb,
}

impl Protocol {
    /// A form on a foreign page can send none of these content types without asking first.
    fn of(headers: &HeaderMap) -> Option<Protocol> {
        let mime: Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        Some(match mime.essence_str() {
            JSON if headers.contains_key(connect::VERSION) => Protocol::ConnectUnary(Format::Json),
            JSON => Protocol::Json,
            unary::PROTOBUF => Protocol::ConnectUnary(Format::Protobuf),
            connect::JSON_STREAM => Protocol::ConnectStream(Format::Json),
            connect::PROTOBUF_STREAM => Protocol::ConnectStream(Format::Protobuf),
            other if other.starts_with(grpc_web::CONTENT_TYPE_PREFIX) => Protocol::GrpcWeb,
            _ => return None,
        })
    }
}

pub(super) async fn call(
    State(bridge): State<Arc<Bridge>>,
    Extension(peer): Extension<Arc<Peer>>,
    Path((service, method)): Path<(String, String)>,
    request: Request,
) -> Result<Response, HttpError> {
    let name = (&*service, &*method);
    match Protocol::of(request.headers()) {
        Some(Protocol::Json) => unary::call(&bridge, &peer, name, Format::Json, request).await,
        Some(Protocol::ConnectUnary(format)) => {
            unary::call(&bridge, &peer, name, format, connect::accept(request)?).await
        }
        Some(Protocol::ConnectStream(format)) => {
            connect::stream(&bridge, peer, name, format, connect::accept(request)?).await
        }
        Some(Protocol::GrpcWeb) => grpc_web::call(&bridge, peer, name, request).await,
        None => {
            let advice = "send the request with Content-Type: application/json, \
                          or from a Connect or gRPC-Web client";
            Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, invalid(advice)))
        }
    }
}

/// Rewrites an [`HttpError`] for a caller that expects another shape, whichever layer refused it.
pub(super) async fn translate_errors(request: Request, next: Next) -> Response {
    let protocol = Protocol::of(request.headers());
    let response = next.run(request).await;
    let Some(status) = response.extensions().get::<Status>().cloned() else { return response };
    match protocol {
        None | Some(Protocol::Json) => response,
        Some(Protocol::ConnectUnary(_)) => connect::unary_error(response, &status),
        Some(Protocol::ConnectStream(format)) => connect::stream_error(response, format, &status),
        Some(Protocol::GrpcWeb) => grpc_web::error(response, &status),
    }
}
