//! What a long-lived process needs: a runtime, logging, signals and enough descriptors.

use std::pin::pin;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{one_line, telemetry::Logging};

/// Runs a process that lives until it is told to stop.
pub fn service(
    logging: &Logging,
    run: impl AsyncFnOnce(&mut Signals, Reloads) -> Result<()>,
) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = {
        let _within = runtime.enter();
        let reloads = Reloads(signal(SignalKind::hangup())?);
        let _telemetry = logging.start()?;
        raise_open_file_limit();
        // Unhandled, a write past the limit on a file's size would kill the process rather than fail.
        let _ = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        runtime.block_on(run(&mut Signals::new()?, reloads))
    };
    // A blocking handler that outlived its grace must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// The usual soft limit of 1,024 would cap connections and commands at about that.
pub fn raise_open_file_limit() {
    crate::executor::keep_open_file_limit();
    let limit = getrlimit(Resource::Nofile);
    // macOS calls its hard limit unlimited, and then refuses much more than this.
    let current = limit.maximum.or(limit.current.max(Some(10_240)));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// SIGHUP. Once this is made, that signal never again ends the process.
pub struct Reloads(Signal);

impl Reloads {
    /// Calls `reload` at each signal, and logs what came of it. That gives the keys that need a restart.
    pub async fn follow(mut self, reload: impl AsyncFn() -> Result<Vec<&'static str>>) {
        while self.0.recv().await.is_some() {
            match reload().await {
                Ok(keys) if keys.is_empty() => tracing::info!("reloaded the configuration"),
                Ok(keys) => tracing::warn!(
                    "reloaded the configuration, except for what needs a restart: {}",
                    keys.join(", ")
                ),
                Err(error) => {
                    tracing::error!("the reload failed, and changed nothing: {}", one_line(&error))
                }
            }
        }
    }
}

/// SIGTERM and SIGINT.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> Result<Self> {
        Ok(Signals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        futures::future::select(pin!(terminate.recv()), pin!(interrupt.recv())).await;
    }

    /// The outcome of `work`, or none if a signal comes first.
    pub async fn unless_told<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            () = self.next() => None,
        }
    }

    pub async fn drain<T>(&mut self, shutdown: impl Future<Output = T>) -> Result<()> {
        tracing::info!("stopping once running tasks finish; signal again to stop at once");
        let drained = self.unless_told(shutdown).await;
        ensure!(drained.is_some(), "stopped before running tasks had finished");
        Ok(())
    }
}
