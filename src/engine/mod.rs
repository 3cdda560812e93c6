//! The leader. An [`Engine`] lasts for one term: from taking the lead until a commit fails or it resigns.
//!
//! - `commit` is the one loop that changes anything. It alone holds the [`Core`]; everything else sends
//!   it a decision to run or a question to answer.
//! - `watch` tells watchers of what was committed, and `work` serves workers' streams.
//! - `timers`, `retention` and `garbage` are the upkeep.
//! - The other modules are the calls, by subject.
//!
//! Nothing is answered, started or shown until its commit is durable. When a commit fails the term ends,
//! and the next one reads everything afresh, so nothing needs undoing.

mod clock;
mod commit;
pub mod control;
pub mod counters;
mod garbage;
pub mod graph;
pub mod history;
pub mod logs;
pub mod members;
pub mod queues;
pub mod read;
mod retention;
mod scan;
pub mod schedules;
pub mod stats;
pub mod submit;
pub mod summary;
mod timers;
pub mod watch;
pub mod work;

use std::{ops::Deref, sync::Arc};

pub use clock::Clock;
use parking_lot::Mutex;
pub use read::View;
use tokio::{
    sync::{mpsc, oneshot, watch as signal},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    commit::{CommitLoop, Job, Request},
    counters::Counters,
    history::History,
    members::{LiveKinds, Members},
    timers::Timers,
    watch::Hub,
    work::Streams,
};
use crate::{
    budget,
    files::FileStore,
    model::{Core, Now, Payload, Refusal, Task, decide::Decision},
    store::{CommitHeader, Store},
};

pub type Result<T> = std::result::Result<T, Refusal>;

/// The parts of a node that outlast its terms as leader.
pub struct Node {
    pub store: Store,
    pub files: FileStore,
    pub clock: Clock,
    pub counters: Counters,
    pub kinds: LiveKinds,
    /// The newest format that it knows.
    pub format: u32,
    /// Where other nodes reach it.
    pub address: String,
    /// Set once its configuration has been applied. Until then nothing fires or is pruned.
    pub is_serving: signal::Sender<bool>,
    /// Writes a finished task as the payload of its `on_finish` task.
    pub describe: fn(&Task, Now) -> Payload,
}

#[derive(Clone)]
pub struct Engine(Arc<Term>);

pub struct Term {
    pub node: Arc<Node>,
    pub members: Members,
    pub hub: Hub,
    /// Cancelled at its first commit, which shows that the database takes them.
    pub has_committed: CancellationToken,
    /// Cancelled when it takes no more requests, which ends every stream and wait.
    pub ended: CancellationToken,
    cause: Mutex<Option<Refusal>>,
    /// Until when no other node can have taken over.
    sure_until: Mutex<Instant>,
    streams: Streams,
    timers: Timers,
    history: History,
    /// Unbounded, but each request holds a share of a budget.
    requests: mpsc::UnboundedSender<Request>,
    tasks: TaskTracker,
}

impl Deref for Engine {
    type Target = Term;

    fn deref(&self) -> &Term {
        &self.0
    }
}

impl Engine {
    /// Takes the lead, if `last` is still the latest commit, and reads the service's state. With
    /// `is_alone`, no other server can be running, so workers that were inside one are known to be
    /// dead.
    pub async fn lead(
        node: Arc<Node>,
        last: CommitHeader,
        token: u64,
        is_alone: bool,
    ) -> Result<Engine> {
        let (requests, inbox) = mpsc::unbounded_channel();
        let history = History::load(&node, node.clock.now().wall).await?;
        let engine = Engine(Arc::new(Term {
            node,
            members: Members::default(),
            hub: Hub::default(),
            has_committed: CancellationToken::new(),
            ended: CancellationToken::new(),
            cause: Mutex::new(None),
            sure_until: Mutex::new(Instant::now()),
            streams: Streams::default(),
            timers: Timers::default(),
            history,
            requests,
            tasks: TaskTracker::new(),
        }));
        let commits = CommitLoop::take_over(engine.clone(), inbox, last, token, is_alone).await?;
        engine.tasks.spawn(commits.run());
        engine.spawn(timers::wake);
        engine.spawn(retention::prune);
        engine.spawn(garbage::collect);
        Ok(engine)
    }

    /// Runs a background loop, from when the node serves until the term ends.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, run: impl FnOnce(Engine) -> F) {
        let (mut is_serving, run) = (self.node.is_serving.subscribe(), run(self.clone()));
        self.tasks.spawn(self.ended.clone().run_until_cancelled_owned(async move {
            let _ = is_serving.wait_for(|it| *it).await.map(drop);
            run.await
        }));
    }

    /// Has it commit what it has decided, and record that another node may take over at once.
    pub fn resign(&self) {
        let _ = self.requests.send(Request::Resign);
    }

    /// Waits until the term is wholly over, and says why it ended.
    pub async fn finished(&self) -> Refusal {
        self.ended.cancelled().await;
        self.tasks.close();
        self.tasks.wait().await;
        self.cause()
    }

    /// Why it no longer answers.
    pub fn cause(&self) -> Refusal {
        self.cause
            .lock()
            .clone()
            .unwrap_or_else(|| Refusal::DatabaseUnavailable("a commit failed".into()))
    }

    pub fn now(&self) -> Now {
        self.node.clock.now()
    }

    /// Waits for `event`, unless the term ends first.
    pub async fn during<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        self.ended.run_until_cancelled(event).await.ok_or_else(|| self.cause())
    }

    /// Sends the commit loop a request, and waits for its reply.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(request(reply));
        answer.await.map_err(|_| self.cause())
    }

    /// Runs `decision` until it gives an answer, and returns that once its commit is durable.
    pub async fn decide<T: Send + 'static>(
        &self,
        decision: impl FnMut(&mut Core) -> Decision<T> + Send + 'static,
    ) -> Result<T> {
        self.decide_and_show(decision, |done, _| done).await
    }

    /// As [`decide`](Self::decide), with an answer that `show` makes from the state at the end of
    /// that commit.
    pub async fn decide_and_show<T: Send + 'static, U: Send + 'static>(
        &self,
        decision: impl FnMut(&mut Core) -> Decision<T> + Send + 'static,
        show: impl FnOnce(T, &Core) -> U + Send + 'static,
    ) -> Result<U> {
        let share = budget::COMMANDS.take(64 << 10).await;
        self.ask(|reply| Request::Job(Job::answering(decision, show, reply).holding(share))).await?
    }

    /// Answers from memory, once all that the answer rests on is durable.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| Request::Inspect(commit::reply(look, reply))).await
    }

    /// Makes sure that this node still leads, so that what it knows is current.
    pub async fn confirm(&self) -> Result<()> {
        let is_sure = Instant::now() < *self.sure_until.lock();
        if is_sure { Ok(()) } else { self.inspect(|_| ()).await }
    }
}
