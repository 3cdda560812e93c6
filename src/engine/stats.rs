//! Figures of the whole service, for the metrics.

use std::{collections::BTreeMap, time::Duration};

use super::{Engine, Result};
use crate::model::{Core, Name, QueueView, ScheduleStatus, State, Time, decide::Origin};

/// The part of the service that one caller may see, as it is now.
pub struct Stats {
    pub queues: Vec<QueueStats>,
    pub schedules: Vec<ScheduleStats>,
}

pub struct QueueStats {
    pub view: QueueView,
    /// Queued tasks of kinds that no connected worker runs.
    pub unserved: u64,
    /// For each kind that is served here: its workers, and their slots.
    pub workers: BTreeMap<Name, (u64, u64)>,
    pub paused_keys: u64,
    /// By kind. Those that the service does not know are together under the empty name.
    pub backlogs: BTreeMap<Name, KindBacklog>,
}

#[derive(Default)]
pub struct KindBacklog {
    pub queued: u64,
    pub running: u64,
    pub oldest_queued_age: Duration,
}

pub struct ScheduleStats {
    pub name: Name,
    pub next: Option<Time>,
    pub last_success: Option<Time>,
    pub is_blocked: bool,
}

pub async fn read(engine: &Engine, by: Origin) -> Result<Stats> {
    let stats = move |core: &Core| {
        let metadata = &core.metadata;
        let queues = metadata.queues.keys().filter(|name| by.scope.has_queue(name));
        let views = queues.filter_map(|name| core.limits().queue_view(name));
        let schedules = metadata
            .schedules
            .values()
            .filter(|it| it.is_within(&by.scope, by.kinds.over(metadata)));
        let schedules = schedules.filter_map(|schedule| {
            let firings = metadata.firings.get(&schedule.name)?;
            let is_blocked = schedule.status(firings).0 == ScheduleStatus::Blocked;
            let (next, last_success) = (firings.next, firings.last_success);
            Some(ScheduleStats { name: schedule.name.clone(), next, last_success, is_blocked })
        });
        Stats {
            queues: views.map(|view| queue(core, view, &by)).collect(),
            schedules: schedules.collect(),
        }
    };
    engine.inspect(stats).await
}

fn queue(core: &Core, view: QueueView, by: &Origin) -> QueueStats {
    let (metadata, name) = (&core.metadata, &view.name);
    let mut workers = BTreeMap::<Name, (u64, u64)>::new();
    let serving =
        core.sessions.iter().filter(|(_, it)| it.is_serving() && it.worker.takes_from(name));
    for (_, session) in serving {
        let worker = &session.worker;
        // Its other kinds may be another team's, which a narrower token must not learn of.
        let is_shown = |kind: &&Name| match by
            .kinds
            .queue_of(kind)
            .or_else(|| metadata.kinds.get(*kind)?.settings.queue.as_deref())
        {
            _ if metadata.counts.contains_key(&(name.clone(), Name::clone(kind))) => true,
            Some(queue) => queue == &**name,
            None => by.scope.queues.is_none(),
        };
        for kind in worker.kinds.iter().filter(is_shown) {
            let (count, slots) = workers.entry(kind.clone()).or_default();
            *count += 1;
            *slots += u64::from(
                session.kind_slots.get(kind).map_or(worker.slots, |most| worker.slots.min(*most)),
            );
        }
    }
    let unserved = metadata.counts.of(name, "").filter(|(kind, _)| !workers.contains_key(*kind));
    let unserved = unserved.map(|(_, counts)| counts.get(State::Queued)).sum();
    let paused_keys = metadata.keys.of(name, "").filter(|(_, it)| it.settings.paused == Some(true));
    let backlogs = backlogs(core, name, &workers, by);
    QueueStats { unserved, workers, paused_keys: paused_keys.count() as u64, backlogs, view }
}

fn backlogs(
    core: &Core,
    queue: &Name,
    served: &BTreeMap<Name, (u64, u64)>,
    by: &Origin,
) -> BTreeMap<Name, KindBacklog> {
    let mut all: BTreeMap<_, _> =
        served.keys().map(|kind| (kind.clone(), KindBacklog::default())).collect();
    for (kind, counts) in core.metadata.counts.of(queue, "") {
        // A submit alone makes no kind known, so that callers cannot add series.
        let is_known = served.contains_key(kind)
            || by.kinds.0.contains_key(&**kind)
            || core.metadata.kinds.contains_key(kind)
            || counts.get(State::Running) + counts.get(State::Succeeded) > 0;
        let backlog = all.entry(if is_known { kind.clone() } else { Name::default() }).or_default();
        backlog.queued += counts.get(State::Queued);
        backlog.running += counts.get(State::Running);
        let age = core.limits().oldest_queued_age(queue, kind).unwrap_or_default();
        backlog.oldest_queued_age = backlog.oldest_queued_age.max(age);
    }
    all
}
