//! Bounds the memory of the large replies that callers have yet to take.
//!
//! Only reads are counted, since they can safely be refused and made again. Bytes that HTTP has been
//! given cannot be taken back, so a caller that leaves them unread while others need the memory loses
//! its connection.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, body::Body};

use super::error::refusal;
use crate::budget;

/// How long a new connection may take to send something, or to finish its TLS handshake.
pub(super) const GREETING: Duration = Duration::from_secs(10);
/// How long a reply may stay unsent while others are refused.
const GRACE: Duration = Duration::from_secs(5);
/// A stream makes nothing more until a frame of this size has been written.
const WAIT_FOR_BYTES: usize = 2 << 10;

/// One connection, as its requests know it. A WebSocket outlives its HTTP connection, and keeps this.
pub(super) struct Peer {
    /// Ends the connection at once.
    pub(super) cut: CancellationToken,
    pub(super) unsent: Arc<Mutex<Unsent>>,
    /// Its place under the limit on connections.
    pub(super) _slot: OwnedSemaphorePermit,
}

#[derive(Default)]
pub(super) struct Unsent {
    bytes: usize,
    /// Oldest first: since when each reply has been held, and what ends its connection.
    holders: BTreeMap<u64, (Instant, CancellationToken)>,
    last: u64,
}

/// One reply's share of the budget, given back when this is dropped.
pub(super) struct Share {
    unsent: Arc<Mutex<Unsent>>,
    number: u64,
    bytes: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut unsent = self.unsent.lock();
        unsent.bytes -= self.bytes;
        unsent.holders.remove(&self.number);
    }
}

impl Peer {
    /// Counts a reply of this size against the budget, unless it is small.
    pub(super) fn reserve(&self, bytes: usize) -> Result<Option<Share>, Status> {
        if bytes <= budget::SMALL_MESSAGE {
            return Ok(None);
        }
        let mut unsent = self.unsent.lock();
        if unsent.bytes + bytes > budget::REPLIES {
            let stalled = unsent.holders.values().take_while(|(since, _)| since.elapsed() > GRACE);
            stalled.for_each(|(_, connection)| connection.cancel());
            let message = "too many large replies are on their way; try again shortly";
            return Err(refusal(Code::Unavailable, "OVERLOADED", message));
        }
        unsent.bytes += bytes;
        unsent.last += 1;
        let number = unsent.last;
        unsent.holders.insert(number, (Instant::now(), self.cut.clone()));
        Ok(Some(Share { unsent: self.unsent.clone(), number, bytes }))
    }

    /// Counts `bytes` until they have been written. Also returns a future that completes then.
    pub(super) fn hold(&self, bytes: Bytes) -> Result<(Bytes, Option<Written>), Status> {
        if bytes.len() < WAIT_FOR_BYTES {
            return Ok((bytes, None));
        }
        let (_share, (_unwritten, written)) = (self.reserve(bytes.len())?, oneshot::channel());
        Ok((Bytes::from_owner(Held { bytes, _share, _unwritten }), Some(written)))
    }
}

type Written = oneshot::Receiver<Infallible>;

struct Held {
    bytes: Bytes,
    _share: Option<Share>,
    _unwritten: oneshot::Sender<Infallible>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A gRPC response that ends with a refusal once a message does not fit the budget.
pub(super) struct Replies {
    body: Body,
    peer: Arc<Peer>,
    last_written: Option<Written>,
}

impl Replies {
    /// Counts a response against the budget, if `peer` is given.
    pub(super) fn within(response: Response<Body>, peer: Option<Arc<Peer>>) -> Response<Body> {
        let Some(peer) = peer else { return response };
        response.map(|body| Body::new(Replies { body, peer, last_written: None }))
    }
}

impl http_body::Body for Replies {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(written) = &mut self.last_written {
            let _ = ready!(Pin::new(written).poll(context));
            self.last_written = None;
        }
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else {
            return Poll::Ready(None);
        };
        Poll::Ready(Some(match frame.into_data().map(|bytes| self.peer.hold(bytes)) {
            Ok(Ok((bytes, written))) => {
                self.last_written = written;
                Ok(Frame::data(bytes))
            }
            Ok(Err(status)) => {
                self.body = Body::empty();
                let mut trailers = HeaderMap::new();
                status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
            }
            Err(trailers) => Ok(trailers),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
