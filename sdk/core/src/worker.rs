//! A worker whose handlers are in another language. It hands each attempt over as an event, and
//! keeps its lease whatever that language's threads are doing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use serde::Deserialize;
use taskyard::{
    Config, Context, Handlers, TaskError,
    config::Kind,
    proto::{KindDefaults, json},
};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Attempt, Connection, Error, Result,
    attempt::{Ending, Json},
    connection::seconds,
    runtime,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorkerOptions {
    pub kinds: Vec<KindOptions>,
    /// The slots of each pool that a kind names.
    pub pools: BTreeMap<String, u32>,
    /// The default is the host's name.
    pub name: Option<String>,
    /// Empty means all that its token allows.
    pub queues: Vec<String>,
    /// `HOST:PORT` for `/healthz`, `/readyz` and `/metrics`.
    pub listen: Option<String>,
    /// How many seconds a shutdown lets running tasks finish.
    pub shutdown_grace: Option<f64>,
    /// How many seconds a handler has to stop.
    pub stop_grace: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KindOptions {
    pub name: String,
    /// The kinds of one pool share its slots and one stream. A kind in none has its own.
    pub pool: Option<String>,
    /// The most of its tasks that run at once.
    pub slots: Option<u32>,
    /// `KindDefaults` in protobuf JSON, which are declared to the server.
    pub defaults: Option<serde_json::Value>,
    /// Each task of a batch takes a slot, so such a kind is best in no pool.
    pub batch: Option<Batch>,
    /// The package kills a handler that outlasts `stop_grace`, so it does not keep its slot.
    pub is_killed: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    pub max_tasks: u32,
    /// In seconds.
    pub max_wait: f64,
}

pub enum Event {
    /// Call a handler, and finish each attempt. There is one, unless the kind takes batches.
    Start {
        /// The kind's place in the options.
        kind: usize,
        attempts: Vec<Arc<Attempt>>,
    },
    /// Ask the handler of the attempt with this serial to stop.
    Stop { serial: u64, reason: &'static str },
}

type Sink = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Default)]
struct Status {
    is_ready: bool,
    end: Option<Result<()>>,
}

/// A worker at work. Dropping it begins a shutdown.
pub struct Worker {
    /// Where it listens, if it does, with the real port if 0 was asked for.
    pub address: Option<String>,
    status: watch::Receiver<Status>,
    shutdown: CancellationToken,
    _shut_down_on_drop: DropGuard,
}

impl Worker {
    /// Works in the background, on a connection of its own. `sink` is called from any thread, and
    /// must not block. It is dropped once the worker has stopped and every attempt is finished.
    pub fn start(
        connection: &Connection,
        options: WorkerOptions,
        sink: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Worker> {
        let config = config(&options)?;
        let handlers = handlers(&options, Arc::new(sink), config.stop_grace)?;
        let mut worker = taskyard::Worker::new(connection.connect()?, handlers, &config)?;
        if let Some(name) = options.name {
            worker = worker.name(name);
        }
        if let Some(address) = options.listen {
            worker = worker.listen(&address)?;
        }
        let address = worker.local_addr().map(|address| address.to_string());
        let (sender, status) = watch::channel(Status::default());
        let shutdown = CancellationToken::new();
        let asked = shutdown.clone();
        runtime().spawn(async move {
            let running = worker.queues(options.queues).start();
            let refusal = asked.run_until_cancelled(async {
                if running.ready().await.is_ok() {
                    sender.send_modify(|status| status.is_ready = true);
                }
                running.refused().await
            });
            let end = refusal.await.map_or(Ok(()), |refusal| Err(refusal.into()));
            running.shutdown().await;
            sender.send_modify(|status| status.end = Some(end));
        });
        Ok(Worker { address, status, _shut_down_on_drop: shutdown.clone().drop_guard(), shutdown })
    }

    /// Waits until the server has accepted it, or it has stopped. An error is the server's refusal.
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.wait(|status| status.is_ready)
    }

    /// Takes no more tasks, lets running ones finish for `shutdown_grace`, and then stops the rest.
    pub fn shut_down(&self) {
        self.shutdown.cancel();
    }

    /// Waits until it has shut down, or the server has refused it for good.
    pub fn stopped(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.wait(|_| false)
    }

