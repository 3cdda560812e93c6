//! Waiting for events. The deadlines only turn a hang into a failure, so they are generous.

use std::{panic::Location, time::Duration};

use tonic::{Status, Streaming};

/// The longest that any one event may take.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// Awaits `event`, and fails the test, naming `what`, if it does not come.
#[track_caller]
pub fn within<F: Future>(what: &str, event: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        let outcome = tokio::time::timeout(PATIENCE, event).await;
        outcome.unwrap_or_else(|_| panic!("{caller}: gave up waiting for {what}"))
    }
}

/// Asks until `check` says yes: for what no stream announces.
#[track_caller]
pub fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    within(what, async move {
        while !check().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
}

/// The next message of a stream that must have one.
pub async fn next<M>(stream: &mut Streaming<M>) -> M {
    let message = within("a message", stream.message()).await;
    message.expect("the stream failed").expect("the stream ended")
}

/// Every remaining message of a stream, or the status with which it failed.
pub async fn rest<M>(mut stream: Streaming<M>) -> Result<Vec<M>, Status> {
    let mut messages = Vec::new();
    within("the end of a stream", async {
        while let Some(message) = stream.message().await? {
            messages.push(message);
        }
        Ok(messages)
    })
    .await
}
