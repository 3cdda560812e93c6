//! The loop that makes every change: it takes whatever is waiting, and commits it as one.
//!
//! It has no timer for gathering. Alone, a request commits at once; under load, the requests that
//! arrive during one commit make up the next.

mod line;
mod replica;

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{FutureExt, future::BoxFuture};
pub use line::{Mode, Submission, Submitted};
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::Instant,
};

use self::line::Line;
use super::{
    Engine, Health, Report, Result,
    commit::{Commit, Local},
    shared_board::BoardEdit,
};
use crate::{
    model::{Refusal, WorkerId},
    store::Begun,
};

/// How soon a database that is away is tried again.
const RETRY: Duration = Duration::from_millis(200);

pub enum Request {
    Submit(Submission),
    Errand(Errand, Option<OwnedSemaphorePermit>),
    /// Answered once the board has what other nodes have committed.
    CatchUp(oneshot::Sender<()>),
    Stop,
}

type Job = Box<dyn for<'c> FnOnce(&'c mut Commit) -> BoxFuture<'c, Result<()>> + Send>;

/// All errands in hand go into the next commit, in order and ahead of submits.
pub enum Errand {
    Job(Job),
    Reports(WorkerId, Vec<Report>),
}

impl Errand {
    pub fn job(
        job: impl for<'c> FnOnce(&'c mut Commit) -> BoxFuture<'c, Result<()>> + Send + 'static,
    ) -> Errand {
        Errand::Job(Box::new(job))
    }
}

pub struct Writer {
    engine: Engine,
    inbox: mpsc::UnboundedReceiver<Request>,
    errands: Vec<Errand>,
    shares: Vec<OwnedSemaphorePermit>,
    line: Line,
    catching_up: Vec<oneshot::Sender<()>>,
    local: Local,
    next_tick: Instant,
    /// When there is next something to commit unasked.
    next_duty: Instant,
    stopping: bool,
}

impl Writer {
    pub async fn start(engine: Engine, inbox: mpsc::UnboundedReceiver<Request>) -> Result<Writer> {
        let mut writer = Writer {
            engine,
            inbox,
            errands: Vec::new(),
            shares: Vec::new(),
            line: Line::default(),
            catching_up: Vec::new(),
            local: Local::default(),
            next_tick: Instant::now(),
            next_duty: Instant::now(),
            stopping: false,
        };
        writer.load().await?;
        writer.errands.push(Errand::job(|commit| Box::pin(commit.open_for_business())));
        writer.commit().await?;
        Ok(writer)
    }

    pub async fn run(mut self) {
        while !self.stopping {
            self.gather().await;
            // A panic costs its commit, like any other failure, and not the service.
            let turn = AssertUnwindSafe(self.turn()).catch_unwind().await;
            if let Err(fault) = turn
                .unwrap_or_else(|_| Err(Refusal::DatabaseUnavailable("a commit panicked".into())))
            {
                self.recover(fault).await;
            }
        }
    }

    /// Waits until there may be something to do, and takes in all that has arrived.
    async fn gather(&mut self) {
        let poll = self.engine.store.poll_interval().map(|interval| Instant::now() + interval);
        let wake = self.next_duty.min(poll.unwrap_or(self.next_duty));
        if wake > Instant::now() && !self.line.has_fresh() {
            tokio::select! {
                biased;
                Some(request) = self.inbox.recv() => self.take(request),
                () = self.engine.bell.notified() => {}
                () = tokio::time::sleep_until(wake) => {}
            }
        }
        while let Ok(request) = self.inbox.try_recv() {
            self.take(request);
        }
        self.line.turn_away(self.engine.closing.is_cancelled());
    }

    fn take(&mut self, request: Request) {
        match request {
            Request::Submit(submission) => self.line.join(submission),
            Request::Errand(errand, share) => {
                self.errands.push(errand);
                self.shares.extend(share);
            }
            Request::CatchUp(reply) => self.catching_up.push(reply),
            Request::Stop => {
                self.stopping = true;
                self.errands.push(Errand::job(|commit| Box::pin(commit.leave())));
            }
        }
    }

