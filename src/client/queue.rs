//! Waiting for a queue.

use std::pin::pin;

use futures::{StreamExt, TryFutureExt};
use tonic::Response;

use super::{Client, Error, retry::ended_early};
use crate::proto::{Queue, WatchQueueRequest};

impl Client {
    /// Waits until nothing in the queue runs and, unless it is paused, nothing is unfinished.
    pub async fn drained(&self, queue: &str) -> Result<Queue, Error> {
        let mut backoff = self.backoff();
        loop {
            let mut queues = self.queues();
            let call = queues.watch_queue(WatchQueueRequest { name: queue.into() });
            let mut updates = pin!(call.map_ok(Response::into_inner).try_flatten_stream());
            loop {
                match updates.next().await.unwrap_or_else(|| Err(ended_early())) {
                    Ok(update) => match update.queue.filter(is_drained) {
                        Some(queue) => return Ok(queue),
                        None => backoff.reset(),
                    },
                    Err(status) => break backoff.after(status).await?,
                }
            }
        }
    }
}

fn is_drained(queue: &Queue) -> bool {
    let counts = queue.counts.unwrap_or_default();
    let paused = queue.settings.is_some_and(|settings| settings.paused());
    counts.running == 0 && (paused || counts.waiting + counts.queued == 0)
}
