//! The records of a task's status.

use super::{self as r, Recorded, optional};
use crate::model::{
    Attempt, Counts, Deadline, Failure, FailureReason, File, Progress, Seq, Time, WorkerId,
    lifecycle::{Children, Damage, Pause, Phase, Round, Run, Status},
};

impl Recorded for Status {
    type Record = r::Status;

    fn record(&self) -> r::Status {
        use r::generated::status::Phase as Stored;
        let phase = match &self.phase {
            Phase::Waiting => None,
            Phase::Queued(since) => Some(Stored::Queued(since.0)),
            Phase::Running(run) => Some(Stored::Running(r::Run {
                worker: run.worker.0,
                token: run.token,
                deadline: run.deadline.map(|time| time.0),
                stop: run.stop.map_or(0, |reason| reason as i32),
            })),
            Phase::Succeeded(time) => Some(Stored::Succeeded(time.0)),
            Phase::Failed(time, failure) => {
                Some(Stored::Failed(r::Failed { time: time.0, failure: Some(failure.record()) }))
            }
        };
        r::Status {
            revision: self.revision,
            phase,
            started: self.started.map(|time| time.0),
            attempts: self.attempts.iter().map(Recorded::record).collect(),
            payload_bytes: self.payload_bytes,
            result_bytes: self.result_bytes,
            progress: (self.progress.clone())
                .map(|Progress { done, total, message }| r::Progress { done, total, message }),
            due: self.due.map(|(due, _)| due.record()),
            is_backoff: matches!(self.due, Some((_, Pause::Backoff))),
            expiry: self.expiry.as_ref().map(Recorded::record),
            held: self.held,
            has_log: self.has_log,
            keeps_place: self.keeps_place,
            awaited: self.awaited.iter().map(|seq| seq.0).collect(),
            dependency_failed: self.dependency_failed,
            has_dependents: self.has_dependents,
            reviving: self.reviving,
            children: self.children.as_ref().map(Recorded::record),
            cancelled: self.cancelled.map(|time| time.0),
            failures: self.failures,
            snoozes: self.snoozes,
            checkpoint: self.checkpoint.as_ref().map(Recorded::record),
            uploader: self.uploader,
            files: self.files.iter().map(Recorded::record).collect(),
            has_aliases: self.has_aliases,
            damage: (self.damage.as_deref().cloned())
                .map(|Damage { problem, record }| r::Damage { problem, record }),
        }
    }

    fn from_record(it: r::Status) -> Option<Self> {
        use r::generated::status::Phase as Stored;
        let phase = match it.phase {
            None => Phase::Waiting,
            Some(Stored::Queued(since)) => Phase::Queued(Time(since)),
            Some(Stored::Running(_)) if it.attempts.is_empty() => return None,
            Some(Stored::Running(run)) => Phase::Running(Run {
                worker: WorkerId(run.worker),
                token: run.token,
                deadline: run.deadline.map(Time),
                stop: FailureReason::numbered(run.stop),
            }),
            Some(Stored::Succeeded(time)) => Phase::Succeeded(Time(time)),
            Some(Stored::Failed(failed)) => {
                Phase::Failed(Time(failed.time), Recorded::from_record(failed.failure?)?)
            }
        };
        let pause = if it.is_backoff { Pause::Backoff } else { Pause::Delay };
        Some(Status {
            phase,
            revision: Some(it.revision).filter(|revision| *revision > 0)?,
            held: it.held,
            due: optional(it.due)?.map(|due| (due, pause)),
            expiry: optional(it.expiry)?,
            keeps_place: it.keeps_place,
            awaited: it.awaited.into_iter().map(Seq).collect(),
            dependency_failed: it.dependency_failed,
            has_dependents: it.has_dependents,
            reviving: it.reviving,
            children: optional(it.children)?,
            started: it.started.map(Time),
            cancelled: it.cancelled.map(Time),
            failures: it.failures,
            snoozes: it.snoozes,
            attempts: it.attempts.into_iter().map(Attempt::from_record).collect::<Option<_>>()?,
            progress: it.progress.map(|r::Progress { done, total, message }| Progress {
                done,
                total,
                message,
            }),
            checkpoint: optional(it.checkpoint)?,
            uploader: it.uploader,
            files: it.files.into_iter().map(File::from_record).collect::<Option<_>>()?,
            has_log: it.has_log,
            has_aliases: it.has_aliases,
            payload_bytes: it.payload_bytes,
            result_bytes: it.result_bytes,
            damage: it
                .damage
                .map(|r::Damage { problem, record }| Box::new(Damage { problem, record })),
        })
    }
}