    async fn turn(&mut self) -> Result<()> {
        let is_asked = !self.errands.is_empty() || self.line.has_fresh();
        if !is_asked {
            self.poll().await?;
        }
        if is_asked || self.next_duty <= Instant::now() {
            self.commit().await?;
        }
        self.catching_up.drain(..).for_each(|reply| _ = reply.send(()));
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        let Begun { db, clock, journal } = self.begin().await?;
        let mut board = self.engine.board.edit().await;
        self.follow(&db, journal, &mut board).await?;

        let mut commit =
            Commit::new(self.engine.clone(), db, board, std::mem::take(&mut self.local), clock);
        commit.wake_due().await?;
        commit.run_errands(std::mem::take(&mut self.errands)).await?;
        if self.next_tick <= Instant::now() && !self.stopping {
            let pause = commit.tick().await?;
            self.next_tick = Instant::now() + pause;
            self.line.drop_abandoned();
        }
        commit.fire_due().await?;
        commit.run_cascades().await?;
        self.line.serve(&mut commit).await?;
        commit.dispatch().await?;
        let (board, local, has_written) = commit.finish().await?;

        self.local = local;
        self.shares.clear();
        self.plan(board);
        if has_written && self.engine.health.borrow().fault.is_some() {
            tracing::info!("the database is taking commits again");
            self.engine.health.send_modify(|health| health.fault = None);
        }
        Ok(())
    }

    /// Works out when to commit next if nobody asks, and lets readers at the board again.
    fn plan(&mut self, mut board: BoardEdit) {
        let now = self.engine.now();
        let is_busy = !board.ledger.cascades.is_empty() || self.line.can_move(&board);
        let seats = self.local.sessions.seats(&board.ledger);
        let firing = board.ledger.firings.values().filter_map(|firings| firings.next).min();
        let times =
            [is_busy.then_some(now), board.next_wake, board.next_dispatch(&seats, now), firing];
        let instant =
            |time| if time <= now { Instant::now() } else { self.engine.clock.instant(time) };
        let instants = times.into_iter().flatten().map(instant).chain(self.line.next_deadline());
        self.next_duty = instants.fold(self.next_tick, Instant::min);
        board.publish();
    }

    /// Forgets everything, refuses what is in hand, and reads the service's state again when it can.
    /// Workers reconnect and say what they hold, which settles a commit whose outcome is unknown.
    async fn recover(&mut self, mut fault: Refusal) {
        let was_healthy = self.engine.health.borrow().fault.is_none();
        let mut pause = if was_healthy { Duration::ZERO } else { RETRY };
        loop {
            let health = Health { is_loaded: false, fault: Some(fault.clone()) };
            if self.engine.health.send_replace(health).fault.as_ref() != Some(&fault) {
                tracing::error!("{fault}");
            }
            self.local = Local::default();
            tokio::time::sleep(pause).await;
            while let Ok(request) = self.inbox.try_recv() {
                self.take(request);
            }
            self.errands.clear();
            self.shares.clear();
            self.catching_up.clear();
            self.line = Line::default();
            if self.stopping {
                return;
            }
            self.engine.store.reconnect().await;
            match self.load().await {
                Ok(()) => return,
                Err(again) => (fault, pause) = (again, RETRY),
            }
        }
    }
}

impl Engine {
    /// A connection that was cut while idle is replaced unseen, since nothing has been done yet.
    async fn begin(&self) -> Result<Begun> {
        let store = &self.store;
        let begun = match store.begin().await {
            Err(error) if store.is_shared() && !error.is_timeout() => {
                store.reconnect().await;
                store.begin().await?
            }
            first => first?,
        };
        self.clock.set(begun.clock);
        Ok(begun)
    }
}
