//! Attempts, from the start to the outcome.

use std::time::Duration;

use super::{Pause, Phase, Round, Run, Task};
use crate::{
    limits,
    model::{
        Attempt, AttemptId, Deadline, Failure, FailureReason, File, Name, Now, Outcome, Payload,
        Progress, Refusal, Time, WorkerId,
    },
};

const ATTEMPTS_KEPT: usize = 20;

/// What the end of an attempt depends on, beside its task.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    pub now: Now,
    /// Random, from 0 to 1, for the jitter of a backoff.
    pub chance: f64,
    pub is_ordered: bool,
    /// How long a worker has to stop an attempt before that ends regardless.
    pub stop_timeout: Duration,
}

impl Task {
    /// Begins an attempt of a queued task, under the leader with this token.
    pub fn start(&mut self, (worker, worker_name): (WorkerId, Name), token: u64, start: Now) {
        if !matches!(self.status.phase, Phase::Queued(_)) {
            return;
        }
        let number = self.attempt_number() + 1;
        let deadline = self.definition.placement.timeout.map(|timeout| start.steady + timeout);
        let (status, start) = (self.edit(), start.wall);
        status.phase = Phase::Running(Run { worker, token, deadline, stop: None });
        status.keeps_place = false;
        status.started.get_or_insert(start);
        if status.checkpoint.is_none() {
            status.progress = None;
        }
        if status.attempts.len() == ATTEMPTS_KEPT {
            status.attempts.remove(0);
        }
        status.attempts.reserve_exact(1);
        status.attempts.push(Attempt {
            number,
            worker: worker_name,
            start,
            end: None,
            failure: None,
            log_bytes: 0,
        });
    }

    /// The worker of an attempt, while that attempt runs.
    pub fn holder(&self, attempt: AttemptId) -> Option<WorkerId> {
        let Phase::Running(run) = self.status.phase else { return None };
        (attempt == AttemptId { key: self.attempt_key(), token: run.token }).then_some(run.worker)
    }

    fn is_running(&self) -> bool {
        matches!(self.status.phase, Phase::Running(..))
    }

    pub fn set_progress(&mut self, progress: Progress) {
        if self.is_running() && self.status.progress.as_ref() != Some(&progress) {
            self.edit().progress = Some(progress);
        }
    }

    /// An attempt with result files leaves no checkpoint: its successor would not have them.
    pub fn set_checkpoint(&mut self, checkpoint: Payload) {
        if self.is_running() && self.status.uploader.is_none() {
            self.edit_hidden().checkpoint = (!checkpoint.is_unset()).then(|| Box::new(checkpoint));
        }
    }

    /// Counts more bytes of the running attempt's log, and returns their offset.
    pub fn extend_log(&mut self, bytes: usize) -> u64 {
        let status = self.edit_hidden();
        status.has_log = true;
        status.attempts.last_mut().map_or(0, |attempt| {
            attempt.log_bytes += bytes as u64;
            attempt.log_bytes - bytes as u64
        })
    }

    /// Notes that an attempt is about to write to the file store, so that whatever it leaves
    /// there is deleted if it does not succeed.
    pub fn begin_upload(&mut self, attempt: AttemptId, name: &str) -> Result<(), Refusal> {
        self.holder(attempt).ok_or(Refusal::AttemptEnded)?;
        let files = &self.status.files;
        if files.len() >= limits::FILES && files.iter().all(|file| file.name != name) {
            return Err(Refusal::invalid(
                "name",
                format!("a task has at most {} files", limits::FILES),
            ));
        }
        if self.status.uploader.is_none() {
            let status = self.edit_hidden();
            status.uploader = Some(attempt.key.number);
            status.checkpoint = None;
        }
        Ok(())
    }

    /// Adds a result file, in place of any of the same name.
    pub fn add_file(&mut self, attempt: AttemptId, file: File) -> Result<(), Refusal> {
        self.begin_upload(attempt, &file.name)?;
        let files = &mut self.edit_hidden().files;
        match files.binary_search_by(|known| known.name.cmp(&file.name)) {
            Ok(index) => files[index] = file,
            Err(index) => files.insert(index, file),
        }
        Ok(())
    }

    pub(super) fn drop_files(&mut self) {
        self.status.uploader = None;
        self.status.files = Vec::new();
    }

    pub(super) fn ask_to_stop(&mut self, reason: FailureReason, deadline: Time) {
        if let Phase::Running(run @ Run { stop: None, .. }) = &mut self.edit_hidden().phase {
            (run.stop, run.deadline) = (Some(reason), Some(deadline));
        }
    }

