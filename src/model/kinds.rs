//! What is known of each kind of task: a node's file comes first, and then what workers declared.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{DEFAULT_QUEUE, Metadata, Name, Placement, Refusal, RetryPolicy, Spec, When};

/// With the default backoff, which doubles up to an hour, these last for more than a day.
const ON_FINISH_ATTEMPTS: u32 = 48;

/// What a node's file says.
#[derive(Debug, Default)]
pub struct Kinds(pub BTreeMap<String, KindSettings>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KindSettings {
    pub queue: Option<Name>,
    pub timeout: Option<Duration>,
    pub ttl: Option<Duration>,
    pub retry: RetryPolicy,
}

/// A kind's defaults, from the last worker that declared any.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub settings: KindSettings,
    /// The queues of that worker's token. The defaults apply only there. Unset means all.
    pub queues: Option<BTreeSet<String>>,
}

impl Declared {
    pub fn covers(&self, queue: &str) -> bool {
        self.queues.as_ref().is_none_or(|queues| queues.contains(queue))
    }
}

/// The layers of settings that fill in what a spec leaves unset.
#[derive(Clone, Copy)]
pub struct Defaults<'a> {
    file: &'a Kinds,
    declared: &'a BTreeMap<Name, Declared>,
    /// The caller's own, for a kind that no worker has declared.
    fallback: Option<&'a KindSettings>,
}

impl Kinds {
    /// The only queue that a kind runs in, if it has one.
    pub fn queue_of(&self, kind: &str) -> Option<&str> {
        self.0.get(kind)?.queue.as_deref()
    }

    /// The file's settings, falling back on the workers' declarations.
    pub fn over<'a>(&'a self, metadata: &'a Metadata) -> Defaults<'a> {
        Defaults { file: self, declared: &metadata.kinds, fallback: None }
    }
}

impl<'a> Defaults<'a> {
    pub fn or(self, fallback: Option<&'a KindSettings>) -> Self {
        Defaults { fallback, ..self }
    }

    /// The queue that a spec's task runs in. Only the file's is binding.
    pub fn queue_for(self, spec: &'a Spec) -> Result<&'a str, Refusal> {
        match (spec.queue.as_str(), self.file.queue_of(&spec.kind)) {
            ("", Some(fixed)) => Ok(fixed),
            ("", None) => {
                let declared = self.declared.get(&spec.kind).map(|it| &it.settings);
                let queue = declared.or(self.fallback).and_then(|it| it.queue.as_deref());
                Ok(queue.unwrap_or(DEFAULT_QUEUE))
            }
            (asked, Some(fixed)) if asked != fixed => Err(Refusal::invalid(
                "queue",
                format!("kind {:?} runs only in queue {fixed:?}", spec.kind),
            )),
            (asked, _) => Ok(asked),
        }
    }

    pub fn placement(self, spec: &Spec, queue: Name, is_on_finish: bool) -> Placement {
        let layers = self.layers(&spec.kind, &queue);
        let timeout = spec.timeout.or_else(|| layers.clone().find_map(|kind| kind.timeout));
        let max_attempts = if is_on_finish { ON_FINISH_ATTEMPTS } else { 0 };
        let retry = layers
            .fold(spec.retry.unwrap_or_default(), |retry, kind| retry.or(kind.retry))
            .or(RetryPolicy { max_attempts, ..RetryPolicy::default() });
        let timeout = timeout.filter(|timeout| !timeout.is_zero());
        Placement { queue, priority: spec.priority, timeout, retry }
    }

    pub fn expiry(self, spec: &Spec, queue: &str) -> Option<When> {
        let ttl = || self.layers(&spec.kind, queue).find_map(|kind| kind.ttl).map(When::After);
        spec.expiry.or_else(ttl).filter(|expiry| *expiry != When::After(Duration::ZERO))
    }

    /// The settings for a kind's tasks in one queue, the strongest first.
    fn layers(
        self,
        kind: &str,
        queue: &str,
    ) -> impl Iterator<Item = &'a KindSettings> + Clone + use<'a> {
        let declared = self.declared.get(kind).filter(|it| it.covers(queue));
        self.file.0.get(kind).into_iter().chain(declared.map(|it| &it.settings).or(self.fallback))
    }
}
