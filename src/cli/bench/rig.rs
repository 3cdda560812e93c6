//! The processes of one run, and the check of what they did.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow, ensure};
use futures::future::select_all;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
    time::sleep,
};

use super::{
    Figures,
    options::{Options, Workload},
    process::Process,
    role::NOOP,
    site::Site,
    store,
};
use crate::{
    Client,
    proto::{Counts, GetQueueRequest, QueueSettings, State, UpdateQueueRequest},
};

pub const QUEUE: &str = "default";

const POLL: Duration = Duration::from_millis(5);
/// A run whose counts stand still for this long is stuck.
pub const STALL: Duration = Duration::from_secs(60);

/// What the store and the workers must have counted by the end.
#[derive(Default)]
pub struct Expected {
    pub succeeded: Cell<u64>,
    pub cancelled: Cell<u64>,
    pub noops: Cell<u64>,
}

impl Expected {
    /// Notes that `count` more tasks of `kind` are to succeed.
    pub fn add(&self, kind: &str, count: u64) {
        self.succeeded.update(|sum| sum + count);
        if kind == NOOP {
            self.noops.update(|sum| sum + count);
        }
    }
}

pub struct Rig<'a> {
    pub options: &'a Options,
    /// Of the first node.
    pub client: Client,
    /// One for each node.
    pub clients: Vec<Client>,
    connections: Cell<usize>,
    pub expected: Expected,
    /// Where the `http` kind calls. The workload that needs it serves it.
    pub endpoint: Cell<Option<TcpListener>>,
    pub nodes: Vec<Process>,
    /// Where background work reports that it has ended.
    endings: (mpsc::UnboundedSender<Result<()>>, Mutex<mpsc::UnboundedReceiver<Result<()>>>),
    worker: Option<Process>,
    /// Last, so that it is removed after the processes are killed.
    pub site: Site,
}

