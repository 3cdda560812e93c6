//! What a node knows of the whole service without asking the database: the ledger, and which tasks
//! are queued and running. Every node's board is the same as of the same commit.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{
    Counts, Ledger, Name, QueueSettings, Refusal, Seq, Shelf, Stand, State, Task, Time, WorkerId,
    backlog::Backlog,
};
use crate::limits;

#[derive(Debug, Default)]
pub struct Board {
    pub ledger: Ledger,
    pub(super) backlogs: HashMap<Name, Backlog>,
    attempts: HashMap<WorkerId, HashSet<Seq>>,
    /// No task's wake time is earlier.
    pub next_wake: Option<Time>,
    /// Decides which queue is served first, so that none starves.
    pub(super) rotation: usize,
}

/// What one commit did to one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Unset for a new task.
    pub before: Option<Stand>,
    pub task: Arc<Task>,
    pub removed: bool,
    /// Whether it made a new revision.
    pub revised: bool,
}

impl Change {
    /// Whether both tasks are of one queue and kind.
    pub fn has_shelf_of(&self, other: &Change) -> bool {
        self.task.queue() == other.task.queue() && self.task.spec().kind == other.task.spec().kind
    }

    /// Whether it brought the task to a final state.
    pub fn is_an_end(&self) -> bool {
        self.task.is_final() && !matches!(self.before, Some(Stand::Ended(_)))
    }

