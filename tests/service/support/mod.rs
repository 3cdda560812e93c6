//! What the tests share: databases, server processes, callers, a scripted worker and a proxy.
//!
//! ```ignore
//! use crate::support::*;
//!
//! on_every_database!(a_result_is_kept);
//! async fn a_result_is_kept(db: Database) {
//!     let node = db.serve("lease = '2s'").await;
//!     let mut worker = node.worker("job", 1).await;
//!     node.submit(msg! {"id": "a", "kind": "job"}).await;
//!     let attempt = worker.next().await;
//!     worker.succeed(&attempt, "done").await;
//!     assert_eq!(result(&node.finished("a").await), "done");
//! }
//! ```
//!
//! - A test that does not depend on the database is a plain `#[tokio::test]` on
//!   [`Database::sqlite`].
//! - A test that needs another server or tool is marked `#[ignore = "needs scripts/test-all"]`,
//!   and finds it through [`outside`], which fails when it is missing.
//! - Wait for events with [`Api::wait_for`], [`within`] or [`eventually`], never for time.
//! - A failed test prints the logs of its servers.

#[macro_use]
mod macros;

mod api;
mod authority;
mod database;
mod load;
mod messages;
mod monitoring;
mod node;
pub mod outside;
mod own_server;
mod proxy;
mod sql;
mod wait;
mod worker;

pub use std::time::{Duration, SystemTime};

pub use api::*;
pub use authority::*;
pub use database::*;
pub use load::*;
pub use messages::*;
pub use node::{Node, *};
pub use own_server::*;
pub use proxy::*;
pub use taskyard::proto::*;
pub use tonic::{Code, Status};
pub use wait::*;
pub use worker::*;
