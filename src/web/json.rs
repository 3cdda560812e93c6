//! `POST /<service>/<method>`: any unary call as JSON.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    body::Body,
    extract::{Path, State},
    response::IntoResponse,
};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use http_body::Body as _;
use mime_guess::Mime;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tonic::{Code, Status};

use super::{
    bridge::{self, Bridge, Way},
    connection::Peer,
    error::{HttpError, invalid, refusal},
    unsent::takes_room,
};
use crate::{limits, proto::JSON};

/// How long a request's body may take to arrive.
const BODY_TIME: Duration = Duration::from_secs(60);
/// Room is taken in steps of this. The first is free, so small calls pass while large ones crowd in.
const STEP_BYTES: usize = 4 << 10;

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
    let (json, room) = timeout(BODY_TIME, read(body, &bridge.room)).await.map_err(|_| {
        let status = Status::deadline_exceeded("the request's body took over a minute to arrive");
        HttpError::new(StatusCode::REQUEST_TIMEOUT, status)
    })??;

    let request = bridge.encode(&method, json.into()).await?;
    // From here on the request is within the budgets of any gRPC call.
    drop(room);
    let reply = bridge.call(&method, &headers, request).await?.message().await?;
    let reply = reply.ok_or_else(|| Status::internal("the call ended without a reply"))?;
    let reply = Bytes::from(reply + "\n");
    Ok((
        [(CONTENT_TYPE, JSON)],
        if takes_room(method.name()) { peer.hold(reply)?.0 } else { reply },
    ))
}

fn is_json(headers: &HeaderMap) -> bool {
    let mime = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.parse::<Mime>().ok());
    mime.is_some_and(|mime| mime.essence_str() == JSON)
}

/// Reads a body, taking room for its bytes as they come.
async fn read(
    body: Body,
    room: &Semaphore,
) -> Result<(Vec<u8>, Vec<SemaphorePermit<'_>>), HttpError> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let (mut json, mut taken) = (Vec::new(), Vec::new());
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(|error| invalid(error.to_string()))? {
        check_size(json.len() + chunk.len())?;
        json.extend_from_slice(&chunk);
        while json.len() > STEP_BYTES * (taken.len() + 1) {
            taken.push(room.try_acquire_many(STEP_BYTES as u32).map_err(|_| {
                let message = "too many large JSON requests are under way; try again";
                refusal(Code::Unavailable, "OVERLOADED", message)
            })?);
        }
    }
    Ok((json, taken))
}

fn check_size(bytes: usize) -> Result<(), HttpError> {
    if bytes > limits::REQUEST_BYTES {
        let status = invalid(format!("a request may take {} MiB", limits::REQUEST_BYTES >> 20));
        return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, status));
    }
    Ok(())
}
