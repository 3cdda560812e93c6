//! The records of what a caller asked for.

use std::time::Duration;

use super::{self as r, Recorded, nanos, optional, or_default, unless_default};
use crate::model::{
    Definition, Draft, Filter, Name, Payload, Placement, RetryPolicy, Seq, Spec, State, Time,
    Unique, When,
};

/// An empty name takes no allocation.
fn name(text: String) -> Name {
    if text.is_empty() { Name::default() } else { text.into() }
}

/// It leaves out the id, kind and queue, which have columns.
impl Recorded for Definition {
    type Record = r::Definition;

    fn record(&self) -> r::Definition {
        let pair =
            |(id, queue): &(Name, Name)| r::Pair { name: id.to_string(), value: queue.to_string() };
        r::Definition {
            spec: Some(nameless_spec(&self.spec)),
            placement: Some(nameless_placement(&self.placement)),
            created: self.created.0,
            parent: self.parent.map(|seq| seq.0),
            dependencies: self.dependencies.iter().map(|seq| seq.0).collect(),
            elsewhere: self.elsewhere.iter().map(pair).collect(),
            follow_up: self.follow_up.as_ref().map(Recorded::record),
            is_on_finish: self.is_on_finish,
            traceparent: self.traceparent.to_string(),
            submitted_as: self.submitted_as,
        }
    }

    fn from_record(it: r::Definition) -> Option<Self> {
        Some(Definition {
            spec: Spec::from_record(it.spec?)?,
            placement: Placement::from_record(it.placement?)?,
            created: Time(it.created),
            parent: it.parent.map(Seq),
            dependencies: it.dependencies.into_iter().map(Seq).collect(),
            elsewhere: it
                .elsewhere
                .into_iter()
                .map(|it| (it.name.into(), it.value.into()))
                .collect(),
            follow_up: optional(it.follow_up)?,
            is_on_finish: it.is_on_finish,
            traceparent: name(it.traceparent),
            submitted_as: it.submitted_as,
        })
    }
}

fn nameless_spec(spec: &Spec) -> r::Spec {
    r::Spec {
        id: String::new(),
        kind: String::new(),
        queue: spec.queue.clone(),
        priority: spec.priority,
        key: spec.key.to_string(),
        title: spec.title.clone(),
        labels: spec.labels.clone(),
        not_before: spec.not_before.as_ref().map(Recorded::record),
        timeout: spec.timeout.map(nanos),
        retry: spec.retry.as_ref().map(Recorded::record),
        hold: spec.hold,
        depends_on: spec.depends_on.clone(),
        parent_id: spec.parent_id.clone(),
        always_run: spec.always_run,
        on_finish: spec.on_finish.clone(),
        expiry: spec.expiry.as_ref().map(Recorded::record),
        unique: spec.unique.as_deref().cloned().map(|Unique { key, replace, until_finished }| {
            r::Unique { key, replace, until_finished }
        }),
    }
}

impl Recorded for Spec {
    type Record = r::Spec;

    fn record(&self) -> r::Spec {
        r::Spec { id: self.id.to_string(), kind: self.kind.to_string(), ..nameless_spec(self) }
    }

    fn from_record(it: r::Spec) -> Option<Self> {
        Some(Spec {
            id: name(it.id),
            kind: name(it.kind),
            queue: it.queue,
            priority: it.priority,
            key: name(it.key),
            title: it.title,
            labels: it.labels,
            not_before: optional(it.not_before)?,
            timeout: it.timeout.map(Duration::from_nanos),
            retry: optional(it.retry)?,
            hold: it.hold,
            depends_on: it.depends_on,
            parent_id: it.parent_id,
            always_run: it.always_run,
            on_finish: it.on_finish,
            expiry: optional(it.expiry)?,
            unique: it.unique.map(|r::Unique { key, replace, until_finished }| {
                Box::new(Unique { key, replace, until_finished })
            }),
        })
    }
}

impl Recorded for When {
    type Record = r::When;

