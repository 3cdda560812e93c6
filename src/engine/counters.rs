//! What this node has counted, for the metrics and the history.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::model::{
    Change, Deadline, Definition, Event, FailureReason, Name, Now, Scope, State, Summary,
    history::Activity,
};

/// Upper bounds of the buckets: in seconds for tasks and for commits, and in tasks for commits.
const TASK_TIMES: &[f64] =
    &[0.001, 0.005, 0.025, 0.1, 0.5, 1., 5., 15., 60., 300., 900., 3_600., 21_600., 86_400.];
const COMMIT_TIMES: &[f64] = &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1., 5.];
const COMMIT_SIZES: &[f64] = &[1., 4., 16., 64., 256., 1_024., 4_096., 16_384.];

/// How an attempt can end.
pub const OUTCOMES: [&str; 10] = [
    "succeeded",
    "error",
    "crashed",
    "timed_out",
    "worker_lost",
    "cancelled",
    "interrupted",
    "snoozed",
    "spawned",
    "declined",
];

/// Plain numbers, where the Prometheus client's histogram would take a lock for each task.
#[derive(Clone)]
pub struct Histogram {
    pub sum: f64,
    /// Each bucket's upper bound, and how many values fell in that bucket alone.
    pub buckets: Vec<(f64, u64)>,
}

impl Histogram {
    fn new(bounds: &[f64]) -> Histogram {
        let bounds = bounds.iter().copied().chain([f64::INFINITY]);
        Histogram { sum: 0., buckets: bounds.map(|bound| (bound, 0)).collect() }
    }

    fn observe(&mut self, value: f64) {
        let bucket = self.buckets.partition_point(|(bound, _)| *bound < value);
        self.buckets[bucket].1 += 1;
        self.sum += value;
    }
}

/// What this node has done since it started.
#[derive(Clone)]
pub struct Readings {
    pub queues: BTreeMap<Name, QueueReadings>,
    pub commit_times: Histogram,
    pub commit_sizes: Histogram,
    /// By reason.
    pub refusals: BTreeMap<String, u64>,
    pub sources: BTreeMap<String, SourceReadings>,
}

#[derive(Clone, Default)]
pub struct QueueReadings {
    pub submitted: u64,
    /// By final state, in the order of [`State::ALL`].
    pub finished: [u64; 3],
    pub expired: u64,
    pub absorbed: u64,
    pub released: u64,
    pub updated: u64,
    /// Only kinds that a worker has run, so that callers cannot add series by making up names.
    pub kinds: BTreeMap<Name, KindReadings>,
}

#[derive(Clone)]
pub struct KindReadings {
    pub wait_times: Histogram,
    pub run_times: Histogram,
    /// In the order of [`OUTCOMES`].
    pub attempts: [u64; OUTCOMES.len()],
}

#[derive(Clone, Default)]
pub struct SourceReadings {
    pub is_down: bool,
    pub submitted: u64,
    pub set_aside: u64,
}

/// With what has happened since the history last asked, by queue and kind.
pub struct Counters(Mutex<Readings>, Mutex<HashMap<(Name, Name), Activity>>);

impl Default for Counters {
    fn default() -> Counters {
        Counters(
            Mutex::new(Readings {
                queues: BTreeMap::new(),
                commit_times: Histogram::new(COMMIT_TIMES),
                commit_sizes: Histogram::new(COMMIT_SIZES),
                refusals: BTreeMap::new(),
                sources: BTreeMap::new(),
            }),
            Mutex::default(),
        )
    }
}

impl Counters {
    /// Counts one of this node's own commits, which took `time` to write and sync.
    pub(super) fn committed(&self, changes: &[Change], now: Now, time: Duration) {
        let mut readings = self.0.lock();
        readings.commit_times.observe(time.as_secs_f64());
        readings.commit_sizes.observe(changes.len() as f64);
        for run in changes.chunk_by(Change::is_like) {
            let queue = readings.queues.entry(run[0].task.queue().clone()).or_default();
            let mut activity = Activity::default();
            run.iter().for_each(|change| queue.count(change, &mut activity));
            let mut attempts = run.iter().filter(|it| it.task.attempt_number() > 0).peekable();
            if let Some(first) = attempts.peek() {
                let kind = queue.kinds.entry(first.task.spec().kind.clone()).or_default();
                attempts.for_each(|change| kind.count(change, now, &mut activity));
            }
            if activity != Activity::default() {
                let names = (run[0].task.queue().clone(), run[0].task.spec().kind.clone());
                self.1.lock().entry(names).or_default().add(&activity);
            }
        }
    }

