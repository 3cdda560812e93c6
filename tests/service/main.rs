//! Tests that drive real `taskyard` processes through their public interfaces.
//!
//! `cargo test` runs those that need only SQLite, and `scripts/test-all` the rest.
//! [`support`] explains how to write one.

#[macro_use]
pub mod support;

mod backup;
mod cli;
mod client;
mod cluster;
mod config;
mod conformance;
mod container;
mod copy;
mod ecosystem;
mod faults;
mod handlers;
mod intake;
mod metrics;
mod patterns;
mod releases;
mod reload;
mod safety;
mod summaries;
mod tables;
mod web;
