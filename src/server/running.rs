//! Serves, says whether it is ready, and stops in order.

use std::{fmt, net::SocketAddr, sync::Arc};

use axum::routing::get;
use http::StatusCode;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{ServerError, failed};
use crate::{
    Client, Config,
    engine::Engine,
    executor::{Handlers, RunningWorker, Worker, WorkerError},
    grpc::{Routes, access::Access},
    metrics,
    model::Refusal,
    web::Listener,
};

/// A server at work. Dropping it begins a shutdown without waiting for it.
pub struct RunningServer {
    address: SocketAddr,
    client: Client,
    shutdown: DropGuard,
    stopped: JoinHandle<()>,
}

impl RunningServer {
    pub(super) async fn serve(
        engine: Engine,
        listener: Listener,
        handlers: Handlers,
        config: &Config,
    ) -> Result<Self, ServerError> {
        let access =
            Arc::new(Access::new(&config.tokens, engine.constant("share").await.map_err(failed)?));
        let routes = Routes::new(engine.clone(), access.clone());
        let client = Client::new(routes.transport(Some(Access::host())));
        let worker = match Worker::new(client.clone(), handlers, config) {
            Err(WorkerError::NoKinds) => None,
            worker => Some(worker.map_err(failed)?.start()),
        };
        if let Some(worker) = &worker {
            worker.ready().await.map_err(failed)?;
        }

        let (shutdown, address) = (CancellationToken::new(), listener.local_addr());
        let ready = report_readiness(&engine, routes.clone(), shutdown.clone());
        let ops = axum::Router::new()
            .route(metrics::PATH, metrics::route(engine.clone(), access))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(move || readyz(ready.clone())));
        let closing = CancellationToken::new();
        let serving = tokio::spawn(listener.serve(routes.transport(None), ops, closing.clone()));
        let stopped =
            tokio::spawn(stop_in_order(shutdown.clone(), worker, engine, closing, serving));
        Ok(RunningServer { address, client, shutdown: shutdown.drop_guard(), stopped })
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

/// Calls are served until the executor is done, so that watchers see its tasks end.
async fn stop_in_order(
    shutdown: CancellationToken,
    worker: Option<RunningWorker>,
    engine: Engine,
    closing: CancellationToken,
    serving: JoinHandle<()>,
) {
    shutdown.cancelled().await;
    if let Some(worker) = worker {
        worker.shutdown().await;
    }
    engine.close();
    closing.cancel();
    let _ = serving.await;
    engine.stop().await;
}

/// Keeps the health service up to date, and gives why the server is not ready, when it is not.
fn report_readiness(
    engine: &Engine,
    routes: Arc<Routes>,
    shutdown: CancellationToken,
) -> watch::Receiver<Option<Refusal>> {
    let (mut health, (readiness, ready)) = (engine.health(), watch::channel(None));
    tokio::spawn(async move {
        loop {
            let fault = if shutdown.is_cancelled() {
                Some(Refusal::ShuttingDown)
            } else {
                health.borrow_and_update().fault.clone()
            };
            routes.set_serving(fault.is_none()).await;
            readiness.send_replace(fault);
            if shutdown.is_cancelled() {
                return;
            }
            shutdown.run_until_cancelled(health.changed()).await;
        }
    });
    ready
}

/// Anyone may ask, so the cause of a fault is left to the log.
async fn readyz(ready: watch::Receiver<Option<Refusal>>) -> (StatusCode, &'static str) {
    match *ready.borrow() {
        None => (StatusCode::OK, "ready\n"),
        Some(Refusal::ShuttingDown) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable\n"),
    }
}

impl fmt::Debug for RunningServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningServer").field("address", &self.address).finish_non_exhaustive()
    }
}
