//! Specs, payloads and filters.

use std::collections::BTreeMap;

use prost_types::{Timestamp, value::Kind};

use super::{
    Result,
    value::{duration, identifier, name, size, text, time},
};
use crate::{
    limits,
    model::{
        Draft, FailureReason, Filter, KindSettings, Payload, Refusal, RetryPolicy, Spec, State,
        Unique, When,
    },
    proto::{self, ROUNDED, payload::Body, task_spec, wire_duration},
};

/// Longer than any id, a schedule's included.
const REFERENCE_BYTES: usize = 400;

/// A task to submit. Its id may still be empty.
pub fn draft(spec: proto::TaskSpec) -> Result<Draft> {
    name("kind", &spec.kind)?;
    for (field, value, most) in [
        ("id", &spec.id, limits::ID_CHARS),
        ("queue", &spec.queue, limits::NAME_CHARS),
        ("on_finish", &spec.on_finish, limits::NAME_CHARS),
    ] {
        if !value.is_empty() {
            identifier(field, value, most)?;
        }
    }
    text("key", &spec.key)?;
    text("title", &spec.title)?;
    labels(&spec.labels)?;
    size("depends_on", spec.depends_on.len(), limits::DEPENDENCIES, "entries")?;
    size("parent_id", spec.parent_id.len(), REFERENCE_BYTES, "bytes")?;
    for id in &spec.depends_on {
        size("depends_on", id.len(), REFERENCE_BYTES, "bytes in one id")?;
        if id.is_empty() {
            return Err(Refusal::invalid("depends_on", "has an empty id"));
        }
    }
    let not_before = match spec.not_before {
        Some(task_spec::NotBefore::RunTime(at)) => moment("run_time", at)?,
        Some(task_spec::NotBefore::Delay(delay)) => {
            duration("delay", Some(delay))?.map(When::After)
        }
        None => None,
    };
    let expiry = match spec.expiry {
        Some(task_spec::Expiry::ExpireTime(at)) => moment("expire_time", at)?,
        Some(task_spec::Expiry::Ttl(ttl)) => duration("ttl", Some(ttl))?.map(When::After),
        None => None,
    };
    let has_relatives = !spec.depends_on.is_empty() || !spec.parent_id.is_empty();
    let unique = spec.unique.map(|it| unique(it, has_relatives)).transpose()?;
    let defaults = spec.defaults.map(kind_defaults).transpose();
    Ok(Draft {
        defaults: defaults.map_err(|it| it.within("defaults"))?.map(Box::new),
        payload: payload("payload", spec.payload.unwrap_or_default(), limits::PAYLOAD_BYTES)?,
        spec: Spec {
            id: spec.id.into(),
            kind: spec.kind.into(),
            queue: spec.queue,
            priority: spec.priority,
            key: if spec.key.is_empty() { Default::default() } else { spec.key.into() },
            title: spec.title,
            labels: spec.labels,
            not_before,
            timeout: duration("timeout", spec.timeout)?,
            retry: spec.retry.map(retry_policy).transpose()?,
            hold: spec.hold,
            depends_on: spec.depends_on,
            parent_id: spec.parent_id,
            always_run: spec.always_run,
            on_finish: spec.on_finish,
            expiry,
            unique,
        },
        ..Draft::default()
    })
}

pub(super) fn kind_defaults(defaults: proto::KindDefaults) -> Result<KindSettings> {
    let queue = Some(defaults.queue).filter(|queue| !queue.is_empty());
    queue.iter().try_for_each(|queue| name("queue", queue))?;
    Ok(KindSettings {
        queue: queue.map(Into::into),
        timeout: duration("timeout", defaults.timeout)?,
        ttl: duration("ttl", defaults.ttl)?,
        retry: retry_policy(defaults.retry.unwrap_or_default())?,
    })
}

fn moment(field: &str, at: Timestamp) -> Result<Option<When>> {
    Ok(time(field, Some(at))?.map(|_| When::At { seconds: at.seconds, nanos: at.nanos as u32 }))
}

