//! Making messages, and reading replies and errors.

use std::{
    fmt::Debug,
    time::{Duration, SystemTime},
};

use prost::Name;
use prost_types::Timestamp;
use taskyard::proto::{ERROR_DOMAIN, Failure, FailureReason, Task, json, task::Outcome};
use tonic::{Code, Status};
use tonic_types::StatusExt;

/// A message from its protobuf JSON. `msg!` is the short way to call this.
#[track_caller]
pub fn from_json<M: Name + Default>(value: serde_json::Value) -> M {
    match json::from_slice(value.to_string().as_bytes()) {
        Ok(message) => message,
        Err(error) => panic!("not a {}: {error}", M::NAME),
    }
}

/// A name that no other test uses.
pub fn unique() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}

/// So many milliseconds.
pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A timestamp that must be set.
#[track_caller]
pub fn time(timestamp: Option<Timestamp>) -> SystemTime {
    timestamp.expect("the time is set").try_into().unwrap()
}

/// A time as protobuf JSON writes it.
pub fn rfc3339(time: SystemTime) -> String {
    Timestamp::from(time).to_string()
}

/// The result of a task that must have succeeded, as text.
#[track_caller]
pub fn result(task: &Task) -> &str {
    match &task.outcome {
        Some(Outcome::Result(payload)) => str::from_utf8(payload.as_bytes()).unwrap(),
        _ => panic!("no result in {task:#?}"),
    }
}

/// The failure of a task that must have one.
#[track_caller]
pub fn failure(task: &Task) -> &Failure {
    match &task.outcome {
        Some(Outcome::Failure(failure)) => failure,
        _ => panic!("no failure in {task:#?}"),
    }
}

/// Why each attempt failed, oldest first; `None` for one that runs or succeeded.
pub fn attempt_failures(task: &Task) -> Vec<Option<FailureReason>> {
    task.attempts.iter().map(|attempt| attempt.failure.as_ref().map(Failure::reason)).collect()
}

/// The ids of some tasks, in their order.
pub fn ids(tasks: &[Task]) -> Vec<&str> {
    tasks.iter().map(|task| task.id.as_str()).collect()
}

/// Checks that a call failed with this code and this reason in its `ErrorInfo`.
#[track_caller]
pub fn refused<T: Debug>(reply: Result<T, Status>, code: Code, reason: &str) -> Status {
    let status = reply.expect_err(reason);
    assert_eq!(status.code(), code, "{status}");
    let Some(info) = status.get_details_error_info() else { panic!("no ErrorInfo in {status}") };
    assert_eq!((info.domain.as_str(), info.reason.as_str()), (ERROR_DOMAIN, reason), "{status}");
    status
}

/// Checks that a call was refused as `INVALID_FIELD`, naming `field` in its message and in its
/// `BadRequest`.
#[track_caller]
pub fn invalid<T: Debug>(reply: Result<T, Status>, field: &str) -> Status {
    let Err(status) = reply else { panic!("a bad {field} was accepted") };
    let status = refused::<T>(Err(status), Code::InvalidArgument, "INVALID_FIELD");
    let violations = status.get_details_bad_request().expect("a BadRequest").field_violations;
    assert!(violations.iter().any(|bad| bad.field.contains(field)), "{field}: {violations:?}");
    assert!(status.message().contains(field), "{field} is not named in {status}");
    status
}
