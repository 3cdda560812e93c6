//! A server at work, and how it stops.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::Mutex,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{ServerError, reload::Reloader};
use crate::{Client, Config, cluster::Cluster, executor::RunningWorker, model::Refusal};

/// On a database that several nodes can share.
const DEFAULT_DELAY: Duration = Duration::from_secs(5);
/// How long calls under way may keep the link to the leader once the port has closed.
const LAST_CALLS: Duration = Duration::from_secs(1);

/// A server at work. Dropping it begins a shutdown without waiting for it.
pub struct RunningServer {
    address: SocketAddr,
    client: Client,
    reloader: Mutex<Reloader>,
    shutdown: DropGuard,
    stopped: JoinHandle<()>,
}

impl RunningServer {
    pub(super) fn new(
        address: SocketAddr,
        client: Client,
        reloader: Reloader,
        parts: Parts,
        shutdown: CancellationToken,
    ) -> Self {
        let (asked, delay) =
            (shutdown.clone().cancelled_owned(), reloader.started_with.shutdown_delay);
        let stopped = tokio::spawn(async move {
            asked.await;
            parts.drain(delay).await;
        });
        let (reloader, shutdown) = (Mutex::new(reloader), shutdown.drop_guard());
        RunningServer { address, client, reloader, shutdown, stopped }
    }

    /// The address in use, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// A client that needs no socket and no token, and may do everything.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Takes the tokens, certificates, allowed origins, kinds, queues, schedules and retention of
    /// `config`, or refuses it and changes nothing. Running attempts carry on. It waits for as long
    /// as there is no leader.
    ///
    /// Returns the keys of any other settings that have changed, which need a restart.
    pub async fn reload(&self, config: &Config) -> Result<Vec<&'static str>, ServerError> {
        self.reloader.lock().await.reload(config).await
    }

    /// Hands over the lead, and serves on while not ready for `shutdown_delay`. Meanwhile it lets
    /// its running tasks finish for `shutdown_grace`. Then it ends every stream with `UNAVAILABLE`,
    /// and lets go of the port and the database.
    pub async fn shutdown(self) {
        drop(self.shutdown);
        let _ = self.stopped.await;
    }
}

/// What has been started, and so must be stopped. Dropping it stops it without waiting.
pub(super) struct Parts {
    pub worker: Option<RunningWorker>,
    /// Dropped to say that the node is not ready.
    pub readiness: Option<DropGuard>,
    cluster: Arc<Cluster>,
    election: (JoinHandle<Result<(), Refusal>>, DropGuard),
    listener: TaskTracker,
    /// Dropped to close the port.
    port: Option<DropGuard>,
}

impl Parts {
    pub fn new(
        cluster: Arc<Cluster>,
        election: JoinHandle<Result<(), Refusal>>,
        resignation: CancellationToken,
    ) -> Parts {
        let (election, listener) = ((election, resignation.drop_guard()), TaskTracker::new());
        listener.close();
        Parts { worker: None, readiness: None, cluster, election, listener, port: None }
    }

    pub fn listen<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        serve: impl FnOnce(CancellationToken) -> F,
    ) {
        let closing = CancellationToken::new();
        self.listener.spawn(serve(closing.clone()));
        self.port = Some(closing.drop_guard());
    }

    /// Gives callers time to move to other nodes, and then stops.
    async fn drain(mut self, delay: Option<Duration>) {
        let is_shared = self.cluster.node.store.is_shared();
        let delay = delay.unwrap_or(if is_shared { DEFAULT_DELAY } else { Duration::ZERO });
        let attempts = OptionFuture::from(self.worker.take().map(RunningWorker::shutdown));
        tokio::join!(attempts, async {
            self.cluster.hand_over().await;
            self.readiness = None;
            sleep(delay).await;
        });
        // A leader resigns first, since other nodes may need its port until then.
        if self.cluster.engine().is_none() && !delay.is_zero() {
            self.port = None;
            let _ = timeout(LAST_CALLS, self.listener.wait()).await;
        }
        self.stop().await;
    }

    /// Calls are served until the executor is done, so that watchers see its tasks end. Gives why the
    /// node could not join the service, if it could not.
    pub async fn stop(self) -> Option<Refusal> {
        let Parts { worker, cluster, election: (election, resignation), listener, port, .. } = self;
        if let Some(worker) = worker {
            worker.shutdown().await;
        }
        drop(resignation);
        let outcome = election.await;
        drop(port);
        listener.wait().await;
        cluster.node.store.close().await;
        outcome.ok()?.err()
    }
}

impl fmt::Debug for RunningServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningServer").field("address", &self.address).finish_non_exhaustive()
    }
}
