//! A worker: one session for each kind that it has a handler for, or for kinds that share slots.

use std::{collections::BTreeSet, time::Duration};

use tokio::sync::watch;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    Handlers, WorkerError,
    command::{self, CommandHandler},
    kinds::{commands, groups},
    monitor::Group,
    session::Session,
};
use crate::{Client, Config, limits, proto::Hello};

/// Runs tasks for a service, in the service's own process or in any other.
pub struct Worker {
    client: Client,
    groups: Vec<Group>,
    has_commands: bool,
    name: String,
    queues: Vec<String>,
    lease: Duration,
    shutdown_grace: Duration,
}

impl Worker {
    /// A worker for `handlers`, and for each kind in `config` that has a command or a URL.
    ///
    /// The queue, timeout, `ttl` and retry that `config` gives any of them are declared to the
    /// server as that kind's defaults.
    pub fn new(client: Client, handlers: Handlers, config: &Config) -> Result<Self, WorkerError> {
        let groups = groups(handlers, config)?;
        if groups.is_empty() {
            return Err(WorkerError::NoKinds);
        }
        let host = hostname::get().unwrap_or_else(|_| "worker".into());
        Ok(Worker {
            client,
            groups,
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
        let monitors = self.groups.iter().flat_map(|group| &group.monitors);
        monitors.map(|(kind, monitor)| (kind.as_str(), monitor.slots))
    }

    /// Connects and works in the background, reconnecting whenever the server is away.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn start(self) -> RunningWorker {
        let unanswered = (0..self.groups.len()).collect();
        let health = watch::Sender::new(Health { unanswered, refusal: None });
        let (shutdown, sessions) = (CancellationToken::new(), TaskTracker::new());
        if self.has_commands {
            tokio::task::spawn_blocking(command::reclaim);
        }
        for (index, group) in self.groups.into_iter().enumerate() {
            let kind = group.name.clone();
            let monitors = || group.monitors.iter().map(|(kind, it)| (kind.clone(), it));
            let hello = Hello {
                worker_id: uuid::Uuid::new_v4().to_string(),
                name: limits::cut(format!("{}/{kind}", self.name), limits::TEXT_BYTES),
                kinds: group.monitors.keys().cloned().collect(),
                queues: self.queues.clone(),
                slots: group.slots,
                resume: Vec::new(),
                defaults: monitors()
                    .filter_map(|(kind, it)| Some((kind, it.defaults.clone()?)))
                    .collect(),
                kind_slots: monitors()
                    .map(|(kind, it)| (kind, it.slots))
                    .filter(|(_, slots)| *slots < group.slots)
                    .collect(),
            };
            let session =
                Session::new(self.client.clone(), group, hello, self.lease, shutdown.clone());
            let health = health.clone();
            sessions.spawn(session.run(self.shutdown_grace, move |answer| {
                health.send_modify(|health| match answer {
                    Ok(()) => _ = health.unanswered.remove(&index),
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
    unanswered: BTreeSet<usize>,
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
