//! The plain values that describe a task's run.

use std::{fmt, str::FromStr, time::Duration};

use super::{Name, Payload, Time};

/// A task's number: never reused, and higher for a later task.
///
/// It is about 1,024 times the time of creation, so a range of times is a range of numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// Numbered as in the API and in an index key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

    pub fn numbered(number: i32) -> Option<State> {
        State::ALL.into_iter().find(|state| *state as i32 == number)
    }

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
    KeyPaused,
    Order,
    SharedLimit,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
    pub message: String,
}

/// Numbered as in the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FailureReason {
    Error = 1,
    Crashed,
    TimedOut,
    WorkerLost,
    Cancelled,
    DependencyFailed,
    Interrupted,
    Snoozed,
    Expired,
}

impl FailureReason {
    /// Each with its name in the tables and the metrics.
    pub const ALL: [(FailureReason, &str); 9] = [
        (FailureReason::Error, "error"),
        (FailureReason::Crashed, "crashed"),
        (FailureReason::TimedOut, "timed_out"),
        (FailureReason::WorkerLost, "worker_lost"),
        (FailureReason::Cancelled, "cancelled"),
        (FailureReason::DependencyFailed, "dependency_failed"),
        (FailureReason::Interrupted, "interrupted"),
        (FailureReason::Snoozed, "snoozed"),
        (FailureReason::Expired, "expired"),
    ];

    pub fn name(self) -> &'static str {
        FailureReason::ALL[self as usize - 1].1
    }

    pub fn numbered(number: i32) -> Option<FailureReason> {
        FailureReason::ALL.into_iter().map(|(reason, _)| reason).find(|it| *it as i32 == number)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub reason: FailureReason,
    pub message: String,
    pub permanent: bool,
}

impl Failure {
    pub fn new(reason: FailureReason, message: impl Into<String>) -> Failure {
        Failure { reason, message: message.into(), permanent: false }
    }

    pub fn permanent(message: impl Into<String>) -> Failure {
        Failure { permanent: true, ..Failure::new(FailureReason::Error, message) }
    }
}

/// How an attempt ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Success(Payload),
    Failure(Failure),
    Snooze {
        delay: Duration,
        hold_similar: bool,
    },
    /// The worker could not begin it, and says why.
    Decline(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub number: u32,
    pub worker: Name,
    pub start: Time,
    pub end: Option<Time>,
    pub failure: Option<Failure>,
    /// All that it has logged, including what was cut out.
    pub log_bytes: u64,
}

/// One attempt of one task. Its log and files are kept under this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptKey {
    pub task: Seq,
    pub number: u32,
}

impl fmt::Display for AttemptKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.task.0, self.number)
    }
}

/// Names an attempt to its worker, and so fences out one that has lost it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttemptId {
    pub key: AttemptKey,
    /// The token of the leader that started it, since attempts' numbers repeat after a database has
    /// gone back to a copy. Zero for an attempt that release 0.1.0 started.
    pub token: u64,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.token {
            0 => write!(f, "{}", self.key),
            token => write!(f, "{}-{token:x}", self.key),
        }
    }
}

impl FromStr for AttemptId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (task, rest) = text.split_once('-').ok_or(())?;
        let (number, token) = rest.split_once('-').unwrap_or((rest, "0"));
        let task = Seq(i64::from_str_radix(task, 16).map_err(drop)?);
        let key = AttemptKey { task, number: number.parse().map_err(drop)? };
        Ok(AttemptId { key, token: u64::from_str_radix(token, 16).map_err(drop)? })
    }
}

/// A result file.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub name: String,
    pub content_type: String,
    pub size: u64,
    pub sha256: String,
    /// Its name in the file store, within its attempt's folder.
    pub object: String,
}

/// Tasks by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub [u64; 6]);

impl Counts {
    pub fn get(&self, state: State) -> u64 {
        self.0[state as usize - 1]
    }

    /// Counts one task's change of state. `None` is outside these counts.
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
