//! `taskyard bench`: this process produces, and more of the same binary serve and work.

mod failures;
mod graphs;
mod latency;
mod leader;
mod load;
mod options;
mod process;
mod proxy;
mod resources;
mod rig;
mod role;
mod site;
mod stall;
mod store;
mod throughput;
mod worker;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

pub use self::process::LAUNCHER;
pub use self::{
    options::Options,
    role::{PROCESS, Role},
};
use self::{options::Workload, rig::Rig};
use super::{
    output,
    process::{Signals, raise_open_file_limit},
};

/// What a workload measured, in the order in which it is printed.
#[derive(Default)]
struct Figures(Vec<(String, Value)>);

impl Figures {
    fn with(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.push((name.into(), value.into()));
        self
    }

    fn and(mut self, more: Figures) -> Self {
        self.0.extend(more.0);
        self
    }

    fn decimal(self, name: impl Into<String>, value: f64) -> Self {
        self.with(name, (value * 1e3).round() / 1e3)
    }

    fn milliseconds(self, name: impl Into<String>, time: Duration) -> Self {
        self.decimal(name, time.as_secs_f64() * 1e3)
    }

    fn per_second(self, name: &str, count: u64, time: Duration) -> Self {
        self.with(name, (count as f64 / time.as_secs_f64()).round() as u64)
    }

    /// The median and the 99th percentile.
    fn percentiles(self, prefix: &str, mut samples: Vec<Duration>) -> Result<Self> {
        Ok(self
            .milliseconds(format!("{prefix}p50_ms"), percentile(&mut samples, 50)?)
            .milliseconds(format!("{prefix}p99_ms"), percentile(&mut samples, 99)?))
    }
}

/// By nearest rank.
fn percentile(samples: &mut [Duration], percent: usize) -> Result<Duration> {
    let index = (samples.len() * percent).div_ceil(100).checked_sub(1);
    Ok(*samples.select_nth_unstable(index.context("nothing was measured")?).1)
}

pub fn run(options: Options) -> Result<()> {
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Signals are caught so that the temporary folder is removed.
    let measured = runtime
        .block_on(async { anyhow::Ok(Signals::new()?.unless_told(measure(&options)).await) });
    let figures = Figures::default()
        .with("peer", "taskyard")
        .with("workload", json!(options.workload))
        .with("n", options.tasks())
        .and(measured?.context("interrupted")??);
    let settings = options.settings()?;
    if !options.json {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let all = figures.0.iter().map(|(name, value)| (name, value)).chain(&settings);
        output::fields(all.map(|(name, value)| (name.as_str(), text(value))))?;
    }
    let mut line: Map<_, _> = figures.0.into_iter().collect();
    line.insert("settings".into(), settings.into());
    output::line(Value::from(line))
}

async fn measure(options: &Options) -> Result<Figures> {
    options.check()?;
    let mut rig = Rig::start(options).await?;
    load::prepare(&rig).await?;
    let cpu_before = rig.cpu_times();
    let figures = tokio::select! {
        figures = workload(&rig) => figures?,
        error = rig.breakdown() => return Err(error),
    };
    let figures = figures.and(rig.usage(cpu_before));
    Ok(figures.and(rig.check().await?))
}

async fn workload(rig: &Rig<'_>) -> Result<Figures> {
    match rig.options.workload {
        Workload::Bulk => throughput::bulk(rig).await,
        Workload::Single => throughput::single(rig).await,
        Workload::Rate => throughput::rate(rig).await,
        Workload::Commands => throughput::commands(rig).await,
        Workload::Http => throughput::http(rig).await,
        Workload::Latency => latency::round_trips(rig).await,
        Workload::Wake => latency::wake(rig).await,
        Workload::Failures => failures::summarize(rig).await,
        Workload::Queries => latency::queries(rig).await,
        Workload::Cancel => stall::cancel(rig).await,
        Workload::Group => graphs::group(rig).await,
        Workload::Chain => graphs::chain(rig).await,
        Workload::Backlog => resources::backlog(rig).await,
        Workload::Idle => resources::idle(rig).await,
        Workload::File => resources::file(rig).await,
        Workload::Watches => resources::watches(rig).await,
        Workload::Takeover => leader::takeover(rig).await,
        Workload::Load => leader::load(rig).await,
        Workload::Stall => stall::run(rig).await,
    }
}
