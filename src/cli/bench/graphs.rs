//! Workloads of tasks that wait for each other.

use std::time::Instant;

use anyhow::Result;

use super::{
    Figures,
    load::{self, Tasks},
    rig::Rig,
    role::NOOP,
    throughput,
};
use crate::proto::TaskSpec;

/// As `bulk`, with every task a child of one group, and timed until the group has succeeded.
pub async fn group(rig: &Rig<'_>) -> Result<Figures> {
    let tasks = Tasks::new(rig.options);
    let parent = rig.client.submit(TaskSpec::new("group").hold()).await?.id;
    rig.expected.add("group", 1);
    let submit = async {
        load::submit(rig, rig.options.tasks(), |index| tasks.spec(NOOP, index).parent(&parent))
            .await?;
        Ok(rig.client.release(&parent).await?)
    };
    throughput::timed(rig, NOOP, submit).await
}

pub async fn chain(rig: &Rig<'_>) -> Result<Figures> {
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    let id = |index: u64| format!("step-{index:010}");
    let step = |index: u64| match index.checked_sub(1) {
        None => tasks.spec(NOOP, index).id(id(index)).hold(),
        Some(before) => tasks.spec(NOOP, index).id(id(index)).depends_on(id(before)),
    };
    let start = Instant::now();
    load::submit(rig, count, step).await?;
    let submitting = start.elapsed();

    rig.expected.add(NOOP, count);
    let start = Instant::now();
    rig.client.release(&id(0)).await?;
    rig.client.finished(&id(count - 1)).await?;
    let step_time = start.elapsed().div_f64(count as f64);
    Ok(Figures::default().milliseconds("step_ms", step_time).per_second(
        "submits_per_s",
        count,
        submitting,
    ))
}