fn unique(unique: proto::Unique, has_relatives: bool) -> Result<Box<Unique>> {
    let proto::Unique { key, replace, until_finished } = unique;
    text("unique.key", &key)?;
    if key.is_empty() {
        Err(Refusal::invalid("unique.key", "is required"))
    } else if replace && until_finished {
        Err(Refusal::invalid("unique.replace", "cannot be set with until_finished"))
    } else if has_relatives {
        Err(Refusal::invalid("unique", "cannot be set with parent_id or depends_on"))
    } else {
        Ok(Box::new(Unique { key, replace, until_finished }))
    }
}

/// The tasks of one field, no two with the same id.
pub fn batch(field: &str, specs: Vec<proto::TaskSpec>) -> Result<Vec<Draft>> {
    size(field, specs.len(), limits::BATCH_TASKS, "tasks")?;
    let mut ids = foldhash::HashSet::default();
    let convert = |(index, spec)| {
        let unique =
            |draft: Draft| match draft.spec.id.is_empty() || ids.insert(draft.spec.id.clone()) {
                true => Ok(draft),
                false => Err(Refusal::invalid("id", format!("{:?} is given twice", draft.spec.id))),
            };
        draft(spec)
            .and_then(unique)
            .map_err(|refusal| refusal.within(format_args!("{field}[{index}]")))
    };
    specs.into_iter().enumerate().map(convert).collect()
}

fn labels(labels: &BTreeMap<String, String>) -> Result<()> {
    size("labels", labels.len(), limits::LABELS, "entries")?;
    labels.iter().flat_map(|(name, value)| [name, value]).try_for_each(|part| text("labels", part))
}

pub fn retry_policy(policy: proto::RetryPolicy) -> Result<RetryPolicy> {
    Ok(RetryPolicy {
        max_attempts: policy.max_attempts,
        initial_backoff: duration("retry.initial_backoff", policy.initial_backoff)?,
        max_backoff: duration("retry.max_backoff", policy.max_backoff)?,
        max_snoozes: policy.max_snoozes,
    })
}

pub fn payload(field: &str, payload: proto::Payload, most: usize) -> Result<Payload> {
    let mut content_type = payload.content_type;
    text("content_type", &content_type).map_err(|refusal| refusal.within(field))?;
    let (is_text, bytes) = match payload.body {
        None => (false, bytes::Bytes::new()),
        // Copied, or it would keep the whole request that it came in alive.
        Some(Body::Data(data)) => (false, bytes::Bytes::copy_from_slice(&data)),
        Some(Body::Text(text)) => (true, text.into()),
        Some(Body::Json(value)) => {
            content_type = proto::JSON.to_owned();
            (true, json(value).map_err(|refusal| refusal.within(field))?.to_string().into())
        }
    };
    size(field, bytes.len(), most, "bytes")?;
    Ok(Payload { content_type, is_text, bytes })
}

fn json(value: prost_types::Value) -> Result<serde_json::Value> {
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => serde_json::Value::Null,
        Some(Kind::BoolValue(value)) => value.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::NumberValue(number)) if number.is_nan() || number.abs() >= ROUNDED => {
            let problem = "has a number of 2^53 or more, which may have been rounded; send the JSON in `text`";
            return Err(Refusal::invalid("json", problem));
        }
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(json).collect::<Result<_>>()?,
        Some(Kind::StructValue(object)) => object
            .fields
            .into_iter()
            .map(|(name, value)| Ok((name, json(value)?)))
            .collect::<Result<_>>()?,
    })
}

