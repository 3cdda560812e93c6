//! Payloads to and from the values that handlers work with.

use serde::{Deserialize, Serialize};

use super::TaskError;
use crate::proto::{JSON, Payload, json::without_mark};

/// Reads JSON, naming `what` and the field at fault on an error. An empty payload is `null`.
pub fn decode<'a, T: Deserialize<'a>>(payload: &'a Payload, what: &str) -> Result<T, TaskError> {
    let json = match without_mark(payload.as_bytes()) {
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
