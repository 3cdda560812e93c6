//! The plain values that describe a task's run.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Name, Payload, Time};

/// A task's number: never reused, and higher for a later task.
///
/// It is about 1,024 times the time of creation, so a range of times is a range of numbers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Seq(pub i64);

impl Seq {
    pub const MAX: Seq = Seq(i64::MAX);

    /// The lowest number that a task created at `time` can have.
    pub fn first_at(time: Time) -> Seq {
        Seq(time.0.saturating_mul(1024))
    }

    /// The latest time at which this task can have been created.
    pub fn time(self) -> Time {
        Time(self.0 / 1024)
    }
}

/// Numbered as in the API and in a shelf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum State {
    Waiting = 1,
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [State; 6] = [
        State::Waiting,
        State::Queued,
        State::Running,
        State::Succeeded,
        State::Failed,
        State::Cancelled,
    ];

    pub fn is_final(self) -> bool {
        self >= State::Succeeded
    }

    pub fn is_unsuccessful(self) -> bool {
        matches!(self, State::Failed | State::Cancelled)
    }
}

/// Numbered as in the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    Held = 1,
    Delayed,
    Backoff,
    Dependencies,
    QueuePaused,
    ConcurrencyLimit,
    RateLimit,
    NoWorker,
    WorkersBusy,
    KeyLimit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
    pub message: String,
}

/// Numbered as in the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FailureReason {
    Error = 1,
    Crashed,
    TimedOut,
    WorkerLost,
    Cancelled,
    DependencyFailed,
    Interrupted,
    Snoozed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: FailureReason,
    pub message: String,
    pub permanent: bool,
}

impl Failure {
    pub fn new(reason: FailureReason, message: impl Into<String>) -> Failure {
        Failure { reason, message: message.into(), permanent: false }
    }
}

/// How an attempt ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Success(Payload),
    Failure(Failure),
    Snooze { delay: Duration, hold_similar: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub number: u32,
    pub worker: Name,
    pub start: Time,
    pub end: Option<Time>,
    pub failure: Option<Failure>,
    /// All that it has logged, including what was cut out.
    pub log_bytes: u64,
}

/// Names one attempt of one task, and so fences out a worker that has lost it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: Seq,
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.task.0, self.number)
    }
}

impl FromStr for AttemptId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (task, number) = text.split_once('-').ok_or(())?;
        let task = Seq(i64::from_str_radix(task, 16).map_err(drop)?);
        Ok(AttemptId { task, number: number.parse().map_err(drop)? })
    }
}

/// A result file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub content_type: String,
    pub size: u64,
    pub sha256: String,
    /// Its name in the file store, within its attempt's folder.
    pub object: String,
}

/// Tasks by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts([u64; 6]);

impl Counts {
    pub fn get(&self, state: State) -> u64 {
        self.0[state as usize - 1]
    }

    /// Counts one task's move. `None` is outside these counts.
    pub fn shift(&mut self, from: Option<State>, to: Option<State>) {
        if let Some(state) = from {
            self.0[state as usize - 1] = self.get(state).saturating_sub(1);
        }
        if let Some(state) = to {
            self.0[state as usize - 1] += 1;
        }
    }

    pub fn plus(self, other: &Counts) -> Counts {
        Counts(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }

    pub fn of_final_states(self) -> Counts {
        Counts(State::ALL.map(|state| if state.is_final() { self.get(state) } else { 0 }))
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn unfinished(&self) -> u64 {
        self.get(State::Waiting) + self.get(State::Queued) + self.get(State::Running)
    }

    pub fn finished(&self) -> u64 {
        self.total() - self.unfinished()
    }
}
