//! What commits do unasked: wake tasks, renew and end leases, and keep the journal short.

use std::time::Duration;

use super::Commit;
use crate::{
    engine::Result,
    model::{DEFAULT_QUEUE, Failure, FailureReason, Time, Worker, WorkerId},
};

const WAKES_PER_COMMIT: usize = 1_000;
const FOLDS_PER_COMMIT: usize = 1_024;

/// How long the journal is kept for a silent node. After that it must read everything afresh.
const NODE_PATIENCE: Duration = Duration::from_secs(60);

impl Commit {
    /// A server's first commit.
    pub async fn open_for_business(&mut self) -> Result<()> {
        if !self.board.ledger.queues.contains_key(DEFAULT_QUEUE) {
            self.board.ledger.queues.open(DEFAULT_QUEUE.into());
        }
        if self.engine.store.is_shared() {
            return Ok(());
        }
        // This is the only server, so the last one's streams are gone and its own workers dead.
        for id in self.workers_where(|_| true) {
            self.board
                .ledger
                .workers
                .edit(&id)
                .into_iter()
                .for_each(|worker| worker.session = None);
        }
        let dead = self.workers_where(|worker| worker.embedded);
        self.dismiss(dead, "its server stopped without warning").await
    }

    /// A server's last commit.
    pub async fn leave(&mut self) -> Result<()> {
        let streams = self
            .local
            .sessions
            .0
            .iter()
            .filter_map(|(id, session)| Some((*id, session.worker.session?)));
        for (id, stream) in streams.collect::<Vec<_>>() {
            self.wind_down(id, stream, true);
        }
        self.board.ledger.nodes.remove(&self.engine.node);
        Ok(())
    }

    /// Whether another server has been heard from within a lease.
    pub fn has_live_peers(&self) -> bool {
        let mut nodes = self.board.ledger.nodes.iter();
        nodes.any(|(node, seen)| {
            *node != self.engine.node && *seen + self.engine.settings.lease > self.now
        })
    }

    /// Moves on the tasks whose delay, backoff, timeout or time to stop has run out.
    pub async fn wake_due(&mut self) -> Result<()> {
        let (now, patience) = (self.now, self.engine.settings.patience());
        let Some(from) = self.board.next_wake.filter(|wake| *wake <= now) else { return Ok(()) };
        let due = self.db.waking(from, now, WAKES_PER_COMMIT).await?;
        self.board.next_wake = match due.last() {
            Some((last, _)) if due.len() == WAKES_PER_COMMIT => Some(*last),
            _ => self
                .db
                .waking(Time(now.0 + 1), Time(i64::MAX), 1)
                .await?
                .first()
                .map(|(time, _)| *time),
        };
        self.load(due.iter().map(|(_, seq)| *seq).collect::<Vec<_>>()).await?;
        for (_, seq) in due {
            self.change(seq, |task| task.wake(patience, rand::random(), now));
        }
        Ok(())
    }

    /// Runs at least at every heartbeat, and says how soon it should again.
    pub async fn tick(&mut self) -> Result<Duration> {
        let (now, ledger) = (self.now, &mut self.board.ledger);
        for (id, session) in &mut self.local.sessions.0 {
            if !session.has_left && session.link.was_heard() {
                session.worker.seen = now;
                ledger.workers.put(*id, session.worker.clone());
            }
        }
        ledger.forget_the_past(now);
        ledger.nodes.put(self.engine.node, now);
        let (resumed, is_shared, node) =
            (self.resumed(), self.engine.store.is_shared(), self.engine.node);
        self.board.ledger.nodes.retain(|id, seen| {
            *id == node || (is_shared && resumed.max(*seen) + NODE_PATIENCE > now)
        });
        let lapsed = self.workers_where(|worker| self.lease_end(worker) <= now);
        self.dismiss(lapsed, "its worker's lease ran out").await?;

        if is_shared {
            let before = if self.has_peers() { now - NODE_PATIENCE } else { now };
            let from = self.head.folded;
            self.head.folded = self.db.fold(from, before, FOLDS_PER_COMMIT).await?;
            if self.head.folded - from == FOLDS_PER_COMMIT as i64 {
                return Ok(Duration::from_millis(50));
            }
        }
        // However long the lease, the other nodes must hear of this one.
        let heartbeat = self.engine.settings.heartbeat().min(NODE_PATIENCE / 6);
        let lease_ends = self.board.ledger.workers.values().map(|worker| self.lease_end(worker));
        Ok(lease_ends.map(|end| end.since(now)).fold(heartbeat, Duration::min))
    }

    fn lease_end(&self, worker: &Worker) -> Time {
        let (lease, heartbeat) = (self.engine.settings.lease, self.engine.settings.heartbeat());
        // A node records what it hears a heartbeat late. After an outage a worker must find its
        // way back, but one inside a server is back when its server is.
        let (recording, return_trip) =
            if worker.embedded { (Duration::ZERO, lease * 2 / 3) } else { (heartbeat, lease) };
        let recording = if worker.session.is_some() { recording } else { Duration::ZERO };
        (worker.seen + lease + recording).max(self.resumed() + return_trip)
    }

    fn workers_where(&self, wanted: impl Fn(&Worker) -> bool) -> Vec<WorkerId> {
        self.board
            .ledger
            .workers
            .iter()
            .filter(|(_, worker)| wanted(worker))
            .map(|(id, _)| *id)
            .collect()
    }

    /// Forgets workers, and ends their attempts as lost.
    async fn dismiss(&mut self, workers: Vec<WorkerId>, why: &str) -> Result<()> {
        for id in workers {
            let attempts: Vec<_> = self.board.attempts_of(id).collect();
            if let Some(worker) =
                self.board.ledger.workers.remove(&id).filter(|_| !attempts.is_empty())
            {
                tracing::warn!(
                    worker = &*worker.name,
                    attempts = attempts.len(),
                    "attempts are lost: {why}"
                );
            }
            self.load(attempts.iter().copied()).await?;
            attempts.into_iter().for_each(|seq| {
                self.end_attempt(seq, Failure::new(FailureReason::WorkerLost, why))
            });
        }
        Ok(())
    }
}
