//! A task and every change that it can undergo. Its status is private to this module.
//!
//! - `waiting`: the gates before a run, and the commands that open, close and reopen a task.
//! - `running`: attempts, from the claim to the outcome.

mod running;
#[cfg(test)]
mod tests;
mod waiting;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Attempt, AttemptId, Counts, Definition, Failure, FailureReason, File, Name, Payload, Progress,
    Seq, Spec, State, Ticket, Time, WaitReason, WorkerId,
};
use crate::limits;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub seq: Seq,
    pub definition: Arc<Definition>,
    status: Status,
    /// Present only when just set or asked for, since it may be large.
    #[serde(skip)]
    result: Option<Payload>,
    #[serde(skip)]
    edit: Edit,
}

/// The part of a task that changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    phase: Phase,
    revision: u64,
    held: bool,
    due: Option<(Time, Pause)>,
    /// Dependencies not yet seen to be final.
    awaited: Vec<Seq>,
    dependency_failed: bool,
    has_dependents: bool,
    /// A Retry is still making its way through its dependents.
    reviving: bool,
    children: Option<Box<Children>>,
    started: Option<Time>,
    cancelled: Option<Time>,
    /// Counted against the retry policy, since the last explicit Retry.
    failures: u32,
    snoozes: u32,
    attempts: Vec<Attempt>,
    progress: Option<Progress>,
    checkpoint: Option<Box<Payload>>,
    /// The attempt that has objects in the file store.
    uploader: Option<u32>,
    files: Vec<File>,
    has_log: bool,
    payload_bytes: u32,
    result_bytes: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum Phase {
    #[default]
    Waiting,
    Queued(Time),
    Running(WorkerId, Option<Stop>),
    Succeeded(Time),
    Failed(Time, Box<Failure>),
}

/// The worker has been asked to stop, and the attempt ends regardless at the deadline.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Stop {
    reason: FailureReason,
    deadline: Time,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Pause {
    Delay,
    Backoff,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Children {
    counts: Counts,
    /// Failed or cancelled, and not removed.
    unsuccessful: u64,
    /// A Retry is still making its way through them.
    reopening: bool,
    /// When the counts last changed.
    moved: Time,
}

/// What has happened to a task since it was last committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum Edit {
    #[default]
    None,
    /// Must be stored, but changes nothing that a caller sees.
    Hidden,
    Shown,
}

/// As much of a task's status as dispatch needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stand {
    Waiting,
    Queued(Ticket),
    Running { worker: WorkerId, attempt: u32, stop: Option<FailureReason> },
    Ended(State),
}

impl Stand {
    pub fn state(self) -> State {
        match self {
            Stand::Waiting => State::Waiting,
            Stand::Queued(_) => State::Queued,
            Stand::Running { .. } => State::Running,
            Stand::Ended(state) => state,
        }
    }
}

impl Task {
    /// A new task. It waits until its relatives are counted and it is [advanced](Self::advance).
    pub fn new(seq: Seq, definition: Definition, payload_bytes: usize) -> Task {
        let status = Status {
            held: definition.spec.hold,
            due: definition.spec.due(definition.created).map(|due| (due, Pause::Delay)),
            awaited: definition.dependencies.clone(),
            payload_bytes: payload_bytes as u32,
            ..Status::default()
        };
        Task { seq, definition: Arc::new(definition), status, result: None, edit: Edit::Shown }
    }

    pub fn stored(
        seq: Seq,
        definition: Definition,
        status: Status,
        result: Option<Payload>,
    ) -> Task {
        Task { seq, definition: Arc::new(definition), status, result, edit: Edit::None }
    }

    /// Whether it has changed since it was last sealed.
    pub fn is_edited(&self) -> bool {
        self.edit != Edit::None
    }

    /// Makes the changes so far one revision, if a caller could see them, and says whether it did.
    pub fn seal(&mut self) -> bool {
        let revised = std::mem::take(&mut self.edit) == Edit::Shown;
        self.status.revision += u64::from(revised);
        revised
    }

    fn edit(&mut self) -> &mut Status {
        self.edit = Edit::Shown;
        &mut self.status
    }

