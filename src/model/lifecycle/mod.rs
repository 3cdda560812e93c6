//! A task and every change that it can undergo. Its status is private to this module.
//!
//! - `waiting`: what keeps a task from being queued, and releasing, cancelling and reopening it.
//! - `running`: attempts, from the start to the outcome.
//! - `relatives`: what a task notes of its dependencies and children.

mod relatives;
mod running;
mod status;
#[cfg(test)]
mod tests;
mod waiting;

use std::sync::Arc;

pub use running::Circumstances;
pub use status::{Children, Damage, Pause, Phase, Round, Run, Status};

use super::{
    Attempt, AttemptId, AttemptKey, Counts, Deadline, Definition, Entry, Failure, FailureReason,
    File, Name, Now, Payload, Progress, Seq, Spec, State, Time, UniqueKey, WaitReason, WorkerId,
};
use crate::limits;

#[derive(Clone, Debug)]
pub struct Task {
    pub seq: Seq,
    pub definition: Arc<Definition>,
    status: Status,
    /// Present only when just set or asked for, since it may be large.
    result: Option<Payload>,
    edit: Edit,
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

/// As much of a task's state as the scheduler needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summary {
    Waiting { keeps_place: bool },
    Queued(Entry),
    Running { worker: WorkerId, attempt: AttemptId, stop: Option<FailureReason> },
    Ended(State),
}

impl Summary {
    pub fn state(self) -> State {
        match self {
            Summary::Waiting { .. } => State::Waiting,
            Summary::Queued(_) => State::Queued,
            Summary::Running { .. } => State::Running,
            Summary::Ended(state) => state,
        }
    }
}

impl Task {
    /// A new task. It waits until its relatives are counted and it is [advanced](Self::advance).
    pub fn new(
        seq: Seq,
        definition: Definition,
        payload_bytes: usize,
        expiry: Option<Deadline>,
        now: Now,
    ) -> Task {
        let status = Status {
            held: definition.spec.hold,
            due: definition.spec.due(now).map(|due| (due, Pause::Delay)),
            expiry,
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

    /// Whether it has changes that no commit has taken yet.
    pub fn is_edited(&self) -> bool {
        self.edit != Edit::None
    }

    /// Ends the edits of one commit. If a caller could see them, it raises the revision and returns
    /// true.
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

    pub fn summary(&self) -> Summary {
        let Status { keeps_place, payload_bytes, .. } = self.status;
        match &self.status.phase {
            Phase::Waiting => Summary::Waiting { keeps_place },
            Phase::Queued(since) => {
                let priority = self.definition.placement.priority;
                Summary::Queued(Entry::new(self.seq, *since, priority, payload_bytes, keeps_place))
            }
            Phase::Running(Run { worker, token, stop, .. }) => {
                let attempt = AttemptId { key: self.attempt_key(), token: *token };
                Summary::Running { worker: *worker, attempt, stop: *stop }
            }
            Phase::Succeeded(_) => Summary::Ended(State::Succeeded),
            Phase::Failed(_, failure) if failure.reason == FailureReason::Cancelled => {
                Summary::Ended(State::Cancelled)
            }
            Phase::Failed(..) => Summary::Ended(State::Failed),
        }
    }

    pub fn state(&self) -> State {
        self.summary().state()
    }

    pub fn is_final(&self) -> bool {
        self.ended().is_some()
    }

    pub fn revision(&self) -> u64 {
        self.status.revision
    }

    /// Why it is waiting, if it is. A queued task's reason is the scheduler's to give.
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

    pub fn due(&self) -> Option<Deadline> {
        self.status.due.filter(|_| !self.is_final()).map(|(due, _)| due)
    }

    /// The unique key that it holds, or would if it were reopened.
    pub fn unique_key(&self) -> Option<UniqueKey> {
        let unique = self.spec().unique.as_ref()?;
        let is_kept = unique.until_finished || self.status.attempts.is_empty();
        is_kept.then(|| UniqueKey::new(self.queue(), &self.spec().kind, &unique.key))
    }

    pub fn held_unique_key(&self) -> Option<UniqueKey> {
        self.unique_key().filter(|_| !self.is_final())
    }

    /// Whether it is waiting, and holds a unique key or its place in an ordered key. A new leader must
    /// read such a task, unlike other waiting ones.
    pub fn is_waiting_holder(&self) -> bool {
        self.state() == State::Waiting && (self.status.keeps_place || self.unique_key().is_some())
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.status.phase {
            Phase::Failed(_, failure) => Some(failure),
            _ => None,
        }
    }

    /// Its result, if that was just set or was read with it.
    pub fn result_in_hand(&self) -> Option<&Payload> {
        self.result.as_ref()
    }

    /// Whether it has a result that must still be read from the store.
    pub fn lacks_result(&self) -> bool {
        self.result.is_none() && self.state() == State::Succeeded
    }

    /// Drops the result, which makes it cheap to keep.
    pub fn into_brief(self) -> Task {
        Task { result: None, ..self }
    }

    pub fn attempts(&self) -> &[Attempt] {
        &self.status.attempts
    }

    /// The latest attempt's number; zero before the first.
    pub fn attempt_number(&self) -> u32 {
        self.status.attempts.last().map_or(0, |attempt| attempt.number)
    }

    pub fn attempt_key(&self) -> AttemptKey {
        AttemptKey { task: self.seq, number: self.attempt_number() }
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
    pub fn uploader(&self) -> Option<AttemptKey> {
        self.status.uploader.map(|number| AttemptKey { task: self.seq, number })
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
