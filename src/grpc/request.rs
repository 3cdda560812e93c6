//! What a call says beside its message.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::Request;

use super::access::Caller;
use crate::{engine::Submitter, limits, trace};

/// Parts a request into its caller and its message.
pub fn open<T>(request: Request<T>) -> (Arc<Caller>, T) {
    (Caller::of(&request), request.into_inner())
}

pub fn submitter<T>(request: &Request<T>) -> Submitter {
    let header = |name| request.metadata().get(name).and_then(|value| value.to_str().ok());
    // Early enough for the refusal to reach the caller before it gives up.
    let deadline = header("grpc-timeout")
        .and_then(timeout)
        .map(|time| time - (time / 5).min(Duration::from_secs(2)));
    let inherited = header("traceparent").filter(|value| value.len() <= limits::TEXT_BYTES);
    Submitter {
        scope: Caller::of(request).scope.clone(),
        traceparent: trace::outgoing(inherited.unwrap_or_default())
            .map(Into::into)
            .unwrap_or_default(),
        deadline: deadline.map(|time| Instant::now() + time),
    }
}

/// Reads a `grpc-timeout` header, which tonic keeps to itself.
fn timeout(header: &str) -> Option<Duration> {
    let (amount, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let nanos = [
        ("H", 3_600_000_000_000),
        ("M", 60_000_000_000),
        ("S", 1_000_000_000),
        ("m", 1_000_000),
        ("u", 1_000),
        ("n", 1),
    ];
    let (_, nanos) = nanos.into_iter().find(|(name, _)| *name == unit)?;
    Some(
        Duration::from_nanos(amount.parse::<u64>().ok()?.saturating_mul(nanos))
            .min(limits::DURATION),
    )
}
