//! Ends a token's open calls when a reload removes or changes it.
//!
//! This is done on the node that received them, so it reaches forwarded calls and the web bridges too.

use std::sync::{Arc, OnceLock};

use async_stream::stream;
use bytes::Bytes;
use futures::StreamExt;
use http_body::{Body as _, Frame};
use http_body_util::{BodyStream, StreamBody};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};

use crate::{
    grpc::{framing, status::mid_request},
    model::Refusal,
};

/// Shared by a token's calls, and by those of the links that it has made.
#[derive(Debug, Default)]
pub struct Revocation {
    revoked: CancellationToken,
    cause: OnceLock<Refusal>,
}

impl Revocation {
    pub(super) fn revoke(&self, cause: Refusal) {
        self.cause.get_or_init(|| cause);
        self.revoked.cancel();
    }

    fn cause(&self) -> Refusal {
        self.cause.get().cloned().expect("the cause is set first")
    }

    /// Waits for a call's answer, unless the token is revoked first.
    pub async fn limit<T>(&self, answer: impl Future<Output = T>) -> Result<T, Refusal> {
        self.revoked.run_until_cancelled(answer).await.ok_or_else(|| self.cause())
    }

    /// Requests need a limit of their own, since a caller can go on sending while it reads no reply.
    pub fn limit_requests(self: &Arc<Self>, body: Body) -> Body {
        self.limit_body(body, |cause| Err(mid_request(cause)))
    }

    pub fn limit_replies(self: &Arc<Self>, body: Body) -> Body {
        // With no body, the status is in the headers.
        if body.is_end_stream() {
            return body;
        }
        self.limit_body(body, |cause| Ok(framing::end(cause.into())))
    }

    fn limit_body(
        self: &Arc<Self>,
        body: Body,
        end: fn(Refusal) -> Result<Frame<Bytes>, Status>,
    ) -> Body {
        // A token of its own: every poll locks it, and a shared one would be contended.
        let (own, revoked) = (self.clone(), self.revoked.child_token().cancelled_owned());
        let mut frames = BodyStream::new(body).take_until(Box::pin(revoked));
        Body::new(StreamBody::new(stream! {
            while let Some(frame) = frames.next().await {
                yield frame;
            }
            if frames.take_result().is_some() {
                yield end(own.cause());
            }
        }))
    }
}
