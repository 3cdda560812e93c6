//! Workloads that measure tasks a second.

use std::{
    cell::Cell,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, routing::post};
use futures::future::try_join_all;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    Figures,
    load::{self, Tasks},
    rig::{QUEUE, Rig},
    role::NOOP,
    site::{COMMAND, HTTP},
};
use crate::proto::{QueueSettings, Rate, SubmitRequest};

const CALLERS: usize = 64;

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
    in_batches(rig, NOOP).await
}

pub async fn single(rig: &Rig<'_>) -> Result<Figures> {
    let tasks = Tasks::new(rig.options);
    let sent = Cell::new(0);
    let caller = async || {
        let mut stub = rig.client.tasks();
        while sent.get() < rig.options.tasks() {
            let index = sent.replace(sent.get() + 1);
            stub.submit(SubmitRequest { task: Some(tasks.spec(NOOP, index)) }).await?;
        }
        anyhow::Ok(())
    };
    timed(rig, NOOP, try_join_all((0..CALLERS).map(|_| caller()))).await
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
