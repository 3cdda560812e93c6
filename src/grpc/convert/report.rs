//! The worker's protocol. A report is mended rather than refused: an error would end the stream, and
//! with it the news of every other attempt.

use std::time::Duration;

use super::{
    Result,
    spec::payload,
    value::{name, size, span, text},
};
use crate::{
    engine::{Assignment, Hello, Message, Order, Report},
    grpc::access::Caller,
    limits,
    model::{Failure, FailureReason, Outcome, Progress, Refusal},
    proto::{self, report},
};

/// Of the kinds or queues that one worker serves.
const NAMES: usize = 1_000;

pub fn hello(hello: proto::Hello, caller: &Caller) -> Result<Hello> {
    text("hello.worker_id", &hello.worker_id)?;
    text("hello.name", &hello.name)?;
    for (field, names) in [("hello.kinds", &hello.kinds), ("hello.queues", &hello.queues)] {
        size(field, names.len(), NAMES, "entries")?;
        names.iter().try_for_each(|value| name(field, value))?;
    }
    hello.resume.iter().try_for_each(|attempt| text("hello.resume", attempt))?;
    hello.queues.iter().try_for_each(|queue| caller.may_use(queue))?;
    let required = [
        ("worker_id", hello.worker_id.is_empty()),
        ("kinds", hello.kinds.is_empty()),
        ("slots", hello.slots == 0),
    ];
    if let Some((field, _)) = required.into_iter().find(|(_, is_missing)| *is_missing) {
        return Err(Refusal::invalid(field, "is required").within("hello"));
    }
    Ok(Hello {
        worker_id: hello.worker_id,
        name: hello.name.into(),
        token: caller.name.clone(),
        embedded: caller.is_embedded,
        kinds: hello.kinds.into_iter().collect(),
        queues: match hello.queues.is_empty() {
            true => caller.scope.queues.as_deref().cloned(),
            false => Some(hello.queues.into_iter().collect()),
        },
        slots: hello.slots,
        resume: hello.resume,
    })
}

pub fn message(request: proto::WorkRequest) -> Message {
    Message { reports: request.reports.into_iter().map(report).collect(), drain: request.drain }
}

fn report(report: proto::Report) -> Report {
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
        outcome: report.outcome.map(outcome),
    }
}

fn outcome(outcome: report::Outcome) -> Outcome {
    match outcome {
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
                // The rest are for the service to say.
                _ => FailureReason::Error,
            },
            permanent: failure.permanent,
            message: limits::cut(failure.message, limits::ERROR_BYTES),
        }),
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
    }
}

pub fn orders(orders: Vec<Order>, lease: Duration) -> proto::WorkResponse {
    let mut response = proto::WorkResponse { lease: Some(span(lease)), ..Default::default() };
    for order in orders {
        match order {
            Order::Assign(given) => response.assignments.push(assignment(given)),
            Order::Stop(attempt_id, reason) => {
                response.stops.push(proto::Stop { attempt_id, reason: reason as i32 })
            }
            Order::Settled(attempt_id) => response.settled.push(attempt_id),
        }
    }
    response
}

fn assignment(
    Assignment { attempt, definition, payload, checkpoint, has_children, .. }: Assignment,
) -> proto::Assignment {
    let (spec, placement) = (&definition.spec, &definition.placement);
    proto::Assignment {
        attempt_id: attempt.to_string(),
        task_id: spec.id.to_string(),
        attempt: attempt.number,
        kind: spec.kind.to_string(),
        queue: placement.queue.to_string(),
        key: spec.key.to_string(),
        labels: spec.labels.clone(),
        payload: (!payload.is_unset()).then(|| payload.into()),
        checkpoint: checkpoint.map(Into::into),
        timeout: placement.timeout.or(spec.timeout).map(span),
        depends_on: spec.depends_on.clone(),
        traceparent: definition.traceparent.to_string(),
        has_children,
        max_backoff: Some(span(placement.retry.longest_backoff())),
    }
}
