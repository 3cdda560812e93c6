//! How long unrelated callers wait while the service does something large.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{
    Figures, latency,
    load::{self, STREAMS_PER_CONNECTION, Tasks, UNSERVED},
    options::Case,
    rig::{Rig, STALL},
    role::NOOP,
    worker,
};
use crate::proto::{
    Counts, Filter, PutScheduleRequest, QueueSettings, Rate, RetryRequest, Schedule, SubmitRequest,
    TaskSpec, retry_request::Target, task_spec::Expiry, wire_duration,
};

/// The queue of the large work.
const BUSY: &str = "busy";
/// The most that a Hello may name.
const KINDS_PER_WORKER: usize = 1_000;
const SHORT_DELAY: Duration = Duration::from_millis(200);

/// How long the work took, and what the other callers saw.
type Measured = Result<(Duration, Figures)>;

/// Times `work`, while one caller submits to the default queue and another runs delayed tasks there.
pub async fn beside(rig: &Rig<'_>, work: impl Future<Output = Result<()>>) -> Measured {
    let (tasks, is_over) = (Tasks::new(rig.options), Cell::new(false));
    let work = async {
        let start = Instant::now();
        work.await?;
        is_over.set(true);
        Ok(start.elapsed())
    };
    let submits = repeat(&is_over, async |index| {
        rig.expected.add(NOOP, 1);
        let task = Some(tasks.spec(NOOP, index));
        Ok(rig.client_for(index).tasks().submit(SubmitRequest { task }).await?)
    });
    let delays = repeat(&is_over, async |index| {
        latency::round_trip(rig, tasks.spec(NOOP, index).delay(SHORT_DELAY)).await
    });
    let (took, submits, delays) = tokio::try_join!(work, submits, delays)?;
    rig.drained().await?;
    let longest = |samples: &[Duration]| samples.iter().copied().max().unwrap_or_default();
    let figures = Figures::default()
        .milliseconds("submit_max_ms", longest(&submits))
        .milliseconds("short_delay_max_ms", longest(&delays))
        .with("submits", submits.len());
    Ok((took, figures.percentiles("submit_", submits)?))
}

/// Times `call` again and again, at least once.
async fn repeat<T>(
    is_over: &Cell<bool>,
    call: impl AsyncFn(u64) -> Result<T>,
) -> Result<Vec<Duration>> {
    let mut samples = Vec::new();
    while samples.is_empty() || !is_over.get() {
        let start = Instant::now();
        call(samples.len() as u64).await?;
        samples.push(start.elapsed());
    }
    Ok(samples)
}

pub async fn run(rig: &Rig<'_>) -> Result<Figures> {
    let count = rig.options.tasks();
    rig.set_queue(BUSY, QueueSettings::default()).await?;
    let (took, figures) = match rig.options.case.context("stall needs --case")? {
        Case::Schedules => schedules(rig, count).await,
        Case::Chain => retry(rig, count, |task, before| task.depends_on(before)).await,
        // A parent takes children from a later batch only while it is held.
        Case::Nest => retry(rig, count, |task, before| task.parent(before).hold()).await,
        Case::Retention => retention(rig, count).await,
        Case::Delete => delete(rig, count).await,
        Case::Kinds => kinds(rig, count).await,
        Case::Queues => queues(rig, count).await,
        Case::KeyRate => key_rate(rig, count).await,
        Case::Delays => delays(rig, count).await,
        Case::Expiry => expiry(rig, count).await,
    }?;
    Ok(figures.milliseconds("case_ms", took))
}

fn task(kind: &str) -> TaskSpec {
    TaskSpec::new(kind).queue(BUSY)
}

async fn until(rig: &Rig<'_>, wanted: impl Fn(&Counts) -> bool) -> Result<()> {
    rig.until_in(BUSY, |counts| Ok(wanted(counts))).await
}

