//! Trying again while the service is unavailable.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::{Code, Response, Status};

use super::{Client, Error, Transport, connect::LONGEST_FAILURE, error::is_broken_connection};
use crate::proto::task_service_client::TaskServiceClient;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A try that lasts this long was not failing to connect.
const REACHED_AFTER: Duration = LONGEST_FAILURE.saturating_add(Duration::from_secs(10));

/// Paces the tries of one call, and ends them once an outage has lasted too long.
pub(crate) struct Backoff {
    limit: Duration,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
struct Outage {
    start: Instant,
    last_try: Instant,
}

impl Backoff {
    /// Pauses before the next try, or gives `status` back if there should be none.
    pub async fn after(&mut self, status: Status) -> Result<(), Error> {
        // A long try reached the service and waited there, as for a full queue. So the outage is a
        // new one.
        let ongoing = self.outage.filter(|outage| outage.last_try.elapsed() < REACHED_AFTER);
        let start = ongoing.map_or_else(Instant::now, |outage| outage.start);
        let outage = start.elapsed();
        let is_transient = status.code() == Code::Unavailable
            || is_broken_connection(&status)
            || is_cut_short(&status);
        if !is_transient || outage >= self.limit {
            return Err(status.into());
        }
        tracing::debug!(cause = status.message(), "the service is unavailable; trying again");
        // Pausing for as long as the outage has lasted doubles the pause each time.
        let pause = outage.clamp(FIRST_PAUSE, LONGEST_PAUSE).mul_f64(rand::random_range(0.5..1.0));
        sleep(pause.min(self.limit - outage)).await;
        self.outage = Some(Outage { start, last_try: Instant::now() });
        Ok(())
    }

    /// Notes that the service answered, which ends the outage.
    pub fn reset(&mut self) {
        self.outage = None;
    }
}

impl Client {
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff { limit: self.retry_for, outage: None }
    }

    /// Makes a call that is safe to repeat.
    pub(super) async fn repeat<Q, R, F>(
        &self,
        request: Q,
        call: impl Fn(TaskServiceClient<Transport>, Q) -> F,
    ) -> Result<R, Error>
    where
        Q: Clone,
        F: Future<Output = Result<Response<R>, Status>>,
    {
        self.retrying(|| call(self.tasks(), request.clone())).await
    }

    /// Makes a call on a plain stub, again and again while the service is unavailable. It must be
    /// safe to repeat.
    pub async fn retrying<R, F>(&self, call: impl Fn() -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut backoff = self.backoff();
        loop {
            match call().await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => backoff.after(status).await?,
            }
        }
    }
}

/// Whether a proxy ended the reply with no status. Only the text of tonic's message shows that.
fn is_cut_short(status: &Status) -> bool {
    status.code() == Code::Unknown && status.message().contains("missing grpc-status trailer")
}

/// What to make of a stream that ended cleanly but too soon, as a proxy may end one.
pub(super) fn ended_early() -> Status {
    Status::unavailable("the stream ended early")
}
