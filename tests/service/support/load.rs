//! Running many tasks, and checking limits against their recorded attempts.

use std::{collections::HashMap, time::SystemTime};

use taskyard::proto::*;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, ScriptedWorker, ms, time, unique};

/// Until dropped, succeeds at once at every task of the kind `job`, with the attempt's number as
/// the result. When its stream breaks it resumes on the next of `nodes`.
pub fn eager_worker(nodes: &[&Api], slots: u32) -> AbortOnDropHandle<()> {
    let nodes: Vec<Api> = nodes.iter().copied().cloned().collect();
    let hello: Hello = msg! {"worker_id": unique(), "kinds": ["job"], "slots": slots};
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut unsettled = HashMap::new();
        for node in nodes.iter().cycle() {
            let hello = Hello { resume: unsettled.keys().cloned().collect(), ..hello.clone() };
            if let Ok(worker) = ScriptedWorker::connect(node, hello).await {
                work(worker, &mut unsettled).await;
            }
            tokio::time::sleep(ms(50)).await;
        }
    }))
}

async fn work(mut worker: ScriptedWorker, unsettled: &mut HashMap<String, Report>) {
    let mut reports: Vec<_> = unsettled.values().cloned().collect();
    loop {
        for Assignment { attempt_id, attempt, .. } in worker.assignments.drain(..) {
            let outcome = Some(report::Outcome::Result(Payload::text(attempt.to_string(), "")));
            let report = Report { attempt_id: attempt_id.clone(), outcome, ..Report::default() };
            reports.push(report.clone());
            unsettled.insert(attempt_id, report);
        }
        for id in worker.take_settled() {
            unsettled.remove(&id);
        }
        if !reports.is_empty() {
            let reports = std::mem::take(&mut reports);
            worker.send(WorkRequest { reports, ..WorkRequest::default() });
        }
        if worker.receive().await.is_err() {
            return;
        }
    }
}

/// The start of every attempt of these tasks, earliest first.
pub fn starts(tasks: &[Task]) -> Vec<SystemTime> {
    let attempts = tasks.iter().flat_map(|task| &task.attempts);
    let mut starts: Vec<_> = attempts.map(|attempt| time(attempt.start_time)).collect();
    starts.sort();
    starts
}

/// The most attempts of these finished tasks that ever ran at once.
pub fn most_at_once(tasks: &[Task]) -> usize {
    let attempts = tasks.iter().flat_map(|task| &task.attempts);
    let spans: Vec<_> = attempts.map(|run| time(run.start_time)..time(run.end_time)).collect();
    let running_at = |moment| spans.iter().filter(|span| span.contains(&moment)).count();
    spans.iter().map(|span| running_at(span.start)).max().unwrap()
}

/// Checks that any span of t seconds holds at most `burst + t * per_second` starts.
#[track_caller]
pub fn assert_rate(tasks: &[Task], per_second: f64, burst: usize) {
    let starts = starts(tasks);
    for (index, first) in starts.iter().enumerate() {
        for (count, last) in (1..).zip(&starts[index..]) {
            // The extra millisecond allows for the rounding of recorded times.
            let span = last.duration_since(*first).unwrap() + ms(1);
            let allowed = burst + (span.as_secs_f64() * per_second) as usize;
            assert!(count <= allowed, "{count} starts within {span:?}");
        }
    }
}
