//! What a node's configuration says of each kind of task.

use std::{collections::BTreeMap, time::Duration};

use super::{DEFAULT_QUEUE, Name, Placement, Refusal, RetryPolicy, Spec, When};

/// With the default backoff, which doubles up to an hour, these last for more than a day.
const ON_FINISH_ATTEMPTS: u32 = 48;

#[derive(Debug, Default)]
pub struct Kinds(pub BTreeMap<String, KindSettings>);

#[derive(Clone, Debug, Default)]
pub struct KindSettings {
    pub queue: Option<Name>,
    pub timeout: Option<Duration>,
    pub ttl: Option<Duration>,
    pub retry: RetryPolicy,
}

impl Kinds {
    /// The only queue that a kind runs in, if it has one.
    pub fn queue_of(&self, kind: &str) -> Option<&str> {
        self.0.get(kind)?.queue.as_deref()
    }

    /// The queue that a spec's task runs in.
    pub fn queue_for<'a>(&'a self, spec: &'a Spec) -> Result<&'a str, Refusal> {
        match (spec.queue.as_str(), self.queue_of(&spec.kind)) {
            ("", fixed) => Ok(fixed.unwrap_or(DEFAULT_QUEUE)),
            (asked, Some(fixed)) if asked != fixed => Err(Refusal::invalid(
                "queue",
                format!("kind {:?} runs only in queue {fixed:?}", spec.kind),
            )),
            (asked, _) => Ok(asked),
        }
    }

    /// Fills in what a spec leaves to its kind.
    pub fn placement(&self, spec: &Spec, queue: Name, is_on_finish: bool) -> Placement {
        let kind = self.0.get(&*spec.kind);
        let timeout = spec.timeout.or(kind.and_then(|kind| kind.timeout));
        let max_attempts = if is_on_finish { ON_FINISH_ATTEMPTS } else { 0 };
        let retry = (spec.retry.unwrap_or_default())
            .or(kind.map(|kind| kind.retry).unwrap_or_default())
            .or(RetryPolicy { max_attempts, ..RetryPolicy::default() });
        let timeout = timeout.filter(|timeout| !timeout.is_zero());
        Placement { queue, priority: spec.priority, timeout, retry }
    }

    pub fn expiry(&self, spec: &Spec) -> Option<When> {
        let expiry = spec.expiry.or_else(|| self.0.get(&*spec.kind)?.ttl.map(When::After));
        expiry.filter(|expiry| *expiry != When::After(Duration::ZERO))
    }
}
