//! Why something failed, in terms that any language can carry.

use std::fmt;

use serde::Serialize;
use taskyard::{TaskError, client, executor::WorkerError, proto::Refusal};
use tonic::Code;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, Serialize)]
pub struct Error {
    pub message: String,
    /// The gRPC status code's number, or the nearest one if no call was made.
    pub code: i32,
    /// The service's reason, such as `QUEUE_FULL`. Empty if it gave none.
    pub reason: String,
    /// In seconds.
    pub retry_after: Option<f64>,
}

impl Error {
    pub(crate) fn new(code: Code, message: impl fmt::Display) -> Error {
        let message = message.to_string();
        Error { message, code: code.into(), reason: String::new(), retry_after: None }
    }

    /// The caller's mistake, found before any call.
    pub fn invalid(message: impl fmt::Display) -> Error {
        Error::new(Code::InvalidArgument, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Error {
        let (code, reason) = match &error {
            // Only a broken connection has a source, and tonic has several codes for that.
            client::Error::Call(status) if std::error::Error::source(status).is_some() => {
                (Code::Unavailable, None)
            }
            client::Error::Call(status) => (status.code(), error.reason()),
            client::Error::Settings(_) | client::Error::Json(_) => (Code::InvalidArgument, None),
            client::Error::Connect { .. } => (Code::Unavailable, None),
            client::Error::NoSuchFile(_) => (Code::NotFound, Some("FILE_NOT_FOUND".into())),
            client::Error::Replaced(_) => (Code::NotFound, Some("TASK_NOT_FOUND".into())),
            client::Error::Corrupt(_) => (Code::DataLoss, None),
            _ => (Code::Unknown, None),
        };
        let retry_after = error.retry_after().map(|wait| wait.as_secs_f64());
        Error { reason: reason.unwrap_or_default(), retry_after, ..Error::new(code, error) }
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Error {
        client::Error::from(status).into()
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { code, message, reason }: Refusal) -> Error {
        Error { message, code, reason, retry_after: None }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Error {
        Error::invalid(error)
    }
}

impl From<WorkerError> for Error {
    fn from(error: WorkerError) -> Error {
        match &error {
            WorkerError::Refused { status, .. } => {
                Error { message: error.to_string(), ..status.clone().into() }
            }
            _ => Error::invalid(error),
        }
    }
}

impl From<TaskError> for Error {
    /// One that trying again cannot mend has the reason `PERMANENT`.
    fn from(error: TaskError) -> Error {
        match error.is_permanent() {
            true => Error { reason: "PERMANENT".into(), ..Error::invalid(error) },
            false => Error::new(Code::Unknown, error),
        }
    }
}
