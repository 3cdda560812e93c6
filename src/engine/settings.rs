use std::{collections::BTreeMap, time::Duration};

use super::Result;
use crate::model::{DEFAULT_QUEUE, Name, Payload, Placement, Refusal, RetryPolicy, Spec, Task};

/// The part of the configuration that the engine acts on.
pub struct Settings {
    pub lease: Duration,
    pub stop_grace: Duration,
    pub keepalive: Duration,
    pub kinds: BTreeMap<String, KindSettings>,
    /// Writes a finished task as the payload of its `on_finish` task.
    pub describe: fn(&Task) -> Payload,
}

#[derive(Default)]
pub struct KindSettings {
    pub queue: Option<Name>,
    pub timeout: Option<Duration>,
    pub retry: RetryPolicy,
}

impl Settings {
    /// How often leases are renewed and streams to workers speak.
    pub fn heartbeat(&self) -> Duration {
        self.lease / 5
    }

    /// From asking a worker to stop an attempt until it ends regardless.
    pub fn patience(&self) -> Duration {
        self.stop_grace + self.lease
    }

    /// The queue that a spec's task runs in.
    pub fn queue_for<'a>(&'a self, spec: &'a Spec) -> Result<&'a str> {
        let fixed = self.kinds.get(&*spec.kind).and_then(|kind| kind.queue.as_deref());
        match (spec.queue.as_str(), fixed) {
            ("", fixed) => Ok(fixed.unwrap_or(DEFAULT_QUEUE)),
            (asked, Some(fixed)) if asked != fixed => Err(Refusal::invalid(
                "queue",
                format!("kind {:?} runs only in queue {fixed:?}", spec.kind),
            )),
            (asked, _) => Ok(asked),
        }
    }

    /// Fills in what a spec leaves to its kind.
    pub fn placement(&self, spec: &Spec, queue: Name) -> Placement {
        let kind = self.kinds.get(&*spec.kind);
        Placement {
            queue,
            timeout: spec
                .timeout
                .or(kind.and_then(|kind| kind.timeout))
                .filter(|timeout| !timeout.is_zero()),
            retry: spec
                .retry
                .unwrap_or_default()
                .or(kind.map(|kind| kind.retry).unwrap_or_default()),
        }
    }
}
