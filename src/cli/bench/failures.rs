//! The workload that summarizes failures.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::{
    Figures,
    load::{self, Tasks},
    rig::Rig,
    role::NOOP,
    stall, worker,
};
use crate::proto::{Assignment, Failure, Filter, GroupBy, QueueSettings, State, report::Outcome};

/// The kind and the queue of the tasks that fail.
const FAILING: &str = "failing";
const ONE_IN: u64 = 100;
const DAY: Duration = Duration::from_hours(24);

/// A message with an id, one of ten causes, and a stack.
fn fail(attempt: &Assignment) -> Outcome {
    let cause = char::from(b'a' + rand::random_range(0..10));
    let stack = "\n    at handle (/srv/app/jobs.js:42:7)".repeat(10);
    let message = format!("service {cause} has no order {}{stack}", attempt.task_id);
    Outcome::Failure(Failure { message, permanent: true, ..Failure::default() })
}

pub async fn summarize(rig: &Rig<'_>) -> Result<Figures> {
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    let failures = count.div_ceil(ONE_IN);
    rig.set_queue(FAILING, QueueSettings::default()).await?;
    worker::start(rig, &rig.client, vec![FAILING.into()], 1_000, fail).await?;
    rig.expected.add(NOOP, count - failures);
    load::submit(rig, count, |index: u64| match index.is_multiple_of(ONE_IN) {
        true => tasks.spec(FAILING, index).queue(FAILING),
        false => tasks.spec(NOOP, index),
    })
    .await?;
    rig.drained().await?;
    rig.until_in(FAILING, |counts| Ok(counts.failed == failures)).await?;

    let timed = async |filter: Filter, by: GroupBy| {
        let start = Instant::now();
        let total = rig.client.summarize(filter, by).await?.total;
        ensure!(total == failures, "{total} failures were counted, not {failures}");
        Ok(start.elapsed())
    };
    let since = Some((SystemTime::now() - DAY).into());
    let failed = Filter { states: vec![State::Failed.into()], ..Filter::default() };
    let of_a_day = Filter { ended_after: since, ..failed.clone() };
    let figures = Figures::default()
        .milliseconds("summarize_ms", timed(of_a_day.clone(), GroupBy::Failure).await?)
        .milliseconds("by_key_ms", timed(of_a_day.clone(), GroupBy::Key).await?)
        .milliseconds("by_queue_ms", timed(failed, GroupBy::Queue).await?);
    let again = async { timed(of_a_day, GroupBy::Failure).await.map(drop) };
    Ok(figures.and(stall::beside(rig, again).await?.1))
}
