//! The ledger: everything durable but tasks, which is now the metadata.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use serde::Deserialize;

use super::{decode, spec::Draft};
use crate::{
    migrations::v1_cron,
    model::{
        self, AttemptKey, CascadeKind, Configured, Counts, Metadata, Name, Pool, RateUse, Seq,
        Time, WorkerId,
    },
};

/// 0.1.0 did not record what it told each worker, so these are its defaults.
const LEASE: Duration = Duration::from_secs(15);
const STOP_GRACE: Duration = Duration::from_secs(10);

/// An entry's name is one of these, and then its key.
const HEAD: u8 = 0;
const QUEUES: u8 = 1;
const COUNTS: u8 = 2;
const RATES: u8 = 3;
const HOLDS: u8 = 4;
const POOLS: u8 = 5;
const WORKERS: u8 = 6;
const NODES: u8 = 7;
const SCHEDULES: u8 = 8;
const FIRINGS: u8 = 9;
const CASCADES: u8 = 10;
const GARBAGE: u8 = 11;
const CONSTANTS: u8 = 12;
const RECEIPTS: u8 = 13;
const DEPARTED: u8 = 14;
const RETENTION: u8 = 15;

/// A name, and a body unless the entry was removed.
pub type Entry = (Bytes, Option<Bytes>);

/// The entries' bodies by name.
#[derive(Default)]
pub struct Ledger(BTreeMap<Bytes, Bytes>);

/// What a ledger comes to.
#[derive(Default)]
pub struct Converted {
    pub metadata: Metadata,
    pub head: model::Head,
    /// Something was damaged that may have held counts of tasks.
    pub lacks_counts: bool,
}

#[derive(Deserialize)]
struct Head {
    _time: i64,
    last_seq: i64,
    lead: Duration,
    _resumed: i64,
    _folded: i64,
}

#[derive(Deserialize)]
struct QueueSettings {
    paused: Option<bool>,
    concurrency: Option<u32>,
    max_concurrency: Option<u32>,
    keep_alive: Option<Duration>,
    capacity: Option<u64>,
    when_full: Option<WhenFull>,
    rate: Option<Rate>,
    key_concurrency: Option<u32>,
    key_rate: Option<Rate>,
    #[serde(default)]
    retention: Option<Duration>,
    #[serde(default)]
    key_capacity: Option<u64>,
}

#[derive(Deserialize)]
enum WhenFull {
    Reject,
    Wait,
}

#[derive(Deserialize)]
struct Rate {
    limit: u32,
    per: Option<Duration>,
    burst: u32,
}

#[derive(Deserialize)]
struct Worker {
    name: Name,
    token: Name,
    kinds: BTreeSet<Name>,
    queues: Option<BTreeSet<String>>,
    slots: u32,
    embedded: bool,
    _session: Option<u64>,
    _draining: bool,
    _seen: i64,
}

#[derive(Deserialize)]
struct Schedule {
    name: Name,
    cron: String,
    time_zone: String,
    steps: Vec<Draft>,
    paused: Option<bool>,
    allow_overlap: bool,
    skip_missed: bool,
    from_file: Option<Box<Schedule>>,
}

#[derive(Deserialize)]
struct Firings {
    next: Option<i64>,
    last: Option<(i64, i64)>,
    last_success: Option<i64>,
}

#[derive(Deserialize)]
enum Cascade {
    Notify { after: i64 },
    Cancel { after: i64 },
    Reopen { after: i64, queues: Option<Arc<BTreeSet<String>>> },
    Revive { after: i64 },
    Delete { after: i64, parent_id: Name },
}

impl Ledger {
    pub fn apply(&mut self, (name, body): Entry) {
        match body {
            Some(body) => self.0.insert(name, body),
            None => self.0.remove(&name),
        };
    }

    /// Whether any node has started and not left in order.
    pub fn has_nodes(&self) -> bool {
        self.0.keys().any(|name| name.first() == Some(&NODES))
    }

    /// An entry that is damaged is named in the log, and left out or made safe.
    pub fn convert(self) -> Converted {
        let mut converted = Converted::default();
        for (name, body) in self.0 {
            let Some((&table, key)) = name.split_first() else { continue };
            if converted.add(table, key, &body).is_some() {
                continue;
            }
            let entry = name.escape_ascii().to_string();
            tracing::error!(%entry, "an entry of 0.1.0's ledger is damaged, and is left out");
            converted.lacks_counts |= table == COUNTS;
            if let (QUEUES, Some(queue)) = (table, decode(key)) {
                // Nothing may run past its limits.
                converted.metadata.queues.open(queue).configured.settings.paused = Some(true);
            }
        }
        converted
    }
}

