//! The tasks that the workloads submit, and the conditions under which they run.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::{
    options::{Feature, Limit, Obstacle, Options, Workload},
    rig::{QUEUE, Rig},
    role::NOOP,
};
use crate::{
    limits,
    proto::{
        Filter, JSON, KeySettings, Payload, QueueSettings, Rate, SubmitBatchRequest, TaskSpec,
        Unique, UpdateKeyRequest, WatchManyRequest, task_spec::Expiry, wire_duration,
    },
};

/// A kind that no worker serves.
pub const UNSERVED: &str = "unserved";
/// Well within what servers and proxies allow.
pub const STREAMS_PER_CONNECTION: u64 = 100;

const BATCH: u64 = 1_000;
/// Calls in flight while many queues, keys or schedules are set up.
const CALLS_AT_ONCE: usize = 256;
/// A limit that holds nothing back.
const HIGH: u32 = 100_000_000;
const HIGH_RATE: Option<Rate> = Some(Rate { limit: HIGH, per: None, burst: HIGH });
const HOUR: Duration = Duration::from_secs(60 * 60);
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Makes tasks as the options say.
pub struct Tasks {
    /// Made beforehand and used in turn, so that the producer spends no time on them.
    payloads: Vec<String>,
    labels: u64,
    keys: Option<u64>,
    random_ids: bool,
    feature: Option<Feature>,
}