    fn wait(&self, done: fn(&Status) -> bool) -> impl Future<Output = Result<()>> + Send + use<> {
        let mut status = self.status.clone();
        async move {
            let status = status.wait_for(|status| status.end.is_some() || done(status)).await;
            status.ok().and_then(|status| status.end.clone()).unwrap_or(Ok(()))
        }
    }
}

fn config(options: &WorkerOptions) -> Result<Config> {
    let mut config = Config::default();
    if let Some(grace) = options.shutdown_grace {
        config.shutdown_grace = seconds("shutdown_grace", grace)?;
    }
    if let Some(grace) = options.stop_grace {
        config.stop_grace = seconds("stop_grace", grace)?;
    }
    for KindOptions { name, slots, defaults, .. } in &options.kinds {
        let defaults = defaults.as_ref().map(|it| json::from_slice(it.to_string().as_bytes()));
        let KindDefaults { queue, timeout, ttl, retry } = defaults.transpose()?.unwrap_or_default();
        let negative = |_| Error::invalid(format!("{name}: a duration must not be negative"));
        let kind = Kind {
            queue: Some(queue).filter(|queue| !queue.is_empty()),
            slots: *slots,
            timeout: timeout.map(Duration::try_from).transpose().map_err(negative)?,
            ttl: ttl.map(Duration::try_from).transpose().map_err(negative)?,
            retry: retry.unwrap_or_default(),
            handler: None,
        };
        config.kinds.insert(name.clone(), kind);
    }
    Ok(config)
}

fn handlers(options: &WorkerOptions, sink: Sink, stop_grace: Duration) -> Result<Handlers> {
    let mut handlers = Handlers::new().run_elsewhere();
    for (kind, KindOptions { name, batch, is_killed, .. }) in options.kinds.iter().enumerate() {
        let (sink, stop_grace) = (sink.clone(), (!is_killed).then_some(stop_grace));
        handlers = match *batch {
            None => handlers.add(name, move |context: Context, payload| {
                let (attempt, ending) = Attempt::new(context.clone(), payload);
                let serial = attempt.serial;
                sink(Event::Start { kind, attempts: vec![attempt] });
                follow(context, serial, ending, sink.clone(), stop_grace)
            }),
            Some(Batch { max_tasks: 0, .. }) => {
                return Err(Error::invalid(format!("{name}: a batch needs room for a task")));
            }
            Some(Batch { max_tasks, max_wait }) => {
                let max_wait = seconds("a batch's wait", max_wait)?;
                handlers.add_batch(name, max_tasks, max_wait, move |tasks: Vec<(Context, Json)>| {
                    let each = tasks.into_iter().map(|(context, payload)| {
                        let (attempt, ending) = Attempt::new(context.clone(), payload);
                        let serial = attempt.serial;
                        (attempt, follow(context, serial, ending, sink.clone(), stop_grace))
                    });
                    let (attempts, endings): (_, Vec<_>) = each.unzip();
                    sink(Event::Start { kind, attempts });
                    async { Ok(join_all(endings).await) }
                })
            }
        };
    }
    for (pool, slots) in &options.pools {
        let kinds = options.kinds.iter().filter(|kind| kind.pool.as_ref() == Some(pool));
        handlers = handlers.share_slots(pool, *slots, kinds.map(|kind| &kind.name));
    }
    Ok(handlers)
}

/// Waits for an attempt's outcome, and passes on a stop. It says so if `stop_grace` is outlasted.
async fn follow(
    context: Context,
    serial: u64,
    mut ending: oneshot::Receiver<Ending>,
    sink: Sink,
    stop_grace: Option<Duration>,
) -> Ending {
    let pass_on_stop = async {
        context.stopping().await;
        let reason = crate::attempt::stop_reason(context.stop_reason().unwrap_or_default());
        sink(Event::Stop { serial, reason });
        let Some(stop_grace) = stop_grace else { return };
        Box::pin(tokio::time::sleep(stop_grace)).await;
        let note = format!(
            "the handler was asked to stop ({reason}) {stop_grace:?} ago, and keeps its slot until it returns"
        );
        tracing::warn!(task = context.task_id(), kind = context.kind(), "{note}");
        context.log(format_args!("taskyard: {note}"));
    };
    let ending = tokio::select! {
        biased;
        ending = &mut ending => ending,
        () = pass_on_stop => ending.await,
    };
    ending.unwrap_or_else(|_| Err(TaskError::crashed("the handler gave no outcome")))
}
