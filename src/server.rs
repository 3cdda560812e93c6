//! Wires the service together, and takes it apart in order.

use std::{collections::BTreeMap, fmt, net::SocketAddr, sync::Arc};

use axum::routing::get;
use http::StatusCode;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Client, Config,
    config::{self, Secret},
    engine::{Engine, FileStore, KindSettings, Settings},
    executor::{Handlers, RunningWorker, Worker, WorkerError},
    grpc::{Routes, access::Access, convert},
    intake::Intake,
    metrics,
    model::{DEFAULT_QUEUE, GROUP, Name, QueueSettings, Refusal, Schedule, Time},
    store::Location,
    web::Listener,
};

/// Why a server did not start, or a backup failed. It is one line, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(Box<dyn std::error::Error + Send + Sync>);

pub(crate) fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ServerError {
    ServerError(error.into())
}

/// A Taskyard service that is yet to start.
pub struct Server {
    config: Config,
    handlers: Handlers,
}

impl Server {
    /// A server that runs `echo`, `sleep`, and the kinds to which `config` gives a command or a URL.
    pub fn new(config: Config) -> Server {
        Server { config, handlers: Handlers::new().with_built_in() }
    }

    /// Runs these Rust functions in place of `echo` and `sleep`, which
    /// [`with_built_in`](Handlers::with_built_in) adds back.
    pub fn handlers(self, handlers: Handlers) -> Server {
        Server { handlers, ..self }
    }

    /// Refuses what [`start`](Self::start) would refuse in the configuration, opening nothing.
    pub fn check(config: &Config) -> Result<(), ServerError> {
        Plan::new(config)?;
        Worker::check(config).map_err(failed)
    }

    /// Opens the database, applies the configuration, and serves in the background.
    pub async fn start(self) -> Result<RunningServer, ServerError> {
        let Server { config, handlers } = self;
        Worker::check(&config).map_err(failed)?;
        let Plan { location, settings, queues, schedules, intake } = Plan::new(&config)?;
        let listener = Listener::bind(&config).await.map_err(failed)?;
        let place = location.file().map(|file| format!("{}: ", file.display())).unwrap_or_default();
        let store = location.open().await.map_err(failed)?;
        let files = match config.file_store() {
            config::FileStore::Folder(path) => FileStore::folder(path),
            config::FileStore::S3 { bucket, prefix } => FileStore::s3(&bucket, &prefix),
        };
        let engine = Engine::start(store, files.map_err(failed)?, settings).await;
        let engine = engine.map_err(|refusal| failed(format!("{place}{refusal}")))?;
        let started = async {
            engine.check_file_store().await.map_err(failed)?;
            engine.apply_queues(queues).await.map_err(failed)?;
            engine
                .drop_schedules_but(config.schedules.keys().cloned().collect())
                .await
                .map_err(failed)?;
            for schedule in schedules {
                let place = format!("schedules.{}", schedule.name);
                engine.apply_schedule(schedule).await.map_err(|refusal| at(place, refusal))?;
            }
            let running = RunningServer::serve(engine.clone(), listener, handlers, &config).await?;
            intake.start(&engine);
            Ok(running)
        };
        let started = started.await;
        if started.is_err() {
            engine.stop().await;
        }
        started
    }
}

/// The configuration, checked and in the engine's terms.
struct Plan {
    location: Location,
    settings: Settings,
    queues: BTreeMap<Name, QueueSettings>,
    schedules: Vec<Schedule>,
    intake: Intake,
}

/// Says where in the configuration something was refused.
fn at(place: impl fmt::Display, refusal: Refusal) -> ServerError {
    match refusal {
        Refusal::InvalidField { .. } => failed(refusal.within(place)),
        _ => failed(format!("{place}: {refusal}")),
    }
}

impl Plan {
    fn new(config: &Config) -> Result<Plan, ServerError> {
        let location =
            Location::new(config.database.as_ref().map(Secret::expose), &config.data_dir)
                .map_err(failed)?;
        let queues = config.queues.iter().map(|(name, settings)| {
            let checked =
                convert::name("name", name).and_then(|()| convert::queue_settings(*settings));
            let whole = checked.and_then(|settings| settings.merged(&settings, &[]));
            Ok((
                name.as_str().into(),
                whole.map_err(|refusal| at(format_args!("queues.{name}"), refusal))?,
            ))
        });
        let kinds = config.kinds.iter().map(|(name, kind)| {
            let settings = Plan::kind(config, name, kind)
                .map_err(|refusal| at(format_args!("kinds.{name}"), refusal))?;
            Ok((name.clone(), settings))
        });
        let settings = Settings {
            lease: config.lease,
            stop_grace: config.stop_grace,
            keepalive: config.keepalive,
            retention: config.retention,
            kinds: kinds.collect::<Result<_, _>>()?,
            describe: convert::describe,
        };
        let schedules = config.schedules.iter().map(|(name, schedule)| {
            let schedule = convert::schedule(crate::proto::Schedule {
                name: name.clone(),
                ..schedule.clone()
            });
            let checked = schedule.and_then(|schedule| {
                schedule.check(Time(jiff::Timestamp::now().as_microsecond()))?;
                schedule
                    .steps
                    .iter()
                    .try_for_each(|step| settings.queue_for(&step.spec).map(drop))?;
                Ok(schedule)
            });
            checked.map_err(|refusal| at(format_args!("schedules.{name}"), refusal))
        });
        let schedules = schedules.collect::<Result<_, _>>()?;
        let intake = Intake::new(config).map_err(failed)?;
        Ok(Plan {
            location,
            settings,
            queues: queues.collect::<Result<_, _>>()?,
            schedules,
            intake,
        })
    }

    fn kind(config: &Config, name: &str, kind: &config::Kind) -> Result<KindSettings, Refusal> {
        convert::name("name", name)?;
        if name == GROUP && kind.handler.is_some() {
            return Err(Refusal::invalid("name", "is built in, and runs nothing"));
        }
        if let Some(queue) = kind
            .queue
            .as_ref()
            .filter(|queue| *queue != DEFAULT_QUEUE && !config.queues.contains_key(*queue))
        {
            return Err(Refusal::invalid(
                "queue",
                format!("{queue:?} is not among the configuration's queues"),
            ));
        }
        let queue = kind.queue.as_deref().map(Into::into);
        Ok(KindSettings { queue, timeout: kind.timeout, retry: convert::retry_policy(kind.retry)? })
    }
}

/// A server at work. Dropping it begins a shutdown without waiting for it.
pub struct RunningServer {
    address: SocketAddr,
    client: Client,
    shutdown: DropGuard,
    stopped: JoinHandle<()>,
}

impl RunningServer {
    async fn serve(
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