    /// When time alone will change it.
    pub fn wake_time(&self, now: Now) -> Option<Deadline> {
        match self.status.phase {
            Phase::Running(run) => run.deadline.map(Deadline::Steady),
            _ if self.is_final() => None,
            // Release 0.1.0 left a held task waiting after a dependency failed. It fails at once.
            _ if self.failed_relatives().is_some() => Some(Deadline::Steady(Time::default())),
            _ => {
                self.due().into_iter().chain(self.status.expiry).min_by_key(|it| now.on_steady(*it))
            }
        }
    }

    /// Does what its [wake time](Self::wake_time) was for.
    pub fn wake(&mut self, circumstances: Circumstances) {
        let Circumstances { now, is_ordered, stop_timeout, .. } = circumstances;
        let Some(time) = self.wake_time(now).filter(|time| now.has_passed(*time)) else { return };
        match self.status.phase {
            Phase::Running(Run { stop: None, .. }) => {
                self.ask_to_stop(FailureReason::TimedOut, now.steady + stop_timeout)
            }
            Phase::Running(Run { stop: Some(reason), .. }) => {
                let failure = Failure::new(reason, "the worker did not stop when it was asked to");
                self.finish(Outcome::Failure(failure), circumstances);
            }
            _ => {
                self.advance(now);
                // Tasks that wake together queue in the order in which they were due, unless that
                // could put one ahead of an ordered task that was queued before it.
                if let (Phase::Queued(since), false) = (&mut self.status.phase, is_ordered) {
                    *since = now.on_steady(time);
                }
            }
        }
    }

    /// Ends the running attempt, and decides whether the task runs again.
    pub fn finish(&mut self, outcome: Outcome, circumstances: Circumstances) {
        let Circumstances { now, chance, is_ordered, .. } = circumstances;
        let Phase::Running(Run { stop, .. }) = self.status.phase else { return };
        let retry = self.definition.placement.retry;
        // `free_wait` is set if the attempt does not count as a failure, and is how long to wait.
        let (mut failure, mut free_wait) = match outcome {
            Outcome::Success(result) => {
                let end = self.close_attempt(None, now.wall);
                return self.succeed(result, end);
            }
            Outcome::Failure(failure) => {
                let is_free =
                    failure.reason == FailureReason::Interrupted && retry.attempts_allowed() > 1;
                (failure, is_free.then_some(Duration::ZERO))
            }
            Outcome::Decline(why) => {
                (Failure::new(FailureReason::Interrupted, why), Some(Duration::ZERO))
            }
            Outcome::Snooze { delay, .. } if self.status.snoozes < retry.snoozes_allowed() => (
                Failure::new(FailureReason::Snoozed, format!("snoozed for {delay:?}")),
                Some(delay),
            ),
            Outcome::Snooze { .. } => {
                let message = format!("snoozed more than {} times", retry.snoozes_allowed());
                (Failure::new(FailureReason::Snoozed, message), None)
            }
        };
        match (stop, failure.reason) {
            (_, FailureReason::WorkerLost) => {}
            (Some(stop), _) => (failure.reason, free_wait) = (stop, None),
            // Only a Cancel cancels.
            (None, FailureReason::Cancelled) => failure.reason = FailureReason::Error,
            (None, _) => {}
        }
        let end = self.close_attempt(Some(failure.clone()), now.wall);
        self.drop_files();
        if self.status.cancelled.is_some() {
            return self.end(Failure { reason: FailureReason::Cancelled, ..failure }, end);
        }

        let wait = if let Some(wait) = free_wait {
            self.status.snoozes += u32::from(failure.reason == FailureReason::Snoozed);
            wait
        } else {
            self.status.failures += 1;
            if failure.permanent || self.status.failures >= retry.attempts_allowed() {
                return self.end(failure, end);
            }
            match failure.reason {
                // It has already waited out the lease.
                FailureReason::WorkerLost => Duration::ZERO,
                _ => retry.backoff(self.status.failures, chance),
            }
        };
        self.status.phase = Phase::Waiting;
        self.status.keeps_place = is_ordered && !self.spec().key.is_empty();
        self.status.due = Some((now.after(wait), Pause::Backoff));
        self.advance(now);
    }

    /// Ends the running attempt, uncounted. It waits until the round's children are counted and it
    /// is advanced.
    pub fn spawn(&mut self, round: Round) {
        if !self.is_running() {
            return;
        }
        self.close_attempt(None, round.created);
        let status = &mut self.status;
        (status.phase, status.expiry, status.progress) = (Phase::Waiting, None, None);
        self.begin_round(round, self.spawns() + 1);
    }

    /// Returns when it ended, which a start booked ahead for a rate limit may put after `now`.
    fn close_attempt(&mut self, failure: Option<Failure>, now: Time) -> Time {
        let attempt = self.edit().attempts.last_mut().expect("a running task has an attempt");
        attempt.failure = failure;
        *attempt.end.insert(now.max(attempt.start))
    }
}
