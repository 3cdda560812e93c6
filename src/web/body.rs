//! Reads and sends bodies, within limits on their size, their time and the memory of all together.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::{HeaderName, StatusCode, header::CONTENT_LENGTH};
use http_body::Body as _;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::{
    error::{HttpError, invalid, refusal},
    peer::Peer,
};
use crate::budget::{self, Share};

/// Asks a proxy such as nginx to pass on each message of a stream as it comes.
pub(super) const UNBUFFERED: (HeaderName, &str) =
    (HeaderName::from_static("x-accel-buffering"), "no");

/// How long a body may take to arrive.
const BODY_TIME: Duration = Duration::from_secs(60);
/// The budget is taken in steps of this. The first is free, so small calls pass while large ones crowd in.
const STEP_BYTES: usize = 4 << 10;

/// Reads up to `limit` bytes, counting them against their budget as they come.
pub(super) async fn read(body: Body, limit: usize) -> Result<(Vec<u8>, Vec<Share>), HttpError> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX), limit)?;
    let reading = async {
        let (mut bytes, mut taken) = (Vec::new(), Vec::new());
        let mut chunks = body.into_data_stream().map_err(|error| invalid(error.to_string()));
        while let Some(chunk) = chunks.try_next().await? {
            check_size(bytes.len() + chunk.len(), limit)?;
            bytes.extend_from_slice(&chunk);
            while bytes.len() > STEP_BYTES * (taken.len() + 1) {
                taken.push(budget::HTTP_BODIES.try_take(STEP_BYTES).map_err(|_| {
                    let message = "too many large HTTP requests are under way; try again";
                    refusal(Code::Unavailable, "OVERLOADED", message)
                })?);
            }
        }
        Ok((bytes, taken))
    };
    timeout(BODY_TIME, reading).await.map_err(|_| {
        let status = Status::deadline_exceeded("the request's body took over a minute to arrive");
        HttpError::new(StatusCode::REQUEST_TIMEOUT, status)
    })?
}

pub(super) fn check_size(bytes: usize, limit: usize) -> Result<(), HttpError> {
    if bytes > limit {
        let status = invalid(format!("a request may take {} MiB", limit >> 20));
        return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, status));
    }
    Ok(())
}

/// Counts each chunk of a reply against the budget, and reads the next only once that one has been written.
pub(super) fn paced(
    chunks: impl Stream<Item = Result<Bytes, Status>>,
    peer: Arc<Peer>,
) -> impl Stream<Item = Result<Bytes, Status>> {
    try_stream! {
        for await chunk in chunks {
            let (chunk, written) = peer.hold(chunk?)?;
            yield chunk;
            if let Some(written) = written {
                let _ = written.await;
            }
        }
    }
}

pub(super) fn replace(mut response: Response, body: impl Into<Body>) -> Response {
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(|_| body.into())
}