fn daily(limit: u32) -> Option<Rate> {
    Some(Rate { limit, per: Some(wire_duration(Duration::from_secs(24 * 60 * 60))), burst: 1 })
}

/// Sets up work that falls due at one moment, and measures from then until it is `done`.
async fn together(
    rig: &Rig<'_>,
    set_up: impl AsyncFnOnce(SystemTime) -> Result<()>,
    done: impl Fn(&Counts) -> bool,
) -> Measured {
    let allowed = rig.options.measuring_time().as_secs();
    // A whole second, which a cron line can name.
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let due = SystemTime::UNIX_EPOCH + Duration::from_secs(now + 1 + allowed);
    set_up(due).await?;
    let left = due.duration_since(SystemTime::now()).ok();
    sleep(left.with_context(|| format!("setting up took over {allowed} s; raise --seconds"))?)
        .await;
    beside(rig, until(rig, done)).await
}

async fn schedules(rig: &Rig<'_>, count: u64) -> Measured {
    let set_up = async |due: SystemTime| {
        let second = due.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
        let cron = format!("{} {} {} * * *", second % 60, second / 60 % 60, second / 3_600 % 24);
        load::each(count, async |index| {
            let (name, tasks) = (format!("schedule-{index}"), vec![task("echo")]);
            let schedule = Some(Schedule { name, cron: cron.clone(), tasks, ..Default::default() });
            rig.client.schedules().put_schedule(PutScheduleRequest { schedule }).await?;
            Ok(())
        })
        .await
    };
    // A firing is a group and its step.
    together(rig, set_up, |counts| counts.succeeded == 2 * count).await
}

async fn delays(rig: &Rig<'_>, count: u64) -> Measured {
    let set_up =
        async |due| load::submit(rig, count, |_| task(UNSERVED).run_time(due)).await.map(drop);
    together(rig, set_up, |counts| counts.queued == count).await
}

async fn expiry(rig: &Rig<'_>, count: u64) -> Measured {
    let set_up = async |due: SystemTime| {
        let expiry = Some(Expiry::ExpireTime(due.into()));
        load::submit(rig, count, |_| TaskSpec { expiry, ..task(UNSERVED) }).await.map(drop)
    };
    together(rig, set_up, |counts| counts.failed == count).await
}

/// Each task is tied to the one before. Cancelling the first ends them all, and Retry reopens them.
async fn retry(rig: &Rig<'_>, count: u64, tie: fn(TaskSpec, String) -> TaskSpec) -> Measured {
    let id = |index: u64| format!("step-{index}");
    let step = |index: u64| {
        let task = task(UNSERVED).id(id(index));
        if index == 0 { task.hold() } else { tie(task, id(index - 1)) }
    };
    load::submit(rig, count, step).await?;
    rig.client.cancel(&id(0)).await?;
    until(rig, |counts| counts.failed + counts.cancelled == count).await?;
    beside(rig, async {
        for dry_run in [true, false] {
            let request = RetryRequest { target: Some(Target::Id(id(0))), dry_run, payload: None };
            rig.client.tasks().retry(request).await?;
        }
        until(rig, |counts| counts.waiting + counts.queued == count).await
    })
    .await
}

async fn retention(rig: &Rig<'_>, count: u64) -> Measured {
    load::each(count, async |index| {
        let [parent, first] = ["pipeline", "first"].map(|name| format!("{name}-{index}"));
        let step = || task("echo").parent(&parent);
        let pipeline = [task("group").id(&parent), step().id(&first), step().depends_on(&first)];
        rig.client.submit_batch(pipeline).await?;
        Ok(())
    })
    .await?;
    until(rig, |counts| counts.succeeded == 3 * count).await?;
    beside(rig, async {
        let retention = Some(wire_duration(Duration::from_millis(1)));
        rig.set_queue(BUSY, QueueSettings { retention, ..Default::default() }).await?;
        until(rig, |counts| counts.succeeded == 0).await
    })
    .await
}