    fn edit_hidden(&mut self) -> &mut Status {
        if self.edit == Edit::None {
            self.edit = Edit::Hidden;
        }
        &mut self.status
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn spec(&self) -> &Spec {
        &self.definition.spec
    }

    pub fn id(&self) -> &Name {
        &self.definition.spec.id
    }

    pub fn queue(&self) -> &Name {
        &self.definition.placement.queue
    }

    pub fn stand(&self) -> Stand {
        match &self.status.phase {
            Phase::Waiting => Stand::Waiting,
            Phase::Queued(since) => Stand::Queued(Ticket::new(
                self.spec().priority,
                *since,
                self.seq,
                self.status.payload_bytes,
            )),
            Phase::Running(worker, stop) => Stand::Running {
                worker: *worker,
                attempt: self.attempt_number(),
                stop: stop.map(|stop| stop.reason),
            },
            Phase::Succeeded(_) => Stand::Ended(State::Succeeded),
            Phase::Failed(_, failure) if failure.reason == FailureReason::Cancelled => {
                Stand::Ended(State::Cancelled)
            }
            Phase::Failed(..) => Stand::Ended(State::Failed),
        }
    }

    pub fn state(&self) -> State {
        self.stand().state()
    }

    pub fn is_final(&self) -> bool {
        self.ended().is_some()
    }

    pub fn revision(&self) -> u64 {
        self.status.revision
    }

    /// Why it is waiting, if it is. A queued task's reason is the board's to give.
    pub fn wait_reason(&self) -> Option<WaitReason> {
        let status = &self.status;
        matches!(status.phase, Phase::Waiting).then(|| match status.due {
            _ if status.held => WaitReason::Held,
            Some((_, Pause::Delay)) => WaitReason::Delayed,
            Some((_, Pause::Backoff)) => WaitReason::Backoff,
            None => WaitReason::Dependencies,
        })
    }

    /// Whether it still takes children.
    pub fn is_held(&self) -> bool {
        self.wait_reason() == Some(WaitReason::Held)
    }

    /// What its handler last reported or, failing that, how many of its children have finished.
    pub fn progress(&self) -> Option<Progress> {
        self.status.progress.clone().or_else(|| {
            let counts = self.children()?;
            Some(Progress {
                done: counts.finished(),
                total: counts.total(),
                message: String::new(),
            })
        })
    }

    pub fn children(&self) -> Option<&Counts> {
        self.status.children.as_ref().map(|children| &children.counts)
    }

    pub fn has_dependents(&self) -> bool {
        self.status.has_dependents
    }

    pub fn started(&self) -> Option<Time> {
        self.status.started
    }

    pub fn ended(&self) -> Option<Time> {
        match self.status.phase {
            Phase::Succeeded(time) | Phase::Failed(time, _) => Some(time),
            _ => None,
        }
    }

    /// When a finished task last changed: a cancelled parent goes on counting its children's ends.
    pub fn at_rest_since(&self) -> Option<Time> {
        let moved = self.status.children.as_ref().map(|children| children.moved);
        self.ended().map(|ended| ended.max(moved.unwrap_or_default()))
    }

    pub fn cancelled(&self) -> Option<Time> {
        self.status.cancelled
    }

    pub fn due(&self) -> Option<Time> {
        self.status.due.filter(|_| !self.is_final()).map(|(due, _)| due)
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.status.phase {
            Phase::Failed(_, failure) => Some(failure),
            _ => None,
        }
    }

    /// What the `result` column should become, if it is to change or was read.
    pub fn result_in_hand(&self) -> Option<&Payload> {
        self.result.as_ref()
    }

    /// Whether it has a result that must still be read from the store.
    pub fn lacks_result(&self) -> bool {
        self.result.is_none() && self.state() == State::Succeeded
    }

    /// A copy that is cheap to keep.
    pub fn without_result(&self) -> Task {
        Task { result: None, ..self.clone() }
    }

    pub fn attempts(&self) -> &[Attempt] {
        &self.status.attempts
    }

    /// The latest attempt's number; zero before the first.
    pub fn attempt_number(&self) -> u32 {
        self.status.attempts.last().map_or(0, |attempt| attempt.number)
    }

    pub fn checkpoint(&self) -> Option<&Payload> {
        self.status.checkpoint.as_deref()
    }

    /// The files of the attempt that succeeded.
    pub fn files(&self) -> &[File] {
        if self.state() == State::Succeeded { &self.status.files } else { &[] }
    }

    /// The files that its [uploader](Self::uploader) has completed, even if that still runs.
    pub fn uploaded(&self) -> &[File] {
        &self.status.files
    }

    /// The attempt whose objects in the file store must be kept.
    pub fn uploader(&self) -> Option<AttemptId> {
        self.status.uploader.map(|number| AttemptId { task: self.seq, number })
    }

    pub fn has_log(&self) -> bool {
        self.status.has_log
    }

    pub fn payload_bytes(&self) -> usize {
        self.status.payload_bytes as usize
    }

    pub fn result_bytes(&self) -> usize {
        self.status.result_bytes as usize
    }

    /// Roughly what its payload, result and logs take in the store.
    pub fn stored_bytes(&self) -> usize {
        let kept = |attempt: &Attempt| (attempt.log_bytes as usize).min(2 * limits::LOG_END_BYTES);
        self.payload_bytes() + self.result_bytes() + self.attempts().iter().map(kept).sum::<usize>()
    }

    /// Roughly the memory that it takes, less its payload and result.
    pub fn weight(&self) -> usize {
        let failures = self.attempts().iter().filter_map(|attempt| attempt.failure.as_ref());
        self.spec().weight()
            + self.checkpoint().map_or(0, |checkpoint| checkpoint.bytes.len())
            + self.status.files.len() * 512
            + failures.map(|failure| failure.message.len()).sum::<usize>()
    }
}
