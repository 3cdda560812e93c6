//! The task center's files, which are built into the binary.

use axum::{
    Router,
    extract::Path,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header::*};
use rust_embed::Embed;
use tonic::Status;

use super::error::HttpError;

/// Our own files and API only. Trusted Types makes the browser refuse to parse any text as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[derive(Embed)]
#[folder = "src/web/center"]
struct Center;

pub(super) fn routes() -> Router {
    let asset = async |Path(path): Path<String>, headers| file(&path, &headers);
    Router::new()
        .route("/", get(async |headers| file("index.html", &headers)))
        .route("/share", get(async |headers| file("share.html", &headers)))
        .route("/center/{*path}", get(asset))
}

fn file(path: &str, headers: &HeaderMap) -> Response {
    let Some(file) = Center::get(path) else {
        return HttpError::from(Status::not_found("the task center has no such file"))
            .into_response();
    };
    let etag = format!("\"{}\"", hex::encode(&file.metadata.sha256_hash()[..16]));
    // Asked for again on every visit, so that an upgrade never mixes two versions' modules.
    let always = [(ETAG, &*etag), (CACHE_CONTROL, "no-cache"), (CONTENT_SECURITY_POLICY, POLICY)];
    if is_cached(headers, &etag) {
        return (StatusCode::NOT_MODIFIED, always).into_response();
    }
    let mime = mime_guess::from_path(path).first_or_octet_stream();
    (always, [(CONTENT_TYPE, format!("{mime}; charset=utf-8"))], file.data).into_response()
}

/// Whether the client says that it has the version tagged `etag`.
pub(super) fn is_cached(headers: &HeaderMap, etag: &str) -> bool {
    let known = headers.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    known.is_some_and(|tags| tags == "*" || tags.contains(etag))
}
