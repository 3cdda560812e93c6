//! The children of one spawn, kept within what one request can carry.
//!
//! A request that the server cannot read breaks the stream, and would be sent again for ever.

use prost::Message;

use super::TaskError;
use crate::{
    limits,
    proto::{Report, Spawn, TaskSpec, WorkRequest, report::Outcome},
};

/// Leaves room for the rest of the report: its checkpoint, its progress and its id.
const SPAWN_BYTES: usize = limits::REQUEST_BYTES - 2 * limits::CHECKPOINT_BYTES;

/// A spawn in the making.
#[derive(Default)]
pub struct Children {
    specs: Vec<TaskSpec>,
    bytes: usize,
}

impl Children {
    /// Adds a child, or says why there is no room for it.
    pub fn add(&mut self, child: TaskSpec) -> Result<(), String> {
        const ADVICE: &str = "spawn the rest in another round";
        if self.specs.len() == limits::BATCH_TASKS {
            return Err(format!("a spawn may have {} children; {ADVICE}", limits::BATCH_TASKS));
        }
        self.bytes += prost::encoding::message::encoded_len(1, &child);
        if self.bytes > SPAWN_BYTES {
            let limit = limits::REQUEST_BYTES >> 20;
            return Err(format!("a spawn must fit in a request of {limit} MiB; {ADVICE}"));
        }
        if !is_readable(&child) {
            return Err("its payload.json is nested too deeply; send it as text".into());
        }
        self.specs.push(child);
        Ok(())
    }

    /// Whether there is no child.
    pub fn is_empty(&self) -> bool {
        self.specs.is_empty()
    }

    /// What a handler ends with.
    pub fn into_ending(self) -> TaskError {
        TaskError::spawn(Spawn { children: self.specs })
    }
}

/// Protobuf limits how deep a message may be, counting from the request.
fn is_readable(child: &TaskSpec) -> bool {
    let outcome = Some(Outcome::Spawn(Spawn { children: vec![child.clone()] }));
    let reports = vec![Report { outcome, ..Report::default() }];
    let request = WorkRequest { reports, ..WorkRequest::default() };
    WorkRequest::decode(request.encode_to_vec().as_slice()).is_ok()
}
