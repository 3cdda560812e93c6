//! The gates before a run, and the commands that open, close and reopen a task.

use std::time::Duration;

use super::{Phase, Task};
use crate::model::{Failure, FailureReason, Payload, Seq, State, Time};

impl Task {
    /// Moves a waiting or queued task to where its gates now put it.
    pub fn advance(&mut self, now: Time) {
        let was_queued = match self.status.phase {
            Phase::Waiting => false,
            Phase::Queued(_) => true,
            _ => return,
        };
        if self.status.due.is_some_and(|(due, _)| due <= now) {
            self.edit().due = None;
        }
        let status = &self.status;
        let children = status.children.as_deref();
        let blocked = status.held
            || status.reviving
            || !status.awaited.is_empty()
            || children
                .is_some_and(|children| children.reopening || children.counts.unfinished() > 0);
        let failed_children = children.map_or(0, |children| children.unsuccessful);

        if !blocked && !self.spec().always_run && (status.dependency_failed || failed_children > 0)
        {
            let message = match failed_children {
                0 => "a dependency did not succeed".to_owned(),
                count => format!("{count} of its children did not succeed"),
            };
            self.end(Failure::new(FailureReason::DependencyFailed, message), now);
        } else if blocked || status.due.is_some() {
            if was_queued {
                self.edit().phase = Phase::Waiting;
            }
        } else if self.spec().is_group() {
            self.edit().started.get_or_insert(now);
            self.succeed(Payload::default(), now);
        } else if !was_queued {
            self.edit().phase = Phase::Queued(now);
        }
    }

    pub(super) fn succeed(&mut self, result: Payload, now: Time) {
        let status = self.edit();
        status.phase = Phase::Succeeded(now.max(status.started.unwrap_or(now)));
        status.checkpoint = None;
        status.result_bytes = result.bytes.len() as u32;
        self.result = Some(result);
    }

    pub(super) fn end(&mut self, failure: Failure, now: Time) {
        let status = self.edit();
        status.phase = Phase::Failed(now.max(status.started.unwrap_or(now)), Box::new(failure));
    }

    /// Lifts the hold.
    pub fn release(&mut self, now: Time) {
        if self.is_held() {
            self.edit().held = false;
            self.advance(now);
        }
    }

    /// Whether a Cancel would change it.
    pub fn can_cancel(&self) -> bool {
        !self.is_final() && self.status.cancelled.is_none()
    }

    /// Ends it, or, if it runs, asks its worker to stop within `patience`.
    pub fn cancel(&mut self, patience: Duration, now: Time) {
        if !self.can_cancel() {
            return;
        }
        self.edit().cancelled = Some(now);
        if self.state() == State::Running {
            self.ask_to_stop(FailureReason::Cancelled, now + patience);
        } else {
            self.end(Failure::new(FailureReason::Cancelled, "cancelled"), now);
        }
    }

    /// Whether a Retry that names it has anything to do.
    pub fn can_retry(&self) -> bool {
        self.state().is_unsuccessful() || (self.is_final() && self.has_unsuccessful_children())
    }

    pub fn has_unsuccessful_children(&self) -> bool {
        self.status.children.as_ref().is_some_and(|children| children.unsuccessful > 0)
    }

    /// Whether it runs again when a task that it waited for does.
    pub fn follows_a_retry(&self) -> bool {
        self.spec().always_run
            || self
                .failure()
                .is_some_and(|failure| failure.reason == FailureReason::DependencyFailed)
    }

    /// Reopens a finished task. It waits until its relatives are counted and it is advanced.
    pub fn reopen(&mut self) {
        if !self.is_final() {
            return;
        }
        if self.state() == State::Succeeded {
            // Overwrites the stored result.
            self.result = Some(Payload::default());
        }
        // A run time that has not come still holds; a backoff is what the caller wants to skip.
        let due = self.status.due.filter(|(_, pause)| matches!(pause, super::Pause::Delay));
        self.drop_files();
        let status = self.edit();
        status.phase = Phase::Waiting;
        status.due = due;
        status.cancelled = None;
        status.reviving = false;
        status.failures = 0;
        status.snoozes = 0;
        status.result_bytes = 0;
        if status.checkpoint.is_none() {
            status.progress = None;
        }
    }

    /// Notes a new payload, to which the old checkpoint does not apply.
    pub fn replace_payload(&mut self, bytes: usize) {
        let status = self.edit();
        status.payload_bytes = bytes as u32;
        status.checkpoint = None;
        status.progress = None;
    }

    pub fn note_dependent(&mut self) {
        if !self.status.has_dependents {
            self.edit_hidden().has_dependents = true;
        }
    }

    /// Crosses off a finished dependency. The last one stays, and the answer is true: any of the
    /// others may have been retried since, so all must be [observed](Self::observe_dependencies).
    pub fn cross_off(&mut self, dependency: Seq) -> bool {
        if self.is_final() || !self.status.awaited.contains(&dependency) {
            return false;
        }
        let is_last = self.status.awaited.len() == 1;
        if !is_last {
            self.edit_hidden().awaited.retain(|seq| *seq != dependency);
        }
        is_last
    }

    /// Takes in the present state of every dependency.
    pub fn observe_dependencies(&mut self, states: &[(Seq, State)]) {
        let status = self.edit_hidden();
        status.awaited =
            states.iter().filter(|(_, state)| !state.is_final()).map(|(seq, _)| *seq).collect();
        status.dependency_failed = states.iter().any(|(_, state)| state.is_unsuccessful());
    }

    /// Counts a child's move. `None` is before it was submitted, or after it was removed.
    pub fn count_child(
        &mut self,
        from: Option<State>,
        to: Option<State>,
        started: Option<Time>,
        now: Time,
    ) {
        let status = self.edit();
        status.started = status.started.or(started);
        let children = status.children.get_or_insert_default();
        if to.is_some() {
            children.counts.shift(from, to);
            children.moved = now;
        }
        children.unsuccessful += u64::from(to.is_some_and(State::is_unsuccessful));
        children.unsuccessful -= u64::from(from.is_some_and(State::is_unsuccessful));
    }

    /// Keeps it from running while a Retry has yet to reach some of its dependents.
    pub fn set_reviving(&mut self, reviving: bool) {
        self.edit_hidden().reviving = reviving;
    }

    /// Keeps a parent from finishing while a Retry has yet to reach some of its children.
    pub fn set_reopening(&mut self, reopening: bool) {
        if let Some(children) = &mut self.edit_hidden().children {
            children.reopening = reopening;
        }
    }
}
