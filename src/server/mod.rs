//! Wires the service together.

mod plan;
mod readiness;
mod reload;
mod running;
mod start;

pub use running::RunningServer;

use self::plan::Plan;
use crate::{
    Config,
    executor::{Handlers, Worker},
};

/// Why a server did not start or reload, or a backup failed. It is one line, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(Box<dyn std::error::Error + Send + Sync>);

pub(crate) fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ServerError {
    ServerError(error.into())
}

/// A Taskyard service that is yet to start.
pub struct Server {
    config: Config,
    handlers: Handlers,
    is_configured: bool,
}

impl Server {
    /// A server that runs `echo`, `sleep`, and the kinds to which `config` gives a command or a URL.
    pub fn new(config: Config) -> Server {
        Server { config, handlers: Handlers::new().with_built_in(), is_configured: true }
    }

    /// For a start with no configuration file, which must not undo the retention and the schedules
    /// that the last one set.
    pub(crate) fn unconfigured(self) -> Server {
        Server { is_configured: false, ..self }
    }

    /// Runs these Rust functions in place of `echo` and `sleep`, which
    /// [`with_built_in`](Handlers::with_built_in) adds back.
    pub fn handlers(self, handlers: Handlers) -> Server {
        Server { handlers, ..self }
    }

    /// Refuses what [`start`](Self::start) would refuse in the configuration itself. It opens no
    /// port, database or certificate.
    pub fn check(config: &Config) -> Result<(), ServerError> {
        Plan::new(config)?;
        Worker::check(config).map_err(failed)
    }

    /// Opens the database, applies the configuration, and serves in the background.
    pub async fn start(self) -> Result<RunningServer, ServerError> {
        start::start(self).await
    }
}
