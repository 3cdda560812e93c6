//! The part of a task that is fixed when it is submitted.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Deadline, Name, Now, RetryPolicy, Scope, Seq, Time, index::digest};
use bytes::Bytes;

/// The kind that does no work and only gathers children.
pub const GROUP: &str = "group";

/// What a caller asked for, before defaults and less the payload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub id: Name,
    pub kind: Name,
    pub queue: String,
    pub priority: i32,
    pub key: Name,
    pub title: String,
    pub labels: BTreeMap<String, String>,
    pub not_before: Option<When>,
    pub timeout: Option<Duration>,
    pub retry: Option<RetryPolicy>,
    pub hold: bool,
    pub depends_on: Vec<String>,
    pub parent_id: String,
    pub always_run: bool,
    pub on_finish: String,
    pub expiry: Option<When>,
    pub unique: Option<Box<Unique>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unique {
    pub key: String,
    pub replace: bool,
    pub until_finished: bool,
}

impl Spec {
    /// The [`weight`](Self::weight) of one with no labels or dependencies.
    pub const LEAST_WEIGHT: usize = 1024;

    pub fn is_group(&self) -> bool {
        &*self.kind == GROUP
    }

    /// When a task submitted at `now` becomes due, if that is later.
    pub fn due(&self, now: Now) -> Option<Deadline> {
        Some(self.not_before?.deadline(now)).filter(|due| !now.has_passed(*due))
    }

    /// The ids of its dependencies and its parent.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        let parent = Some(self.parent_id.as_str()).filter(|id| !id.is_empty());
        self.depends_on.iter().map(String::as_str).chain(parent)
    }

    /// Roughly the memory that it and its task take.
    pub fn weight(&self) -> usize {
        let labels = self.labels.iter().map(|(name, value)| 96 + name.len() + value.len());
        let dependencies = self.depends_on.iter().map(|id| 48 + id.len());
        Spec::LEAST_WEIGHT + labels.chain(dependencies).sum::<usize>()
    }
}

/// A run time or an expiry, exactly as it was sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    At { seconds: i64, nanos: u32 },
    After(Duration),
}

impl When {
    /// For a task that is submitted at `now`.
    pub fn deadline(self, now: Now) -> Deadline {
        match self {
            When::At { seconds, nanos } => Deadline::Wall(Time::from_unix(seconds, nanos)),
            When::After(duration) => now.after(duration),
        }
    }
}

/// A task's input, result or checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload {
    pub content_type: String,
    /// Whether it came as `text`, and so is UTF-8.
    pub is_text: bool,
    pub bytes: Bytes,
}

impl Payload {
    /// Whether nothing at all was given.
    pub fn is_unset(&self) -> bool {
        !self.is_text && self.bytes.is_empty() && self.content_type.is_empty()
    }
}

/// A task that is not yet stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub spec: Spec,
    pub payload: Payload,
    pub id_origin: IdOrigin,
    /// Its caller's defaults for a kind that no worker has declared.
    pub defaults: Option<Box<super::KindSettings>>,
}

/// Where a draft's id came from, which says how far to look for a task that has it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IdOrigin {
    /// The caller's own, so any stored task may have it.
    #[default]
    Chosen,
    /// Made just now, so no other task has it or refers to it.
    Generated,
    /// New, but other drafts may refer to it, and a repeat of the same call may bring it again.
    Derived,
    /// Made for an earlier try of the same call, which may have been stored.
    Repeated,
}

impl Draft {
    /// Gives it an id if it has none. Time-ordered ids keep inserts at the end of the index.
    pub fn identified(self) -> Draft {
        self.or_id(uuid::Uuid::now_v7, IdOrigin::Generated)
    }

    pub fn or_id(mut self, id: impl FnOnce() -> uuid::Uuid, origin: IdOrigin) -> Draft {
        if self.spec.id.is_empty() {
            let mut buffer = uuid::Uuid::encode_buffer();
            self.spec.id = Name::from(&*id().hyphenated().encode_lower(&mut buffer));
            self.id_origin = origin;
        }
        self
    }

    pub fn weight(&self) -> usize {
        self.spec.weight() + self.payload.bytes.len()
    }
}

/// Tells a repeated submit from another with the same id, where the task no longer shows what was
/// sent. It is stored, so a field that is added later must count only when it is set.
pub fn fingerprint(spec: &Spec, payload: &Payload) -> u64 {
    let nanos = |duration: Option<Duration>| duration.map_or(-1, |it| it.as_nanos() as i128);
    let when = |when| match when {
        None => [0, 0, 0],
        Some(When::At { seconds, nanos }) => [1, seconds.into(), nanos.into()],
        Some(When::After(duration)) => [2, nanos(Some(duration)), 0],
    };
    let (retry, unique) = (spec.retry.unwrap_or_default(), spec.unique.clone().unwrap_or_default());
    let flags =
        [spec.hold, spec.always_run, unique.replace, unique.until_finished, payload.is_text];
    let numbers = [spec.timeout, retry.initial_backoff, retry.max_backoff].map(nanos).into_iter();
    let numbers = numbers
        .chain([spec.priority.into(), retry.max_attempts.into(), retry.max_snoozes.into()])
        .chain([spec.not_before, spec.expiry].into_iter().flat_map(when))
        .chain(flags.map(i128::from))
        .chain([spec.depends_on.len() as i128]);
    let numbers: Vec<u8> = numbers.flat_map(i128::to_be_bytes).collect();
    let texts =
        [&*spec.kind, &spec.queue, &spec.key, &spec.title, &spec.parent_id, &spec.on_finish]
            .into_iter()
            .chain([&*unique.key, &payload.content_type])
            .chain(spec.depends_on.iter().map(String::as_str))
            .chain(spec.labels.iter().flat_map(|(name, value)| [&**name, value]));
    (digest(texts.map(str::as_bytes).chain([&numbers[..], &payload.bytes])) >> 64) as u64
}

/// Where and how a task runs, once its kind's settings and any Update are taken into account.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub queue: Name,
    pub priority: i32,
    pub timeout: Option<Duration>,
    pub retry: RetryPolicy,
}

/// A spec as the service accepted it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub spec: Spec,
    pub placement: Placement,
    pub created: Time,
    /// Relatives are held by number, since an id is free again once its task is removed.
    pub parent: Option<Seq>,
    pub dependencies: Vec<Seq>,
    /// The ids and queues of the relatives that are in other queues, which some callers may not see.
    pub elsewhere: Vec<(Name, Name)>,
    /// Where and how the task that `spec.on_finish` names will run.
    pub follow_up: Option<Box<Placement>>,
    /// Another task's `on_finish` submitted it.
    pub is_on_finish: bool,
    pub traceparent: Name,
    /// The [`fingerprint`] of its submit, once its payload has been replaced.
    pub submitted_as: Option<u64>,
}

impl Definition {
    /// The ids of the relatives that do not exist for a caller.
    pub fn hidden_from(&self, scope: &Scope) -> BTreeSet<&str> {
        let hidden = self.elsewhere.iter().filter(|(_, queue)| !scope.has_queue(queue));
        hidden.map(|(id, _)| &**id).collect()
    }
}
