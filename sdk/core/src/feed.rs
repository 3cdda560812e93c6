//! A stream that another language reads an item at a time.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream::BoxStream};
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Result;

/// Nothing is asked of the server until the first [`next`](Self::next). Dropping it closes it.
pub struct Feed<T> {
    stream: Arc<Mutex<Option<BoxStream<'static, Result<T>>>>>,
    closed: CancellationToken,
    _close_on_drop: DropGuard,
}

impl<T: Send + 'static> Feed<T> {
    pub(crate) fn new(stream: impl Stream<Item = Result<T>> + Send + 'static) -> Self {
        let closed = CancellationToken::new();
        let stream = Arc::new(Mutex::new(Some(stream.boxed())));
        Feed { stream, _close_on_drop: closed.clone().drop_guard(), closed }
    }

    /// The next item, or none at the end, after an error, or once it is closed.
    pub fn next(&self) -> impl Future<Output = Result<Option<T>>> + Send + use<T> {
        let (stream, closed) = (self.stream.clone(), self.closed.clone());
        async move {
            let mut stream = stream.lock().await;
            let Some(open) = stream.as_mut() else { return Ok(None) };
            let item = closed.run_until_cancelled(open.next()).await.flatten();
            if !matches!(item, Some(Ok(_))) {
                *stream = None;
            }
            item.transpose()
        }
    }

    /// Ends the call, and any `next` that is waiting.
    pub fn close(&self) {
        self.closed.cancel();
        if let Ok(mut stream) = self.stream.try_lock() {
            *stream = None;
        }
    }
}
