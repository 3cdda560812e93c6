//! The server's one port: gRPC, its bridges for JSON, Connect, gRPC-Web and WebSockets, downloads,
//! release paths and the task center.
//!
//! Everything here is a gRPC caller that passes on its own caller's token, so who may do what is
//! decided in the gRPC layer alone. This module decides only which hosts and web pages may ask.

mod body;
mod bridge;
mod connect;
mod connection;
mod deadline;
mod download;
mod error;
mod grpc_web;
mod guard;
mod listener;
mod nodes;
mod pages;
mod peer;
mod protocol;
mod release;
mod router;
mod tls;
mod unary;
mod websocket;

pub use error::HttpError;
pub use listener::{Listener, PortSettings};
pub use nodes::NodeDoor;
pub use tls::Certificates;
