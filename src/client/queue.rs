//! Waiting for a queue, and its keys.

use std::pin::pin;

use async_stream::try_stream;
use futures::{Stream, StreamExt, TryFutureExt};
use tonic::Response;

use super::{Client, Error, retry::ended_early};
use crate::proto::{Key, KeySettings, ListKeysRequest, Queue, UpdateKeyRequest, WatchQueueRequest};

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

    /// Changes those of a key's settings that are set in `settings`.
    pub async fn set_key(
        &self,
        queue: &str,
        key: &str,
        settings: KeySettings,
    ) -> Result<Key, Error> {
        let (queue, key) = (queue.into(), key.into());
        let request = UpdateKeyRequest { queue, key, settings: Some(settings), update_mask: None };
        let response = self.retrying(|| async { self.queues().update_key(request.clone()).await });
        Ok(response.await?.key.unwrap_or_default())
    }

    /// A queue's keys that have settings, or queued or running tasks, by name.
    /// Pages are fetched as the stream is read.
    pub fn keys(&self, queue: &str) -> impl Stream<Item = Result<Key, Error>> + use<> {
        let client = self.clone();
        let mut request = ListKeysRequest { queue: queue.into(), ..ListKeysRequest::default() };
        try_stream! {
            let client = &client;
            loop {
                let page = client.repeat(request.clone(), |_, request| async move {
                    client.queues().list_keys(request).await
                }).await?;
                for key in page.keys {
                    yield key;
                }
                if page.next_page_token.is_empty() {
                    break;
                }
                request.page_token = page.next_page_token;
            }
        }
    }
}

fn is_drained(queue: &Queue) -> bool {
    let counts = queue.counts.unwrap_or_default();
    let paused = queue.settings.as_ref().is_some_and(|settings| settings.paused());
    counts.running == 0 && (paused || counts.waiting + counts.queued == 0)
}
