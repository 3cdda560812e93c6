//! The records of queues, keys, schedules, workers and cascades.

use std::time::Duration;

use super::{self as r, Recorded, nanos, optional, or_default, unless_default};
use crate::model::{
    Cascade, CascadeKind, Configured, Declared, Draft, Firings, KeySettings, KindSettings, Pool,
    Queue, QueueSettings, Rate, RateUse, Schedule, Seq, State, Time, WhenFull, Worker,
};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

impl Recorded for Queue {
    type Record = r::Queue;

    fn record(&self) -> r::Queue {
        r::Queue {
            settings: Some(self.configured.settings.record()),
            from_file: Some(self.configured.from_file.record()),
            rates_changed: self.rates_changed.0,
        }
    }

    fn from_record(it: r::Queue) -> Option<Self> {
        let [settings, from_file] = [it.settings?, it.from_file?].map(Recorded::from_record);
        let configured = Configured { settings: settings?, from_file: from_file? };
        Some(Queue { configured, rates_changed: Time(it.rates_changed) })
    }
}

impl Recorded for QueueSettings {
    type Record = r::QueueSettings;

    fn record(&self) -> r::QueueSettings {
        r::QueueSettings {
            paused: self.paused,
            concurrency: self.concurrency,
            max_concurrency: self.max_concurrency,
            keep_alive: self.keep_alive.map(nanos),
            capacity: self.capacity,
            waits_when_full: self.when_full.map(|it| it == WhenFull::Wait),
            rate: self.rate.as_ref().map(Recorded::record),
            key_concurrency: self.key_concurrency,
            key_rate: self.key_rate.as_ref().map(Recorded::record),
            retention: self.retention.map(nanos),
            key_capacity: self.key_capacity,
            ordered: self.ordered,
            within: self.within.as_deref().map(Into::into),
        }
    }

    fn from_record(it: r::QueueSettings) -> Option<Self> {
        Some(QueueSettings {
            paused: it.paused,
            concurrency: it.concurrency,
            max_concurrency: it.max_concurrency,
            keep_alive: it.keep_alive.map(Duration::from_nanos),
            capacity: it.capacity,
            when_full: (it.waits_when_full)
                .map(|waits| if waits { WhenFull::Wait } else { WhenFull::Reject }),
            rate: optional(it.rate)?,
            key_concurrency: it.key_concurrency,
            key_rate: optional(it.key_rate)?,
            retention: it.retention.map(Duration::from_nanos),
            key_capacity: it.key_capacity,
            ordered: it.ordered,
            within: it.within.map(Into::into),
        })
    }
}

impl Recorded for Configured<KeySettings> {
    type Record = r::Key;

    fn record(&self) -> r::Key {
        let record =
            |&KeySettings { weight, concurrency, rate, capacity, paused }: &KeySettings| {
                let rate = rate.as_ref().map(Recorded::record);
                Some(r::KeySettings { weight, concurrency, rate, capacity, paused })
            };
        r::Key { settings: record(&self.settings), from_file: record(&self.from_file) }
    }

    fn from_record(it: r::Key) -> Option<Self> {
        let read = |r::KeySettings { weight, concurrency, rate, capacity, paused }| {
            Some(KeySettings { weight, concurrency, rate: optional(rate)?, capacity, paused })
        };
        Some(Configured { settings: read(it.settings?)?, from_file: read(it.from_file?)? })
    }
}

impl Recorded for Rate {
    type Record = r::Rate;

    fn record(&self) -> r::Rate {
        r::Rate { limit: self.limit, per: self.per.map(nanos), burst: self.burst }
    }

    fn from_record(r::Rate { limit, per, burst }: r::Rate) -> Option<Self> {
        Some(Rate { limit, per: per.map(Duration::from_nanos), burst })
    }
}

impl Recorded for RateUse {
    type Record = r::RateUse;

    fn record(&self) -> r::RateUse {
        r::RateUse {
            rate: Some(self.rate.record()),
            paid_by_seconds: (self.paid_by / NANOS_PER_SECOND) as i64,
            paid_by_nanos: (self.paid_by % NANOS_PER_SECOND) as u32,
        }
    }

    fn from_record(it: r::RateUse) -> Option<Self> {
        let paid_by =
            i128::from(it.paid_by_seconds) * NANOS_PER_SECOND + i128::from(it.paid_by_nanos);
        Some(RateUse { rate: Rate::from_record(it.rate?)?, paid_by })
    }
}

impl Recorded for Pool {
    type Record = r::Pool;

    fn record(&self) -> r::Pool {
        let (sizes, ends) = self.0.iter().map(|(size, end)| (*size, end.0)).unzip();
        r::Pool { sizes, ends }
    }

    fn from_record(r::Pool { sizes, ends }: r::Pool) -> Option<Self> {
        Some(Pool(sizes.into_iter().zip(ends.into_iter().map(Time)).collect()))
    }
}

