//! The addon of the Node package: `taskyard-sdk`, as `../src/native.ts` declares it.
//!
//! A method that has to wait gives a ticket at once, and its answer comes through the [`Bridge`].
//! Nothing here waits for the event loop, so a handler that blocks it delays no heartbeat.

pub mod attempts;
pub mod bridge;
pub mod connection;
pub mod feeds;
mod results;
pub mod server;
pub mod specs;
pub mod worker;

pub use bridge::Bridge;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// For a mistake that is found at once.
fn thrown(error: impl ToString) -> napi::Error {
    napi::Error::from_reason(error.to_string())
}