async fn delete(rig: &Rig<'_>, count: u64) -> Measured {
    let group = rig.client.submit(task("group").hold()).await?.id;
    load::submit(rig, count, |_| task("echo").parent(&group)).await?;
    rig.client.release(&group).await?;
    until(rig, |counts| counts.succeeded == count + 1).await?;
    beside(rig, async {
        rig.client.delete(&group).await?;
        until(rig, |counts| counts.succeeded == 0).await
    })
    .await
}

/// Two tasks of each kind, and as few workers as can serve them all.
async fn kinds(rig: &Rig<'_>, count: u64) -> Measured {
    let kind = |index: u64| format!("kind-{}", index % count);
    load::submit(rig, 2 * count, |index| task(&kind(index))).await?;
    beside(rig, async {
        let (client, kinds) = (rig.connect().await?, Vec::from_iter((0..count).map(kind)));
        for kinds in kinds.chunks(KINDS_PER_WORKER) {
            worker::start(rig, &client, kinds.to_vec(), 100, |_| worker::success()).await?;
        }
        until(rig, |counts| counts.succeeded == 2 * count).await
    })
    .await
}

/// Each queue runs one task, and its rate then holds a second back from the idle workers.
async fn queues(rig: &Rig<'_>, count: u64) -> Measured {
    const KIND: &str = "paced";
    let queue = |index: u64| format!("queue-{}", index % count);
    let settings = QueueSettings { rate: daily(1), ..Default::default() };
    load::each(count, async |index| rig.set_queue(&queue(index), settings.clone()).await).await?;
    load::submit(rig, 2 * count, |index| TaskSpec::new(KIND).queue(queue(index))).await?;

    let (started, mut client) = (Arc::new(Semaphore::new(0)), rig.client.clone());
    for index in 0..count.div_ceil(5) {
        if index.is_multiple_of(STREAMS_PER_CONNECTION) {
            client = rig.connect().await?;
        }
        let started = started.clone();
        let handle = move |_: &_| {
            started.add_permits(1);
            worker::success()
        };
        worker::start(rig, &client, vec![KIND.into()], 1, handle).await?;
    }
    let all = timeout(STALL, started.acquire_many(count.try_into()?));
    all.await.context("some queues started no task")??.forget();
    beside(rig, async {
        sleep(rig.options.measuring_time()).await;
        ensure!(started.available_permits() == 0, "a task started against its queue's rate");
        Ok(())
    })
    .await
}

/// Every key has used up its rate when the rate changes.
async fn key_rate(rig: &Rig<'_>, count: u64) -> Measured {
    let settings = |limit| QueueSettings { key_rate: daily(limit), ..Default::default() };
    rig.set_queue(BUSY, settings(1)).await?;
    load::submit(rig, count, |index| task("echo").key(load::key(index))).await?;
    until(rig, |counts| counts.succeeded == count).await?;
    beside(rig, async {
        rig.set_queue(BUSY, settings(2)).await?;
        // The service may do some of the work after its reply.
        sleep(rig.options.measuring_time()).await;
        Ok(())
    })
    .await
}

pub async fn cancel(rig: &Rig<'_>) -> Result<Figures> {
    const DOOMED: &str = "doomed";
    let (count, tasks) = (rig.options.tasks(), Tasks::new(rig.options));
    load::submit(rig, count, |index| tasks.spec(DOOMED, index)).await?;
    rig.expected.cancelled.set(count);

    let cancel = async {
        let filter = Filter { kind: Some(DOOMED.into()), ..Filter::default() };
        let cancelled = rig.client.cancel_matching(filter).await?;
        ensure!(cancelled == count, "{cancelled} tasks were cancelled, not {count}");
        Ok(())
    };
    let (took, figures) = beside(rig, cancel).await?;
    Ok(Figures::default().per_second("cancels_per_s", count, took).and(figures))
}
