//! What a caller asked for.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use serde::Deserialize;

use super::decode;
use crate::model::{self, Name, Seq, Time, When};

#[derive(Deserialize)]
struct Definition {
    spec: Spec,
    placement: Placement,
    created: i64,
    parent: Option<i64>,
    dependencies: Vec<i64>,
    follow_up: Option<Placement>,
    traceparent: Name,
}

#[derive(Deserialize)]
struct Spec {
    id: Name,
    kind: Name,
    queue: String,
    priority: i32,
    key: Name,
    title: String,
    labels: BTreeMap<String, String>,
    not_before: Option<NotBefore>,
    timeout: Option<Duration>,
    retry: Option<RetryPolicy>,
    hold: bool,
    depends_on: Vec<String>,
    parent_id: String,
    always_run: bool,
    on_finish: String,
}

#[derive(Deserialize)]
enum NotBefore {
    Time { seconds: i64, nanos: u32 },
    Delay(Duration),
}

#[derive(Deserialize)]
struct RetryPolicy {
    max_attempts: u32,
    initial_backoff: Option<Duration>,
    max_backoff: Option<Duration>,
    max_snoozes: u32,
}

#[derive(Deserialize)]
struct Placement {
    queue: Name,
    timeout: Option<Duration>,
    retry: RetryPolicy,
}

#[derive(Deserialize)]
pub(super) struct Payload {
    content_type: String,
    is_text: bool,
    bytes: Bytes,
}

#[derive(Deserialize)]
pub(super) struct Draft {
    spec: Spec,
    payload: Payload,
}

/// It lacks `elsewhere`, which only its relatives' rows can tell.
pub fn definition(bytes: &[u8]) -> Option<model::Definition> {
    let it: Definition = decode(bytes)?;
    Some(model::Definition {
        placement: it.placement.with(it.spec.priority),
        spec: it.spec.into(),
        created: Time(it.created),
        parent: it.parent.map(Seq),
        dependencies: it.dependencies.into_iter().map(Seq).collect(),
        follow_up: it.follow_up.map(|placement| Box::new(placement.with(0))),
        traceparent: it.traceparent,
        ..Default::default()
    })
}

/// A payload or a result. One that was unset has no bytes.
pub fn payload(bytes: &[u8]) -> Option<model::Payload> {
    if bytes.is_empty() {
        Some(Default::default())
    } else {
        decode::<Payload>(bytes).map(Into::into)
    }
}

impl Placement {
    fn with(self, priority: i32) -> model::Placement {
        let Placement { queue, timeout, retry } = self;
        model::Placement { queue, priority, timeout, retry: retry.into() }
    }
}

impl From<Spec> for model::Spec {
    fn from(it: Spec) -> Self {
        model::Spec {
            id: it.id,
            kind: it.kind,
            queue: it.queue,
            priority: it.priority,
            key: it.key,
            title: it.title,
            labels: it.labels,
            not_before: it.not_before.map(|it| match it {
                NotBefore::Time { seconds, nanos } => When::At { seconds, nanos },
                NotBefore::Delay(delay) => When::After(delay),
            }),
            timeout: it.timeout,
            retry: it.retry.map(Into::into),
            hold: it.hold,
            depends_on: it.depends_on,
            parent_id: it.parent_id,
            always_run: it.always_run,
            on_finish: it.on_finish,
            ..Default::default()
        }
    }
}

impl From<RetryPolicy> for model::RetryPolicy {
    fn from(it: RetryPolicy) -> Self {
        let RetryPolicy { max_attempts, initial_backoff, max_backoff, max_snoozes } = it;
        model::RetryPolicy { max_attempts, initial_backoff, max_backoff, max_snoozes }
    }
}

impl From<Payload> for model::Payload {
    fn from(Payload { content_type, is_text, bytes }: Payload) -> Self {
        model::Payload { content_type, is_text, bytes }
    }
}

impl From<Draft> for model::Draft {
    fn from(Draft { spec, payload }: Draft) -> Self {
        model::Draft { spec: spec.into(), payload: payload.into(), ..Default::default() }
    }
}
