//! A worker: one session for each kind that it has a handler for.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    Handlers, WorkerError,
    command::{self, CommandHandler},
    handlers::Handler,
    http::HttpHandler,
    monitor::Monitor,
    readiness::Check,
    session::Session,
};
use crate::{
    Client, Config,
    config::{CommandKind, Kind, KindHandler},
    limits,
    proto::Hello,
};

const RUST_SLOTS: u32 = 1_000;
const HTTP_SLOTS: u32 = 100;

/// Runs tasks for a service, in the service's own process or in any other.
pub struct Worker {
    client: Client,
    monitors: Vec<Monitor>,
    has_commands: bool,
    name: String,
    queues: Vec<String>,
    lease: Duration,
    shutdown_grace: Duration,
}

impl Worker {
    /// A worker for `handlers`, and for each kind in `config` that has a command or a URL.
    pub fn new(client: Client, handlers: Handlers, config: &Config) -> Result<Self, WorkerError> {
        let monitors = monitors(handlers, config)?;
        if monitors.is_empty() {
            return Err(WorkerError::NoKinds);
        }
        let host = hostname::get().unwrap_or_else(|_| "worker".into());
        Ok(Worker {
            client,
            monitors,
            has_commands: commands(config).next().is_some(),
            name: host.to_string_lossy().into_owned(),
            queues: Vec::new(),
            lease: config.lease,
            shutdown_grace: config.shutdown_grace,
        })
    }

    /// Refuses what [`new`](Self::new) would refuse in the configuration's kinds: a bad
    /// placeholder, URL, header or signing secret.
    pub fn check(config: &Config) -> Result<(), WorkerError> {
        monitors(Handlers::new(), config).map(drop)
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
        self.name = name.into();
        self
    }

    /// Takes tasks from these queues only. The default is every queue that its token allows.
    pub fn queues(mut self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.queues = queues.into_iter().map(Into::into).collect();
        self
    }

    /// The kinds that it runs, each with its slots.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, u32)> {
        self.monitors.iter().map(|monitor| (monitor.kind.as_str(), monitor.slots))
    }

    /// Connects and works in the background, reconnecting whenever the server is away.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> RunningWorker {
        let unanswered = self.monitors.iter().map(|monitor| monitor.kind.clone()).collect();
        let health = watch::Sender::new(Health { unanswered, refusal: None });
        let (shutdown, sessions) = (CancellationToken::new(), TaskTracker::new());
        if self.has_commands {
            tokio::task::spawn_blocking(command::reclaim);
        }
        for monitor in self.monitors {
            let kind = monitor.kind.clone();
            let hello = Hello {
                worker_id: uuid::Uuid::new_v4().to_string(),
                name: limits::cut(format!("{}/{kind}", self.name), limits::TEXT_BYTES),
                kinds: vec![kind.clone()],
                queues: self.queues.clone(),
                slots: monitor.slots,
                resume: Vec::new(),
            };
            let session =
                Session::new(self.client.clone(), monitor, hello, self.lease, shutdown.clone());
            let health = health.clone();
            sessions.spawn(session.run(self.shutdown_grace, move |answer| {
                health.send_modify(|health| match answer {
                    Ok(()) => drop(health.unanswered.remove(&kind)),
                    Err(status) => {
                        let refusal = WorkerError::Refused { kind: kind.clone(), status };
                        health.refusal.get_or_insert(refusal);
                    }
                });
            }));
        }
        sessions.close();
        RunningWorker { health, sessions, shutdown: shutdown.drop_guard() }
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
#[derive(Debug)]
pub struct RunningWorker {
    health: watch::Sender<Health>,
    sessions: TaskTracker,
    shutdown: DropGuard,
}

#[derive(Debug)]
struct Health {
    unanswered: BTreeSet<String>,
    refusal: Option<WorkerError>,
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

    /// Takes no more tasks, lets running ones finish for `shutdown_grace`, then stops the rest,
    /// which run again elsewhere. Returns within `shutdown_grace + stop_grace` and two seconds.
    pub async fn shutdown(self) {
        drop(self.shutdown);
        self.sessions.wait().await;
    }

    async fn wait(&self, done: impl Fn(&Health) -> bool) -> Option<WorkerError> {
        let mut health = self.health.subscribe();
        let health = health.wait_for(|health| health.refusal.is_some() || done(health)).await;
        health.expect("the sender is held here").refusal.clone()
    }
}

/// Pairs every kind that this process runs with its settings.
fn monitors(handlers: Handlers, config: &Config) -> Result<Vec<Monitor>, WorkerError> {
    let problem = |kind: &str, problem: String| WorkerError::Kind { kind: kind.into(), problem };
    let mut all = if handlers.built_in { Handlers::built_in() } else { Handlers::new() }.functions;
    let mut checks = BTreeMap::new();
    for (name, kind) in &config.kinds {
        if let Some((handler, check)) = configured(kind).map_err(|text| problem(name, text))? {
            if handlers.functions.contains_key(name) {
                return Err(problem(name, "it has a Rust handler as well; remove one".into()));
            }
            all.insert(name.clone(), handler);
            checks.extend(check.map(|check| (name, check)));
        }
    }
    all.extend(handlers.functions);
    let monitor = |(name, handler): (String, Handler)| {
        let kind = config.kinds.get(&name);
        let slots = kind.and_then(|kind| kind.slots).or(handlers.slots.get(&name).copied());
        let slots = slots.unwrap_or_else(|| default_slots(kind));
        if name == "group" {
            return Err(problem(&name, "the service runs this kind itself; rename it".into()));
        }
        if slots == 0 {
            return Err(problem(&name, "slots must be at least 1".into()));
        }
        let timeout = kind.and_then(|kind| kind.timeout);
        let check = checks.get(&name).cloned();
        Ok(Monitor { kind: name, handler, check, slots, timeout, stop_grace: config.stop_grace })
    };
    all.into_iter().map(monitor).collect()
}

fn configured(kind: &Kind) -> Result<Option<(Handler, Option<Check>)>, String> {
    Ok(match &kind.handler {
        None => None,
        Some(KindHandler::Command(command)) => {
            let command = Arc::new(CommandHandler::new(command)?);
            let checked = command.clone();
            Some((
                Arc::new(move |context, input| Box::pin(command.clone().run(context, input))),
                Some(Arc::new(move || checked.check_machine().map(drop))),
            ))
        }
        Some(KindHandler::Http(http)) => {
            let http = Arc::new(HttpHandler::new(http, kind.timeout.is_some())?);
            Some((Arc::new(move |context, input| Box::pin(http.clone().run(context, input))), None))
        }
    })
}

fn commands(config: &Config) -> impl Iterator<Item = (&String, &CommandKind)> {
    config.kinds.iter().filter_map(|(name, kind)| match &kind.handler {
        Some(KindHandler::Command(command)) => Some((name, command)),
        _ => None,
    })
}

fn default_slots(kind: Option<&Kind>) -> u32 {
    match kind.and_then(|kind| kind.handler.as_ref()) {
        None => RUST_SLOTS,
        Some(KindHandler::Http(_)) => HTTP_SLOTS,
        Some(KindHandler::Command(_)) => {
            std::thread::available_parallelism().map_or(1, NonZero::get) as u32
        }
    }
}
