//! What one commit stores, and what workers and watchers are then told.

use std::sync::Arc;

use super::{
    Alias, AttemptKey, Definition, IndexKey, Instruction, Payload, Seq, State, StreamId, Summary,
    Tag, Task,
};

/// What one commit stores beside the metadata's edits, and what follows from it.
#[derive(Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    /// For keys and labels, perhaps of earlier batches' tasks.
    pub tags: Vec<(Tag, Seq)>,
    pub logs: Vec<LogChunk>,
    pub aliases: Vec<Alias>,
    pub instructions: Vec<(StreamId, Instruction)>,
    /// For the metrics.
    pub events: Vec<(Event, Arc<Definition>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Absorbed,
    Released,
    Updated,
    Declined,
}

/// What one commit does to one task.
#[derive(Clone, Debug)]
pub struct Change {
    /// Unset for a new task.
    pub before: Option<Summary>,
    pub task: Arc<Task>,
    pub index_key: IndexKey,
    /// Set if it is new or was replaced.
    pub payload: Option<Payload>,
    /// Whether a stored task's definition has changed.
    pub redefined: bool,
    pub removed: bool,
    /// Whether it made a new revision.
    pub revised: bool,
}

/// A stretch of an attempt's log.
pub struct LogChunk {
    pub attempt: AttemptKey,
    pub offset: u64,
    pub text: String,
}

/// A task that the open batch has touched, as it was before that.
pub(super) struct Open {
    pub seq: Seq,
    pub before: Option<Summary>,
    pub definition: Arc<Definition>,
    pub was_waiting_holder: bool,
    pub has_new_payload: bool,
    pub removed: Option<Arc<Task>>,
}

impl Batch {
    /// Whether it has nothing to store.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.tags.is_empty()
    }
}

impl Change {
    /// Whether both tasks are of one queue and kind.
    pub fn is_like(&self, other: &Change) -> bool {
        self.index_key.with(State::Waiting) == other.index_key.with(State::Waiting)
    }

    /// Whether it brought the task to a final state.
    pub fn is_an_end(&self) -> bool {
        self.task.is_final() && !matches!(self.before, Some(Summary::Ended(_)))
    }
}

impl Open {
    pub fn of(task: &Task) -> Open {
        Open {
            seq: task.seq,
            before: Some(task.summary()),
            definition: task.definition.clone(),
            was_waiting_holder: task.is_waiting_holder(),
            has_new_payload: false,
            removed: None,
        }
    }
}
impl LogChunk {
    pub fn end(&self) -> u64 {
        self.offset + self.text.len() as u64
    }
}
