//! One attempt, shared by its handler and the stream that reports on it. Its *news* is whatever has
//! yet to be reported: progress, log text, a checkpoint and the outcome.

use std::sync::{Arc, OnceLock, atomic::AtomicU32};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::mpsc::UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::{TaskError, log::PendingLog};
use crate::{
    Client, limits,
    proto::{Assignment, FailureReason, Payload, Progress, Report, report::Outcome},
};

/// A long log goes in pieces, so that no message holds up a heartbeat for long.
const LOG_BYTES_A_REPORT: usize = 1 << 20;

const NO_CHECKPOINT: &str = "taskyard: this attempt leaves no checkpoint, because it has begun a \
                             result or result files, which resuming would cut short\n";

/// What the attempts of one stream share.
pub struct Link {
    /// Replaced when its connection falls silent.
    pub client: Mutex<Client>,
    /// Attempts with news. Each is in it at most once, so the slots bound it.
    pub outbox: UnboundedSender<Arc<Attempt>>,
    /// The stream's runtime, which no handler can block.
    pub timers: Handle,
    /// How many of them run at once.
    pub slots: AtomicU32,
    /// Cancelled once the worker takes no more tasks.
    pub shutdown: CancellationToken,
}

/// An attempt from its assignment until the server has settled it.
pub struct Attempt {
    /// Less its payload, which the handler owns.
    pub assignment: Assignment,
    /// The way back to the server.
    pub link: Arc<Link>,
    stop: CancellationToken,
    stop_reason: OnceLock<FailureReason>,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    in_outbox: bool,
    progress: Option<Progress>,
    /// Progress was reported a moment ago, so the next waits in `held_progress`.
    pacing: bool,
    held_progress: Option<Progress>,
    /// The newest, kept since a broken stream may have lost it.
    checkpoint: Option<Payload>,
    is_checkpoint_due: bool,
    has_results: bool,
    /// Result files of which the server may have only the start.
    partial_files: Vec<String>,
    log: PendingLog,
    /// A piece of a long log was sent a moment ago, so the next waits.
    log_resting: bool,
    /// Kept until it is settled, since a broken stream may have lost it.
    outcome: Option<Outcome>,
}

impl Attempt {
    /// An attempt with nothing to report.
    pub fn new(assignment: Assignment, link: Arc<Link>) -> Arc<Self> {
        Arc::new(Attempt {
            assignment,
            link,
            stop: CancellationToken::new(),
            stop_reason: OnceLock::new(),
            news: Mutex::default(),
        })
    }

    /// Asks the handler to stop. The first reason stands.
    pub fn stop(&self, reason: FailureReason) {
        self.stop_reason.get_or_init(|| reason);
        self.stop.cancel();
    }

    /// Why the handler was asked to stop, if it was.
    pub fn stop_reason(&self) -> Option<FailureReason> {
        self.stop_reason.get().copied()
    }

    /// Waits until the handler is asked to stop.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    /// Reports the first progress at once, and then the newest at each interval.
    pub fn progress(self: &Arc<Self>, progress: Progress) {
        let mut news = self.news.lock();
        if news.outcome.is_some() {
            return;
        }
        if news.pacing {
            news.held_progress = Some(progress);
            return;
        }
        news.pacing = true;
        news.progress = Some(progress);
        self.post(&mut news);
        self.link.timers.spawn(self.clone().pace_progress());
    }

    async fn pace_progress(self: Arc<Self>) {
        loop {
            tokio::time::sleep(limits::PROGRESS_INTERVAL).await;
            let mut news = self.news.lock();
            let Some(progress) = news.held_progress.take() else {
                news.pacing = false;
                return;
            };
            news.progress = Some(progress);
            self.post(&mut news);
        }
    }

    /// Appends to the log.
    pub fn log(self: &Arc<Self>, text: &str) {
        let mut news = self.news.lock();
        if news.outcome.is_none() {
            news.log.push(text);
            if !news.log_resting {
                self.post(&mut news);
            }
        }
    }

    /// The next piece of the log. Past the head pieces are paced, so that most of a flood is dropped
    /// here, and is not committed only to be cut.
    fn take_log(self: &Arc<Self>, news: &mut News) -> String {
        let is_running = news.outcome.is_none();
        if news.log.is_empty() || (is_running && news.log_resting) {
            return String::new();
        }
        let piece = news.log.take(LOG_BYTES_A_REPORT);
        if is_running && news.log.is_past_head() {
            news.log_resting = true;
            let attempt = self.clone();
            self.link.timers.spawn(async move {
                tokio::time::sleep(limits::PROGRESS_INTERVAL).await;
                attempt.update(|news| news.log_resting = false);
            });
        } else if !news.log.is_empty() {
            self.post(news);
        }
        piece
    }

