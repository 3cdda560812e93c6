//! `GET /ws/<service>/<method>`: any server-streaming call over a WebSocket.
//!
//! The client's first frame is the request, and each of the server's is a response. A stream that
//! fails ends with the frame `{"error": …}` and the close code 4000 + its gRPC code.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{
        Path, State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket, close_code, rejection::WebSocketUpgradeRejection},
    },
    response::Response,
};
use bytes::Bytes;
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use percent_encoding::percent_decode;
use prost_reflect::MethodDescriptor;
use serde_json::json;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::{
    bridge::{self, Bridge, Format, Way},
    deadline::Deadline,
    error::{self, HttpError, invalid, refusal},
    peer::{GREETING, Peer},
};
use crate::limits;

/// Bytes in the request frame: room for the largest payload, in base64 or lightly escaped.
const REQUEST_BYTES: usize = 2 * limits::PAYLOAD_BYTES;
/// A client that takes no frame for this long is dropped.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the closing handshake may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const ERROR_CLOSE_CODES: u16 = 4000;

type Outgoing = SplitSink<WebSocket, Message>;
type Incoming = SplitStream<WebSocket>;

pub(super) async fn open(
    State(bridge): State<Arc<Bridge>>,
    Extension(peer): Extension<Arc<Peer>>,
    Path((service, method)): Path<(String, String)>,
    mut headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, HttpError> {
    let method = bridge::find(&service, &method, Way::Stream)?;
    let mut upgrade = upgrade
        .map_err(|why| invalid(format!("this path takes a WebSocket: {}", why.body_text())))?
        // The defaults would hold 256 KiB for every idle socket.
        .read_buffer_size(4 << 10)
        .write_buffer_size(0)
        .max_frame_size(REQUEST_BYTES)
        .max_message_size(REQUEST_BYTES);

    let offered = upgrade.requested_protocols().find_map(|it| Some((it.clone(), bearer(it)?)));
    if let Some((protocol, authorization)) = offered {
        headers.insert(AUTHORIZATION, authorization);
        // A browser drops the socket unless one of its subprotocols is chosen.
        upgrade.set_selected_protocol(protocol);
    }
    Ok(upgrade.on_upgrade(async move |socket| {
        peer.cut.run_until_cancelled(serve(socket, &peer, &bridge, &method, &headers)).await;
    }))
}

/// Reads `bearer.<token>`. The token is percent-encoded, since a subprotocol cannot hold `/` or `=`.
fn bearer(protocol: &HeaderValue) -> Option<HeaderValue> {
    let token = percent_decode(protocol.as_bytes().strip_prefix(b"bearer.")?);
    HeaderValue::try_from(b"Bearer ".iter().copied().chain(token).collect::<Vec<u8>>()).ok()
}

async fn serve(
    socket: WebSocket,
    peer: &Peer,
    bridge: &Bridge,
    method: &MethodDescriptor,
    headers: &HeaderMap,
) {
    let (mut outgoing, mut incoming) = socket.split();
    let call = async {
        let request = timeout(GREETING, request(&mut incoming)).await.map_err(|_| {
            Status::deadline_exceeded("send the request, as JSON, in the first frame")
        })??;
        let relaying = relay(&mut outgoing, peer, bridge, method, headers, request);
        tokio::select! {
            end = Deadline::of(headers)?.limit(relaying) => end,
            // Not `Ok`: a client that only sent a bad frame would take the stream for complete.
            () = closed(&mut incoming) => Err(Status::cancelled("the client left or sent a bad frame")),
        }
    };
    let end = bridge.shutdown.run_until_cancelled(call).await.unwrap_or_else(|| {
        Err(refusal(Code::Unavailable, "SHUTTING_DOWN", "the server is shutting down"))
    });
    // If this fails, nobody is left to tell.
    let _ = timeout(CLOSE_TIMEOUT, close(outgoing, incoming, end)).await;
}

async fn request(incoming: &mut Incoming) -> Result<Bytes, Status> {
    loop {
        match incoming.next().await {
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            Some(Ok(Message::Close(_))) | None => return Err(Status::cancelled("the client left")),
            Some(Ok(frame)) => return Ok(frame.into_data()),
            Some(Err(error)) => return Err(invalid(format!("cannot read the request: {error}"))),
        }
    }
}

/// Reads a response only when the last has been sent, so a slow client meets gRPC's own rules.
async fn relay(
    outgoing: &mut Outgoing,
    peer: &Peer,
    bridge: &Bridge,
    method: &MethodDescriptor,
    headers: &HeaderMap,
    request: Bytes,
) -> Result<(), Status> {
    let request = bridge.encode(method, Format::Json, request).await?;
    let mut responses = bridge.call(method, headers, request).await?;
    while let Some(response) = responses.message().await? {
        let json = bridge::to_json(method, response)?;
        let _share = peer.reserve(json.len())?;
        if !matches!(timeout(SEND_TIMEOUT, outgoing.send(Message::text(json))).await, Ok(Ok(()))) {
            return Err(Status::cancelled("the client stopped reading"));
        }
    }
    Ok(())
}

/// Waits for the client to leave. Reading is also what answers its pings.
async fn closed(incoming: &mut Incoming) {
    while let Some(Ok(_)) = incoming.next().await {}
}

async fn close(
    mut outgoing: Outgoing,
    mut incoming: Incoming,
    end: Result<(), Status>,
) -> Result<(), axum::Error> {
    let mut code = close_code::NORMAL;
    if let Err(status) = end {
        let last = json!({ "error": error::to_json(&status) });
        outgoing.send(Message::text(last.to_string())).await?;
        code = ERROR_CLOSE_CODES + status.code() as u16;
    }
    outgoing.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await?;
    closed(&mut incoming).await;
    Ok(())
}
