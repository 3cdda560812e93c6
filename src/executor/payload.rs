//! Payloads to and from the values that handlers work with.

use serde::{Deserialize, Serialize};

use super::TaskError;
use crate::proto::{JSON, Payload, payload::Body};

/// What some editors put before UTF-8 text.
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reads JSON, naming `what` and the field at fault on an error. An empty payload is `null`.
pub fn decode<'a, T: Deserialize<'a>>(payload: &'a Payload, what: &str) -> Result<T, TaskError> {
    let bytes = payload.as_bytes();
    let json = match bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes) {
        [] => b"null",
        json => json,
    };
    serde_json::from_slice(json).map_err(|error| {
        // Tracking the path costs every task time, so it is done only to explain an error.
        let mut reader = serde_json::Deserializer::from_slice(json);
        let traced = serde_path_to_error::deserialize::<_, T>(&mut reader).err();
        let problem = traced.map_or_else(|| error.to_string(), |traced| traced.to_string());
        TaskError::permanent(format!("invalid {what}: {problem}"))
    })
}

/// Writes a value as JSON.
pub fn encode(value: &impl Serialize) -> Result<Payload, TaskError> {
    let json = serde_json::to_string(value)
        .map_err(|error| TaskError::permanent(format!("cannot write JSON: {error}")))?;
    Ok(Payload::text(json, JSON))
}

/// `text` if the bytes are UTF-8, and otherwise `data`.
pub fn from_bytes(bytes: Vec<u8>, content_type: String) -> Payload {
    let body = match String::from_utf8(bytes) {
        Ok(text) => Body::Text(text),
        Err(error) => Body::Data(error.into_bytes().into()),
    };
    Payload { body: Some(body), content_type }
}
