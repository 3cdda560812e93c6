//! What a worker says, paced on its way to the writer.

use std::{collections::VecDeque, sync::atomic::Ordering, time::Duration};

use foldhash::HashMap;
use futures::{Stream, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::{Link, Message};
use crate::{
    engine::{Engine, Errand, Request, Result},
    limits,
    model::{AttemptId, Outcome, Payload, Progress, Refusal, Seq, WorkerId},
};

pub struct Report {
    /// As the worker gave it.
    pub attempt_id: String,
    /// Unset if that names no attempt.
    pub attempt: Option<AttemptId>,
    pub progress: Option<Progress>,
    pub checkpoint: Option<Payload>,
    pub log: String,
    pub outcome: Option<Outcome>,
}

impl Report {
    pub fn task(&self) -> Option<Seq> {
        self.attempt.map(|attempt| attempt.task)
    }

    fn weight(&self) -> usize {
        let result =
            if let Some(Outcome::Success(result)) = &self.outcome { result.bytes.len() } else { 0 };
        512 + self.log.len()
            + result
            + self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.bytes.len())
    }

    /// This report, with what it does not replace of an earlier one.
    fn after(self, earlier: Option<Report>) -> Report {
        let Some(earlier) = earlier else { return self };
        Report {
            progress: self.progress.or(earlier.progress),
            checkpoint: self.checkpoint.or(earlier.checkpoint),
            log: earlier.log + &self.log,
            ..self
        }
    }
}

impl Engine {
    /// Passes a worker's messages to the writer until they end.
    pub(super) async fn listen(
        &self,
        id: WorkerId,
        stream: u64,
        link: &Link,
        mut messages: impl Stream<Item = Result<Message>> + Unpin,
    ) -> Result<()> {
        let (mut pacer, mut is_draining) = (Pacer::default(), false);
        loop {
            let (reports, end) = tokio::select! {
                message = messages.next() => match message {
                    Some(Ok(message)) => {
                        link.heard.store(true, Ordering::Relaxed);
                        if message.drain && !std::mem::replace(&mut is_draining, true) {
                            self.wind_down(id, stream, false);
                        }
                        (pacer.pass(message.reports), None)
                    }
                    end => (pacer.release(None), Some(end.transpose().map(drop))),
                },
                () = sleep_until_some(pacer.next_release()) => (pacer.release(Some(Instant::now())), None),
                () = self.closed() => (pacer.release(None), Some(Err(Refusal::ShuttingDown))),
            };
            if !reports.is_empty() {
                let share = self.errand_share(reports.iter().map(Report::weight).sum()).await;
                let _ =
                    self.requests.send(Request::Errand(Errand::Reports(id, reports), Some(share)));
            }
            if let Some(end) = end {
                return end;
            }
        }
    }
}

async fn sleep_until_some(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// Lets an attempt's first report through at once, and then the newest at every interval, so that
/// however much a worker says, the writes are bounded. Outcomes never wait.
#[derive(Default)]
struct Pacer {
    /// The attempts that reported lately, with what they have said since.
    resting: HashMap<AttemptId, Option<Report>>,
    releases: VecDeque<(Instant, AttemptId)>,
}

impl Pacer {
    const INTERVAL: Duration = limits::PROGRESS_INTERVAL;

    fn pass(&mut self, reports: Vec<Report>) -> Vec<Report> {
        reports.into_iter().filter_map(|report| self.pass_one(report)).collect()
    }

    fn pass_one(&mut self, report: Report) -> Option<Report> {
        let Some(attempt) = report.attempt else { return Some(report) };
        let Some(waiting) = self.resting.get_mut(&attempt) else {
            if report.outcome.is_none() {
                self.rest(attempt);
            }
            return Some(report);
        };
        let report = report.after(waiting.take());
        if report.outcome.is_some() || report.log.len() > limits::LOG_END_BYTES {
            return Some(report);
        }
        *waiting = Some(report);
        None
    }

    fn rest(&mut self, attempt: AttemptId) {
        self.resting.insert(attempt, None);
        self.releases.push_back((Instant::now() + Self::INTERVAL, attempt));
    }

    fn next_release(&self) -> Option<Instant> {
        self.releases.front().map(|(time, _)| *time)
    }

    /// The reports that have waited until `now` or, without that, all.
    fn release(&mut self, now: Option<Instant>) -> Vec<Report> {
        let mut reports = Vec::new();
        while let Some((_, attempt)) =
            self.releases.pop_front_if(|(time, _)| now.is_none_or(|now| *time <= now))
        {
            if let Some(report) = self.resting.remove(&attempt).flatten() {
                reports.push(report);
                self.rest(attempt);
            }
        }
        reports
    }
}
