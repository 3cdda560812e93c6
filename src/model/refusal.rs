use std::time::Duration;

use super::Name;

/// Why a request was not carried out. Nothing of it is stored.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{field}: {problem}")]
    InvalidField { field: String, problem: String },
    #[error("these tasks would wait for each other for ever: {0}")]
    Cycle(String),
    #[error("task {0:?} does not exist")]
    TaskNotFound(String),
    #[error("queue {0:?} does not exist; create it with \"taskyard queue set {0}\"")]
    QueueNotFound(String),
    #[error("schedule {0:?} does not exist")]
    ScheduleNotFound(String),
    #[error("task {task:?} has no result file {name:?}")]
    FileNotFound { task: Name, name: String },
    #[error("id {0:?} belongs to a task with a different spec")]
    IdTaken(Name),
    #[error("queue {queue:?} is full")]
    QueueFull { queue: Name, retry_after: Duration },
    #[error("key {key:?} has as many tasks queued in {queue:?} as its key_capacity allows")]
    KeyFull { queue: Name, key: Name, retry_after: Duration },
    #[error(
        "{tasks} tasks can never fit queue {queue:?} at once, which has room for {room}; use SubmitStream"
    )]
    BatchCannotFit { queue: Name, tasks: u64, room: u64 },
    #[error(
        "task {0:?} takes no more children: submit a parent with hold, or in one batch with them"
    )]
    ParentNotHeld(Name),
    #[error("{0}")]
    TaskInUse(String),
    #[error("{0}")]
    QueueInUse(String),
    #[error("{0} cannot run again, since one of its dependencies has been removed")]
    DependencyGone(String),
    #[error("{0} cannot run again while another task holds its unique key")]
    UniqueKeyHeld(String),
    #[error("{0}")]
    NotHeld(String),
    #[error("schedule {0:?} is in the configuration file; pause it, or remove it there first")]
    ScheduleDeclared(Name),
    #[error("the attempt has ended, or is another worker's")]
    AttemptEnded,
    #[error("the token is missing, unknown or expired")]
    BadToken,
    #[error("the token's roles or queues have changed; call again")]
    TokenChanged,
    #[error("{0}")]
    NotAllowed(String),
    #[error("the server is shutting down")]
    ShuttingDown,
    #[error("the database is unavailable: {0}")]
    DatabaseUnavailable(String),
    #[error("{0}")]
    NoLeader(String),
    #[error("the file store failed: {0}")]
    FileStoreFailed(String),
    #[error("the server has more in hand than it can hold; try again shortly")]
    Overloaded,
    #[error("the reader fell too far behind; resume from the last resume_time")]
    FellBehind,
    #[error("another stream with the same worker_id has replaced this one")]
    Replaced,
}

impl Refusal {
    pub fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Refusal {
        Refusal::InvalidField { field: field.into(), problem: problem.into() }
    }

    pub fn outside_scope(queue: &str) -> Refusal {
        Refusal::NotAllowed(format!("this token may not use queue {queue:?}"))
    }

    /// Says which part of a larger request an invalid field is in.
    pub fn within(self, path: impl std::fmt::Display) -> Refusal {
        match self {
            Refusal::InvalidField { field, problem } => {
                Refusal::invalid(format!("{path}.{field}"), problem)
            }
            other => other,
        }
    }

    /// Says where in a configuration file something was refused.
    pub fn at(self, place: impl std::fmt::Display) -> Refusal {
        match self {
            Refusal::InvalidField { .. } => self.within(place),
            other => Refusal::invalid(place.to_string(), other.to_string()),
        }
    }

    /// Whether waiting for tasks to start or finish would lift it.
    pub fn is_full(&self) -> bool {
        matches!(self, Refusal::QueueFull { .. } | Refusal::KeyFull { .. })
    }
}
