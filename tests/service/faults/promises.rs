//! Holds the final record to the promises of unique keys, spawns, ordered keys and expiry.
//! A shared limit is checked with the other limits.

use std::collections::BTreeMap;

use super::{
    checks::{Violations, each_task, first, spec},
    history::{History, Record, has_expired},
    worker::{SPAWNS, STEPS},
    *,
};

/// The stored tasks to which `key` gives a key, by that key.
fn grouped<'a, K: Ord>(
    record: &'a Record,
    key: impl Fn(&'a TaskSpec) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Task>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for task in record.tasks.values() {
        if let Some(key) = key(spec(task)) {
            groups.entry(key).or_default().push(task);
        }
    }
    groups
}

/// A time that a stuck task lacks counts as now.
fn or_now(at: Option<prost_types::Timestamp>) -> SystemTime {
    at.map_or_else(SystemTime::now, |at| time(Some(at)))
}

pub fn a_unique_key_has_one_unstarted_task(_: &History, record: &Record) -> Violations {
    let freed = |task: &Task| match spec(task).unique.as_ref().unwrap().until_finished {
        true => or_now(task.end_time),
        false => or_now(task.start_time.or(task.end_time)),
    };
    let mut violations = Vec::new();
    for (key, mut tasks) in grouped(record, |spec| Some(&spec.unique.as_ref()?.key)) {
        tasks.sort_by_key(|task| (time(task.create_time), freed(task)));
        let twins = tasks.array_windows().filter(|[a, b]| time(b.create_time) < freed(a));
        violations.extend(twins.map(|pair| format!("two held {key}: {pair:?}")));
    }
    violations
}

pub fn a_spawns_children_exist_all_or_none_and_once(
    history: &History,
    record: &Record,
) -> Violations {
    let children =
        grouped(record, |spec| spec.labels.contains_key("attempt").then_some(&spec.parent_id));
    let orphans = children.keys().filter(|parent| !record.tasks.contains_key(**parent));
    let parents = each_task(history, record, |task, _| {
        let label =
            |child: &Task, name: &str| spec(child).labels.get(name).cloned().unwrap_or_default();
        let children = children.get(&task.id).map_or(&[][..], Vec::as_slice);
        let mut stored: Vec<_> =
            children.iter().map(|it| (label(it, "attempt"), label(it, "step"))).collect();
        let spawners =
            task.attempts.iter().filter(|run| run.end_time.is_some() && run.failure.is_none());
        let mut spawned: Vec<_> = spawners
            .take(task.spawns as usize)
            .flat_map(|run| STEPS.map(|step| (run.number.to_string(), step.to_owned())))
            .collect();
        stored.sort();
        spawned.sort();
        let is_outrun = |child: &&Task| {
            let spawner: u32 = label(child, "attempt").parse().unwrap();
            let mut later = task.attempts.iter().filter(|run| run.number > spawner);
            later.any(|run| time(run.start_time) < or_now(child.end_time))
        };
        let is_spawner = spec(task).payload.as_ref().is_some_and(|it| it.as_bytes() == b"spawn");
        first([
            (stored != spawned, "its children are not those that its attempts spawned"),
            (
                is_spawner && task.state() == State::Succeeded && task.spawns != SPAWNS,
                "wrong spawns",
            ),
            (children.iter().any(is_outrun), "ran again before its children ended"),
        ])
    });
    orphans.map(|id| format!("{id} has children and is gone")).chain(parents).collect()
}

pub fn an_ordered_key_never_overtakes(_: &History, record: &Record) -> Violations {
    let mut violations = Vec::new();
    for (key, mut tasks) in grouped(record, |spec| (spec.queue == "ordered").then_some(&spec.key)) {
        tasks.sort_by_key(|task| or_now(task.start_time));
        // Two batches in one commit have one time, and either may be first. A batch's ids rise.
        let batch = |task: &Task| task.id.split('-').next().map(str::to_owned);
        let overtakes = |[a, b]: &&[&Task; 2]| {
            or_now(b.start_time) < or_now(a.end_time)
                || time(b.create_time) < time(a.create_time)
                || (batch(a) == batch(b) && b.id < a.id)
        };
        let pairs = tasks.array_windows().filter(overtakes);
        violations.extend(pairs.map(|pair| format!("out of order in {key}: {pair:?}")));
    }
    violations
}

/// Nor does a task expire before its time.
pub fn nothing_starts_after_its_expiry(history: &History, record: &Record) -> Violations {
    each_task(history, record, |task, _| {
        let Some(task_spec::Expiry::Ttl(ttl)) = spec(task).expiry else {
            return first([(has_expired(task), "expired with no expiry")]);
        };
        let expiry = time(task.create_time) + Duration::try_from(ttl).unwrap();
        first([
            (task.attempts.iter().any(|run| time(run.start_time) > expiry), "started late"),
            (has_expired(task) && time(task.end_time) < expiry, "expired early"),
        ])
    })
}
