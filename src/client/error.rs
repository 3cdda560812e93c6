//! Why a call failed.

use std::{error::Error as StdError, io, iter, time::Duration};

use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::proto::{FailureReason, State, Task, task::Outcome};

/// Why a call of the [`Client`](super::Client) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address, the token or a certificate cannot be used.
    #[error("{0}")]
    Settings(String),
    /// No gRPC server answered at the address.
    #[error("cannot reach a server at {address}: {cause}")]
    Connect {
        /// Where the client tried.
        address: String,
        /// What happened there.
        cause: String,
    },
    /// The service refused the call, or the connection broke.
    #[error("{}", describe(.0))]
    Call(Status),
    /// The task failed or was cancelled, so it has no result.
    #[error("task {} {}", .0.id, ending(.0))]
    Unsuccessful(Box<Task>),
    /// The task was removed while it was being followed, and another now has its id.
    #[error("task {0} was removed, and another task now has its id")]
    Replaced(String),
    /// A payload or result does not fit its Rust type.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// The task has no result file of this name.
    #[error("the task has no file named {0:?}")]
    NoSuchFile(String),
    /// What was downloaded is not what the task recorded.
    #[error("the download of {0:?} does not match its SHA-256")]
    Corrupt(String),
    /// A download could not be written.
    #[error(transparent)]
    Write(#[from] io::Error),
}

impl Error {
    /// The gRPC status code, if a call was made.
    pub fn code(&self) -> Option<Code> {
        self.status().map(Status::code)
    }

    /// The reason in the service's `ErrorInfo`, such as `QUEUE_FULL` or `TASK_NOT_FOUND`.
    pub fn reason(&self) -> Option<String> {
        Some(self.status()?.get_details_error_info()?.reason)
    }

    /// When the service suggests trying again, as it does for a full queue.
    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.get_details_retry_info()?.retry_delay
    }

    fn status(&self) -> Option<&Status> {
        match self {
            Error::Call(status) => Some(status),
            _ => None,
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Error::Call(status)
    }
}

/// Whether the status stands for a broken connection. One that the server sent has no source.
pub(super) fn is_broken_connection(status: &Status) -> bool {
    status.source().is_some()
}

/// The innermost cause, since tonic's outer ones say only "transport error".
pub(super) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

fn describe(status: &Status) -> String {
    if is_broken_connection(status) {
        format!("lost the connection to the server: {}", root_cause(status))
    } else if status.message().is_empty() {
        status.code().description().to_owned()
    } else {
        status.message().to_owned()
    }
}

fn ending(task: &Task) -> String {
    match &task.outcome {
        _ if task.state() == State::Cancelled => "was cancelled".into(),
        Some(Outcome::Failure(failure)) if !failure.message.is_empty() => {
            format!("failed: {}", failure.message)
        }
        Some(Outcome::Failure(failure)) if failure.reason() == FailureReason::Expired => {
            "expired before it could start".into()
        }
        _ => "failed".into(),
    }
}
