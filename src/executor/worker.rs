//! A worker: one session for each kind that it has a handler for, or for kinds that share slots.

use std::{
    fmt,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use tokio::{task::JoinHandle, time::timeout};
use tokio_util::sync::DropGuard;

use super::{
    Handlers, WorkerError,
    command::CommandHandler,
    kinds::{commands, groups},
    monitor::Group,
    probes,
    sessions::{Health, Sessions, Settings},
};
use crate::{Client, Config};

/// How long a shutdown waits for a probe or a scrape that is under way.
const LAST_PROBE: Duration = Duration::from_millis(500);

/// Runs tasks for a service, in the service's own process or in any other.
pub struct Worker {
    client: Client,
    groups: Vec<Group>,
    settings: Settings,
    listener: Option<TcpListener>,
}

impl Worker {
    /// A worker for `handlers`, and for each kind in `config` that has a command or a URL.
    ///
    /// The queue, timeout, `ttl` and retry that `config` gives any of them are declared to the
    /// server as that kind's defaults.
    pub fn new(client: Client, handlers: Handlers, config: &Config) -> Result<Self, WorkerError> {
        let worker = Worker::embedded(client, handlers, config)?;
        if worker.groups.is_empty() { Err(WorkerError::NoKinds) } else { Ok(worker) }
    }

    /// A server's own worker, which may have no kinds until a reload gives it some.
    pub(crate) fn embedded(
        client: Client,
        handlers: Handlers,
        config: &Config,
    ) -> Result<Self, WorkerError> {
        let groups = groups(handlers.clone(), config)?;
        let host = hostname::get().unwrap_or_else(|_| "worker".into());
        let settings = Settings {
            handlers,
            config: config.clone(),
            name: host.to_string_lossy().into_owned(),
            queues: Vec::new(),
            serves_metrics: false,
        };
        Ok(Worker { client, groups, settings, listener: None })
    }

    /// Refuses what [`new`](Self::new) would refuse in the configuration's kinds: a bad
    /// placeholder, URL, header or signing secret.
    pub fn check(config: &Config) -> Result<(), WorkerError> {
        groups(Handlers::new(), config).map(drop)
    }

    /// Why each of the configuration's commands that cannot run on this machine cannot. A worker
    /// starts all the same, since that may be mended while it runs.
    pub fn unrunnable(config: &Config) -> Vec<WorkerError> {
        let problem = |(name, kind): (&String, _)| {
            let problem =
                CommandHandler::new(kind).and_then(|command| command.check_all()).err()?;
            Some(WorkerError::Kind { kind: name.clone(), problem })
        };
        commands(config).filter_map(problem).collect()
    }

    /// Shows each of its streams as `<name>/<kind>`. The default is the host's name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Takes tasks from these queues only. The default is every queue that its token allows.
    pub fn queues(mut self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.queues = queues.into_iter().map(Into::into).collect();
        self
    }

    /// Opens `HOST:PORT`, to serve `/healthz`, `/readyz` and `/metrics` there while it runs. They
    /// need no token.
    pub fn listen(mut self, address: &str) -> Result<Self, WorkerError> {
        let unusable = |cause: std::io::Error| WorkerError::Listen {
            address: address.into(),
            cause: cause.to_string(),
        };
        self.listener = Some(probes::bind(address).map_err(unusable)?);
        self.settings.serves_metrics = true;
        Ok(self)
    }

    /// Where it [listens](Self::listen), with the real port if 0 was asked for.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.listener.as_ref()?.local_addr().ok()
    }

    /// The kinds that it runs, each with its slots.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, u32)> {
        let monitors = self.groups.iter().flat_map(|group| &group.monitors);
        monitors.map(|(kind, monitor)| (kind.as_str(), monitor.slots))
    }

    /// Connects and works in the background, reconnecting whenever the server is away.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> RunningWorker {
        let sessions = Arc::new(Sessions::new(self.client, self.settings));
        sessions.run(self.groups);
        let probes = self.listener.map(|it| tokio::spawn(probes::serve(it, sessions.clone())));
        RunningWorker { shutdown: sessions.shutdown.clone().drop_guard(), sessions, probes }
    }

    /// Works until `until` completes or the server refuses the worker, and then shuts down.
    pub async fn run(self, until: impl Future) -> Result<(), WorkerError> {
        let running = self.start();
        let result = tokio::select! {
            _ = until => Ok(()),
            refusal = running.refused() => Err(refusal),
        };
        running.shutdown().await;
        result
    }
}

/// A worker at work. Dropping it begins a shutdown without waiting for it.
pub struct RunningWorker {
    sessions: Arc<Sessions>,
    probes: Option<JoinHandle<()>>,
    shutdown: DropGuard,
}

impl RunningWorker {
    /// Waits until the server has accepted each of its kinds, or refused one.
    pub async fn ready(&self) -> Result<(), WorkerError> {
        let refusal = self.wait(|health| health.unanswered.is_empty()).await;
        refusal.map_or(Ok(()), Err)
    }

    /// Waits until the server refuses it for good, as when its token is withdrawn.
    pub async fn refused(&self) -> WorkerError {
        self.wait(|_| false).await.expect("only a refusal ends the wait")
    }

    /// Takes the kinds of `config`, or refuses it and changes nothing. Running attempts carry on,
    /// also those of a kind that is gone. If the server has a change to judge, it waits for that.
    ///
    /// Returns the keys of any other settings that have changed, which need a restart.
    pub async fn reload(&self, config: &Config) -> Result<Vec<&'static str>, WorkerError> {
        let groups = self.sessions.groups(config)?;
        self.sessions.propose(&groups).await?;
        self.sessions.run(groups);
        Ok(self.sessions.settings.config.needing_worker_restart(config))
    }

    /// Opens its later streams with `client`, as after its certificates were renewed.
    pub fn set_client(&self, client: Client) {
        self.sessions.client.send_replace(client);
    }

    #[cfg(feature = "server")]
    pub(crate) fn sessions(&self) -> Arc<Sessions> {
        self.sessions.clone()
    }

    /// Takes no more tasks, lets running ones finish for `shutdown_grace`, then stops the rest,
    /// which run again elsewhere. Returns within `shutdown_grace + stop_grace` and two seconds.
    pub async fn shutdown(self) {
        drop(self.shutdown);
        self.sessions.tasks.wait().await;
        if let Some(probes) = self.probes {
            let _ = timeout(LAST_PROBE, probes).await;
        }
    }

    async fn wait(&self, done: impl Fn(&Health) -> bool) -> Option<WorkerError> {
        let mut health = self.sessions.health.subscribe();
        let health = health.wait_for(|health| health.refusal.is_some() || done(health)).await;
        health.expect("the sender is held here").refusal.clone()
    }
}

impl fmt::Debug for RunningWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningWorker")
            .field("name", &self.sessions.settings.name)
            .finish_non_exhaustive()
    }
}
