//! Runs attempts: Rust functions, commands and HTTP calls, each under the same monitor.
//!
//! The executor knows no database. It speaks only the worker API, so a server's own executor and a
//! remote worker are the same code.
//!
//! ```no_run
//! use taskyard::{Client, Config, Context, Handlers, TaskError, Worker};
//!
//! async fn double(_: Context, number: u64) -> Result<u64, TaskError> {
//!     Ok(number.checked_mul(2).ok_or("too large")?)
//! }
//!
//! # async fn work(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let worker = Worker::new(client, Handlers::new().add("double", double), &Config::default())?;
//! worker.run(tokio::signal::ctrl_c()).await?;
//! # Ok(()) }
//! ```

mod attempt;
mod batch;
mod built_in;
mod command;
mod context;
mod error;
mod handlers;
mod http;
mod kinds;
mod log;
mod monitor;
mod payload;
mod probes;
mod readiness;
mod session;
mod sessions;
mod spawn;
mod template;
mod upload;
mod worker;

#[cfg(feature = "server")]
pub(crate) use command::keep_open_file_limit;
pub use context::Context;
pub use error::{TaskError, WorkerError};
pub use handlers::Handlers;
pub use worker::{RunningWorker, Worker};
#[cfg(feature = "server")]
pub(crate) use {probes::OPEN_METRICS, sessions::Sessions};
