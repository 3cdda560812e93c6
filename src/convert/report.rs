//! The worker's protocol. A bad report is cut or failed rather than refused: an error would end the
//! stream, and with it the news of every other attempt.

use std::time::Duration;

use super::{
    Result,
    spec::{batch, kind_defaults, payload},
    value::{name, size, text, timestamp},
};
use crate::{
    engine::work::Message,
    limits,
    model::{
        Assignment, Declared, Failure, FailureReason, Instruction, Outcome, Progress, Refusal,
        Scope, StreamId, Time, Worker, WorkerId,
        decide::{
            attempts::{Ending, Report},
            workers::Hello,
        },
    },
    proto::{self, HIDDEN, report, wire_duration},
};

/// The most kinds, or queues, that one worker serves.
const NAMES: usize = 1_000;

/// `given` is what the worker does not choose: its token, the most queues that it may serve, its lease.
pub fn hello(hello: proto::Hello, first: Message, given: Worker) -> Result<Hello> {
    text("hello.worker_id", &hello.worker_id)?;
    text("hello.name", &hello.name)?;
    for (field, names) in [("hello.kinds", &hello.kinds), ("hello.queues", &hello.queues)] {
        size(field, names.len(), NAMES, "entries")?;
        names.iter().try_for_each(|value| name(field, value))?;
    }
    hello.resume.iter().try_for_each(|attempt| text("hello.resume", attempt))?;
    if let Some(queue) = hello.queues.iter().find(|queue| !given.takes_from(queue)) {
        return Err(Refusal::outside_scope(queue));
    }
    let required = [
        ("worker_id", hello.worker_id.is_empty()),
        ("kinds", hello.kinds.is_empty()),
        ("slots", hello.slots == 0),
    ];
    if let Some((field, _)) = required.into_iter().find(|(_, is_missing)| *is_missing) {
        return Err(Refusal::invalid(field, "is required").within("hello"));
    }
    let named = [
        ("defaults", hello.defaults.keys().find(|kind| !hello.kinds.contains(kind))),
        ("kind_slots", hello.kind_slots.keys().find(|kind| !hello.kinds.contains(kind))),
    ];
    if let Some((field, Some(kind))) = named.into_iter().find(|(_, kind)| kind.is_some()) {
        let problem = format!("names {kind:?}, which is not among its kinds");
        return Err(Refusal::invalid(field, problem).within("hello"));
    }
    if let Some((kind, _)) = hello.kind_slots.iter().find(|(_, slots)| **slots == 0) {
        return Err(Refusal::invalid(format!("hello.kind_slots.{kind}"), "must be at least 1"));
    }
    // A server's own worker would declare its file, which would then outlive an edit.
    let defaults = hello.defaults.into_iter().filter(|_| !given.embedded);
    let defaults = defaults.map(|(kind, defaults)| {
        let settings =
            kind_defaults(defaults).map_err(|it| it.within(format!("hello.defaults.{kind}")))?;
        match settings.queue.as_ref().filter(|queue| !given.takes_from(queue)) {
            Some(queue) => Err(Refusal::outside_scope(queue)),
            None => Ok((kind.into(), Declared { settings, queues: given.queues.clone() })),
        }
    });
    let defaults = defaults.collect::<Result<_>>()?;
    let id = WorkerId::new(&given.token, &hello.worker_id);
    let worker = Worker {
        name: hello.name.into(),
        kinds: hello.kinds.into_iter().map(Into::into).collect(),
        queues: match hello.queues.is_empty() {
            true => given.queues,
            false => Some(hello.queues.into_iter().collect()),
        },
        slots: hello.slots,
        ..given
    };
    Ok(Hello {
        id,
        stream: StreamId(rand::random()),
        worker: worker.into(),
        is_draining: first.drain,
        defaults,
        kind_slots: hello.kind_slots.into_iter().map(|(kind, most)| (kind.into(), most)).collect(),
        resume: hello.resume,
        reports: first.reports,
    })
}

pub fn message(request: proto::WorkRequest, may_spawn: bool) -> Message {
    let reports = request.reports.into_iter().map(|it| report(it, may_spawn));
    Message { reports: reports.collect(), drain: request.drain }
}

