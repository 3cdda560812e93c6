//! The part of a task that changes. Anyone may read it, but only a [`Task`](super::Task) edits its own.

use bytes::Bytes;

use crate::model::{
    Attempt, Counts, Deadline, Failure, FailureReason, File, Payload, Progress, Seq, Time, WorkerId,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub phase: Phase,
    pub revision: u64,
    pub held: bool,
    pub due: Option<(Deadline, Pause)>,
    pub expiry: Option<Deadline>,
    /// It is between two attempts in an ordered queue, and so goes before the rest of its key.
    pub keeps_place: bool,
    /// Dependencies not yet seen to be final.
    pub awaited: Vec<Seq>,
    pub dependency_failed: bool,
    pub has_dependents: bool,
    /// A Retry is still making its way through its dependents.
    pub reviving: bool,
    pub children: Option<Box<Children>>,
    pub started: Option<Time>,
    pub cancelled: Option<Time>,
    /// Counted against the retry policy, since the last explicit Retry.
    pub failures: u32,
    pub snoozes: u32,
    pub attempts: Vec<Attempt>,
    pub progress: Option<Progress>,
    pub checkpoint: Option<Box<Payload>>,
    /// The attempt that has objects in the file store.
    pub uploader: Option<u32>,
    pub files: Vec<File>,
    pub has_log: bool,
    pub has_aliases: bool,
    pub payload_bytes: u32,
    pub result_bytes: u32,
    /// Set once a stored record of the task could not be read.
    pub damage: Option<Box<Damage>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Waiting,
    /// Since this time on the steady clock.
    Queued(Time),
    Running(Run),
    Succeeded(Time),
    Failed(Time, Box<Failure>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Run {
    pub worker: WorkerId,
    /// The random token of the leader that started it.
    pub token: u64,
    /// On the steady clock: when it times out or, once it has been asked to stop, ends regardless.
    pub deadline: Option<Time>,
    /// Why the worker has been asked to stop.
    pub stop: Option<FailureReason>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Delay,
    Backoff,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Children {
    pub counts: Counts,
    /// Failed or cancelled, of the latest round, and not removed.
    pub unsuccessful: u64,
    /// A Retry is still making its way through them.
    pub reopening: bool,
    /// When the counts last changed.
    pub moved: Time,
    pub spawns: u32,
    /// Unset while all its children were submitted by callers.
    pub round: Option<Round>,
}

/// The children of one spawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Round {
    /// Children with lower numbers are of earlier rounds.
    pub first: Seq,
    pub created: Time,
    pub size: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Damage {
    pub problem: String,
    /// The status that could not be read, kept for whoever wants to mend it.
    pub record: Bytes,
}
