//! The workloads, and the ways to vary them.

use std::{num::NonZero, thread, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::cli::parse;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// One caller submits batches of 1,000 while the worker runs [N: 100,000]
    Bulk,
    /// --callers each submit one task a call, with plain unary calls [N: 20,000]
    Single,
    /// From submit to result, one task at a time [N: 500]
    Latency,
    /// Memory and disk for tasks queued with no worker [N: 1,000,000]
    Backlog,
    /// How much of --rate a rate-limited queue delivers [N: 10,000]
    Rate,
    /// CPU used in --seconds with nothing to do
    Idle,
    /// Get and the first page of each List filter, over N finished tasks [N: 1,000,000]
    Queries,
    /// Summarize of the failures among N tasks, of which one in a hundred failed [N: 1,000,000]
    Failures,
    /// One group with N children [N: 200,000]
    Group,
    /// N steps, each depending on the one before [N: 1,000]
    Chain,
    /// Submit's latency while N queued tasks are cancelled [N: 1,000,000]
    Cancel,
    /// A result file of --file-mib, up and down
    File,
    /// Delay and memory of --watchers open watches on N running tasks [N: 10,000]
    Watches,
    /// Tasks that run `true`, beside `xargs -P` [N: 5,000]
    Commands,
    /// Tasks that call a URL on loopback [N: 20,000]
    Http,
    /// From a submit on one node to the start on another; needs --database [N: 500]
    Wake,
    /// Calls on other nodes while the leader suffers --fault, with N queued; needs --database [N: 100,000]
    Takeover,
    /// From a start to the first Submit, with N tasks queued in --queues and --kinds [N: 1,000,000]
    Load,
    /// The longest wait of an unrelated Submit during --case [N: as the case says]
    Stall,
}

/// Something large for the service to do.
#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Case {
    /// N schedules fall due together [N: 5,000]
    Schedules,
    /// Retry, and its dry run, of a chain of N dependencies [N: 5,000]
    Chain,
    /// The same, of parents nested N deep [N: 5,000]
    Nest,
    /// Retention removes N two-step pipelines [N: 3,000]
    Retention,
    /// Delete of a group of N [N: 9,000]
    Delete,
    /// N kinds with two tasks each run in one queue [N: 5,000]
    Kinds,
    /// N queues wait for their rates, beside N/5 idle workers [N: 10,000]
    Queues,
    /// A key_rate changes, with N keys [N: 1,000,000]
    KeyRate,
    /// N delays end together [N: 1,000,000]
    Delays,
    /// N tasks expire together [N: 1,000,000]
    Expiry,
}

/// What happens to the leader.
#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    /// SIGKILL
    Kill,
    /// SIGSTOP
    Freeze,
    /// SIGTERM
    Term,
}

/// A feature that every task uses, so that its cost shows.
#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Feature {
    /// Each has a unique key of its own
    Unique,
    /// Each of --keys has a weight [keys: 10,000]
    Weights,
    /// The queue is ordered [keys: 10,000]
    Ordered,
    /// Each expires in an hour
    Ttl,
    /// The queue is within another, whose limits hold nothing back
    Within,
    /// For bulk: each batch is spawned by a task
    Spawn,
}

/// A limit that is set too high to hold anything back, so that only its cost shows.
#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Concurrency,
    Capacity,
    Rate,
    KeyConcurrency,
    KeyCapacity,
    KeyRate,
}

/// Why a task cannot start.
#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Obstacle {
    /// Their key is at its limit
    Key,
    /// No worker serves their kind
    Kind,
    /// Their queue is paused
    Paused,
    /// They are due in a year
    Delayed,
}

#[derive(Args, Serialize)]
#[command(
    after_help = "It fails unless the store and the workers count exactly the tasks submitted. Its files go
under TMPDIR, which must be on the disk to be measured. Its last line is JSON.

