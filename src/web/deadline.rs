//! The `grpc-timeout` header on an HTTP request.
//!
//! A gRPC client ends its own call at the deadline. For an HTTP caller, the bridge is that client.

use http::HeaderMap;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::error::invalid;
use crate::convert::grpc_timeout;

/// When the caller stops waiting, if it ever does.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    /// The deadline of a request that arrives now.
    pub(super) fn of(headers: &HeaderMap) -> Result<Deadline, Status> {
        let Some(header) = headers.get("grpc-timeout") else { return Ok(Deadline(None)) };
        let timeout = header.to_str().ok().and_then(grpc_timeout).ok_or_else(|| {
            invalid(
                "grpc-timeout must be a whole number and one of H, M, S, m, u or n, such as 30S",
            )
        })?;
        Ok(Deadline(Instant::now().checked_add(timeout)))
    }

    /// Awaits `call`, or drops it at the deadline.
    pub(super) async fn limit<T, E: From<Status>>(
        self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let Some(deadline) = self.0 else { return call.await };
        let passed =
            |_| Err(Status::deadline_exceeded("the call ran past its grpc-timeout").into());
        timeout_at(deadline, call).await.unwrap_or_else(passed)
    }
}
