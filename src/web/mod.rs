//! The server's one port: gRPC, its JSON and WebSocket bridges, downloads, release paths and the
//! task center.
//!
//! Everything here is a gRPC caller that passes on its own caller's token, so who may do what is
//! decided in the gRPC layer alone. This module decides only which hosts and web pages may ask.

mod body;
mod bridge;
mod connection;
mod deadline;
mod download;
mod error;
mod guard;
mod json;
mod listener;
mod nodes;
mod pages;
mod peer;
mod release;
mod router;
mod tls;
mod websocket;

pub use error::HttpError;
pub use listener::Listener;
pub use nodes::NodeDoor;