Examples:
  taskyard bench bulk
  taskyard bench single --database postgres://bench@127.0.0.1/empty
  taskyard bench bulk --keys 100000 --limit key-concurrency
  taskyard bench single --callers 12 --nodes 3 --round-trip 10ms --database postgres://...
  taskyard bench stall --case expiry"
)]
pub struct Options {
    /// What to measure
    #[serde(skip)]
    pub workload: Workload,
    /// How many tasks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    #[serde(skip)]
    tasks: Option<u64>,
    /// A database that holds no tasks, and keeps these afterwards [default: a temporary SQLite]
    #[arg(long, value_name = "URL")]
    #[serde(skip)]
    pub database: Option<String>,
    /// Put the database this much further away, behind a proxy on loopback
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    #[serde(skip)]
    pub round_trip: Option<Duration>,
    /// Servers to spread the callers over; the worker is on the last [default: 1; wake: 2; takeover: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=64))]
    nodes: Option<u32>,
    /// Tasks that the worker runs at once [default: 2000; commands: CPUs; http: 100; watches: N]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    slots: Option<u32>,
    /// Run the handler inside the server's process
    #[arg(long)]
    pub in_process: bool,
    /// Print only the line of JSON
    #[arg(long)]
    #[serde(skip)]
    pub json: bool,

    /// The size of each JSON payload
    #[arg(long, value_name = "BYTES", default_value_t = 256, help_heading = "Tasks")]
    #[arg(value_parser = value_parser!(u32).range(11..=1 << 20))]
    pub payload_bytes: u32,
    /// Labels on each task
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=32), help_heading = "Tasks")]
    pub labels: Option<u64>,
    /// Spread the tasks over this many keys
    #[arg(long, value_name = "N", help_heading = "Tasks")]
    keys: Option<NonZero<u64>>,
    /// Give each task a random id
    #[arg(long, help_heading = "Tasks")]
    pub random_ids: bool,
    /// Make every task use this
    #[arg(long, help_heading = "Tasks")]
    pub feature: Option<Feature>,

    /// Turn these limits on, too high to hold anything back
    #[arg(long, value_delimiter = ',', help_heading = "Conditions")]
    pub limit: Vec<Limit>,
    /// Prune finished tasks after this long
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, help_heading = "Conditions")]
    #[arg(conflicts_with_all = ["blocked", "finished"])]
    #[serde(skip)]
    pub retention: Option<Duration>,
    /// First run this many tasks to their end
    #[arg(long, value_name = "N", help_heading = "Conditions")]
    pub finished: Option<u64>,
    /// First add --blocked-tasks tasks that cannot start, for this reason
    #[arg(long, value_name = "REASON", help_heading = "Conditions")]
    pub blocked: Option<Obstacle>,
    /// How many tasks --blocked adds [default: 1000000]
    #[arg(long, value_name = "N", requires = "blocked", help_heading = "Conditions")]
    pub blocked_tasks: Option<u64>,
    /// Keep this many WatchMany streams open, each on a different label
    #[arg(long, value_name = "N", help_heading = "Conditions")]
    pub watch_many: Option<u64>,
    /// Fetch /metrics ten times a second
    #[arg(long, conflicts_with = "secure", help_heading = "Conditions")]
    pub scrape: bool,
    /// Use a token and TLS; needs `openssl`
    #[arg(long, help_heading = "Conditions")]
    pub secure: bool,

    /// For single: how many call at once [default: 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=10_000))]
    #[arg(help_heading = "One workload")]
    pub callers: Option<u64>,
    /// For takeover [default: kill]
    #[arg(long, help_heading = "One workload")]
    pub fault: Option<Fault>,
    /// For load: spread the tasks over this many queues [default: 1]
    #[arg(long, value_name = "N", help_heading = "One workload")]
    pub queues: Option<NonZero<u64>>,
    /// For load: and over this many kinds [default: 1]
    #[arg(long, value_name = "N", help_heading = "One workload")]
    pub kinds: Option<NonZero<u64>>,
    /// For stall
    #[arg(long, required_if_eq("workload", "stall"), help_heading = "One workload")]
    pub case: Option<Case>,
    /// For rate: starts a second [default: 1000]
    #[arg(long, value_name = "N", help_heading = "One workload")]
    pub rate: Option<NonZero<u32>>,
    /// For rate: how many may start together [default: 1]
    #[arg(long, value_name = "N", help_heading = "One workload")]
    pub burst: Option<NonZero<u32>>,
    /// For idle, watches, takeover and stall: how long to measure, or to allow for setting up what
    /// falls due together [default: 10; takeover: 20; delays and expiry: 60 for each million]
    #[arg(long, value_name = "N", help_heading = "One workload")]
    seconds: Option<NonZero<u32>>,
    /// For file: its size [default: 2048]
    #[arg(long, value_name = "MIB", help_heading = "One workload")]
    pub file_mib: Option<NonZero<u32>>,
    /// For watches: how many, spread over the tasks [default: N]
    #[arg(long, value_name = "N", help_heading = "One workload")]
    pub watchers: Option<NonZero<u64>>,
}

