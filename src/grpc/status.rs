//! How a refusal looks on the wire.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    limits,
    model::Refusal,
    proto::{self, ERROR_DOMAIN},
};

/// A status travels in headers, escaped and up to three times over, and they stop at 8 KiB in some clients.
const MESSAGE_BYTES: usize = 700;

fn classify(refusal: &Refusal) -> (Code, &'static str) {
    match refusal {
        Refusal::InvalidField { .. } => (Code::InvalidArgument, "INVALID_FIELD"),
        Refusal::Cycle(_) => (Code::InvalidArgument, "CYCLE"),
        Refusal::TaskNotFound(_) => (Code::NotFound, "TASK_NOT_FOUND"),
        Refusal::QueueNotFound(_) => (Code::NotFound, "QUEUE_NOT_FOUND"),
        Refusal::ScheduleNotFound(_) => (Code::NotFound, "SCHEDULE_NOT_FOUND"),
        Refusal::FileNotFound { .. } => (Code::NotFound, "FILE_NOT_FOUND"),
        Refusal::IdTaken(_) => (Code::AlreadyExists, "ID_TAKEN"),
        Refusal::QueueFull { .. } => (Code::ResourceExhausted, "QUEUE_FULL"),
        Refusal::KeyFull { .. } => (Code::ResourceExhausted, "KEY_FULL"),
        Refusal::BatchCannotFit { .. } => (Code::FailedPrecondition, "BATCH_CANNOT_FIT"),
        Refusal::ParentNotHeld(_) => (Code::FailedPrecondition, "PARENT_NOT_HELD"),
        Refusal::TaskInUse(_) => (Code::FailedPrecondition, "TASK_IN_USE"),
        Refusal::QueueInUse(_) => (Code::FailedPrecondition, "QUEUE_IN_USE"),
        Refusal::DependencyGone(_) => (Code::FailedPrecondition, "DEPENDENCY_GONE"),
        Refusal::AttemptEnded => (Code::FailedPrecondition, "ATTEMPT_ENDED"),
        Refusal::BadToken => (Code::Unauthenticated, "BAD_TOKEN"),
        Refusal::NotAllowed(_) => (Code::PermissionDenied, "NOT_ALLOWED"),
        Refusal::ShuttingDown => (Code::Unavailable, "SHUTTING_DOWN"),
        Refusal::DatabaseUnavailable(_) => (Code::Unavailable, "DATABASE_UNAVAILABLE"),
        Refusal::Overloaded => (Code::Unavailable, "OVERLOADED"),
        Refusal::FileStoreFailed(_) => (Code::Internal, "FILE_STORE_FAILED"),
        Refusal::FellBehind => (Code::Aborted, "FELL_BEHIND"),
        Refusal::Replaced => (Code::Aborted, "STREAM_REPLACED"),
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Status {
        let (code, reason) = classify(&refusal);
        let message = limits::cut(refusal.to_string(), MESSAGE_BYTES);
        tracing::debug!(reason, "refused");
        let mut details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, HashMap::new());
        match refusal {
            Refusal::InvalidField { field, problem } => {
                details.add_bad_request_violation(field, limits::cut(problem, MESSAGE_BYTES));
            }
            Refusal::QueueFull { retry_after, .. } | Refusal::KeyFull { retry_after, .. } => {
                details.set_retry_info(Some(retry_after));
            }
            _ => {}
        }
        Status::with_error_details(code, message, details)
    }
}

impl From<Refusal> for proto::Refusal {
    fn from(refusal: Refusal) -> proto::Refusal {
        let (code, reason) = classify(&refusal);
        proto::Refusal {
            code: code.into(),
            message: limits::cut(refusal.to_string(), MESSAGE_BYTES),
            reason: reason.into(),
        }
    }
}

/// Why a request message could not be read: it is too large, or malformed.
pub fn unreadable(status: &Status) -> Refusal {
    let problem = match status.code() {
        Code::OutOfRange | Code::ResourceExhausted => {
            format!("is over the limit of {} MiB", limits::REQUEST_BYTES >> 20)
        }
        // These two are the room's.
        Code::Unavailable => return Refusal::Overloaded,
        Code::InvalidArgument => status.message().trim_start_matches("request: ").to_owned(),
        _ => format!("cannot be read: {}", status.message()),
    };
    Refusal::invalid("request", problem)
}
