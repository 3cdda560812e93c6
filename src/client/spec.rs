//! Building a [`TaskSpec`].

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::Error;
use crate::proto::{
    JSON, Payload, RetryPolicy, TaskSpec, Unique,
    task_spec::{Expiry, NotBefore},
    wire_duration,
};

impl TaskSpec {
    /// A task of this kind, with no payload and every default.
    pub fn new(kind: impl Into<String>) -> Self {
        TaskSpec { kind: kind.into(), ..TaskSpec::default() }
    }

    /// Sets the payload to `value` as JSON. It travels as text, so large numbers keep their digits.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        Ok(self.payload(Payload::text(serde_json::to_string(value)?, JSON)))
    }

    /// Sets the payload.
    pub fn payload(self, payload: Payload) -> Self {
        TaskSpec { payload: Some(payload), ..self }
    }

    /// Chooses the id, which makes submitting safe to repeat from any process.
    pub fn id(self, id: impl Into<String>) -> Self {
        TaskSpec { id: id.into(), ..self }
    }

    /// Chooses the queue, which must exist.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        TaskSpec { queue: queue.into(), ..self }
    }

    /// Within a queue, higher starts first.
    pub fn priority(self, priority: i32) -> Self {
        TaskSpec { priority, ..self }
    }

    /// Whom the work is for. Keys take turns, and per-key limits apply to each.
    pub fn key(self, key: impl Into<String>) -> Self {
        TaskSpec { key: key.into(), ..self }
    }

    /// Adds a label to filter on.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// A title for people.
    pub fn title(self, title: impl Into<String>) -> Self {
        TaskSpec { title: title.into(), ..self }
    }

    /// Starts no sooner than this long after the submit.
    pub fn delay(self, delay: Duration) -> Self {
        TaskSpec { not_before: Some(NotBefore::Delay(wire_duration(delay))), ..self }
    }

    /// Starts no sooner than this time.
    pub fn run_time(self, time: impl Into<SystemTime>) -> Self {
        TaskSpec { not_before: Some(NotBefore::RunTime(time.into().into())), ..self }
    }

    /// Fails the task as expired unless it starts within this long of the submit. Zero means
    /// never, whatever its kind's `ttl`.
    pub fn ttl(self, ttl: Duration) -> Self {
        TaskSpec { expiry: Some(Expiry::Ttl(wire_duration(ttl))), ..self }
    }

    /// Fails the task as expired unless it starts by this time.
    pub fn expire_time(self, time: impl Into<SystemTime>) -> Self {
        TaskSpec { expiry: Some(Expiry::ExpireTime(time.into().into())), ..self }
    }

    /// Makes no task while one of the same kind, queue and unique key has not started. The reply
    /// then names that one, so follow the reply's id.
    pub fn unique(self, key: impl Into<String>) -> Self {
        TaskSpec { unique: Some(Unique { key: key.into(), ..Unique::default() }), ..self }
    }

    /// As [`TaskSpec::unique`], and that task takes this one's payload, run time and expiry. With a
    /// delay, this is a debounce.
    pub fn unique_replacing(self, key: impl Into<String>) -> Self {
        let unique = Unique { key: key.into(), replace: true, ..Unique::default() };
        TaskSpec { unique: Some(unique), ..self }
    }

    /// As [`TaskSpec::unique`], but until that task has finished.
    pub fn unique_until_finished(self, key: impl Into<String>) -> Self {
        let unique = Unique { key: key.into(), until_finished: true, ..Unique::default() };
        TaskSpec { unique: Some(unique), ..self }
    }

    /// Limits each attempt to this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        TaskSpec { timeout: Some(wire_duration(timeout)), ..self }
    }

    /// How many attempts may fail before the task does.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.retry_policy().max_attempts = attempts;
        self
    }

    /// The wait after the first failure, and the most that it doubles to.
    pub fn backoff(mut self, initial: Duration, max: Duration) -> Self {
        self.retry_policy().initial_backoff = Some(wire_duration(initial));
        self.retry_policy().max_backoff = Some(wire_duration(max));
        self
    }

    /// Records the task now, and starts it only once it is released.
    pub fn hold(self) -> Self {
        TaskSpec { hold: true, ..self }
    }

    /// Adds a task that must finish first.
    pub fn depends_on(mut self, id: impl Into<String>) -> Self {
        self.depends_on.push(id.into());
        self
    }

    /// Makes this a child of a task that is held, or is in the same batch.
    pub fn parent(self, id: impl Into<String>) -> Self {
        TaskSpec { parent_id: id.into(), ..self }
    }

    /// Runs even if a dependency or child did not succeed.
    pub fn always_run(self) -> Self {
        TaskSpec { always_run: true, ..self }
    }

    /// Submits a task of this kind whenever this one reaches a final state.
    pub fn on_finish(self, kind: impl Into<String>) -> Self {
        TaskSpec { on_finish: kind.into(), ..self }
    }

    fn retry_policy(&mut self) -> &mut RetryPolicy {
        self.retry.get_or_insert_default()
    }
}
