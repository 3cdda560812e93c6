//! How a task had fared. 0.1.0 had one clock, on which both of today's start.

use serde::Deserialize;

use super::{decode, spec::Payload};
use crate::model::{self, Counts, Deadline, Name, Seq, Time, When, WorkerId, lifecycle};

#[derive(Deserialize)]
struct Status {
    phase: Phase,
    revision: u64,
    held: bool,
    due: Option<(i64, Pause)>,
    awaited: Vec<i64>,
    dependency_failed: bool,
    has_dependents: bool,
    reviving: bool,
    children: Option<Children>,
    started: Option<i64>,
    cancelled: Option<i64>,
    failures: u32,
    snoozes: u32,
    attempts: Vec<Attempt>,
    progress: Option<Progress>,
    checkpoint: Option<Payload>,
    uploader: Option<u32>,
    files: Vec<File>,
    has_log: bool,
    payload_bytes: u32,
    result_bytes: u32,
}

#[derive(Deserialize)]
enum Phase {
    Waiting,
    Queued(i64),
    Running(u64, Option<Stop>),
    Succeeded(i64),
    Failed(i64, Failure),
}

#[derive(Deserialize)]
struct Stop {
    reason: FailureReason,
    deadline: i64,
}

#[derive(Deserialize)]
enum Pause {
    Delay,
    Backoff,
}

#[derive(Deserialize)]
struct Children {
    counts: [u64; 6],
    unsuccessful: u64,
    reopening: bool,
    moved: i64,
}

#[derive(Deserialize)]
struct Attempt {
    number: u32,
    worker: Name,
    start: i64,
    end: Option<i64>,
    failure: Option<Failure>,
    log_bytes: u64,
}

#[derive(Deserialize)]
struct Failure {
    reason: FailureReason,
    message: String,
    permanent: bool,
}

#[derive(Clone, Copy, Deserialize)]
enum FailureReason {
    Error,
    Crashed,
    TimedOut,
    WorkerLost,
    Cancelled,
    DependencyFailed,
    Interrupted,
    Snoozed,
}

#[derive(Deserialize)]
struct Progress {
    done: u64,
    total: u64,
    message: String,
}

#[derive(Deserialize)]
struct File {
    name: String,
    content_type: String,
    size: u64,
    sha256: String,
    object: String,
}

pub fn status(bytes: &[u8], definition: &model::Definition) -> Option<lifecycle::Status> {
    let it: Status = decode(bytes)?;
    let phase = match it.phase {
        Phase::Waiting => lifecycle::Phase::Waiting,
        Phase::Queued(since) => lifecycle::Phase::Queued(Time(since)),
        Phase::Running(worker, stop) => {
            let start = Time(it.attempts.last()?.start);
            let timeout = definition.placement.timeout.map(|timeout| start + timeout);
            lifecycle::Phase::Running(lifecycle::Run {
                worker: WorkerId(worker),
                // So that the id which its worker holds still names it.
                token: 0,
                deadline: stop.as_ref().map(|stop| Time(stop.deadline)).or(timeout),
                stop: stop.map(|stop| stop.reason.into()),
            })
        }
        Phase::Succeeded(time) => lifecycle::Phase::Succeeded(Time(time)),
        Phase::Failed(time, why) => lifecycle::Phase::Failed(Time(time), Box::new(why.into())),
    };
    let due = it.due.map(|(time, pause)| match (pause, Time(time), definition.spec.not_before) {
        (Pause::Backoff, time, _) => (Deadline::Steady(time), lifecycle::Pause::Backoff),
        (_, time, Some(When::At { seconds, nanos })) if time == Time::from_unix(seconds, nanos) => {
            (Deadline::Wall(time), lifecycle::Pause::Delay)
        }
        (_, time, _) => (Deadline::Steady(time), lifecycle::Pause::Delay),
    });
    Some(lifecycle::Status {
        phase,
        revision: it.revision,
        held: it.held,
        due,
        awaited: it.awaited.into_iter().map(Seq).collect(),
        dependency_failed: it.dependency_failed,
        has_dependents: it.has_dependents,
        reviving: it.reviving,
        children: it.children.map(|children| Box::new(children.into())),
        started: it.started.map(Time),
        cancelled: it.cancelled.map(Time),
        failures: it.failures,
        snoozes: it.snoozes,
        attempts: it.attempts.into_iter().map(Into::into).collect(),
        progress: it.progress.map(Into::into),
        checkpoint: it.checkpoint.map(|checkpoint| Box::new(checkpoint.into())),
        uploader: it.uploader,
        files: it.files.into_iter().map(Into::into).collect(),
        has_log: it.has_log,
        payload_bytes: it.payload_bytes,
        result_bytes: it.result_bytes,
        ..Default::default()
    })
}

impl From<Children> for lifecycle::Children {
    fn from(Children { counts, unsuccessful, reopening, moved }: Children) -> Self {
        let (counts, moved) = (Counts(counts), Time(moved));
        lifecycle::Children { counts, unsuccessful, reopening, moved, ..Default::default() }
    }
}

impl From<Attempt> for model::Attempt {
    fn from(Attempt { number, worker, start, end, failure, log_bytes }: Attempt) -> Self {
        let (start, end, failure) = (Time(start), end.map(Time), failure.map(Into::into));
        model::Attempt { number, worker, start, end, failure, log_bytes }
    }
}

impl From<Failure> for model::Failure {
    fn from(Failure { reason, message, permanent }: Failure) -> Self {
        model::Failure { reason: reason.into(), message, permanent }
    }
}

/// Both are in the API's order.
impl From<FailureReason> for model::FailureReason {
    fn from(reason: FailureReason) -> Self {
        model::FailureReason::ALL[reason as usize].0
    }
}

impl From<Progress> for model::Progress {
    fn from(Progress { done, total, message }: Progress) -> Self {
        model::Progress { done, total, message }
    }
}

impl From<File> for model::File {
    fn from(File { name, content_type, size, sha256, object }: File) -> Self {
        model::File { name, content_type, size, sha256, object }
    }
}
