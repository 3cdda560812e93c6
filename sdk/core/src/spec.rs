//! Specs, from the options that a package has gathered.

use taskyard::proto::{JSON, Payload, TaskSpec, json};
use uuid::{NoContext, Timestamp, Uuid};

use crate::Result;

/// Reads a `TaskSpec` from protobuf JSON. That is slow, so keep the answer for tasks that differ
/// only in their payloads.
pub fn parse_spec(spec: &str) -> Result<TaskSpec> {
    Ok(json::from_slice(spec.as_bytes())?)
}

/// A copy of `spec` with this JSON as its payload.
pub fn with_json(spec: &TaskSpec, payload: String) -> TaskSpec {
    spec.clone().payload(Payload::text(payload, JSON))
}

/// The task's id, and the value for `INSERT INTO taskyard_inbox (task) VALUES (?)`.
pub fn inbox_row(mut spec: TaskSpec) -> Result<(String, String)> {
    // A forked child would repeat the random numbers of its parent's thread, but not a new one's.
    std::thread::scope(|scope| drop(scope.spawn(|| identify(&mut spec))));
    let row = json::to_string(&spec)?;
    Ok((spec.id, row))
}

/// Gives the task an id unless it has one. It takes no lock, which a `fork` could leave held.
pub(crate) fn identify(spec: &mut TaskSpec) {
    if spec.id.is_empty() {
        spec.id = Uuid::new_v7(Timestamp::now(NoContext)).to_string();
    }
}