    /// Leaves a checkpoint for the next attempt, unless this one has begun its results.
    pub fn checkpoint(self: &Arc<Self>, checkpoint: Payload) {
        self.update(|news| {
            if !news.has_results {
                (news.checkpoint, news.is_checkpoint_due) = (Some(checkpoint), true);
            } else if news.checkpoint.is_none() {
                news.withdraw_checkpoint();
            }
        });
    }

    /// Notes that the attempt has output which the next would not be handed.
    pub fn begin_results(self: &Arc<Self>) {
        self.update(|news| {
            if !std::mem::replace(&mut news.has_results, true) && news.checkpoint.is_some() {
                news.withdraw_checkpoint();
            }
        });
    }

    /// Notes whether the server may have only the start of the file `name`.
    pub fn set_partial(&self, name: &str, is_partial: bool) {
        let files = &mut self.news.lock().partial_files;
        files.retain(|file| file != name);
        files.extend(is_partial.then(|| name.into()));
    }

    /// Fails if success would show a file that was cut short.
    pub fn check_files(&self) -> Result<(), TaskError> {
        match self.news.lock().partial_files.first() {
            Some(name) => Err(format!("the upload of the file {name:?} was cut short").into()),
            None => Ok(()),
        }
    }

    /// Ends the attempt. Only the first outcome counts, and later news is dropped.
    pub fn finish(self: &Arc<Self>, result: Result<Payload, TaskError>) {
        self.update(|news| {
            news.progress = news.held_progress.take().or(news.progress.take());
            news.outcome = Some(result.map_or_else(TaskError::into_outcome, Outcome::Result));
        });
    }

    /// Whether it has an outcome.
    pub fn is_finished(&self) -> bool {
        self.news.lock().outcome.is_some()
    }

    /// How it ended, as a label for the metrics.
    pub fn outcome_name(&self) -> Option<&'static str> {
        Some(match self.news.lock().outcome.as_ref()? {
            Outcome::Result(_) => "succeeded",
            Outcome::Failure(_) if self.stop_reason().is_some() => "stopped",
            Outcome::Failure(_) => "failed",
            Outcome::Snooze(_) => "snoozed",
            Outcome::Spawn(_) => "spawned",
            Outcome::Decline(_) => "declined",
        })
    }

    /// Has its outcome and its checkpoint, if any, reported again. A spawn or a snooze that arrived
    /// without its checkpoint would have the next attempt start from an earlier one.
    pub fn report_again(self: &Arc<Self>) {
        let mut news = self.news.lock();
        news.is_checkpoint_due = news.checkpoint.is_some();
        if news.outcome.is_some() || news.is_checkpoint_due {
            self.post(&mut news);
        }
    }

    /// The news so far, for whoever took the attempt out of the outbox.
    pub fn take_report(self: &Arc<Self>) -> Report {
        let mut news = self.news.lock();
        news.in_outbox = false;
        let log = self.take_log(&mut news);
        // A spawn may fill a request, so it shares no report with a piece of the log.
        let spawn_waits = !log.is_empty() && matches!(news.outcome, Some(Outcome::Spawn(_)));
        if spawn_waits {
            self.post(&mut news);
        }
        Report {
            attempt_id: self.assignment.attempt_id.clone(),
            progress: news.progress.take(),
            checkpoint: std::mem::take(&mut news.is_checkpoint_due)
                .then(|| news.checkpoint.clone())
                .flatten(),
            log,
            outcome: if news.log.is_empty() && !spawn_waits { news.outcome.clone() } else { None },
        }
    }

    fn update(self: &Arc<Self>, change: impl FnOnce(&mut News)) {
        let mut news = self.news.lock();
        if news.outcome.is_none() {
            change(&mut news);
            self.post(&mut news);
        }
    }

    fn post(self: &Arc<Self>, news: &mut News) {
        if !std::mem::replace(&mut news.in_outbox, true) {
            // Fails only once the worker has gone, when there is nobody to tell.
            let _ = self.link.outbox.send(self.clone());
        }
    }
}

impl News {
    /// An empty checkpoint replaces the saved one, and reads as none.
    fn withdraw_checkpoint(&mut self) {
        (self.checkpoint, self.is_checkpoint_due) = (Some(Payload::default()), true);
        self.log.push(NO_CHECKPOINT);
    }
}
