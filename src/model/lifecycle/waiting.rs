//! What keeps a task from being queued, and the commands that release, cancel and reopen it.

use std::{sync::Arc, time::Duration};

use super::{Damage, Pause, Phase, Task};
use crate::model::{
    Deadline, Definition, Failure, FailureReason, Now, Payload, Placement, Spec, State, Time,
};

impl Task {
    /// Whether it is waiting or queued.
    pub fn is_pending(&self) -> bool {
        matches!(self.status.phase, Phase::Waiting | Phase::Queued(_))
    }

    /// Whether it is too late for it to start.
    pub fn has_expired(&self, now: Now) -> bool {
        self.is_pending() && self.status.expiry.is_some_and(|expiry| now.has_passed(expiry))
    }

    /// Moves a waiting or queued task to the state that its expiry, hold, delay and relatives now
    /// call for.
    pub fn advance(&mut self, now: Now) {
        if !self.is_pending() {
            return;
        }
        if self.status.due.is_some_and(|(due, _)| now.has_passed(due)) {
            self.edit().due = None;
        }
        let was_queued = self.status.phase != Phase::Waiting;
        if self.has_expired(now) {
            self.end(Failure::new(FailureReason::Expired, "it did not start in time"), now.wall);
        } else if let Some(message) = self.failed_relatives() {
            self.end(Failure::new(FailureReason::DependencyFailed, message), now.wall);
        } else if self.status.held || self.status.due.is_some() || self.awaits_relatives() {
            if was_queued {
                self.edit().phase = Phase::Waiting;
            }
            // It gives up its place, since what it waits for may be behind it in the same ordered key.
            if self.status.keeps_place && self.awaits_relatives() {
                self.edit_hidden().keeps_place = false;
            }
        } else if self.spec().is_group() {
            self.edit().started.get_or_insert(now.wall);
            self.succeed(Payload::default(), now.wall);
        } else if !was_queued {
            self.edit().phase = Phase::Queued(now.steady);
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
        status.keeps_place = false;
    }

    /// Fails an unfinished task of which a stored record cannot be read.
    pub fn set_aside(&mut self, damage: Damage, now: Time) {
        if !self.is_final() {
            self.end(Failure::permanent(damage.problem.clone()), now);
            self.status.damage = Some(Box::new(damage));
        }
    }

    /// Makes this copy of a damaged task show as failed, whatever its stored state. It is not stored.
    pub fn show_as_damaged(&mut self, damage: Damage, now: Time) {
        self.end(Failure::permanent(damage.problem), self.ended().unwrap_or(now));
    }

    /// Lifts the hold.
    pub fn release(&mut self, now: Now) {
        if self.is_held() {
            self.edit().held = false;
            self.advance(now);
        }
    }

    /// Replaces a pending task's delay or backoff.
    pub fn set_run_time(&mut self, time: Time, now: Now) {
        if self.is_pending() {
            let pause = self.status.due.map_or(Pause::Delay, |(_, pause)| pause);
            self.edit().due = Some((Deadline::Wall(time), pause));
            self.advance(now);
        }
    }

    pub fn set_placement(&mut self, placement: Placement) {
        if placement != self.definition.placement {
            self.redefine().placement = placement;
        }
    }

    /// Gives an unstarted task the run time and expiry of a later submit.
    pub fn take_times_of(&mut self, later: &Spec, expiry: Option<Deadline>, now: Now) {
        let spec = &mut self.redefine().spec;
        (spec.not_before, spec.expiry) = (later.not_before, later.expiry);
        self.status.due = later.due(now).map(|due| (due, Pause::Delay));
        self.status.expiry = expiry;
    }

    fn redefine(&mut self) -> &mut Definition {
        self.edit();
        Arc::make_mut(&mut self.definition)
    }

    /// Keeps the [`fingerprint`](crate::model::fingerprint) of its submit, before its payload is
    /// replaced.
    pub fn note_submitted_as(&mut self, fingerprint: u64) {
        self.redefine().submitted_as.get_or_insert(fingerprint);
    }

    pub fn note_alias(&mut self) {
        self.edit_hidden().has_aliases = true;
    }

    /// Whether a Cancel would change it.
    pub fn can_cancel(&self) -> bool {
        !self.is_final() && self.status.cancelled.is_none()
    }

    /// Ends it, or, if it runs, asks its worker to stop within `stop_timeout`.
    pub fn cancel(&mut self, stop_timeout: Duration, now: Now) {
        if !self.can_cancel() {
            return;
        }
        self.edit().cancelled = Some(now.wall);
        if self.state() == State::Running {
            self.ask_to_stop(FailureReason::Cancelled, now.steady + stop_timeout);
        } else {
            self.end(Failure::new(FailureReason::Cancelled, "cancelled"), now.wall);
        }
    }

    /// Whether a Retry that names it has anything to do.
    pub fn can_retry(&self) -> bool {
        self.state().is_unsuccessful() || (self.is_final() && self.has_unsuccessful_children())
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
        let due = self.status.due.filter(|(_, pause)| matches!(pause, Pause::Delay));
        self.drop_files();
        let status = self.edit();
        status.phase = Phase::Waiting;
        status.due = due;
        status.expiry = None;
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
}
