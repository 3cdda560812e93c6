//! Taskyard stores slow work, runs it under a monitor within each queue's limits, streams its
//! progress and keeps its result.

pub mod client;
pub mod config;
pub mod executor;
pub mod limits;
pub mod proto;
#[cfg(feature = "server")]
pub mod web;

pub use client::Client;
pub use config::Config;
pub use executor::{Context, Handlers, TaskError, Worker};
