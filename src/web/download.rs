//! `GET /files/<task id>/<name>`: a result file, streamed as an attachment.
//!
//! A name may have folders, whose slashes may be escaped or not.

use std::{ops::Range, sync::Arc};

use axum::{
    body::Body,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::Stream;
use http::{HeaderMap, HeaderValue, StatusCode, header::*};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tonic::{Code, Status, Streaming};

use super::{
    bridge::{Bridge, on_behalf_of},
    deadline::Deadline,
    error::{HttpError, refusal},
    pages::is_cached,
};
use crate::{
    client::Client,
    proto::{DownloadRequest, DownloadResponse, File, GetRequest},
};

/// What RFC 8187 lets `filename*` hold unencoded, less the rarer signs.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Deserialize)]
pub(super) struct Link {
    token: Option<String>,
}

pub(super) async fn file(
    State(bridge): State<Arc<Bridge>>,
    Path((id, name)): Path<(String, String)>,
    Query(link): Query<Link>,
    mut headers: HeaderMap,
) -> Result<Response, HttpError> {
    if let Some(token) = link.token {
        headers.insert(AUTHORIZATION, share_authorization(&token)?);
    }
    let deadline = Deadline::of(&headers)?;
    let mut tasks = Client::new(bridge.grpc.clone()).tasks();
    let get = GetRequest { id: id.clone(), wait: None };
    let reply = deadline.limit(tasks.get(on_behalf_of(&headers, get))).await?;
    let task = reply.into_inner().task.unwrap_or_default();
    let file = task.files.into_iter().find(|file| file.name == name).ok_or_else(|| {
        refusal(Code::NotFound, "FILE_NOT_FOUND", format!("task {id:?} has no file {name:?}"))
    })?;

    let etag = format!("\"{}\"", file.sha256);
    let validators = [(ETAG, etag.as_str()), (CACHE_CONTROL, "private, no-cache")];
    if is_cached(&headers, &etag) {
        return Ok((StatusCode::NOT_MODIFIED, validators).into_response());
    }
    let (status, range, content_range) = match wanted(&headers, &etag, file.size) {
        Wanted::Whole => (StatusCode::OK, 0..file.size, None),
        Wanted::Part(range) => {
            let text = format!("bytes {}-{}/{}", range.start, range.end - 1, file.size);
            (StatusCode::PARTIAL_CONTENT, range, Some([(CONTENT_RANGE, text)]))
        }
        Wanted::Beyond => {
            let status = Status::out_of_range(format!("the file has {} bytes", file.size));
            let error = HttpError::new(StatusCode::RANGE_NOT_SATISFIABLE, status);
            return Ok(([(CONTENT_RANGE, format!("bytes */{}", file.size))], error).into_response());
        }
    };

    let length = range.end - range.start;
    let download = DownloadRequest { id, name, offset: range.start };
    let chunks = deadline.limit(tasks.download(on_behalf_of(&headers, download))).await?;
    let body = Body::from_stream(first_bytes(chunks.into_inner(), length, deadline));
    Ok((status, validators, content_range, attachment(&file, length), body).into_response())
}

/// An address ends up in histories and logs, which is no place for a token that does not expire.
fn share_authorization(token: &str) -> Result<HeaderValue, Status> {
    let value = HeaderValue::try_from(format!("Bearer {token}")).ok();
    value.filter(|_| token.starts_with("share.")).ok_or_else(|| {
        let message = "?token= takes a share token only; send others in the Authorization header";
        refusal(Code::Unauthenticated, "BAD_TOKEN", message)
    })
}

enum Wanted {
    Whole,
    Part(Range<u64>),
    Beyond,
}

/// As HTTP allows, a malformed `Range`, or one of several parts, gets the whole file.
fn wanted(headers: &HeaderMap, etag: &str, size: u64) -> Wanted {
    let unchanged = headers.get(IF_RANGE).is_none_or(|known| known == etag);
    let ranges = headers
        .get(RANGE)
        .and_then(|range| http_range_header::parse_range_header(range.to_str().ok()?).ok())
        .filter(|ranges| unchanged && ranges.len() == 1);
    match ranges.map(|ranges| ranges.validate(size)).as_ref().map(|it| it.as_deref()) {
        Some(Ok([range])) => Wanted::Part(*range.start()..range.end() + 1),
        Some(Err(_)) => Wanted::Beyond,
        Some(Ok(_)) | None => Wanted::Whole,
    }
}

fn attachment(file: &File, length: u64) -> [(HeaderName, String); 4] {
    // A script's own type would let a page load it from this origin, past the content policy.
    let content_type = Some(file.content_type.as_str())
        .filter(|it| !it.is_empty() && it.is_ascii() && !it.to_lowercase().contains("script"))
        .unwrap_or("application/octet-stream");
    // The header cannot name a folder.
    let name = file.name.rsplit('/').next().unwrap_or_default();
    let plain = name.replace(|c| !matches!(c, ' '..='~') || "\"\\%".contains(c), "_");
    let exact = utf8_percent_encode(name, ENCODED);
    [
        (CONTENT_TYPE, content_type.into()),
        (CONTENT_LENGTH, length.to_string()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}"),
        ),
        (ACCEPT_RANGES, "bytes".into()),
    ]
}

/// An error here breaks the connection, so a client never mistakes part of a file for all of it.
fn first_bytes(
    mut chunks: Streaming<DownloadResponse>,
    mut left: u64,
    deadline: Deadline,
) -> impl Stream<Item = Result<Bytes, Status>> {
    async_stream::try_stream! {
        while left > 0 {
            let chunk = deadline.limit(chunks.message()).await?;
            let mut data = chunk.ok_or_else(|| Status::data_loss("the file ended early"))?.data;
            data.truncate(left.try_into().unwrap_or(usize::MAX));
            left -= data.len() as u64;
            yield data;
        }
    }
}