    pub fn after(&self) -> Option<Stand> {
        (!self.removed).then(|| self.task.stand())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueView {
    pub name: Name,
    pub settings: QueueSettings,
    pub counts: Counts,
    pub finished: Counts,
    pub current_concurrency: Option<u32>,
    pub oldest_queued_age: Option<Duration>,
}

impl Board {
    /// Follows a task's move, whichever node made it.
    pub fn shift(&mut self, task: &Task, from: Option<Stand>, to: Option<Stand>) {
        self.next_wake = Time::earliest(self.next_wake, task.wake_time());
        if from == to {
            return;
        }
        let (kind, key) = (&task.spec().kind, &task.spec().key);
        let backlog = self.backlogs.entry(task.queue().clone()).or_default();
        match from {
            Some(Stand::Queued(ticket)) => backlog.dequeue(kind, key, ticket),
            Some(Stand::Running { worker, .. }) => {
                backlog.vacate(key);
                if self
                    .attempts
                    .get_mut(&worker)
                    .is_some_and(|held| held.remove(&task.seq) && held.is_empty())
                {
                    self.attempts.remove(&worker);
                }
            }
            _ => {}
        }
        match to {
            Some(Stand::Queued(ticket)) => backlog.enqueue(kind, key, ticket),
            Some(Stand::Running { worker, .. }) => {
                backlog.occupy(key);
                self.note_attempt(worker, task.seq);
            }
            _ => {}
        }
    }

    pub(super) fn note_attempt(&mut self, worker: WorkerId, task: Seq) {
        self.attempts.entry(worker).or_default().insert(task);
    }

    /// Keeps an added slot alive when the task in it ends. Call before the [shift](Self::shift).
    pub fn keep_slot(&mut self, queue: &Name, now: Time) {
        let Some(settings) =
            self.settings(queue).filter(|settings| settings.max_concurrency.is_some())
        else {
            return;
        };
        let running = self.load(queue).1 as u32;
        if Some(running) > settings.concurrency {
            let until = now + settings.keep_alive();
            self.ledger.pools.open(queue.clone()).keep(running, until, now);
        }
    }

    /// Brings the stored counts in line with a commit's changes.
    pub fn tally(&mut self, changes: &[Change]) {
        for run in changes.chunk_by(Change::has_shelf_of) {
            let states = |change: &Change| {
                (change.before.map(Stand::state), change.after().map(Stand::state))
            };
            let mut moves = run.iter().map(states).filter(|(from, to)| from != to).peekable();
            if moves.peek().is_none() {
                continue;
            }
            let key = (run[0].task.queue().clone(), run[0].task.spec().kind.clone());
            let counts = self.ledger.tallies.open(key.clone());
            for (from, to) in moves {
                counts.shift(from, to);
                if from.is_some_and(State::is_final) {
                    self.ledger.departed.open(key.0.clone()).shift(None, from);
                }
            }
            if counts.total() == 0 {
                self.ledger.tallies.remove(&key);
            }
        }
    }

    /// The tasks that a worker is running.
    pub fn attempts_of(&self, worker: WorkerId) -> impl Iterator<Item = Seq> {
        self.attempts.get(&worker).into_iter().flatten().copied()
    }

    pub fn running_on(&self, worker: WorkerId) -> usize {
        self.attempts.get(&worker).map_or(0, HashSet::len)
    }

    pub fn all_running(&self) -> impl Iterator<Item = Seq> {
        self.attempts.values().flatten().copied()
    }

    pub fn settings(&self, queue: &str) -> Option<&QueueSettings> {
        self.ledger.queues.get(queue).map(|queue| &queue.settings)
    }

    /// How long a queue's finished tasks are kept.
    pub fn retention(&self, queue: &str) -> Duration {
        let own = self.settings(queue).and_then(|settings| settings.retention);
        own.or(self.ledger.retention.get(&()).copied()).unwrap_or(limits::RETENTION)
    }

    /// Creates a queue or changes its settings.
    pub fn configure(&mut self, queue: &Name, new: QueueSettings, now: Time) {
        let old =
            std::mem::replace(&mut self.ledger.queues.open(queue.clone()).settings, new.clone());
        let meters = self.ledger.meters.keys().filter(|(name, _)| name == queue).cloned();
        for id in meters.collect::<Vec<_>>() {
            let rates =
                if id.1.is_empty() { (old.rate, new.rate) } else { (old.key_rate, new.key_rate) };
            match rates {
                (old, new) if old == new => {}
                (Some(old), Some(new)) => self.ledger.meters.open(id).convert(&old, &new, now),
                _ => drop(self.ledger.meters.remove(&id)),
            }
        }
        if (old.concurrency, old.max_concurrency, old.keep_alive)
            != (new.concurrency, new.max_concurrency, new.keep_alive)
        {
            self.ledger.pools.remove(queue);
        }
        self.reconsider(queue);
    }

    /// Takes a fresh look at a queue's blocked keys, since its settings have changed.
    pub fn reconsider(&mut self, queue: &Name) {
        if let Some(backlog) = self.backlogs.get_mut(queue) {
            backlog.unpark_all();
        }
    }

    pub fn remove_queue(&mut self, queue: &Name) {
        self.ledger.queues.remove(queue);
        self.ledger.departed.remove(queue);
        self.ledger.pools.remove(queue);
        self.ledger.meters.retain(|(name, _), _| name != queue);
        self.ledger.holds.retain(|(name, ..), _| name != queue);
        self.backlogs.remove(queue);
    }

    /// How many of a queue's tasks are queued, and how many run.
    pub fn load(&self, queue: &str) -> (u64, u64) {
        self.backlogs.get(queue).map_or((0, 0), |backlog| (backlog.queued, backlog.running))
    }

    pub(super) fn key_load(&self, queue: &str, key: &str) -> (u64, u32) {
        self.backlogs.get(queue).map_or((0, 0), |backlog| backlog.key_load(key))
    }

    /// The limit in force, between `concurrency` and `max_concurrency`.
    pub(super) fn concurrency(
        &self,
        queue: &str,
        settings: &QueueSettings,
        now: Time,
    ) -> Option<u32> {
        let base = settings.concurrency?;
        let Some(max) = settings.max_concurrency else { return Some(base) };
        let kept = self.ledger.pools.get(queue).map_or(0, |pool| pool.size(now));
        Some(kept.max(self.load(queue).1 as u32).clamp(base, max))
    }

    /// Whether a caller may add `tasks` queued tasks to a queue or, given a key, to that key's.
    pub fn check_room(&self, queue: &Name, key: &Name, tasks: u64) -> Result<(), Refusal> {
        let Some(settings) = self.settings(queue) else { return Ok(()) };
        let (queued, running) = self.load(queue);
        let (room, used) = match key.is_empty() {
            true => (settings.room(), queued + running),
            false => (settings.key_capacity, self.key_load(queue, key).0),
        };
        match room {
            Some(room) if tasks > room => {
                Err(Refusal::BatchCannotFit { queue: queue.clone(), tasks, room })
            }
            Some(room) if used + tasks > room => Err(self.full(queue, key)),
            _ => Ok(()),
        }
    }

    /// Says that a queue or, given one, a key is full.
    pub fn full(&self, queue: &Name, key: &Name) -> Refusal {
        let rate = self
            .settings(queue)
            .and_then(|known| known.key_rate.filter(|_| !key.is_empty()).or(known.rate));
        // A rate says when a place will come free; otherwise that is up to the tasks.
        let retry_after = rate
            .map_or(Duration::from_secs(1), |rate| rate.interval().max(Duration::from_millis(10)));
        match key.is_empty() {
            true => Refusal::QueueFull { queue: queue.clone(), retry_after },
            false => Refusal::KeyFull { queue: queue.clone(), key: key.clone(), retry_after },
        }
    }

    pub fn view(&self, queue: &str, now: Time) -> Option<QueueView> {
        let (name, record) = self.ledger.queues.get_key_value(queue)?;
        Some(QueueView {
            name: name.clone(),
            settings: record.settings.clone(),
            counts: self.ledger.counts(name),
            finished: self.ledger.finished(name),
            current_concurrency: self.concurrency(name, &record.settings, now),
            oldest_queued_age: self
                .backlogs
                .get(name)
                .and_then(Backlog::oldest)
                .map(|since| now.since(since)),
        })
    }

    /// The shelves that have tasks and whose queue, kind and state are wanted, each with its queue.
    pub fn shelves(
        &self,
        is_wanted: impl Fn(&str, &str, State) -> bool,
    ) -> impl Iterator<Item = (&Name, Shelf)> {
        let all =
            self.ledger.tallies.iter().flat_map(|(names, counts)| {
                State::ALL.map(|state| (names, state, counts.get(state)))
            });
        all.filter(move |((queue, kind), state, count)| {
            *count > 0 && is_wanted(queue, kind, *state)
        })
        .map(|((queue, kind), state, _)| (queue, Shelf::new(queue, kind, state)))
    }
}
