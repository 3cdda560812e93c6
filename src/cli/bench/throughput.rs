//! Workloads that measure tasks a second.

use std::{
    cell::{Cell, RefCell},
    process::Stdio,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, routing::post};
use futures::future::try_join_all;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    Figures,
    load::{self, Tasks},
    options::Feature,
    percentile,
    rig::{QUEUE, Rig},
    role::NOOP,
    site::{COMMAND, HTTP},
    worker,
};
use crate::proto::{
    Assignment, QueueSettings, Rate, Spawn, SubmitRequest, TaskSpec, report::Outcome,
};

const CALLERS: u64 = 64;

/// Times `submit` from its first call to its last acknowledgement, and to the last completion.
pub async fn timed<T>(
    rig: &Rig<'_>,
    kind: &str,
    submit: impl Future<Output = Result<T>>,
) -> Result<Figures> {
    let count = rig.options.tasks();
    rig.expected.add(kind, count);
    let start = Instant::now();
    submit.await?;
    let submitting = start.elapsed();
    rig.drained().await?;
    Ok(Figures::default().per_second("tasks_per_s", count, start.elapsed()).per_second(
        "submits_per_s",
        count,
        submitting,
    ))
}

async fn in_batches(rig: &Rig<'_>, kind: &str) -> Result<Figures> {
    let tasks = Tasks::new(rig.options);
    timed(rig, kind, load::submit(rig, rig.options.tasks(), |index| tasks.spec(kind, index))).await
}

pub async fn bulk(rig: &Rig<'_>) -> Result<Figures> {
    match rig.options.feature {
        Some(Feature::Spawn) => spawned(rig).await,
        _ => in_batches(rig, NOOP).await,
    }
}

/// Each batch is the children of a task that this process runs, one at a time.
async fn spawned(rig: &Rig<'_>) -> Result<Figures> {
    const PARENT: &str = "parent";
    let (count, size) = (rig.options.tasks(), load::batch_size(rig.options));
    let (tasks, spawned) = (Tasks::new(rig.options), AtomicU64::new(0));
    let handle = move |assignment: &Assignment| {
        if assignment.spawns > 0 {
            return worker::success();
        }
        let first = spawned.fetch_add(size, Ordering::Relaxed);
        let children = (first..count.min(first + size)).map(|index| tasks.spec(NOOP, index));
        Outcome::Spawn(Spawn { children: children.collect() })
    };
    worker::start(rig, &rig.client, vec![PARENT.into()], 1, handle).await?;
    let parents = count.div_ceil(size);
    rig.expected.add(PARENT, parents);
    rig.expected.add(NOOP, count);
    let start = Instant::now();
    load::submit(rig, parents, |_| TaskSpec::new(PARENT)).await?;
    rig.drained().await?;
    Ok(Figures::default().per_second("tasks_per_s", count, start.elapsed()))
}

pub async fn single(rig: &Rig<'_>) -> Result<Figures> {
    let tasks = Tasks::new(rig.options);
    let (sent, samples) = (Cell::new(0), RefCell::new(Vec::new()));
    let caller = async |number| {
        let mut stub = rig.client_for(number).tasks();
        while sent.get() < rig.options.tasks() {
            let task = Some(tasks.spec(NOOP, sent.replace(sent.get() + 1)));
            let start = Instant::now();
            stub.submit(SubmitRequest { task }).await?;
            samples.borrow_mut().push(start.elapsed());
        }
        anyhow::Ok(())
    };
    let callers = (0..rig.options.callers.unwrap_or(CALLERS)).map(caller);
    let mut figures = timed(rig, NOOP, try_join_all(callers)).await?;
    let mut samples = samples.into_inner();
    if let Some(round_trip) = rig.options.round_trip {
        let median = percentile(&mut samples, 50)?;
        figures = figures.decimal("submit_p50_round_trips", median.div_duration_f64(round_trip));
    }
    figures.percentiles("submit_", samples)
}

/// The queue is filled while paused, so that only its limit sets the pace.
pub async fn rate(rig: &Rig<'_>) -> Result<Figures> {
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    let limit = rig.options.rate.map_or(1_000, u32::from);
    let rate = Some(Rate { limit, per: None, burst: rig.options.burst.map_or(1, u32::from) });
    rig.set_queue(QUEUE, QueueSettings { paused: Some(true), rate, ..Default::default() }).await?;
    load::submit(rig, count, |index| tasks.spec(NOOP, index)).await?;
    rig.expected.add(NOOP, count);
    let start = Instant::now();
    rig.set_queue(QUEUE, QueueSettings { paused: Some(false), ..Default::default() }).await?;
    rig.drained().await?;
    let took = start.elapsed();
    let share = count as f64 / took.as_secs_f64() / f64::from(limit);
    Ok(Figures::default()
        .per_second("tasks_per_s", count, took)
        .decimal("percent_of_limit", share * 100.0))
}

pub async fn commands(rig: &Rig<'_>) -> Result<Figures> {
    let count = rig.options.tasks();
    let baseline = xargs(count, rig.options.slots()).await?;
    Ok(in_batches(rig, COMMAND).await?.per_second("xargs_per_s", count, baseline))
}

async fn xargs(count: u64, slots: u64) -> Result<Duration> {
    let start = Instant::now();
    let mut command = Command::new("xargs");
    command
        .args(["-n", "1", "-P", &slots.to_string(), "true"])
        .stdin(Stdio::piped())
        .kill_on_drop(true);
    let mut xargs = command.spawn().context("cannot run xargs")?;
    let input = xargs.stdin.as_mut().context("no pipe")?;
    input.write_all("x\n".repeat(count as usize).as_bytes()).await?;
    ensure!(xargs.wait().await?.success(), "xargs failed");
    Ok(start.elapsed())
}

pub async fn http(rig: &Rig<'_>) -> Result<Figures> {
    let listener = rig.endpoint.take().context("the endpoint is already served")?;
    let routes = Router::new().route("/", post(async |_: Bytes| r#"{"ok":true}"#));
    rig.keep_running(async { Ok(axum::serve(listener, routes).await?) });
    in_batches(rig, HTTP).await
}