impl Options {
    /// Refuses options that cannot work together.
    pub fn check(&self) -> Result<()> {
        let is_shared = self.database.as_ref().is_some_and(|url| !url.starts_with("sqlite:"));
        ensure!(
            is_shared || self.nodes() == 1,
            "several nodes need PostgreSQL or MySQL as --database"
        );
        ensure!(
            is_shared || self.round_trip.is_none(),
            "--round-trip needs PostgreSQL or MySQL as --database"
        );
        let needs_others = matches!(self.workload, Workload::Wake | Workload::Takeover);
        ensure!(!needs_others || self.nodes() > 1, "this workload needs at least two --nodes");
        let spawns = self.feature == Some(Feature::Spawn);
        ensure!(!spawns || self.workload == Workload::Bulk, "--feature spawn is only for bulk");
        Ok(())
    }

    pub fn nodes(&self) -> u32 {
        self.nodes.unwrap_or(match self.workload {
            Workload::Wake => 2,
            Workload::Takeover => 3,
            _ => 1,
        })
    }

    pub fn keys(&self) -> Option<u64> {
        let needs_keys = matches!(self.feature, Some(Feature::Weights | Feature::Ordered));
        let is_queried = self.workload == Workload::Queries;
        self.keys.map(u64::from).or(needs_keys.then_some(10_000)).or(is_queried.then_some(1_000))
    }

    pub fn tasks(&self) -> u64 {
        match self.workload {
            Workload::Idle => 0,
            Workload::File => 1,
            Workload::Latency | Workload::Wake => self.tasks.unwrap_or(500),
            Workload::Chain => self.tasks.unwrap_or(1_000),
            Workload::Commands => self.tasks.unwrap_or(5_000),
            Workload::Rate | Workload::Watches => self.tasks.unwrap_or(10_000),
            Workload::Single | Workload::Http => self.tasks.unwrap_or(20_000),
            Workload::Bulk | Workload::Takeover => self.tasks.unwrap_or(100_000),
            Workload::Group => self.tasks.unwrap_or(200_000),
            Workload::Backlog
            | Workload::Queries
            | Workload::Failures
            | Workload::Cancel
            | Workload::Load => self.tasks.unwrap_or(1_000_000),
            Workload::Stall => self.tasks.unwrap_or(match self.case {
                Some(Case::Retention) => 3_000,
                Some(Case::Schedules | Case::Chain | Case::Nest | Case::Kinds) => 5_000,
                Some(Case::Delete) => 9_000,
                Some(Case::Queues) => 10_000,
                Some(Case::KeyRate | Case::Delays | Case::Expiry) | None => 1_000_000,
            }),
        }
    }

    pub fn slots(&self) -> u64 {
        self.slots.map(u64::from).unwrap_or_else(|| match self.workload {
            Workload::Commands => thread::available_parallelism().map_or(1, NonZero::get) as u64,
            Workload::Http => 100,
            Workload::Watches => self.tasks(),
            _ => 2_000,
        })
    }

    pub fn measuring_time(&self) -> Duration {
        let usual = match (self.workload, self.case) {
            // Past a takeover and a lease, so that a lost attempt shows.
            (Workload::Takeover, _) => 20,
            (Workload::Stall, Some(Case::Delays | Case::Expiry)) => {
                (self.tasks() * 60).div_ceil(1_000_000)
            }
            _ => 10,
        };
        Duration::from_secs(self.seconds.map_or(usual, |seconds| seconds.get().into()))
    }

    /// The settings in force, for the report. Of the database it gives only the product.
    pub fn settings(&self) -> Result<Map<String, Value>> {
        let mut settings: Map<_, _> = serde_json::from_value(serde_json::to_value(self)?)?;
        let product = self.database.as_ref().and_then(|url| url.split(':').next());
        settings.insert("database".into(), product.unwrap_or("sqlite").into());
        settings.insert("slots".into(), self.slots().into());
        settings.insert("nodes".into(), self.nodes().into());
        settings.insert("keys".into(), self.keys().into());
        let round_trip_ms = self.round_trip.map(|time| time.as_secs_f64() * 1e3);
        settings.insert("round_trip_ms".into(), round_trip_ms.into());
        settings.insert("retention_s".into(), self.retention.map(|time| time.as_secs_f64()).into());
        settings.retain(|_, value| {
            !value.is_null() && *value != false && *value != Value::Array(vec![])
        });
        Ok(settings)
    }
}