impl Recorded for Schedule {
    type Record = r::Schedule;

    fn record(&self) -> r::Schedule {
        r::Schedule {
            name: self.name.to_string(),
            cron: self.cron.clone(),
            time_zone: self.time_zone.clone(),
            steps: self.steps.iter().map(Recorded::record).collect(),
            paused: self.paused,
            allow_overlap: self.allow_overlap,
            skip_missed: self.skip_missed,
            from_file: self.from_file.as_ref().map(|file| Box::new(file.record())),
            is_undeclared: self.is_undeclared,
        }
    }

    fn from_record(it: r::Schedule) -> Option<Self> {
        Some(Schedule {
            name: Some(it.name).filter(|name| !name.is_empty())?.into(),
            cron: it.cron,
            time_zone: it.time_zone,
            steps: it.steps.into_iter().map(Draft::from_record).collect::<Option<_>>()?,
            paused: it.paused,
            allow_overlap: it.allow_overlap,
            skip_missed: it.skip_missed,
            from_file: optional(it.from_file.map(|file| *file))?,
            is_undeclared: it.is_undeclared,
        })
    }
}

impl Recorded for Firings {
    type Record = r::Firings;

    fn record(&self) -> r::Firings {
        r::Firings {
            next: self.next.map(|time| time.0),
            last_due: self.last.map(|(due, _)| due.0),
            last_group: self.last.map_or(0, |(_, group)| group.0),
            last_id: self.last_id.to_string(),
            latest_due: self.latest_due.0,
            last_success: self.last_success.map(|time| time.0),
            last_outcome: self.last_outcome.map_or(0, |state| state as i32),
            problem: self.problem.clone(),
        }
    }

    fn from_record(it: r::Firings) -> Option<Self> {
        Some(Firings {
            next: it.next.map(Time),
            last: it.last_due.map(|due| (Time(due), Seq(it.last_group))),
            last_id: it.last_id.into(),
            latest_due: Time(it.latest_due),
            last_success: it.last_success.map(Time),
            last_outcome: State::numbered(it.last_outcome),
            problem: it.problem,
        })
    }
}

impl Recorded for Worker {
    type Record = r::Worker;

    fn record(&self) -> r::Worker {
        r::Worker {
            name: self.name.to_string(),
            token: self.token.to_string(),
            kinds: self.kinds.iter().map(ToString::to_string).collect(),
            queues: self.queues.as_ref().map(Recorded::record),
            slots: self.slots,
            embedded: self.embedded,
            lease: nanos(self.lease),
            stop_grace: nanos(self.stop_grace),
        }
    }

    fn from_record(it: r::Worker) -> Option<Self> {
        Some(Worker {
            name: it.name.into(),
            token: it.token.into(),
            kinds: it.kinds.into_iter().map(Into::into).collect(),
            queues: optional(it.queues)?,
            slots: it.slots,
            embedded: it.embedded,
            lease: Duration::from_nanos(it.lease),
            stop_grace: Duration::from_nanos(it.stop_grace),
        })
    }
}

impl Recorded for Declared {
    type Record = r::Declared;

    fn record(&self) -> r::Declared {
        let KindSettings { queue, timeout, ttl, retry } = &self.settings;
        r::Declared {
            queue: queue.as_deref().map(Into::into),
            timeout: timeout.map(nanos),
            ttl: ttl.map(nanos),
            retry: unless_default(retry),
            queues: self.queues.as_ref().map(Recorded::record),
        }
    }

    fn from_record(it: r::Declared) -> Option<Self> {
        let settings = KindSettings {
            queue: it.queue.map(Into::into),
            timeout: it.timeout.map(Duration::from_nanos),
            ttl: it.ttl.map(Duration::from_nanos),
            retry: or_default(it.retry)?,
        };
        Some(Declared { settings, queues: optional(it.queues)? })
    }
}

impl Recorded for Cascade {
    type Record = r::Cascade;

    fn record(&self) -> r::Cascade {
        let (kind, parent_id) = match &self.kind {
            CascadeKind::Notify => (1, ""),
            CascadeKind::Cancel => (2, ""),
            CascadeKind::Reopen => (3, ""),
            CascadeKind::Revive => (4, ""),
            CascadeKind::Delete(id) => (5, &**id),
        };
        let queues = self.queues.as_ref().map(Recorded::record);
        r::Cascade { kind, after: self.after.0, queues, parent_id: parent_id.into() }
    }

    fn from_record(it: r::Cascade) -> Option<Self> {
        let kind = match it.kind {
            1 => CascadeKind::Notify,
            2 => CascadeKind::Cancel,
            3 => CascadeKind::Reopen,
            4 => CascadeKind::Revive,
            5 => CascadeKind::Delete(it.parent_id.into()),
            _ => return None,
        };
        Some(Cascade { kind, after: Seq(it.after), queues: optional(it.queues)? })
    }
}
