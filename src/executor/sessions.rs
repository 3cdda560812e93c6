//! A worker's sessions, kept in step with its configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Handlers, WorkerError, kinds,
    monitor::Group,
    session::{Session, Shared, Wanted},
};
use crate::{
    Client, Config, client, limits,
    proto::{Hello, WorkRequest},
};

/// What a worker starts with.
pub struct Settings {
    pub handlers: Handlers,
    pub config: Config,
    pub name: String,
    pub queues: Vec<String>,
    pub serves_metrics: bool,
}

pub struct Sessions {
    pub(super) settings: Settings,
    pub(super) client: watch::Sender<Client>,
    /// Each by its first kind, since the name of shared slots may also be a kind's.
    pub(super) all: Mutex<BTreeMap<String, Arc<Shared>>>,
    pub(super) health: watch::Sender<Health>,
    pub(super) tasks: TaskTracker,
    pub(super) shutdown: CancellationToken,
}

#[derive(Default)]
pub struct Health {
    /// The sessions that the server has yet to accept.
    pub unanswered: BTreeSet<String>,
    pub refusal: Option<WorkerError>,
}

fn key(group: &Group) -> &String {
    group.monitors.keys().next().expect("a group has a kind")
}

impl Sessions {
    pub(super) fn new(client: Client, settings: Settings) -> Sessions {
        let tasks = TaskTracker::new();
        tasks.close();
        Sessions {
            settings,
            client: watch::Sender::new(client),
            all: Mutex::default(),
            health: watch::Sender::default(),
            tasks,
            shutdown: CancellationToken::new(),
        }
    }

    /// What it would run with the kinds of `config`.
    pub fn groups(&self, config: &Config) -> Result<Vec<Group>, WorkerError> {
        let config = Config { kinds: config.kinds.clone(), ..self.settings.config.clone() };
        kinds::groups(self.settings.handlers.clone(), &config)
    }

    /// Shows the server what is new in `groups`, on a stream that takes no tasks. A refusal on a
    /// session's own stream would end the worker.
    pub(super) async fn propose(&self, groups: &[Group]) -> Result<(), WorkerError> {
        let mut hello = Hello { slots: 1, ..self.hello("reload") };
        for group in groups {
            let old = self.all.lock().get(key(group)).map(|it| it.wanted.borrow().group.hello());
            let new = group.hello();
            if old.as_ref() != Some(&new) {
                hello.kinds.extend(new.kinds);
                hello.defaults.extend(new.defaults);
            }
        }
        if hello.kinds.is_empty() {
            return Ok(());
        }
        let kind = hello.kinds.join(", ");
        let request = WorkRequest { hello: Some(hello), reports: Vec::new(), drain: true };
        let open = async || {
            let mut workers = self.client.borrow().workers();
            workers.work(tokio_stream::once(request.clone())).await
        };
        let patient = self.client.borrow().clone().retry_for(Duration::MAX);
        match patient.retrying(open).await {
            Err(client::Error::Call(status)) => Err(WorkerError::Refused { kind, status }),
            _ => Ok(()),
        }
    }

    /// Runs these groups from now on. Attempts that have begun carry on as they were.
    pub fn run(&self, groups: Vec<Group>) {
        if groups.iter().flat_map(|group| group.monitors.values()).any(|it| it.check.is_some()) {
            tokio::task::spawn_blocking(super::command::reclaim);
        }
        let mut all = self.all.lock();
        for (name, shared) in all.iter() {
            if !groups.iter().any(|group| key(group) == name) {
                shared.wanted.send_modify(|wanted| wanted.is_retired = true);
                self.health.send_modify(|health| _ = health.unanswered.remove(name));
            }
        }
        for group in groups {
            let name = key(&group).clone();
            let wanted = Wanted { group: Arc::new(group), is_retired: false };
            match all.get(&name) {
                Some(shared) => drop(shared.wanted.send_replace(wanted)),
                None => drop(all.insert(name.clone(), self.start(name, wanted))),
            }
        }
    }

    fn start(&self, key: String, wanted: Wanted) -> Arc<Shared> {
        let Settings { config, serves_metrics, .. } = &self.settings;
        let kind = wanted.group.name.clone();
        let shared = Arc::new(Shared {
            wanted: watch::Sender::new(wanted),
            attempts: Mutex::default(),
            is_connected: false.into(),
            can_run: false.into(),
            outcomes: serves_metrics.then(Mutex::default),
        });
        let (client, hello) = (self.client.subscribe(), self.hello(&kind));
        let session =
            Session::new(client, shared.clone(), hello, config.lease, self.shutdown.clone());
        let health = self.health.clone();
        health.send_modify(|health| _ = health.unanswered.insert(key.clone()));
        self.tasks.spawn(session.run(config.shutdown_grace, config.stop_grace, move |answer| {
            health.send_modify(|health| match answer {
                Ok(()) => _ = health.unanswered.remove(&key),
                Err(status) => {
                    let refusal = WorkerError::Refused { kind: kind.clone(), status };
                    health.refusal.get_or_insert(refusal);
                }
            });
        }));
        shared
    }

    /// The part of a new stream's Hello that says who the worker is.
    fn hello(&self, stream: &str) -> Hello {
        Hello {
            worker_id: uuid::Uuid::new_v4().to_string(),
            name: limits::cut(format!("{}/{stream}", self.settings.name), limits::TEXT_BYTES),
            queues: self.settings.queues.clone(),
            ..Hello::default()
        }
    }
}
