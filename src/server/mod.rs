//! Wires the service together.

mod plan;
mod running;

pub use running::RunningServer;

use self::plan::{Plan, at};
use crate::{
    Config, config,
    engine::{Engine, FileStore},
    executor::{Handlers, Worker},
    web::Listener,
};

/// Why a server did not start, or a backup failed. It is one line, and holds no secret.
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
        let Server { config, handlers, is_configured } = self;
        Worker::check(&config).map_err(failed)?;
        let Plan { location, settings, queues, schedules, intake } = Plan::new(&config)?;
        let listener = Listener::bind(&config).await.map_err(failed)?;
        let place = location.file().map(|file| format!("{}: ", file.display())).unwrap_or_default();
        let store = location.open().await.map_err(failed)?;
        let files = match config.file_store() {
            config::FileStore::Folder(path) => FileStore::folder(path),
            config::FileStore::S3 { bucket, prefix } => FileStore::s3(&bucket, &prefix),
        };
        let engine = Engine::start(store, files.map_err(failed)?, settings).await;
        let engine = engine.map_err(|refusal| failed(format!("{place}{refusal}")))?;
        let started = async {
            engine.check_file_store().await.map_err(failed)?;
            engine.apply_queues(queues).await.map_err(failed)?;
            if is_configured {
                let kept = config.schedules.keys().cloned().collect();
                engine.drop_schedules_but(kept).await.map_err(failed)?;
                engine.apply_retention(config.retention).await.map_err(failed)?;
            }
            for schedule in schedules {
                let place = format!("schedules.{}", schedule.name);
                engine.apply_schedule(schedule).await.map_err(|refusal| at(place, refusal))?;
            }
            let running = RunningServer::serve(engine.clone(), listener, handlers, &config).await?;
            engine.start_pruning();
            intake.start(&engine);
            Ok(running)
        };
        let started = started.await;
        if started.is_err() {
            engine.stop().await;
        }
        started
    }
}
