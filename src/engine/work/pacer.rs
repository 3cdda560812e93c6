//! Paces a worker's reports on their way to the commit loop.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use crate::{
    limits,
    model::{
        AttemptId, Draft, Outcome,
        decide::attempts::{Ending, Report},
    },
};

pub fn weight(report: &Report) -> usize {
    let ending = match &report.ending {
        Some(Ending::Outcome(Outcome::Success(result))) => result.bytes.len(),
        Some(Ending::Spawn(Ok(children))) => children.iter().map(Draft::weight).sum(),
        _ => 0,
    };
    512 + report.log.len() + ending + report.checkpoint.as_ref().map_or(0, |it| it.bytes.len())
}

/// A report, with what it does not replace of an earlier one.
fn merged(earlier: Option<Report>, report: Report) -> Report {
    let Some(earlier) = earlier else { return report };
    Report {
        progress: report.progress.or(earlier.progress),
        checkpoint: report.checkpoint.or(earlier.checkpoint),
        log: earlier.log + &report.log,
        ..report
    }
}

/// Lets an attempt's first report through at once, and then the newest at every interval, so that
/// however much a worker says, the writes are bounded. Outcomes never wait.
#[derive(Default)]
pub struct Pacer {
    /// The attempts that reported lately, with what they have said since.
    resting: HashMap<AttemptId, Option<Report>>,
    releases: VecDeque<(Instant, AttemptId)>,
}

impl Pacer {
    const INTERVAL: Duration = limits::PROGRESS_INTERVAL;

    pub fn pass(&mut self, reports: Vec<Report>) -> Vec<Report> {
        reports.into_iter().filter_map(|report| self.pass_one(report)).collect()
    }

    fn pass_one(&mut self, report: Report) -> Option<Report> {
        let Some(attempt) = report.attempt else { return Some(report) };
        let Some(waiting) = self.resting.get_mut(&attempt) else {
            if report.ending.is_none() {
                self.rest(attempt);
            }
            return Some(report);
        };
        let report = merged(waiting.take(), report);
        if report.ending.is_some() || report.log.len() > limits::LOG_END_BYTES {
            return Some(report);
        }
        *waiting = Some(report);
        None
    }

    fn rest(&mut self, attempt: AttemptId) {
        self.resting.insert(attempt, None);
        self.releases.push_back((Instant::now() + Self::INTERVAL, attempt));
    }

    pub fn next_release(&self) -> Option<Instant> {
        self.releases.front().map(|(time, _)| *time)
    }

    /// The reports that have waited until `now` or, without that, all.
    pub fn release(&mut self, now: Option<Instant>) -> Vec<Report> {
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
