//! Taskyard stores slow work, runs it under a monitor within each queue's limits, streams its
//! progress and keeps its result.

#[cfg(feature = "server")]
mod backup;
#[cfg(feature = "server")]
mod budget;
#[cfg(feature = "server")]
pub mod cli;
pub mod client;
#[cfg(feature = "server")]
mod cluster;
pub mod config;
#[cfg(feature = "server")]
mod convert;
#[cfg(feature = "server")]
mod copy;
#[cfg(feature = "server")]
mod engine;
pub mod executor;
#[cfg(feature = "server")]
mod files;
#[cfg(feature = "server")]
mod grpc;
#[cfg(feature = "server")]
mod intake;
pub mod limits;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
#[path = "../migrations/mod.rs"]
mod migrations;
#[cfg(feature = "server")]
mod model;
pub mod proto;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod store;
#[cfg(test)]
mod testing;
mod trace;
#[cfg(feature = "server")]
mod web;

#[cfg(feature = "server")]
pub use backup::{Backup, backup};
pub use client::Client;
pub use config::Config;
pub use executor::{Context, Handlers, TaskError, Worker};
#[cfg(feature = "server")]
pub use server::{RunningServer, Server, ServerError};

#[cfg(all(doctest, feature = "server"))]
#[doc = include_str!("../docs/rust.md")]
struct RustManual;
