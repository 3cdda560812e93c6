//! Workloads that measure how long one call takes.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::{
    Figures,
    load::{self, Tasks},
    rig::{QUEUE, Rig},
    role::{CLOCK, NOOP, microseconds},
};
use crate::proto::{
    Filter, ListRequest, Payload, State, SubmitAndWatchRequest, TaskSpec, task::Outcome,
};

/// Untimed tasks before the timed ones.
const WARM_UP: u64 = 100;
const GETS: usize = 1_000;
const LISTS: usize = 5;

/// Submits one task, and returns as soon as its result arrives.
pub async fn round_trip(rig: &Rig<'_>, spec: TaskSpec) -> Result<Payload> {
    rig.expected.add(&spec.kind, 1);
    let request = SubmitAndWatchRequest { task: Some(spec) };
    let mut updates = rig.client.tasks().submit_and_watch(request).await?.into_inner();
    while let Some(update) = updates.message().await? {
        if let Some(Outcome::Result(result)) = update.task.and_then(|task| task.outcome) {
            // Read to its end in the background, since dropping it would reset the stream.
            tokio::spawn(async move { updates.message().await });
            return Ok(result);
        }
    }
    bail!("a task ended with no result")
}

pub async fn round_trips(rig: &Rig<'_>) -> Result<Figures> {
    let tasks = Tasks::new(rig.options);
    let mut samples = Vec::new();
    for index in 0..WARM_UP + rig.options.tasks() {
        let spec = tasks.spec(NOOP, index);
        let start = Instant::now();
        round_trip(rig, spec).await?;
        samples.push(start.elapsed());
    }
    Ok(Figures::default()
        .percentiles("", samples.split_off(WARM_UP as usize))?
        .with("until", "result"))
}

/// The caller is on one node and the worker on the other, so each task crosses twice.
pub async fn wake(rig: &Rig<'_>) -> Result<Figures> {
    let tasks = Tasks::new(rig.options);
    let (mut starts, mut returns) = (Vec::new(), Vec::new());
    for index in 0..rig.options.tasks() {
        // An uneven pause, so that submits do not fall into step with a node's polling.
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..50))).await;
        let submitted = microseconds();
        let started: u64 =
            serde_json::from_slice(round_trip(rig, tasks.spec(CLOCK, index)).await?.as_bytes())?;
        starts.push(Duration::from_micros(started.saturating_sub(submitted)));
        returns.push(Duration::from_micros(microseconds().saturating_sub(started)));
    }
    Figures::default()
        .percentiles("", starts)?
        .with("until", "handler_start")
        .percentiles("back_", returns)
}

pub async fn queries(rig: &Rig<'_>) -> Result<Figures> {
    // A few of the oldest tasks are unlike the rest, so that a filter for them cannot get by with a scan.
    let parent = TaskSpec::new("group").id("parent");
    let child = TaskSpec::new("echo").parent("parent").key("rare").label("rare", "yes");
    rig.expected.add("", 2);
    rig.client.submit_batch([parent, child]).await?;
    let ids = load::fill(rig, rig.options.tasks()).await?;

    let mut gets = Vec::new();
    for _ in 0..GETS {
        let start = Instant::now();
        rig.client.get(&ids[rand::random_range(0..ids.len())]).await?;
        gets.push(start.elapsed());
    }
    let mut figures = Figures::default().percentiles("get_", gets)?;
    let middle = rig.client.get(&ids[ids.len() / 2]).await?.create_time;
    for (name, filter) in filters(middle) {
        let mut slowest = Duration::ZERO;
        for _ in 0..LISTS {
            let start = Instant::now();
            rig.client
                .tasks()
                .list(ListRequest { filter: Some(filter.clone()), ..Default::default() })
                .await?;
            slowest = slowest.max(start.elapsed());
        }
        figures = figures.milliseconds(format!("list_{name}_ms"), slowest);
    }
    Ok(figures)
}

fn filters(middle: Option<prost_types::Timestamp>) -> [(&'static str, Filter); 16] {
    let all = Filter::default;
    let state = |state: State| Filter { states: vec![state.into()], ..all() };
    let key = || Some(load::key(1));
    [
        ("all", all()),
        ("queue", Filter { queue: Some(QUEUE.into()), ..all() }),
        ("kind", Filter { kind: Some(NOOP.into()), ..all() }),
        ("rare_kind", Filter { kind: Some("echo".into()), ..all() }),
        ("key", Filter { key: key(), ..all() }),
        ("rare_key", Filter { key: Some("rare".into()), ..all() }),
        ("succeeded", state(State::Succeeded)),
        ("failed", state(State::Failed)),
        ("key_and_failed", Filter { key: key(), ..state(State::Failed) }),
        ("label", Filter { labels: [load::label(0, 1)].into(), ..all() }),
        ("common_label", Filter { labels: [load::label(1, 1)].into(), ..all() }),
        ("rare_label", Filter { labels: [("rare".into(), "yes".into())].into(), ..all() }),
        ("two_labels", Filter { labels: [load::label(0, 1), load::label(1, 1)].into(), ..all() }),
        ("parent", Filter { parent_id: Some("parent".into()), ..all() }),
        ("created_after", Filter { created_after: middle, ..all() }),
        ("created_before", Filter { created_before: middle, ..all() }),
    ]
}