impl<'a> Rig<'a> {
    pub async fn start(options: &'a Options) -> Result<Self> {
        let endpoint = TcpListener::bind("127.0.0.1:0").await?;
        let site = Site::new(options, &endpoint).await?;
        store::ensure_empty(&site.database).await?;

        let works = !matches!(options.workload, Workload::Backlog | Workload::Load);
        let (mut nodes, mut clients, mut worker) = (Vec::new(), Vec::new(), None);
        for number in 1..=options.nodes() {
            let has_worker = works && number == options.nodes();
            let node = site.serve(has_worker && options.in_process).await?;
            if has_worker && !options.in_process {
                worker = Some(site.work(&node).await?);
            }
            clients.push(site.connect(&node).await?);
            nodes.push(node);
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        Ok(Rig {
            options,
            client: clients[0].clone(),
            clients,
            connections: Cell::new(0),
            expected: Expected::default(),
            endpoint: Cell::new(Some(endpoint)),
            endings: (sender, Mutex::new(receiver)),
            nodes,
            worker,
            site,
        })
    }

    /// The node that started first, and so leads.
    pub fn server(&self) -> &Process {
        &self.nodes[0]
    }

    /// Spreads callers or calls over the nodes.
    pub fn client_for(&self, index: u64) -> &Client {
        &self.clients[index as usize % self.clients.len()]
    }

    /// Another connection, to each node in turn.
    pub async fn connect(&self) -> Result<Client> {
        let made = self.connections.replace(self.connections.get() + 1);
        self.site.connect(&self.nodes[made % self.nodes.len()]).await
    }

    /// Changes the settings that are set.
    pub async fn set_queue(&self, name: &str, settings: QueueSettings) -> Result<()> {
        let (name, settings) = (name.into(), Some(settings));
        let request = UpdateQueueRequest { name, settings, update_mask: None, allow_missing: true };
        self.client.queues().update_queue(request).await?;
        Ok(())
    }

    /// Waits until the store has recorded the success of every task so far.
    pub async fn drained(&self) -> Result<()> {
        self.until(|counts| match self.options.retention {
            Some(_) => counts.waiting + counts.queued + counts.running == 0,
            None => counts.succeeded >= self.expected.succeeded.get(),
        })
        .await
    }

    /// Waits on the measured queue, in which no task may fail.
    pub async fn until(&self, wanted: impl Fn(&Counts) -> bool) -> Result<()> {
        self.until_in(QUEUE, |counts| {
            ensure!(counts.failed == 0, "{} tasks failed", counts.failed);
            Ok(wanted(counts))
        })
        .await
    }

    /// Polls, since a queue's watch would round the time up by as much as 100 ms.
    pub async fn until_in(
        &self,
        queue: &str,
        wanted: impl Fn(&Counts) -> Result<bool>,
    ) -> Result<()> {
        let mut last = (Counts::default(), Instant::now());
        loop {
            let counts = counts(&self.client, queue).await?;
            if wanted(&counts)? {
                return Ok(());
            }
            if counts != last.0 {
                last = (counts, Instant::now());
            }
            ensure!(last.1.elapsed() < STALL, "stuck for {STALL:?} at {counts:?}");
            sleep(POLL).await;
        }
    }

    /// Starts work that is part of the load, so that the run fails if it ends.
    pub fn keep_running(&self, work: impl Future<Output = Result<()>> + Send + 'static) {
        let endings = self.endings.0.clone();
        tokio::spawn(async move { endings.send(work.await) });
    }

    /// Completes only if a process or a part of the load ends.
    pub async fn breakdown(&self) -> Error {
        let processes = self.nodes.iter().chain(&self.worker);
        let mut endings = self.endings.1.lock().await;
        tokio::select! {
            _ = select_all(processes.map(|process| Box::pin(process.ended()))) => {
                anyhow!("a server or the worker died")
            }
            Some(ending) = endings.recv() => {
                ending.err().unwrap_or_else(|| anyhow!("it ended")).context("a background stream broke")
            }
        }
    }

    /// The first node's, and the worker's.
    pub fn cpu_times(&self) -> [Option<Duration>; 2] {
        [self.server().cpu_time(), self.worker.as_ref().and_then(Process::cpu_time)]
    }

    pub fn usage(&self, cpu_before: [Option<Duration>; 2]) -> Figures {
        let peak = self.server().peak_resident_kib().map(|kib| kib.div_ceil(1024));
        let mut figures = Figures::default().with("server_peak_mib", peak);
        let spent =
            self.cpu_times().into_iter().zip(cpu_before).map(|(now, before)| Some(now? - before?));
        for (name, spent) in ["server_cpu_s", "worker_cpu_s"].into_iter().zip(spent) {
            if let Some(spent) = spent {
                figures = figures.decimal(name, spent.as_secs_f64());
            }
        }
        figures
    }

    /// Stops everything, compares the counts with what was expected, and times a server's start
    /// on what is left.
    pub async fn check(&mut self) -> Result<Figures> {
        let mut ran = 0;
        // The worker first and the leader last, so that none complains of losing another.
        for process in self.worker.iter_mut().chain(self.nodes.iter_mut().rev()) {
            ran += process.stop().await?;
        }
        let Expected { succeeded, cancelled, noops } = &self.expected;
        ensure!(ran == noops.get(), "the handler ran {ran} times, not {}", noops.get());
        self.stored(State::Cancelled, cancelled.get()).await?;
        let stored = self.stored(State::Succeeded, succeeded.get()).await?;

        let start = Instant::now();
        let _server = self.site.serve(false).await?;
        Ok(Figures::default()
            .with("succeeded_in_store", stored)
            .milliseconds("restart_ms", start.elapsed()))
    }

    /// Counts the database's rows in `state`, which must be as `expected` unless some were pruned.
    pub async fn stored(&self, state: State, expected: u64) -> Result<u64> {
        let stored = store::tasks_in_state(&self.site.database, QUEUE, state).await?;
        let was_pruned = self.options.retention.is_some() && state.is_final() && stored < expected;
        ensure!(
            stored == expected || was_pruned,
            "the store has {stored} {state:?} tasks, not {expected}"
        );
        Ok(stored)
    }
}

pub async fn counts(client: &Client, queue: &str) -> Result<Counts> {
    let reply = client.queues().get_queue(GetQueueRequest { name: queue.into() }).await?;
    Ok(reply.into_inner().queue.and_then(|queue| queue.counts).unwrap_or_default())
}
