//! What the settings of queues and keys allow, given what is queued and running.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use super::{Scheduler, backlog::KeyLoad};
use crate::model::{
    Counts, KeySettings, Metadata, Name, QueueSettings, Refusal, Summary, Task, Time, WaitReason,
    sessions::Sessions,
};

#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub metadata: &'a Metadata,
    pub scheduler: &'a Scheduler,
    /// On the steady clock.
    pub now: Time,
}

/// From when a limit allows a start, or else the reason why no such time is known.
pub(super) type Opening = Result<Time, WaitReason>;

#[derive(Clone, Debug, PartialEq)]
pub struct QueueView {
    pub name: Name,
    pub settings: QueueSettings,
    pub counts: Counts,
    pub finished: Counts,
    pub current_concurrency: Option<u32>,
    pub oldest_queued_age: Option<Duration>,
    /// If other queues are within it: how many tasks run in it and in them.
    pub shared_running: Option<u64>,
}

pub struct KeyView {
    pub key: Name,
    pub settings: KeySettings,
    pub queued: u64,
    pub running: u64,
}

impl Limits<'_> {
    fn key_load(&self, queue: &str, key: &str) -> KeyLoad {
        self.scheduler.backlog(queue).map(|backlog| backlog.key_load(key)).unwrap_or_default()
    }

    /// How many tasks count against a queue's concurrency.
    pub fn running(&self, queue: &str) -> u64 {
        self.scheduler.backlog(queue).map_or(0, |backlog| backlog.running + backlog.shared)
    }

    /// The limit in force, between `concurrency` and `max_concurrency`.
    fn concurrency(&self, queue: &str, settings: &QueueSettings) -> Option<u32> {
        let base = settings.concurrency?;
        let Some(max) = settings.max_concurrency else { return Some(base) };
        let kept = self.metadata.pools.get(queue).map_or(0, |pool| pool.size(self.now));
        Some(kept.max(self.running(queue) as u32).clamp(base, max))
    }

    pub(super) fn queue_opens(&self, queue: &Name) -> Opening {
        let settings = self.metadata.settings(queue).filter(|settings| !settings.is_paused());
        let settings = settings.ok_or(WaitReason::QueuePaused)?;
        if let Some(limit) = self.concurrency(queue, settings) {
            let overflows = settings.capacity.is_some_and(|it| self.scheduler.queued(queue) > it);
            let limit = settings.max_concurrency.filter(|_| overflows).unwrap_or(limit);
            if self.running(queue) >= limit.into() {
                return Err(WaitReason::ConcurrencyLimit);
            }
        }
        let opens = |rate| self.metadata.rate_use(queue, &Name::default(), rate).opens();
        Ok(settings.rate.map(opens).unwrap_or_default())
    }

    pub(super) fn key_opens(&self, queue: &Name, key: &Name) -> Opening {
        let KeySettings { concurrency, rate, paused, .. } = self.metadata.key_limits(queue, key);
        let is_full = |limit| {
            let load = self.key_load(queue, key);
            load.running + load.shared >= limit
        };
        if paused == Some(true) {
            Err(WaitReason::KeyPaused)
        } else if concurrency.is_some_and(is_full) {
            Err(WaitReason::KeyLimit)
        } else {
            Ok(rate
                .map(|rate| self.metadata.rate_use(queue, key, rate).opens())
                .unwrap_or_default())
        }
    }

    /// Whether the key is ordered, and one of its tasks runs or is about to run again.
    pub(super) fn is_key_taken(&self, queue: &Name, key: &Name) -> bool {
        let is_taken = |load: KeyLoad| load.running + load.backing_off > 0;
        self.is_ordered(queue, key) && is_taken(self.key_load(queue, key))
    }

    pub fn is_ordered(&self, queue: &Name, key: &Name) -> bool {
        !key.is_empty() && self.metadata.settings(queue).is_some_and(QueueSettings::is_ordered)
    }

    pub(super) fn held_until(&self, queue: &Name, kind: &Name, key: &Name) -> Time {
        if self.metadata.holds.is_empty() {
            return Time::default();
        }
        let held = self.metadata.holds.get(&(queue.clone(), kind.clone(), key.clone()));
        held.copied().unwrap_or_default()
    }

    /// Why a task is not running, if it is waiting or queued.
    pub fn wait_reason(&self, task: &Task, sessions: &Sessions) -> Option<WaitReason> {
        let Summary::Queued(entry) = task.summary() else { return task.wait_reason() };
        let (queue, kind, key) = (task.queue(), &task.spec().kind, &task.spec().key);
        let settings = self.metadata.settings(queue)?;
        let (queue_opens, key_opens) = (self.queue_opens(queue), self.key_opens(queue, key));
        let is_shut = |opening: Opening| opening.map_or(true, |time| time > self.now);
        let is_first = self.scheduler.backlog(queue).is_none_or(|it| it.is_first(key, entry));
        let has_free_worker = || sessions.serving(queue, kind).any(|(_, it)| it.free_slots() > 0);
        // Starts under a rate are booked a moment ahead, so it may look open while it holds them back.
        let is_paced = |queue: &Name| {
            self.metadata.settings(queue).is_some_and(|it| it.rate.is_some()) && has_free_worker()
        };
        let is_held_by = |shared: &Name| {
            is_shut(self.queue_opens(shared))
                || is_shut(self.key_opens(shared, key))
                || is_paced(shared)
        };
        Some(if settings.is_paused() {
            WaitReason::QueuePaused
        } else if key_opens == Err(WaitReason::KeyPaused) {
            WaitReason::KeyPaused
        } else if sessions.serving(queue, kind).next().is_none() {
            WaitReason::NoWorker
        } else if self.is_key_taken(queue, key) || (self.is_ordered(queue, key) && !is_first) {
            WaitReason::Order
        } else if is_shut(key_opens) {
            WaitReason::KeyLimit
        } else if let Err(reason) = queue_opens {
            reason
        } else if is_shut(queue_opens) || self.held_until(queue, kind, key) > self.now {
            WaitReason::RateLimit
        } else if settings.within.as_ref().is_some_and(is_held_by) {
            WaitReason::SharedLimit
        } else if is_paced(queue) {
            WaitReason::RateLimit
        } else {
            WaitReason::WorkersBusy
        })
    }

    /// Whether a caller may add `tasks` queued tasks to a queue or, given a key, to that key's.
    pub fn check_capacity(&self, queue: &Name, key: &Name, tasks: u64) -> Result<(), Refusal> {
        let (room, used) = if key.is_empty() {
            let used = self.scheduler.backlog(queue).map_or(0, |it| it.queued + it.running);
            (self.metadata.settings(queue).and_then(QueueSettings::full_at), used)
        } else {
            (self.metadata.key_limits(queue, key).capacity, self.key_load(queue, key).queued)
        };
        match room {
            Some(room) if tasks > room => {
                Err(Refusal::BatchCannotFit { queue: queue.clone(), tasks, room })
            }
            Some(room) if used + tasks > room => Err(self.full(queue, key)),
            _ => Ok(()),
        }
    }

    /// Says that a queue or, given one, a key is full.
    pub fn full(&self, queue: &Name, key: &Name) -> Refusal {
        let own = self.metadata.settings(queue).and_then(|settings| settings.rate);
        // A rate says when a place will come free; otherwise that is up to the tasks.
        let retry_after = (self.metadata.key_limits(queue, key).rate.or(own))
            .map_or(Duration::from_secs(1), |rate| rate.interval().max(Duration::from_millis(10)));
        match key.is_empty() {
            true => Refusal::QueueFull { queue: queue.clone(), retry_after },
            false => Refusal::KeyFull { queue: queue.clone(), key: key.clone(), retry_after },
        }
    }

    pub fn queue_view(&self, queue: &str) -> Option<QueueView> {
        let (name, record) = self.metadata.queues.get_key_value(queue)?;
        let oldest = self.scheduler.backlog(name).and_then(|backlog| backlog.oldest());
        Some(QueueView {
            name: name.clone(),
            settings: record.configured.settings.clone(),
            counts: self.metadata.counts_of(name),
            finished: self.metadata.finished(name),
            current_concurrency: self.concurrency(name, &record.configured.settings),
            oldest_queued_age: oldest.map(|since| self.now.since(since)),
            shared_running: self.scheduler.has_members(name).then(|| self.running(name)),
        })
    }

    /// How long the oldest queued task of one kind has been so.
    pub fn oldest_queued_age(self, queue: &str, kind: &str) -> Option<Duration> {
        Some(self.now.since(self.scheduler.backlog(queue)?.oldest_of(kind)?))
    }

    pub fn key_view(&self, queue: &Name, key: Name) -> KeyView {
        let own = self.metadata.keys.get(&(queue.clone(), key.clone()));
        let KeyLoad { queued, running, .. } = self.key_load(queue, &key);
        let settings = own.map(|own| own.settings.clone()).unwrap_or_default();
        KeyView { key, settings, queued, running: running.into() }
    }

    /// The `limit` keys of a queue that have the most tasks queued and running.
    pub fn busiest_keys(&self, queue: &Name, limit: usize) -> Vec<KeyView> {
        let mut busiest = BTreeSet::new();
        for (key, load) in self.scheduler.backlog(queue).into_iter().flat_map(|it| it.key_loads()) {
            let rank = (Reverse(load.queued + u64::from(load.running)), key);
            if !key.is_empty()
                && rank.0.0 > 0
                && (busiest.len() < limit || busiest.last() > Some(&rank))
            {
                busiest.insert(rank);
                if busiest.len() > limit {
                    busiest.pop_last();
                }
            }
        }
        busiest.into_iter().map(|(_, key)| self.key_view(queue, key.clone())).collect()
    }

    /// The first `limit` of a queue's keys that come after `after`, and have settings or tasks.
    pub fn key_views(&self, queue: &Name, after: &str, limit: usize) -> Vec<KeyView> {
        let configured = self.metadata.keys.of(queue, after);
        let configured = configured.filter(|(_, it)| it.settings != KeySettings::default());
        let mut first: BTreeSet<&Name> = configured.take(limit).map(|(key, _)| key).collect();
        for (key, load) in self.scheduler.backlog(queue).into_iter().flat_map(|it| it.key_loads()) {
            let fits = first.len() < limit || first.last().is_some_and(|last| key < last);
            if fits && **key > *after && (load.queued > 0 || load.running > 0) {
                first.insert(key);
                if first.len() > limit {
                    first.pop_last();
                }
            }
        }
        first.into_iter().map(|key| self.key_view(queue, key.clone())).collect()
    }
}