    /// Counts what a batch did beside its changes.
    pub(super) fn happened(&self, events: &[(Event, Arc<Definition>)]) {
        for (event, task) in events {
            let mut readings = self.0.lock();
            let queue = readings.queues.entry(task.placement.queue.clone()).or_default();
            match event {
                Event::Absorbed => queue.absorbed += 1,
                Event::Released => queue.released += 1,
                Event::Updated => queue.updated += 1,
                // On record it is an interruption.
                Event::Declined => {
                    let kind = queue.kinds.entry(task.spec.kind.clone()).or_default();
                    *kind.outcome("interrupted") = kind.outcome("interrupted").saturating_sub(1);
                    *kind.outcome("declined") += 1;
                }
            }
        }
    }

    /// What this node has counted, less the queues outside `scope`.
    pub fn readings(&self, scope: &Scope) -> Readings {
        let mut readings = self.0.lock().clone();
        readings.queues.retain(|name, _| scope.has_queue(name));
        readings
    }

    pub(super) fn take_activity(&self) -> HashMap<(Name, Name), Activity> {
        std::mem::take(&mut self.1.lock())
    }

    pub fn forget_queue(&self, name: &str) {
        self.0.lock().queues.remove(name);
    }

    pub fn refused(&self, reason: String) {
        *self.0.lock().refusals.entry(reason).or_default() += 1;
    }

    pub fn intake(&self, source: &str, update: impl FnOnce(&mut SourceReadings)) {
        update(self.0.lock().sources.entry(source.into()).or_default());
    }
}

impl QueueReadings {
    fn count(&mut self, change: &Change, activity: &mut Activity) {
        self.submitted += u64::from(change.before.is_none());
        if change.is_an_end() {
            self.finished[change.task.state() as usize - State::Succeeded as usize] += 1;
            activity.finished.shift(None, Some(change.task.state()));
            let reason = change.task.failure().map(|failure| failure.reason);
            self.expired += u64::from(reason == Some(FailureReason::Expired));
        }
    }
}

impl Default for KindReadings {
    fn default() -> KindReadings {
        KindReadings {
            wait_times: Histogram::new(TASK_TIMES),
            run_times: Histogram::new(TASK_TIMES),
            attempts: Default::default(),
        }
    }
}

impl KindReadings {
    /// A reason that no attempt can have counts as an error.
    fn outcome(&mut self, name: &str) -> &mut u64 {
        &mut self.attempts[OUTCOMES.iter().position(|known| *known == name).unwrap_or(1)]
    }

    fn count(&mut self, Change { before, task, .. }: &Change, now: Now, activity: &mut Activity) {
        let (mut was_running, mut queued_since) = (None, None);
        match before {
            Some(Summary::Running { attempt, .. }) => was_running = Some(attempt.key.number),
            Some(Summary::Queued(entry)) => {
                queued_since = Some(now.on_wall(Deadline::Steady(entry.since)))
            }
            _ => {}
        }
        // One commit can end an attempt and begin the next.
        for attempt in task.attempts().iter().rev().take(2) {
            match (attempt.end, was_running == Some(attempt.number)) {
                (None, false) => {
                    let wait = attempt.start.since(queued_since.unwrap_or(attempt.start));
                    self.wait_times.observe(wait.as_secs_f64());
                    activity.waits.observe(wait);
                }
                (Some(end), true) => {
                    self.run_times.observe(end.since(attempt.start).as_secs_f64());
                    activity.runs.observe(end.since(attempt.start));
                    let is_result = task.state() == State::Succeeded;
                    *self.outcome(match &attempt.failure {
                        Some(failure) => failure.reason.name(),
                        None if is_result && attempt.number == task.attempt_number() => "succeeded",
                        None => "spawned",
                    }) += 1;
                }
                _ => {}
            }
        }
    }
}
