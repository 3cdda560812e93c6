//! How an attempt, or a whole worker, fails.

use std::{any::Any, error::Error, fmt, time::Duration};

use tonic::Status;
use tower::BoxError;

use crate::{
    limits,
    proto::{Failure, FailureReason, Snooze, Spawn, report::Outcome},
};

/// Why a handler gave no result.
///
/// Any error or string converts into one, so `?` works. Such a failure is retried as the task's
/// retry policy says.
#[derive(Clone, Debug)]
pub struct TaskError(Ending);

#[derive(Clone, Debug)]
enum Ending {
    Failure(Failure),
    Snooze { delay: Duration, hold_similar: bool },
    Spawn(Spawn),
    Decline(String),
}

impl TaskError {
    /// Fails the task at once, because trying again cannot help.
    pub fn permanent(error: impl Into<TaskError>) -> Self {
        let mut error = error.into();
        if let Ending::Failure(failure) = &mut error.0 {
            failure.permanent = true;
        }
        error
    }

    /// Fails the attempt because whatever ran it has died.
    pub fn crashed(message: impl Into<String>) -> Self {
        TaskError::new(FailureReason::Crashed, message.into())
    }

    pub(super) fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        TaskError::crashed(format!("the handler panicked: {text}"))
    }

    /// Runs the task again after `delay`, without counting a failure.
    pub fn snooze(delay: Duration) -> Self {
        TaskError(Ending::Snooze { delay, hold_similar: false })
    }

    /// As [`snooze`](Self::snooze), and until then no task of the same queue, kind and key starts.
    pub fn snooze_similar(delay: Duration) -> Self {
        TaskError(Ending::Snooze { delay, hold_similar: true })
    }

    /// Whether it fails the task at once.
    pub fn is_permanent(&self) -> bool {
        matches!(&self.0, Ending::Failure(failure) if failure.permanent)
    }

    pub(super) fn new(reason: FailureReason, message: String) -> Self {
        let message = limits::cut(message, limits::ERROR_BYTES);
        TaskError(Ending::Failure(Failure { reason: reason.into(), message, permanent: false }))
    }

    pub(super) fn spawn(spawn: Spawn) -> Self {
        TaskError(Ending::Spawn(spawn))
    }

    pub(super) fn is_spawn(&self) -> bool {
        matches!(self.0, Ending::Spawn(_))
    }

    /// Hands the task back uncounted, because the fault is this machine's.
    pub(super) fn decline(why: String) -> Self {
        TaskError(Ending::Decline(limits::cut(why, limits::ERROR_BYTES)))
    }

    pub(super) fn result_too_large() -> Self {
        TaskError::permanent(format!(
            "the result is over the limit of {} bytes (1 MiB); store it as a result file",
            limits::PAYLOAD_BYTES
        ))
    }

    pub(super) fn into_outcome(self) -> Outcome {
        match self.0 {
            Ending::Failure(failure) => Outcome::Failure(failure),
            Ending::Snooze { delay, hold_similar } => {
                let delay = delay.min(limits::DURATION).try_into().ok();
                Outcome::Snooze(Snooze { delay, hold_similar })
            }
            Ending::Spawn(spawn) => Outcome::Spawn(spawn),
            Ending::Decline(why) => Outcome::Decline(why),
        }
    }
}

// `TaskError` is not itself an `Error`, or this would overlap `From<T> for T`.
impl<E: Into<BoxError>> From<E> for TaskError {
    fn from(error: E) -> Self {
        TaskError::new(FailureReason::Error, with_causes(&*error.into()))
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ending::Failure(failure) => f.write_str(&failure.message),
            Ending::Snooze { delay, .. } => write!(f, "snoozed for {delay:?}"),
            Ending::Spawn(spawn) => write!(f, "spawned {} children", spawn.children.len()),
            Ending::Decline(why) => f.write_str(why),
        }
    }
}

/// The error and its causes on one line, less any cause that its effect already quotes.
fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Why a worker cannot start or carry on.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// It was given no handler.
    #[error("there is nothing to run; give a kind a command or a url, or add a Rust handler")]
    NoKinds,
    /// A kind's settings cannot work.
    #[error("kinds.{kind}: {problem}")]
    Kind {
        /// The kind's name.
        kind: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The address for its probes and metrics is malformed, unknown or taken.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address as given.
        address: String,
        /// What the system said.
        cause: String,
    },
    /// The server refused it for a reason that trying again cannot mend, such as a bad token.
    #[error("the server refused the worker for {kind:?}: {}", status.message())]
    Refused {
        /// The kind whose stream was refused.
        kind: String,
        /// The server's answer.
        status: Status,
    },
}