impl Recorded for Deadline {
    type Record = r::Deadline;

    fn record(&self) -> r::Deadline {
        let (Deadline::Wall(time) | Deadline::Steady(time)) = self;
        r::Deadline { time: time.0, is_wall: matches!(self, Deadline::Wall(_)) }
    }

    fn from_record(r::Deadline { time, is_wall }: r::Deadline) -> Option<Self> {
        Some(if is_wall { Deadline::Wall(Time(time)) } else { Deadline::Steady(Time(time)) })
    }
}

impl Recorded for Failure {
    type Record = r::Failure;

    fn record(&self) -> r::Failure {
        let Failure { reason, message, permanent } = self.clone();
        r::Failure { reason: reason as i32, message, permanent }
    }

    fn from_record(r::Failure { reason, message, permanent }: r::Failure) -> Option<Self> {
        Some(Failure { reason: FailureReason::numbered(reason)?, message, permanent })
    }
}

impl Recorded for Attempt {
    type Record = r::Attempt;

    fn record(&self) -> r::Attempt {
        r::Attempt {
            number: self.number,
            worker: self.worker.to_string(),
            start: self.start.0,
            length: self.end.map(|end| end.0 - self.start.0),
            failure: self.failure.as_ref().map(Recorded::record),
            log_bytes: self.log_bytes,
        }
    }

    fn from_record(it: r::Attempt) -> Option<Self> {
        Some(Attempt {
            number: it.number,
            worker: it.worker.into(),
            start: Time(it.start),
            end: it.length.map(|length| Time(it.start.saturating_add(length))),
            failure: optional(it.failure)?,
            log_bytes: it.log_bytes,
        })
    }
}

impl Recorded for Children {
    type Record = r::Children;

    fn record(&self) -> r::Children {
        let round =
            |it: Round| r::Round { first: it.first.0, created: it.created.0, size: it.size };
        r::Children {
            counts: Some(self.counts.record()),
            unsuccessful: self.unsuccessful,
            reopening: self.reopening,
            moved: self.moved.0,
            spawns: self.spawns,
            round: self.round.map(round),
        }
    }

    fn from_record(it: r::Children) -> Option<Self> {
        let round =
            |it: r::Round| Round { first: Seq(it.first), created: Time(it.created), size: it.size };
        Some(Children {
            counts: Counts::from_record(it.counts?)?,
            unsuccessful: it.unsuccessful,
            reopening: it.reopening,
            moved: Time(it.moved),
            spawns: it.spawns,
            round: it.round.map(round),
        })
    }
}

impl Recorded for Counts {
    type Record = r::Counts;

    fn record(&self) -> r::Counts {
        r::Counts { by_state: self.0.into() }
    }

    fn from_record(it: r::Counts) -> Option<Self> {
        it.by_state.first_chunk().copied().map(Counts)
    }
}

impl Recorded for File {
    type Record = r::File;

    fn record(&self) -> r::File {
        let File { name, content_type, size, sha256, object } = self.clone();
        r::File { name, content_type, size, sha256, object }
    }

    fn from_record(r::File { name, content_type, size, sha256, object }: r::File) -> Option<Self> {
        Some(File { name, content_type, size, sha256, object })
    }
}
