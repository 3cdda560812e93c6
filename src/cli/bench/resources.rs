//! Workloads that measure what the server uses.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Figures,
    load::{self, STREAMS_PER_CONNECTION, Tasks},
    rig::Rig,
    role::{FILE, NOOP, PROGRESS, microseconds},
};
use crate::proto::{State, TaskSpec, WatchRequest};

const NEEDS_LINUX: &str = "this workload reads /proc, which only Linux has";

/// Memory is the server's alone and disk its data directory's, which is all there is on SQLite.
pub async fn backlog(rig: &Rig<'_>) -> Result<Figures> {
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    let start = Instant::now();
    load::submit(rig, count, |index| tasks.spec(NOOP, index)).await?;
    let submitting = start.elapsed();
    let resident = rig.server().resident_kib().context(NEEDS_LINUX)?;
    let sizes = fs::read_dir(rig.site.data_dir())?.map(|entry| Ok(entry?.metadata()?.len()));
    let disk = sizes.sum::<Result<u64>>()?;

    rig.stored(State::Queued, count).await?;
    Ok(Figures::default()
        .with("resident_mib", resident.div_ceil(1 << 10))
        .with("disk_mib", disk.div_ceil(1 << 20))
        .per_second("submits_per_s", count, submitting))
}

pub async fn idle(rig: &Rig<'_>) -> Result<Figures> {
    // Lets the work of starting die down.
    sleep(Duration::from_secs(1)).await;
    let (before, start) = (rig.server().cpu_time().context(NEEDS_LINUX)?, Instant::now());
    sleep(rig.options.measuring_time()).await;
    let spent = rig.server().cpu_time().context(NEEDS_LINUX)? - before;
    Ok(Figures::default()
        .decimal("percent_of_a_core", spent.div_duration_f64(start.elapsed()) * 100.0))
}

pub async fn file(rig: &Rig<'_>) -> Result<Figures> {
    let mib = u64::from(rig.options.file_mib.map_or(2_048, u32::from));
    rig.expected.add(FILE, 1);
    let start = Instant::now();
    let id = rig.client.submit(TaskSpec::new(FILE).json(&(mib << 20))?.max_attempts(1)).await?.id;
    rig.client.wait::<()>(&id).await?;
    let figures = Figures::default().per_second("up_mib_per_s", mib, start.elapsed());

    let task = rig.client.get(&id).await?;
    ensure!(task.files.iter().map(|file| file.size).eq([mib << 20]), "the file has the wrong size");
    let start = Instant::now();
    rig.client.download(&task, FILE, tokio::io::sink()).await?;
    Ok(figures.per_second("down_mib_per_s", mib, start.elapsed()))
}

/// Between them the tasks make at most 1,000 progress reports a second, each holding its time.
pub async fn watches(rig: &Rig<'_>) -> Result<Figures> {
    let count = rig.options.tasks();
    let watchers = rig.options.watchers.map_or(count, u64::from);
    let id = |index: u64| format!("watched-{:010}", index % count);
    let spec = TaskSpec::new(PROGRESS).json(&count.max(200))?;
    load::submit(rig, count, |index| spec.clone().id(id(index))).await?;
    rig.until(|counts| counts.running >= count).await?;

    let before = rig.server().resident_kib().context(NEEDS_LINUX)?;
    let delays = Arc::new(Mutex::new(Vec::new()));
    let mut client = rig.client.clone();
    for index in 0..watchers {
        if index.is_multiple_of(STREAMS_PER_CONNECTION) {
            client = rig.connect().await?;
        }
        let mut updates = client.tasks().watch(WatchRequest { id: id(index) }).await?.into_inner();
        let (delays, mut seen) = (delays.clone(), microseconds());
        rig.keep_running(async move {
            while let Some(update) = updates.message().await? {
                let reported =
                    update.task.and_then(|task| task.progress).map_or(0, |progress| progress.done);
                if reported > seen {
                    seen = reported;
                    delays
                        .lock()
                        .push(Duration::from_micros(microseconds().saturating_sub(reported)));
                }
            }
            Ok(())
        });
    }
    delays.lock().clear();
    sleep(rig.options.measuring_time()).await;

    let grown = rig.server().resident_kib().context(NEEDS_LINUX)?.saturating_sub(before);
    let delays = std::mem::take(&mut *delays.lock());
    let figures = Figures::default().decimal("kib_per_watch", grown as f64 / watchers as f64);
    figures.with("updates", delays.len()).percentiles("", delays)
}
