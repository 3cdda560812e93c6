//! What the service does. [`Engine`] is the handle that every caller shares.
//!
//! - `writer` is the one loop that changes anything. It gathers requests into a `commit`, which holds
//!   what each kind of request does.
//! - `watch` tells watchers of what was committed.
//! - The other modules are the engine's calls, by subject.
//!
//! Nothing is answered, started or shown until its commit is durable. When a commit fails, the
//! writer forgets all that it holds in memory and reads it again, so nothing needs undoing.

pub mod census;
mod clock;
mod commit;
mod control;
mod files;
mod intake;
mod logs;
pub mod meters;
mod queues;
mod read;
mod retention;
mod schedules;
mod settings;
mod shared_board;
mod submit;
mod watch;
mod work;
mod writer;

use std::{ops::Deref, sync::Arc, time::Duration};

pub use commit::Commit;
pub use control::{Target, Verb};
pub use files::{FILE_STORE_MARKER, FileStore};
use futures::future::BoxFuture;
pub use intake::{Lane, Offer};
pub use read::View;
pub use schedules::ScheduleView;
pub use settings::{KindSettings, Settings};
pub use submit::{Accepted, Submitter};
use tokio::sync::{
    Notify, OwnedSemaphorePermit, RwLockReadGuard, Semaphore, mpsc, oneshot, watch as signal,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
pub use watch::Update;
pub use work::{Assignment, Hello, Message, Order, Report};

use self::{
    clock::Clock,
    commit::Committed,
    meters::Meters,
    shared_board::SharedBoard,
    watch::Hub,
    writer::{Errand, Request, Writer},
};
pub use crate::store::Results;
use crate::{
    budget,
    model::{Board, NodeId, Refusal, Time},
    store::Store,
};

pub type Result<T> = std::result::Result<T, Refusal>;

/// How long a call waits for the database to come back before it is refused.
const BLIP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Engine(Arc<Shared>);

pub struct Shared {
    pub settings: Settings,
    pub meters: Meters,
    store: Store,
    files: FileStore,
    node: NodeId,
    clock: Clock,
    hub: Hub,
    board: SharedBoard,
    health: signal::Sender<Health>,
    /// Unbounded, but each request holds a share of one of the budgets below.
    requests: mpsc::UnboundedSender<Request>,
    /// A permit for each byte of the [`budget`] of the same name.
    submit_budget: Arc<Semaphore>,
    stream_budget: Arc<Semaphore>,
    waiting_budget: Arc<Semaphore>,
    errand_budget: Arc<Semaphore>,
    /// Asks the writer to look around.
    bell: Notify,
    /// Ends streams and waits.
    closing: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    is_loaded: bool,
    /// Why the latest commit or load failed.
    pub fault: Option<Refusal>,
}

impl Deref for Engine {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Engine {
    /// Reads the service's state and starts the writer.
    pub async fn start(store: Store, files: FileStore, settings: Settings) -> Result<Engine> {
        let (requests, inbox) = mpsc::unbounded_channel();
        let engine = Engine(Arc::new(Shared {
            settings,
            meters: Meters::default(),
            store,
            files,
            node: NodeId(rand::random()),
            clock: Clock::default(),
            hub: Hub::default(),
            board: SharedBoard::default(),
            health: signal::Sender::default(),
            requests,
            submit_budget: Arc::new(Semaphore::new(budget::SUBMITS)),
            stream_budget: Arc::new(Semaphore::new(budget::STREAMED_SUBMITS)),
            waiting_budget: Arc::new(Semaphore::new(budget::WAITING_SUBMITS)),
            errand_budget: Arc::new(Semaphore::new(budget::ERRANDS)),
            bell: Notify::new(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        let writer = Writer::start(engine.clone(), inbox).await?;
        engine.tasks.spawn(writer.run());
        engine.spawn(|engine| async move { engine.store.listen(engine.node, &engine.bell).await });
        Ok(engine)
    }

    /// Begins to remove expired tasks and unwanted files. Apply the configuration first.
    pub fn start_pruning(&self) {
        self.spawn(retention::prune);
        self.spawn(files::sweep);
    }

    /// Runs a background loop until the engine closes.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, run: impl FnOnce(Engine) -> F) {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(run(self.clone())));
    }

    /// Ends every stream and wait with `ShuttingDown`.
    pub fn close(&self) {
        self.closing.cancel();
        self.bell.notify_one();
    }

    /// Resolves once the engine closes.
    pub async fn closed(&self) {
        self.closing.cancelled().await;
    }

    /// Commits what is in hand, leaves the service and lets go of the database.
    pub async fn stop(&self) {
        self.close();
        let _ = self.requests.send(Request::Stop);
        self.tasks.close();
        // All that was acknowledged is stored, so a database that is away need not be waited for.
        let _ = tokio::time::timeout(Duration::from_secs(3), self.tasks.wait()).await;
        self.store.close().await;
    }

    pub fn health(&self) -> signal::Receiver<Health> {
        self.health.subscribe()
    }

    /// The time by the database's clock, as near as can be told without asking.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Why the writer dropped a request.
    fn fault(&self) -> Refusal {
        match &self.health.borrow().fault {
            _ if self.closing.is_cancelled() => Refusal::ShuttingDown,
            Some(fault) => fault.clone(),
            None => Refusal::DatabaseUnavailable("a commit failed".into()),
        }
    }

    /// Refuses promptly while the database is away.
    async fn available(&self) -> Result<()> {
        if !self.health.borrow().is_loaded {
            let mut health = self.health.subscribe();
            let back = tokio::time::timeout(BLIP, health.wait_for(|health| health.is_loaded))
                .await
                .is_ok();
            return if back { Ok(()) } else { Err(self.fault()) };
        }
        Ok(())
    }

    /// The board as of the last commit that this node knows of.
    async fn board(&self) -> Result<RwLockReadGuard<'_, Board>> {
        self.available().await?;
        self.board.read().await.ok_or_else(|| self.fault())
    }

    /// The board with all that any node had committed when this was called.
    async fn fresh_board(&self) -> Result<RwLockReadGuard<'_, Board>> {
        if self.store.is_shared() {
            self.available().await?;
            self.ask(Request::CatchUp).await?;
        }
        self.board().await
    }

    /// Sends the writer a request, and waits for its reply.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).map_err(|_| Refusal::ShuttingDown)?;
        if let Ok(answer) = answer.await {
            return Ok(answer);
        }
        // A commit that fails drops its replies a moment before the writer says why.
        let mut health = self.health.subscribe();
        let cause = tokio::time::timeout(BLIP, health.wait_for(|health| health.fault.is_some()));
        drop(self.closing.run_until_cancelled(cause).await);
        Err(self.fault())
    }

    async fn errand_share(&self, bytes: usize) -> OwnedSemaphorePermit {
        let bytes = bytes.min(budget::ERRANDS) as u32;
        let share = self.errand_budget.clone().acquire_many_owned(bytes);
        share.await.expect("the budget is never closed")
    }

    /// Runs `job` in the next commit. A job that refuses must do so before it changes anything.
    pub async fn write<T: Send + 'static>(
        &self,
        job: impl for<'c> FnOnce(&'c mut Commit) -> BoxFuture<'c, Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.write_and_show(job, |done, _| done).await
    }

    /// As [`write`](Self::write), with an answer made from how things stand once that is committed.
    async fn write_and_show<T: Send + 'static, U: Send + 'static>(
        &self,
        job: impl for<'c> FnOnce(&'c mut Commit) -> BoxFuture<'c, Result<T>> + Send + 'static,
        show: impl FnOnce(T, &Committed) -> U + Send + 'static,
    ) -> Result<U> {
        self.available().await?;
        let share = self.errand_share(64 << 10).await;
        self.ask(|reply| {
            let job = Errand::job(move |commit| {
                Box::pin(async move {
                    let outcome = commit::unless_fatal(job(commit).await)?;
                    commit.then(move |committed| {
                        drop(reply.send(outcome.map(|done| show(done, committed))))
                    });
                    Ok(())
                })
            });
            Request::Errand(job, Some(share))
        })
        .await?
    }

    /// A random value that is made once, and is then the same on every node.
    pub async fn constant(&self, name: &'static str) -> Result<String> {
        self.write(move |commit| {
            Box::pin(async move {
                let constants = &mut commit.board.ledger.constants;
                if !constants.contains_key(name) {
                    constants.put(name.into(), hex::encode(rand::random::<[u8; 32]>()));
                }
                Ok(constants[name].clone())
            })
        })
        .await
    }
}
