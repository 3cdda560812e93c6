//! Says whether this node should be sent calls.

use std::sync::Arc;

use http::StatusCode;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{Cluster, LEADER_WAIT},
    grpc::Routes,
    model::Refusal,
};

/// Why the node is not ready, when it is not.
pub type Readiness = watch::Receiver<Option<Refusal>>;

/// Keeps the health service up to date.
pub async fn report(
    cluster: &Cluster,
    routes: Arc<Routes>,
    shutdown: CancellationToken,
) -> Readiness {
    let (mut changes, (readiness, ready)) = (cluster.changes(), watch::channel(None));
    routes.set_serving(true).await;
    tokio::spawn(async move {
        let set = async |fault: Option<Refusal>| {
            routes.set_serving(fault.is_none()).await;
            readiness.send_replace(fault);
        };
        let follow = async {
            let mut lost = None;
            loop {
                let fault = changes.borrow_and_update().fault.clone();
                lost = fault.as_ref().map(|_| lost.unwrap_or_else(Instant::now));
                // Calls wait out a takeover, which would otherwise take every node out of service at once.
                if let (Some(Refusal::NoLeader(_)), Some(lost)) = (&fault, lost)
                    && let Ok(Ok(())) = timeout_at(lost + LEADER_WAIT, changes.changed()).await
                {
                    continue;
                }
                set(fault).await;
                if changes.changed().await.is_err() {
                    return;
                }
            }
        };
        shutdown.run_until_cancelled(follow).await;
        set(Some(Refusal::ShuttingDown)).await;
    });
    ready
}

/// Anyone may ask, so the cause of a fault is left to the log.
pub async fn answer(ready: Readiness) -> (StatusCode, &'static str) {
    match *ready.borrow() {
        None => (StatusCode::OK, "ready\n"),
        Some(Refusal::ShuttingDown) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        Some(Refusal::NoLeader(_)) => {
            (StatusCode::SERVICE_UNAVAILABLE, "no leader is within reach\n")
        }
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable\n"),
    }
}
