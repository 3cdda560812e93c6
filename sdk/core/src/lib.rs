//! What the Python and Node packages have in common: Taskyard's client and worker, in a form that
//! is easy to hand to another language.
//!
//! Requests and replies are protobuf JSON, and a task's payload and result are JSON text. Every
//! future is `Send + 'static`, and must run on [`runtime`]. Each package's tests cover this crate.

mod attempt;
mod calls;
mod connection;
mod error;
mod feed;
mod gather;
mod mailbox;
mod runtime;
mod server;
mod spec;
mod worker;

pub use attempt::{Attempt, Outcome};
pub use connection::{Connection, ConnectionOptions};
pub use error::{Error, Result};
pub use feed::Feed;
pub use gather::Submitted;
pub use mailbox::Mailbox;
pub use runtime::{log_to_stderr, runtime};
pub use server::TestServer;
pub use spec::{inbox_row, parse_spec, with_json};
pub use taskyard::{cli::main_with as run_cli, limits, proto::TaskSpec};
pub use worker::{Batch, Event, KindOptions, Worker, WorkerOptions};