impl Tasks {
    pub fn new(options: &Options) -> Self {
        let digits = options.payload_bytes as usize - r#"{"data":""}"#.len();
        let payload = |_| {
            let mut random = vec![0_u8; digits.div_ceil(2)];
            rand::fill(&mut random[..]);
            format!(r#"{{"data":"{}"}}"#, &hex::encode(random)[..digits])
        };
        let is_queried = options.workload == Workload::Queries;
        let labels = if is_queried { 3 } else { options.watch_many.map_or(0, |_| 1) };
        Tasks {
            payloads: (0..batch_size(options)).map(payload).collect(),
            labels: options.labels.unwrap_or(0).max(labels),
            keys: options.keys(),
            random_ids: options.random_ids,
            feature: options.feature,
        }
    }

    pub fn spec(&self, kind: &str, index: u64) -> TaskSpec {
        let payload = &self.payloads[index as usize % self.payloads.len()];
        TaskSpec {
            id: if self.random_ids { random_id() } else { String::new() },
            key: self.keys.map(|keys| key(index % keys)).unwrap_or_default(),
            labels: (0..self.labels).map(|number| label(number, index)).collect(),
            unique: (self.feature == Some(Feature::Unique)).then(unique),
            expiry: (self.feature == Some(Feature::Ttl)).then(|| Expiry::Ttl(wire_duration(HOUR))),
            ..TaskSpec::new(kind).payload(Payload::text(payload, JSON))
        }
    }
}

pub fn random_id() -> String {
    Uuid::new_v4().to_string()
}

/// A key that no other task of the run has.
fn unique() -> Unique {
    static MADE: AtomicU64 = AtomicU64::new(0);
    Unique { key: key(MADE.fetch_add(1, Ordering::Relaxed)), ..Unique::default() }
}

pub fn key(number: u64) -> String {
    format!("key-{number}")
}

/// A task's first label has 10,000 values, as a user's id might; its others have 7 or more.
pub fn label(number: u64, index: u64) -> (String, String) {
    let values = if number == 0 { 10_000 } else { 6 + number };
    (format!("label-{number}"), (index % values).to_string())
}

pub fn batch_size(options: &Options) -> u64 {
    BATCH.min(limits::REQUEST_BYTES as u64 / 2 / u64::from(options.payload_bytes))
}

/// Submits `count` tasks in batches, one after another, and returns the last id of each batch.
pub async fn submit(
    rig: &Rig<'_>,
    count: u64,
    spec: impl Fn(u64) -> TaskSpec,
) -> Result<Vec<String>> {
    let size = batch_size(rig.options);
    let mut sample = Vec::new();
    for first in (0..count).step_by(size as usize) {
        let tasks: Vec<_> = (first..count.min(first + size)).map(&spec).collect();
        let sent = tasks.len();
        let mut ids = rig
            .client_for(first / size)
            .tasks()
            .submit_batch(SubmitBatchRequest { tasks })
            .await?
            .into_inner()
            .ids;
        ensure!(ids.len() == sent, "{} of a batch of {sent} were acknowledged", ids.len());
        sample.extend(ids.pop());
    }
    Ok(sample)
}

/// Makes `count` calls, many at once.
pub async fn each(count: u64, call: impl AsyncFn(u64) -> Result<()>) -> Result<()> {
    stream::iter(0..count)
        .map(|index| call(index))
        .buffer_unordered(CALLS_AT_ONCE)
        .try_collect()
        .await
}

/// Runs `count` no-ops to their end, and returns some of their ids.
pub async fn fill(rig: &Rig<'_>, count: u64) -> Result<Vec<String>> {
    let tasks = Tasks::new(rig.options);
    rig.expected.add(NOOP, count);
    let sample = submit(rig, count, |index| tasks.spec(NOOP, index)).await?;
    rig.drained().await?;
    Ok(sample)
}

/// Sets up every condition that the options ask for.
pub async fn prepare(rig: &Rig<'_>) -> Result<()> {
    let options = rig.options;
    if let Some(count) = options.finished {
        fill(rig, count).await?;
    }
    let settings = queue_settings(options);
    if settings != QueueSettings::default() {
        rig.set_queue(QUEUE, settings).await?;
    }
    if let Some(feature) = options.feature {
        turn_on(rig, feature).await?;
    }
    if let Some(obstacle) = options.blocked {
        block(rig, obstacle).await?;
    }
    watch_many(rig, options.watch_many.unwrap_or(0)).await?;
    if options.scrape {
        scrape(rig)?;
    }
    Ok(())
}

fn queue_settings(options: &Options) -> QueueSettings {
    let mut settings =
        QueueSettings { retention: options.retention.map(wire_duration), ..Default::default() };
    for limit in &options.limit {
        match limit {
            Limit::Concurrency => settings.concurrency = Some(HIGH),
            Limit::Capacity => {
                (settings.concurrency, settings.capacity) = (Some(HIGH), Some(HIGH.into()))
            }
            Limit::Rate => settings.rate = HIGH_RATE,
            Limit::KeyConcurrency => settings.key_concurrency = Some(HIGH),
            Limit::KeyCapacity => settings.key_capacity = Some(HIGH.into()),
            Limit::KeyRate => settings.key_rate = HIGH_RATE,
        }
    }
    settings
}

/// Gives the queue and its keys the settings that `feature` needs.
async fn turn_on(rig: &Rig<'_>, feature: Feature) -> Result<()> {
    const SHARED: &str = "shared";
    let none = QueueSettings::default;
    match feature {
        Feature::Ordered => {
            rig.set_queue(QUEUE, QueueSettings { ordered: Some(true), ..none() }).await
        }
        Feature::Within => {
            let limits = QueueSettings { concurrency: Some(HIGH), rate: HIGH_RATE, ..none() };
            rig.set_queue(SHARED, limits).await?;
            rig.set_queue(QUEUE, QueueSettings { within: Some(SHARED.into()), ..none() }).await
        }
        Feature::Weights => {
            each(rig.options.keys().unwrap_or(0), async |number| {
                let weight = Some(1 + (number % 5) as u32);
                let settings = Some(KeySettings { weight, ..KeySettings::default() });
                let (queue, key) = (QUEUE.into(), key(number));
                let request = UpdateKeyRequest { queue, key, settings, update_mask: None };
                rig.client.queues().update_key(request).await?;
                Ok(())
            })
            .await
        }
        Feature::Unique | Feature::Ttl | Feature::Spawn => Ok(()),
    }
}

/// Adds tasks that cannot start and, but for the obstacle, would be ahead of the measured ones.
async fn block(rig: &Rig<'_>, obstacle: Obstacle) -> Result<()> {
    const STUCK: &str = "stuck";
    match obstacle {
        Obstacle::Key => {
            rig.set_queue(QUEUE, QueueSettings { key_concurrency: Some(1), ..Default::default() })
                .await?;
            let seconds = serde_json::json!({ "seconds": YEAR.as_secs() });
            rig.client.submit(TaskSpec::new("sleep").json(&seconds)?.key(STUCK)).await?;
            rig.until(|counts| counts.running == 1).await?;
        }
        Obstacle::Paused => {
            rig.set_queue(STUCK, QueueSettings { paused: Some(true), ..Default::default() })
                .await?;
        }
        Obstacle::Kind | Obstacle::Delayed => {}
    }
    let tasks = Tasks::new(rig.options);
    let spec = |index| match obstacle {
        Obstacle::Key => tasks.spec(NOOP, index).key(STUCK),
        Obstacle::Kind => tasks.spec(UNSERVED, index),
        Obstacle::Paused => tasks.spec(NOOP, index).queue(STUCK),
        Obstacle::Delayed => tasks.spec(NOOP, index).delay(YEAR),
    };
    submit(rig, rig.options.blocked_tasks.unwrap_or(1_000_000), spec).await.map(drop)
}

/// Opens streams that are read until the run ends.
async fn watch_many(rig: &Rig<'_>, count: u64) -> Result<()> {
    let mut client = rig.client.clone();
    for index in 0..count {
        if index.is_multiple_of(STREAMS_PER_CONNECTION) {
            client = rig.connect().await?;
        }
        let filter = Filter { labels: [label(0, index)].into(), ..Filter::default() };
        let request = WatchManyRequest { filter: Some(filter), finished_since: None };
        let mut stream = client.tasks().watch_many(request).await?.into_inner();
        rig.keep_running(async move {
            while stream.message().await?.is_some() {}
            Ok(())
        });
    }
    Ok(())
}

fn scrape(rig: &Rig<'_>) -> Result<()> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let url = format!("http://{}/metrics", rig.server().address);
    rig.keep_running(async move {
        loop {
            client.get(&url).send().await?.error_for_status()?.bytes().await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    Ok(())
}
