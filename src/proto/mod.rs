//! The messages and services of `taskyard.v1`, and their JSON form.

pub mod json;

#[allow(missing_docs, clippy::large_enum_variant, rustdoc::all)]
mod generated {
    tonic::include_proto!("taskyard.v1");
}

use std::sync::LazyLock;

pub use generated::*;
use prost_reflect::DescriptorPool;

/// The encoded descriptors of everything in `proto/`, with comments.
pub const DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The descriptors of everything in `proto/`.
pub static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(DESCRIPTOR_SET).expect("build.rs wrote valid descriptors")
});

/// The domain of every error's `ErrorInfo`.
pub const ERROR_DOMAIN: &str = "taskyard";

/// Stands in an assignment for a dependency that the worker's token may not see. No task has this id.
pub(crate) const HIDDEN: &str = "_hidden";

/// From here up a double cannot tell one whole number from the next, so `payload.json` refuses it.
pub(crate) const ROUNDED: f64 = (1_u64 << 53) as f64;

/// The content type of a JSON payload.
pub const JSON: &str = "application/json";

/// A duration for a message. One too long to send becomes the longest, which the service refuses.
pub(crate) fn wire_duration(duration: std::time::Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}

impl State {
    /// Whether only an explicit Retry can change a task in this state.
    pub fn is_final(self) -> bool {
        matches!(self, State::Succeeded | State::Failed | State::Cancelled)
    }
}

impl Payload {
    /// Text of the given content type.
    pub fn text(text: impl Into<String>, content_type: impl Into<String>) -> Self {
        Payload { body: Some(payload::Body::Text(text.into())), content_type: content_type.into() }
    }

    /// `text` if the bytes are UTF-8, and otherwise `data`.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>, content_type: impl Into<String>) -> Self {
        let body = match String::from_utf8(bytes.into()) {
            Ok(text) => payload::Body::Text(text),
            Err(error) => payload::Body::Data(error.into_bytes().into()),
        };
        Payload { body: Some(body), content_type: content_type.into() }
    }

    /// The bytes of a payload that came from the server, which is always `text` or `data`.
    pub fn as_bytes(&self) -> &[u8] {
        match &self.body {
            Some(payload::Body::Text(text)) => text.as_bytes(),
            Some(payload::Body::Data(data)) => data,
            Some(payload::Body::Json(_)) | None => &[],
        }
    }
}
