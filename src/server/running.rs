//! A server at work, and how it stops.

use std::{fmt, net::SocketAddr};

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Client, executor::RunningWorker, model::Refusal, store::Store};

/// A server at work. Dropping it begins a shutdown without waiting for it.
pub struct RunningServer {
    address: SocketAddr,
    client: Client,
    shutdown: DropGuard,
    stopped: JoinHandle<()>,
}

impl RunningServer {
    pub(super) fn new(
        address: SocketAddr,
        client: Client,
        parts: Parts,
        shutdown: CancellationToken,
    ) -> Self {
        let asked = shutdown.clone().cancelled_owned();
        let stopped = tokio::spawn(async move {
            asked.await;
            parts.stop().await;
        });
        RunningServer { address, client, shutdown: shutdown.drop_guard(), stopped }
    }

    /// The address in use, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// A client that needs no socket and no token, and may do everything.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Lets its running tasks finish for `shutdown_grace`, ends every stream with `UNAVAILABLE`,
    /// and lets go of the port and the database.
    pub async fn shutdown(self) {
        drop(self.shutdown);
        let _ = self.stopped.await;
    }
}

/// What has been started, and so must be stopped. Dropping it stops it without waiting.
pub(super) struct Parts {
    pub worker: Option<RunningWorker>,
    election: (JoinHandle<Result<(), Refusal>>, DropGuard),
    listener: Option<(JoinHandle<()>, DropGuard)>,
    store: Store,
}

impl Parts {
    pub fn new(
        store: Store,
        election: JoinHandle<Result<(), Refusal>>,
        resignation: CancellationToken,
    ) -> Parts {
        Parts {
            worker: None,
            election: (election, resignation.drop_guard()),
            listener: None,
            store,
        }
    }

    pub fn listen<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        serve: impl FnOnce(CancellationToken) -> F,
    ) {
        let closing = CancellationToken::new();
        self.listener = Some((tokio::spawn(serve(closing.clone())), closing.drop_guard()));
    }

    /// Calls are served until the executor is done, so that watchers see its tasks end. Gives why the
    /// node could not join the service, if it could not.
    pub async fn stop(self) -> Option<Refusal> {
        let Parts { worker, election: (election, resignation), listener, store } = self;
        if let Some(worker) = worker {
            worker.shutdown().await;
        }
        drop(resignation);
        let outcome = election.await;
        if let Some((serving, closing)) = listener {
            drop(closing);
            let _ = serving.await;
        }
        store.close().await;
        outcome.ok()?.err()
    }
}

impl fmt::Debug for RunningServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningServer").field("address", &self.address).finish_non_exhaustive()
    }
}