fn report(report: proto::Report, may_spawn: bool) -> Report {
    let mut log = report.log;
    let checkpoint = report.checkpoint.and_then(|checkpoint| {
        let checked = payload("checkpoint", checkpoint, limits::CHECKPOINT_BYTES);
        checked.inspect_err(|refusal| log += &format!("\n[not saved: {refusal}]\n")).ok()
    });
    let count = |count: u64| count.min(i64::MAX as u64);
    Report {
        attempt: report.attempt_id.parse().ok(),
        attempt_id: limits::cut(report.attempt_id, limits::TEXT_BYTES),
        progress: report.progress.map(|progress| Progress {
            done: count(progress.done),
            total: count(progress.total),
            message: limits::cut(progress.message, limits::PROGRESS_BYTES),
        }),
        checkpoint,
        log,
        ending: report.outcome.map(|outcome| ending(outcome, may_spawn)),
    }
}

fn ending(outcome: report::Outcome, may_spawn: bool) -> Ending {
    Ending::Outcome(match outcome {
        report::Outcome::Result(result) => match payload("result", result, limits::PAYLOAD_BYTES) {
            Ok(result) => Outcome::Success(result),
            Err(refusal) => {
                let message = format!("{refusal}; put large output in result files");
                Outcome::Failure(Failure { reason: FailureReason::Error, message, permanent: true })
            }
        },
        report::Outcome::Failure(failure) => Outcome::Failure(Failure {
            reason: match failure.reason() {
                proto::FailureReason::Crashed => FailureReason::Crashed,
                proto::FailureReason::TimedOut => FailureReason::TimedOut,
                proto::FailureReason::WorkerLost => FailureReason::WorkerLost,
                proto::FailureReason::Interrupted => FailureReason::Interrupted,
                // Only the service may give the other reasons.
                _ => FailureReason::Error,
            },
            permanent: failure.permanent,
            message: limits::cut(failure.message, limits::ERROR_BYTES),
        }),
        report::Outcome::Spawn(spawn) if may_spawn => {
            return Ending::Spawn(batch("children", spawn.children));
        }
        report::Outcome::Spawn(_) => {
            let problem = "this needs a token with the role \"submit\"";
            return Ending::Spawn(Err(Refusal::NotAllowed(problem.into())));
        }
        report::Outcome::Decline(why) => Outcome::Decline(limits::cut(why, limits::ERROR_BYTES)),
        report::Outcome::Snooze(snooze) => {
            // prost overflows on the most negative duration, so it is not shown one.
            let delay = snooze
                .delay
                .filter(|delay| delay.seconds >= 0)
                .and_then(|delay| Duration::try_from(delay).ok())
                .unwrap_or_default();
            Outcome::Snooze {
                delay: delay.min(limits::DURATION),
                hold_similar: snooze.hold_similar,
            }
        }
    })
}

pub fn instructions(all: Vec<Instruction>, lease: Duration, scope: &Scope) -> proto::WorkResponse {
    let mut response =
        proto::WorkResponse { lease: Some(wire_duration(lease)), ..Default::default() };
    for instruction in all {
        match instruction {
            Instruction::Assign(given) => response.assignments.push(assignment(given, scope)),
            Instruction::Stop(attempt_id, reason) => {
                response.stops.push(proto::Stop { attempt_id, reason: reason as i32 })
            }
            Instruction::Settled(attempt_id) => response.settled.push(attempt_id),
        }
    }
    response
}

fn assignment(given: Assignment, scope: &Scope) -> proto::Assignment {
    let Assignment {
        attempt, definition, payload, checkpoint, has_children, spawns, round, ..
    } = given;
    let (spec, placement) = (&definition.spec, &definition.placement);
    let hidden = definition.hidden_from(scope);
    let shown = |id: &String| if hidden.contains(&**id) { HIDDEN.to_owned() } else { id.clone() };
    proto::Assignment {
        attempt_id: attempt.to_string(),
        task_id: spec.id.to_string(),
        attempt: attempt.key.number,
        kind: spec.kind.to_string(),
        queue: placement.queue.to_string(),
        key: spec.key.to_string(),
        labels: spec.labels.clone(),
        payload: (!payload.is_unset()).then(|| payload.into()),
        checkpoint: checkpoint.map(Into::into),
        timeout: placement.timeout.or(spec.timeout).map(wire_duration),
        depends_on: spec.depends_on.iter().map(shown).collect(),
        traceparent: definition.traceparent.to_string(),
        has_children,
        max_backoff: Some(wire_duration(placement.retry.longest_backoff())),
        spawns,
        children_after: round.map(|round| timestamp(Time(round.created.0 - 1))),
        is_on_finish: definition.is_on_finish,
    }
}