    fn record(&self) -> r::When {
        match *self {
            When::At { seconds, nanos } => r::When { duration: None, seconds, nanos },
            When::After(duration) => {
                r::When { duration: Some(nanos(duration)), ..Default::default() }
            }
        }
    }

    fn from_record(r::When { duration, seconds, nanos }: r::When) -> Option<Self> {
        Some(
            duration
                .map_or(When::At { seconds, nanos }, |it| When::After(Duration::from_nanos(it))),
        )
    }
}

impl Recorded for RetryPolicy {
    type Record = r::RetryPolicy;

    fn record(&self) -> r::RetryPolicy {
        r::RetryPolicy {
            max_attempts: self.max_attempts,
            initial_backoff: self.initial_backoff.map(nanos),
            max_backoff: self.max_backoff.map(nanos),
            max_snoozes: self.max_snoozes,
        }
    }

    fn from_record(it: r::RetryPolicy) -> Option<Self> {
        Some(RetryPolicy {
            max_attempts: it.max_attempts,
            initial_backoff: it.initial_backoff.map(Duration::from_nanos),
            max_backoff: it.max_backoff.map(Duration::from_nanos),
            max_snoozes: it.max_snoozes,
        })
    }
}

fn nameless_placement(placement: &Placement) -> r::Placement {
    r::Placement {
        queue: String::new(),
        priority: placement.priority,
        timeout: placement.timeout.map(nanos),
        retry: unless_default(&placement.retry),
    }
}

impl Recorded for Placement {
    type Record = r::Placement;

    fn record(&self) -> r::Placement {
        r::Placement { queue: self.queue.to_string(), ..nameless_placement(self) }
    }

    fn from_record(it: r::Placement) -> Option<Self> {
        Some(Placement {
            queue: name(it.queue),
            priority: it.priority,
            timeout: it.timeout.map(Duration::from_nanos),
            retry: or_default(it.retry)?,
        })
    }
}

impl Recorded for Payload {
    type Record = r::Payload;

    fn record(&self) -> r::Payload {
        let Payload { content_type, is_text, bytes } = self.clone();
        r::Payload { content_type, is_text, data: bytes }
    }

    fn from_record(r::Payload { content_type, is_text, data }: r::Payload) -> Option<Self> {
        (!is_text || str::from_utf8(&data).is_ok()).then(|| Payload {
            content_type,
            is_text,
            bytes: data,
        })
    }
}

impl Recorded for Draft {
    type Record = r::Step;

    fn record(&self) -> r::Step {
        r::Step { spec: Some(self.spec.record()), payload: unless_default(&self.payload) }
    }

    fn from_record(it: r::Step) -> Option<Self> {
        let (spec, payload) = (Spec::from_record(it.spec?)?, or_default(it.payload)?);
        Some(Draft { spec, payload, ..Draft::default() })
    }
}

/// A link's expiry, and what it covers.
impl Recorded for (Time, Filter) {
    type Record = r::Claim;

    fn record(&self) -> r::Claim {
        let (expires, it) = self.clone();
        let filter = r::Filter {
            queue: it.queue,
            kind: it.kind,
            key: it.key,
            states: it.states.into_iter().map(|state| state as i32).collect(),
            labels: it.labels,
            parent_id: it.parent_id,
            created_after: it.created_after.map(|time| time.0),
            created_before: it.created_before.map(|time| time.0),
            only: it.only.map(|seq| seq.0),
            depends_on: it.depends_on,
        };
        r::Claim { expires: expires.0, filter: Some(filter) }
    }

    fn from_record(r::Claim { expires, filter }: r::Claim) -> Option<Self> {
        let it = filter?;
        let filter = Filter {
            queue: it.queue,
            kind: it.kind,
            key: it.key,
            states: it.states.into_iter().map(State::numbered).collect::<Option<_>>()?,
            labels: it.labels,
            parent_id: it.parent_id,
            created_after: it.created_after.map(Time),
            created_before: it.created_before.map(Time),
            only: it.only.map(Seq),
            depends_on: it.depends_on,
            ..Filter::default()
        };
        Some((Time(expires), filter))
    }
}
