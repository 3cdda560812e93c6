//! The part of a task that is fixed when it is submitted.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Name, RetryPolicy, Seq, Time};

/// The kind that does no work and only gathers children.
pub const GROUP: &str = "group";

/// What a caller asked for, before defaults and less the payload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub id: Name,
    pub kind: Name,
    pub queue: String,
    pub priority: i32,
    pub key: Name,
    pub title: String,
    pub labels: BTreeMap<String, String>,
    pub not_before: Option<NotBefore>,
    pub timeout: Option<Duration>,
    pub retry: Option<RetryPolicy>,
    pub hold: bool,
    pub depends_on: Vec<String>,
    pub parent_id: String,
    pub always_run: bool,
    pub on_finish: String,
}

impl Spec {
    /// The [`weight`](Self::weight) of one with no labels or dependencies.
    pub const LEAST_WEIGHT: usize = 1024;

    pub fn is_group(&self) -> bool {
        &*self.kind == GROUP
    }

    /// When a task submitted at `now` becomes due, if that is later.
    pub fn due(&self, now: Time) -> Option<Time> {
        let due = match self.not_before? {
            NotBefore::Time { seconds, nanos } => Time::from_unix(seconds, nanos),
            NotBefore::Delay(delay) => now + delay,
        };
        (due > now).then_some(due)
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NotBefore {
    Time { seconds: i64, nanos: u32 },
    Delay(Duration),
}

/// A task's input, result or checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub spec: Spec,
    pub payload: Payload,
    /// The id was made here, so no stored task has it.
    #[serde(skip)]
    pub fresh_id: bool,
}

impl Draft {
    /// Gives it an id if it has none. Time-ordered ids keep inserts at the end of the index.
    pub fn identified(mut self) -> Draft {
        if self.spec.id.is_empty() {
            let mut buffer = uuid::Uuid::encode_buffer();
            self.spec.id =
                Name::from(&*uuid::Uuid::now_v7().hyphenated().encode_lower(&mut buffer));
            self.fresh_id = true;
        }
        self
    }

    pub fn weight(&self) -> usize {
        self.spec.weight() + self.payload.bytes.len()
    }
}

/// Where and how a task runs, once its kind's settings are taken into account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub queue: Name,
    pub timeout: Option<Duration>,
    pub retry: RetryPolicy,
}

/// A spec as the service accepted it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub spec: Spec,
    pub placement: Placement,
    pub created: Time,
    /// Relatives are held by number, since an id is free again once its task is removed.
    pub parent: Option<Seq>,
    pub dependencies: Vec<Seq>,
    /// For the task that `spec.on_finish` names.
    pub follow_up: Option<Box<Placement>>,
    pub traceparent: Name,
}
