//! Sends each request to gRPC or to the HTTP routes, and adds the headers that browsers need.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn, from_fn_with_state, map_response},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures::{FutureExt, TryFutureExt, future::Either};
use http::{HeaderValue, Method, StatusCode, Version, header::*};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::{BoxError, ServiceExt};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::{
    bridge::Bridge,
    download,
    error::{HttpError, invalid},
    guard::Guard,
    pages,
    peer::{Peer, Replies},
    protocol, release, websocket,
};
use crate::{client::Transport, grpc};

/// On every HTTP response that does not set its own. The pages set a wider content policy.
const HARDENING: [(&str, &str); 7] = [
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'; sandbox"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Everything that the port serves.
pub(super) struct Port {
    grpc: Transport,
    http: Router,
    guard: Arc<Guard>,
}

impl Port {
    pub(super) fn new(
        grpc: Transport,
        ops: Router,
        guard: Guard,
        shutdown: CancellationToken,
    ) -> Self {
        let guard = Arc::new(guard);
        let bridge = Arc::new(Bridge::new(grpc.clone(), shutdown));
        let for_anyone = Router::new()
            .route("/release/{secret}", post(release::release))
            .with_state(bridge.clone())
            .method_not_allowed_fallback(wrong_method)
            .route_layer(cors(AllowOrigin::any()))
            .route_layer(map_response(share_with_any_page));
        let listed = guard.clone();
        let http = Router::new()
            .route("/{service}/{method}", post(protocol::call))
            .route("/ws/{service}/{method}", get(websocket::open))
            .route("/files/{id}/{*name}", get(download::file))
            .with_state(bridge)
            .merge(pages::routes())
            .merge(ops)
            .fallback(async || HttpError::from(Status::not_found("nothing is at this path")))
            .method_not_allowed_fallback(wrong_method)
            .layer(cors(AllowOrigin::predicate(move |origin, _| listed.lists(origin))))
            .layer(from_fn_with_state(guard.clone(), protect))
            .layer(from_fn(protocol::translate_errors))
            .merge(for_anyone)
            .layer(map_response(harden));
        Port { grpc, http, guard }
    }

    /// Answers one request. A gRPC call passes no layer of the HTTP routes.
    pub(super) fn answer(
        &self,
        mut request: Request<Incoming>,
        peer: &Arc<Peer>,
    ) -> impl Future<Output = Result<Response<Body>, BoxError>> + use<> {
        if !is_grpc(&request) {
            request.extensions_mut().insert(peer.clone());
            let response = self.http.clone().oneshot(request);
            return Either::Right(async { Ok(response.await?.map(Body::new)) }.boxed());
        }
        if let Err(refusal) = self.guard.check(&request) {
            return Either::Right(async { Ok(refusal.into_http()) }.boxed());
        }
        let peer = grpc::Method::of(request.uri().path()).may_refuse_reply().then(|| peer.clone());
        let response = self.grpc.clone().oneshot(request.map(Body::new));
        Either::Left(response.map_ok(|response| Replies::within(response, peer)))
    }
}

fn is_grpc<B>(request: &Request<B>) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let suffix = content_type.and_then(|it| it.strip_prefix(b"application/grpc"));
    request.version() == Version::HTTP_2
        && matches!(suffix, Some([] | [b'+' | b';', ..]))
        // A release path takes any content type, and must stay out of the span that names a call.
        && !request.uri().path().starts_with("/release/")
}

async fn wrong_method(method: Method) -> HttpError {
    let status = invalid(format!("this path does not take {method}; see the Allow header"));
    HttpError::new(StatusCode::METHOD_NOT_ALLOWED, status)
}

async fn protect(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => HttpError::from(refusal).into_response(),
    }
}

async fn share_with_any_page(response: Response) -> impl IntoResponse {
    ([("cross-origin-resource-policy", "cross-origin")], response)
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in HARDENING {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn cors(origins: AllowOrigin) -> CorsLayer {
    let of_http = [ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_RANGE, ETAG, RETRY_AFTER];
    let of_grpc_web = [Status::GRPC_STATUS, Status::GRPC_MESSAGE, Status::GRPC_STATUS_DETAILS];
    CorsLayer::new()
        .allow_origin(origins)
        .allow_methods([Method::GET, Method::HEAD, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([&of_http[..], &of_grpc_web].concat())
        .max_age(Duration::from_secs(600))
}