impl Converted {
    fn add(&mut self, table: u8, key: &[u8], body: &[u8]) -> Option<()> {
        let all = &mut self.metadata;
        match table {
            HEAD => {
                let Head { last_seq, lead, .. } = decode(body)?;
                (self.head.last_seq, self.head.lead) = (Seq(last_seq), lead);
            }
            QUEUES => {
                let (live, file): (QueueSettings, QueueSettings) = decode(body)?;
                let configured = Configured { settings: live.into(), from_file: file.into() };
                all.queues.put(decode(key)?, model::Queue { configured, ..Default::default() });
            }
            COUNTS => all.counts.put(decode(key)?, Counts(decode(body)?)),
            RATES => {
                // The queues come first, by their number.
                let ((queue, key), paid_by): ((Name, Name), i128) = (decode(key)?, decode(body)?);
                let settings = all.settings(&queue);
                let rate =
                    settings.and_then(|it| if key.is_empty() { it.rate } else { it.key_rate });
                if let Some(rate) = rate {
                    all.rates.put((queue, key), RateUse { rate, paid_by });
                }
            }
            HOLDS => all.holds.put(decode(key)?, Time(decode(body)?)),
            POOLS => {
                let sizes = decode::<Vec<(u32, i64)>>(body)?.into_iter();
                all.pools
                    .put(decode(key)?, Pool(sizes.map(|(size, to)| (size, Time(to))).collect()));
            }
            WORKERS => {
                let worker = decode::<Worker>(body)?.into();
                all.workers.put(WorkerId(decode(key)?), Arc::new(worker));
            }
            NODES => {}
            SCHEDULES => {
                // What the file said stays, or the same file would now count as an edit.
                let mut schedule: model::Schedule = decode::<Schedule>(body)?.into();
                schedule.cron = v1_cron::with_same_times(&schedule.cron);
                all.schedules.put(decode(key)?, Arc::new(schedule));
            }
            FIRINGS => all.firings.put(decode(key)?, decode::<Firings>(body)?.into()),
            CASCADES => {
                let (task, _): (i64, serde::de::IgnoredAny) = decode(key)?;
                let (kind, after, queues) = match decode(body)? {
                    Cascade::Notify { after } => (CascadeKind::Notify, after, None),
                    Cascade::Cancel { after } => (CascadeKind::Cancel, after, None),
                    Cascade::Reopen { after, queues } => (CascadeKind::Reopen, after, queues),
                    Cascade::Revive { after } => (CascadeKind::Revive, after, None),
                    Cascade::Delete { after, parent_id: id } => {
                        (CascadeKind::Delete(id), after, None)
                    }
                };
                all.begin_cascade(Seq(task), kind, Seq(after), queues);
            }
            GARBAGE => {
                let (task, number) = decode(key)?;
                all.garbage.put(AttemptKey { task: Seq(task), number }, ());
            }
            CONSTANTS => all.constants.put(decode(key)?, decode(body)?),
            RECEIPTS => all.receipts.put(decode(key)?, decode(body)?),
            DEPARTED => all.departed.put(decode(key)?, Counts(decode(body)?)),
            RETENTION => all.retention.put((), decode(body)?),
            _ => return None,
        }
        Some(())
    }
}

impl From<QueueSettings> for model::QueueSettings {
    fn from(it: QueueSettings) -> Self {
        let rate = |Rate { limit, per, burst }| model::Rate { limit, per, burst };
        model::QueueSettings {
            paused: it.paused,
            concurrency: it.concurrency,
            max_concurrency: it.max_concurrency,
            keep_alive: it.keep_alive,
            capacity: it.capacity,
            when_full: it.when_full.map(|it| match it {
                WhenFull::Reject => model::WhenFull::Reject,
                WhenFull::Wait => model::WhenFull::Wait,
            }),
            rate: it.rate.map(rate),
            key_concurrency: it.key_concurrency,
            key_rate: it.key_rate.map(rate),
            retention: it.retention,
            key_capacity: it.key_capacity,
            ..Default::default()
        }
    }
}

impl From<Worker> for model::Worker {
    fn from(Worker { name, token, kinds, queues, slots, embedded, .. }: Worker) -> Self {
        let (lease, stop_grace) = (LEASE, STOP_GRACE);
        model::Worker { name, token, kinds, queues, slots, embedded, lease, stop_grace }
    }
}

impl From<Schedule> for model::Schedule {
    fn from(it: Schedule) -> Self {
        model::Schedule {
            name: it.name,
            cron: it.cron,
            time_zone: it.time_zone,
            steps: it.steps.into_iter().map(Into::into).collect(),
            paused: it.paused,
            allow_overlap: it.allow_overlap,
            skip_missed: it.skip_missed,
            from_file: it.from_file.map(|file| Box::new((*file).into())),
            ..Default::default()
        }
    }
}

impl From<Firings> for model::Firings {
    fn from(it: Firings) -> Self {
        model::Firings {
            next: it.next.map(Time),
            last: it.last.map(|(due, group)| (Time(due), Seq(group))),
            last_success: it.last_success.map(Time),
            ..Default::default()
        }
    }
}