pub fn filter(filter: Option<proto::Filter>) -> Result<Filter> {
    let filter = filter.unwrap_or_default();
    size("filter.labels", filter.labels.len(), limits::LABELS, "entries")?;
    let state = |number: &i32| {
        let state = State::numbered(*number);
        state.ok_or_else(|| Refusal::invalid("filter.states", format!("{number} is not a state")))
    };
    let reason = |number: i32| {
        let problem =
            || Refusal::invalid("filter.failure_reason", format!("{number} is not a reason"));
        FailureReason::numbered(number).ok_or_else(problem)
    };
    let mut filter = Filter {
        failure_reason: filter.failure_reason.map(reason).transpose()?,
        failure_contains: filter.failure_contains,
        failure_group: filter.failure_group,
        ended_after: time("filter.ended_after", filter.ended_after)?,
        ended_before: time("filter.ended_before", filter.ended_before)?,
        depends_on: filter.depends_on,
        states: filter.states.iter().map(state).collect::<Result<_>>()?,
        created_after: time("filter.created_after", filter.created_after)?,
        created_before: time("filter.created_before", filter.created_before)?,
        queue: filter.queue,
        kind: filter.kind,
        key: filter.key,
        labels: filter.labels,
        parent_id: filter.parent_id,
        only: None,
    };
    // So that a Delete of failures spares the children that succeeded, as it does given states.
    if filter.names_a_failure() && filter.states.is_empty() {
        filter.states = [State::Failed, State::Cancelled].into();
    }
    Ok(filter)
}

impl From<Payload> for proto::Payload {
    fn from(Payload { content_type, is_text, bytes }: Payload) -> proto::Payload {
        let body = match is_text {
            true => Some(Body::Text(String::from_utf8(bytes.into()).expect("it came as a string"))),
            false => (!bytes.is_empty() || !content_type.is_empty()).then_some(Body::Data(bytes)),
        };
        proto::Payload { body, content_type }
    }
}

/// A spec as it was sent.
pub(super) fn spec_reply(spec: &Spec, payload: Option<Payload>) -> proto::TaskSpec {
    let at = |seconds, nanos: u32| Timestamp { seconds, nanos: nanos as i32 };
    proto::TaskSpec {
        kind: spec.kind.to_string(),
        payload: payload.filter(|payload| !payload.is_unset()).map(Into::into),
        id: spec.id.to_string(),
        queue: spec.queue.clone(),
        priority: spec.priority,
        key: spec.key.to_string(),
        labels: spec.labels.clone(),
        not_before: spec.not_before.map(|when| match when {
            When::At { seconds, nanos } => task_spec::NotBefore::RunTime(at(seconds, nanos)),
            When::After(delay) => task_spec::NotBefore::Delay(wire_duration(delay)),
        }),
        timeout: spec.timeout.map(wire_duration),
        retry: spec.retry.map(|retry| proto::RetryPolicy {
            max_attempts: retry.max_attempts,
            initial_backoff: retry.initial_backoff.map(wire_duration),
            max_backoff: retry.max_backoff.map(wire_duration),
            max_snoozes: retry.max_snoozes,
        }),
        hold: spec.hold,
        depends_on: spec.depends_on.clone(),
        parent_id: spec.parent_id.clone(),
        always_run: spec.always_run,
        on_finish: spec.on_finish.clone(),
        title: spec.title.clone(),
        expiry: spec.expiry.map(|when| match when {
            When::At { seconds, nanos } => task_spec::Expiry::ExpireTime(at(seconds, nanos)),
            When::After(ttl) => task_spec::Expiry::Ttl(wire_duration(ttl)),
        }),
        unique: spec.unique.as_deref().cloned().map(|Unique { key, replace, until_finished }| {
            proto::Unique { key, replace, until_finished }
        }),
        defaults: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz;
    use prost::Message;

    #[test]
    fn fuzzed_specs_are_refused_or_shown_as_they_were_taken() {
        let json = br#"{"kind": "a", "id": "b", "key": "c", "labels": {"d": "e"}, "delay": "1.5s",
            "expire_time": "2030-01-01T00:00:00Z", "unique": {"key": "f", "replace": true},
            "retry": {"max_attempts": 2, "max_backoff": "9s"}, "payload": {"json": {"g": [1.5]}}}"#;
        let example = proto::json::from_slice::<proto::TaskSpec>(json).unwrap();
        fuzz(&[&example.encode_to_vec()], |bytes| {
            let Ok(Ok(taken)) = proto::TaskSpec::decode(bytes).map(draft) else { return };
            let again = draft(spec_reply(&taken.spec, Some(taken.payload.clone()))).unwrap();
            assert_eq!((again.spec, again.payload), (taken.spec, taken.payload));
        });
    }
}
