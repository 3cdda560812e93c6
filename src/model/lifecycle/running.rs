//! Attempts, from the claim to the outcome.

use std::time::Duration;

use super::{Pause, Phase, Stop, Task};
use crate::{
    limits,
    model::{
        Attempt, Failure, FailureReason, File, Name, Outcome, Payload, Progress, Refusal, Time,
        WorkerId,
    },
};

const ATTEMPTS_KEPT: usize = 20;

impl Task {
    /// Begins an attempt of a queued task.
    pub fn start(&mut self, worker: WorkerId, worker_name: Name, start: Time) {
        if !matches!(self.status.phase, Phase::Queued(_)) {
            return;
        }
        let number = self.attempt_number() + 1;
        let status = self.edit();
        status.phase = Phase::Running(worker, None);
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

    /// The worker of attempt `number`, while that attempt runs.
    pub fn holder(&self, number: u32) -> Option<WorkerId> {
        match self.status.phase {
            Phase::Running(worker, _) if self.attempt_number() == number => Some(worker),
            _ => None,
        }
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

    /// Makes room for more of the running attempt's log, and says where it starts.
    pub fn extend_log(&mut self, bytes: usize) -> u64 {
        let status = self.edit_hidden();
        status.has_log = true;
        status.attempts.last_mut().map_or(0, |attempt| {
            attempt.log_bytes += bytes as u64;
            attempt.log_bytes - bytes as u64
        })
    }

    /// Notes that attempt `number` is about to write to the file store, so that whatever it leaves
    /// there is deleted if it does not succeed.
    pub fn begin_upload(&mut self, number: u32, name: &str) -> Result<(), Refusal> {
        self.holder(number).ok_or(Refusal::AttemptEnded)?;
        let files = &self.status.files;
        if files.len() >= limits::FILES && files.iter().all(|file| file.name != name) {
            return Err(Refusal::invalid(
                "name",
                format!("a task has at most {} files", limits::FILES),
            ));
        }
        if self.status.uploader.is_none() {
            let status = self.edit_hidden();
            status.uploader = Some(number);
            status.checkpoint = None;
        }
        Ok(())
    }

    /// Adds a result file, in place of any of the same name.
    pub fn add_file(&mut self, number: u32, file: File) -> Result<(), Refusal> {
        self.begin_upload(number, &file.name)?;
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
        if let Phase::Running(_, stop @ None) = &mut self.edit_hidden().phase {
            *stop = Some(Stop { reason, deadline });
        }
    }

    /// When time alone will change it.
    pub fn wake_time(&self) -> Option<Time> {
        match self.status.phase {
            Phase::Waiting => self.due(),
            Phase::Running(_, Some(stop)) => Some(stop.deadline),
            Phase::Running(_, None) => {
                Some(self.attempts().last()?.start + self.definition.placement.timeout?)
            }
            _ => None,
        }
    }

    /// Does what its [wake time](Self::wake_time) was for. `chance` is random, from 0 to 1.
    pub fn wake(&mut self, patience: Duration, chance: f64, now: Time) {
        let Some(time) = self.wake_time().filter(|time| *time <= now) else { return };
        match self.status.phase {
            Phase::Running(_, None) => self.ask_to_stop(FailureReason::TimedOut, now + patience),
            Phase::Running(_, Some(stop)) => {
                let failure =
                    Failure::new(stop.reason, "the worker did not stop when it was asked to");
                self.finish(Outcome::Failure(failure), chance, now);
            }
            _ => {
                self.advance(now);
                // Tasks that wake together queue in the order in which they were due.
                if let Phase::Queued(since) = &mut self.status.phase {
                    *since = time;
                }
            }
        }
    }

    /// Ends the running attempt, and decides whether the task runs again.
    pub fn finish(&mut self, outcome: Outcome, chance: f64, now: Time) {
        let Phase::Running(_, stop) = self.status.phase else { return };
        let retry = self.definition.placement.retry;
        let (mut failure, snooze) = match outcome {
            Outcome::Success(result) => {
                let end = self.close_attempt(None, now);
                return self.succeed(result, end);
            }
            Outcome::Failure(failure) => (failure, None),
            Outcome::Snooze { delay, .. } if self.status.snoozes < retry.snoozes_allowed() => (
                Failure::new(FailureReason::Snoozed, format!("snoozed for {delay:?}")),
                Some(delay),
            ),
            Outcome::Snooze { .. } => {
                let message = format!("snoozed more than {} times", retry.snoozes_allowed());
                (Failure::new(FailureReason::Snoozed, message), None)
            }
        };
        failure.reason = match (stop, failure.reason) {
            (_, FailureReason::WorkerLost) => FailureReason::WorkerLost,
            (Some(stop), _) => stop.reason,
            // Only a Cancel cancels.
            (None, FailureReason::Cancelled) => FailureReason::Error,
            (None, reason) => reason,
        };
        let end = self.close_attempt(Some(failure.clone()), now);
        self.drop_files();

        let wait = match (failure.reason, snooze) {
            _ if self.status.cancelled.is_some() => {
                return self.end(Failure { reason: FailureReason::Cancelled, ..failure }, end);
            }
            (FailureReason::Snoozed, Some(delay)) => {
                self.status.snoozes += 1;
                delay
            }
            (FailureReason::Interrupted, _) if retry.attempts_allowed() > 1 => Duration::ZERO,
            (reason, _) => {
                self.status.failures += 1;
                if failure.permanent || self.status.failures >= retry.attempts_allowed() {
                    return self.end(failure, end);
                }
                match reason {
                    // It has already waited out the lease.
                    FailureReason::WorkerLost => Duration::ZERO,
                    _ => retry.backoff(self.status.failures, chance),
                }
            }
        };
        self.status.phase = Phase::Waiting;
        self.status.due = Some((now + wait, Pause::Backoff));
        self.advance(now);
    }

    /// Returns when it ended, which a start booked ahead for a rate limit may put after `now`.
    fn close_attempt(&mut self, failure: Option<Failure>, now: Time) -> Time {
        let attempt = self.edit().attempts.last_mut().expect("a running task has an attempt");
        attempt.failure = failure;
        *attempt.end.insert(now.max(attempt.start))
    }
}
