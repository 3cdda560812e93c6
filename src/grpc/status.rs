//! How a refusal looks on the wire.

use std::{collections::HashMap, error::Error, sync::Arc};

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
        Refusal::UniqueKeyHeld(_) => (Code::FailedPrecondition, "UNIQUE_KEY_HELD"),
        Refusal::NotHeld(_) => (Code::FailedPrecondition, "NOT_HELD"),
        Refusal::ScheduleDeclared(_) => (Code::FailedPrecondition, "SCHEDULE_DECLARED"),
        Refusal::AttemptEnded => (Code::FailedPrecondition, "ATTEMPT_ENDED"),
        Refusal::BadToken => (Code::Unauthenticated, "BAD_TOKEN"),
        Refusal::TokenChanged => (Code::Unavailable, "TOKEN_CHANGED"),
        Refusal::NotAllowed(_) => (Code::PermissionDenied, "NOT_ALLOWED"),
        Refusal::ShuttingDown => (Code::Unavailable, "SHUTTING_DOWN"),
        Refusal::DatabaseUnavailable(_) => (Code::Unavailable, "DATABASE_UNAVAILABLE"),
        Refusal::NoLeader(_) => (Code::Unavailable, "NO_LEADER"),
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

pub fn reason(status: &Status) -> Option<String> {
    status.get_details_error_info().map(|info| info.reason)
}

/// A refusal that is made while a request is read, and that [`unreadable`] gives back.
pub fn mid_request(refusal: Refusal) -> Status {
    let mut status = Status::from(refusal.clone());
    status.set_source(Arc::new(refusal));
    status
}

/// Why a request message could not be read.
pub fn unreadable(status: &Status) -> Refusal {
    match (status.source().and_then(|cause| cause.downcast_ref::<Refusal>()), status.code()) {
        (Some(refusal), _) => refusal.clone(),
        (None, Code::OutOfRange | Code::ResourceExhausted) => too_large(),
        (None, _) => Refusal::invalid("request", format!("cannot be read: {}", status.message())),
    }
}

pub fn too_large() -> Refusal {
    Refusal::invalid("request", format!("is over the limit of {} MiB", limits::REQUEST_BYTES >> 20))
}
