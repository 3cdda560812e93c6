//! Stores schedules, and fires them. A firing and its schedule's next time share a commit, so each
//! due time fires once whichever node leads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Decision, Halt, Origin, WORK_BUDGET,
    submit::{self, Stopped},
};
use crate::model::{Core, IdOrigin, Missing, Name, QueueSettings, Refusal, Schedule, Scope, Time};

/// A due time counts as missed if it came before the service was back, and is more than this ago.
const PUNCTUAL: Duration = Duration::from_millis(100);

/// A schedule that the caller may see.
pub fn find(core: &Core, name: &str, by: &Origin) -> Result<Arc<Schedule>, Refusal> {
    let known = core
        .metadata
        .schedules
        .get(name)
        .filter(|it| it.is_within(&by.scope, by.kinds.over(&core.metadata)));
    known.cloned().ok_or_else(|| Refusal::ScheduleNotFound(name.to_owned()))
}

/// Creates or replaces a schedule for a caller. Unset, `paused` keeps its value.
pub fn put(core: &mut Core, mut schedule: Schedule, by: &Origin) -> Result<(), Refusal> {
    let name = &schedule.name;
    if let Some(old) = core.metadata.schedules.get(name) {
        if !old.is_within(&by.scope, by.kinds.over(&core.metadata)) {
            return Err(Refusal::NotAllowed(format!("this token may not use the name {name:?}")));
        }
        schedule.paused = schedule.paused.or(old.paused);
        (schedule.from_file, schedule.is_undeclared) = (old.from_file.clone(), old.is_undeclared);
    }
    check(core, &schedule, &BTreeMap::new(), by).map_err(|refusal| refusal.within("schedule"))?;
    store(core, schedule);
    Ok(())
}

fn check(
    core: &Core,
    schedule: &Schedule,
    new_queues: &BTreeMap<Name, QueueSettings>,
    by: &Origin,
) -> Result<(), Refusal> {
    schedule.check(core.now.wall)?;
    schedule.steps.iter().enumerate().try_for_each(|(index, step)| {
        match submit::place(core, step, by) {
            Err(Refusal::QueueNotFound(queue)) if new_queues.contains_key(&*queue) => Ok(()),
            placed => placed.map(drop).map_err(|it| it.within(format!("tasks[{index}]"))),
        }
    })
}

fn store(core: &mut Core, schedule: Schedule) {
    let timing = |it: &Schedule| (it.cron.clone(), it.time_zone.clone(), it.fires());
    let old = core.metadata.schedules.get(&schedule.name).map(|old| timing(old));
    let next = core.metadata.firings.get(&schedule.name).and_then(|firings| firings.next);
    if old != Some(timing(&schedule)) || (next.is_none() && schedule.fires()) {
        plan_from_now(core, &schedule);
    }
    core.metadata.schedules.put(schedule.name.clone(), Arc::new(schedule));
}

fn plan_from_now(core: &mut Core, schedule: &Schedule) {
    let next = schedule.calendar().ok().and_then(|calendar| calendar.after(core.now.wall));
    set_next(core, &schedule.name, next.filter(|_| schedule.fires()));
}

fn set_next(core: &mut Core, name: &Name, next: Option<Time>) {
    let old = std::mem::replace(&mut core.metadata.firings.open(name.clone()).next, next);
    old.inspect(|old| _ = core.due.remove(&(*old, name.clone())));
    core.due.extend(next.map(|next| (next, name.clone())));
}

/// A configuration file's schedules, as far as they are new or were edited since it was last applied.
/// They may use its `queues`, which need not exist yet. A refusal comes with its schedule's name.
pub fn edited_by_file(
    core: &Core,
    files: &[Schedule],
    queues: &BTreeMap<Name, QueueSettings>,
    by: &Origin,
) -> Result<Vec<Schedule>, (Name, Refusal)> {
    let mut changed = Vec::new();
    for file in files {
        let live = core.metadata.schedules.get(&file.name).map(Arc::as_ref);
        let mut schedule = live.unwrap_or(file).clone();
        match live.and_then(|live| live.from_file.as_deref()) {
            Some(applied) => schedule.take_edits(applied, file),
            None => schedule = Schedule { paused: file.paused.or(schedule.paused), ..file.clone() },
        }
        (schedule.from_file, schedule.is_undeclared) = (Some(Box::new(file.clone())), false);
        let has_stopped = core.metadata.firings.get(&file.name).is_none_or(|it| it.next.is_none());
        if live != Some(&schedule) || (has_stopped && schedule.fires()) {
            check(core, &schedule, queues, by).map_err(|refusal| (file.name.clone(), refusal))?;
            changed.push(schedule);
        }
    }
    Ok(changed)
}

/// Stores what [`edited_by_file`] gave. Schedules of earlier files that `files` lacks stop firing.
pub fn apply_file(core: &mut Core, files: &[Schedule], mut changed: Vec<Schedule>) {
    let declared: foldhash::HashSet<&Name> = files.iter().map(|file| &file.name).collect();
    for old in core.metadata.schedules.values() {
        if old.from_file.is_some() && !declared.contains(&old.name) {
            tracing::warn!(
                schedule = &*old.name,
                "it does not fire, since the configuration lacks it"
            );
            let undeclared = || Schedule { is_undeclared: true, ..Schedule::clone(old) };
            changed.extend((!old.is_undeclared).then(undeclared));
        }
    }
    changed.into_iter().for_each(|schedule| store(core, schedule));
}

pub fn delete(core: &mut Core, name: &str, by: &Origin) -> Result<(), Refusal> {
    let schedule = find(core, name, by)?;
    if schedule.from_file.is_some() && !schedule.is_undeclared {
        return Err(Refusal::ScheduleDeclared(schedule.name.clone()));
    }
    set_next(core, &schedule.name, None);
    core.metadata.schedules.remove(name);
    core.metadata.firings.remove(name);
    Ok(())
}

/// When, on the wall clock, a schedule is next due.
pub fn next_due(core: &Core) -> Option<Time> {
    core.due.first().map(|(time, _)| *time)
}

/// Plans every schedule afresh, since the wall clock has gone back and their next times may be far off.
pub fn follow_step_back(core: &mut Core) {
    for schedule in core.metadata.schedules.values().cloned().collect::<Vec<_>>() {
        let next = core.metadata.firings.get(&schedule.name).and_then(|firings| firings.next);
        if next.is_some_and(|next| next > core.now.wall) {
            plan_from_now(core, &schedule);
        }
    }
}

/// Fires the schedules that are due. The service has been up since `resumed`. Halts if any is left.
pub fn fire_due(core: &mut Core, resumed: Time) -> Decision<()> {
    let due = core.due.iter().take_while(|(time, _)| *time <= core.now.wall).take(WORK_BUDGET / 2);
    let (mut steps, mut lacks_rows) = (0, false);
    for (next, name) in due.cloned().collect::<Vec<_>>() {
        let Some(schedule) = core.metadata.schedules.get(&name).cloned() else {
            set_next(core, &name, None);
            continue;
        };
        lacks_rows |= fire_on_time(core, &schedule, next, resumed).is_err();
        steps += 1 + schedule.steps.len();
        if steps >= WORK_BUDGET {
            break;
        }
    }
    match next_due(core).is_some_and(|next| next <= core.now.wall) {
        true if lacks_rows => Err(Halt::Missing),
        true => Err(Halt::Later),
        false => Ok(()),
    }
}

fn fire_on_time(
    core: &mut Core,
    schedule: &Schedule,
    next: Time,
    resumed: Time,
) -> Result<(), Missing> {
    let (name, now) = (&schedule.name, core.now.wall);
    let calendar = match schedule.calendar() {
        Ok(calendar) => calendar,
        Err(refusal) => {
            set_next(core, name, None);
            note_problem(core, name, refusal.to_string());
            return Ok(());
        }
    };
    let is_missed = |due: Time| due < resumed && now.since(due) > PUNCTUAL;
    let due = if is_missed(next) { calendar.latest(now).unwrap_or(next).max(next) } else { next };
    let (firings, following) = (core.metadata.firings[name].clone(), calendar.after(due));
    // When the clock goes back over several of its times it carries on through them again, as cron
    // does, under ids of their own. A single time that comes round again does not fire twice.
    let is_repeat = following.is_some_and(|following| following <= firings.latest_due);
    let suffix = if is_repeat { format!("~{:x}", core.now.steady.0) } else { String::new() };

    let previous = firings.last.map(|(_, group)| group).filter(|_| !schedule.allow_overlap);
    let previous = previous.map_or(Ok(None), |group| core.cache.task(group));
    let problem = match previous {
        _ if schedule.skip_missed && is_missed(due) => firings.problem,
        Ok(Some(group)) if !group.is_final() => format!(
            "a firing was skipped, since the one before is unfinished; finish or cancel task {:?}",
            group.id()
        ),
        Ok(_) => match fire(core, schedule, due, &suffix, &Origin::of(core, Scope::default())) {
            Ok(_) => String::new(),
            Err(Halt::Refused(refusal)) => format!("a firing was refused: {refusal}"),
            Err(_) => return Err(Missing),
        },
        Err(missing) => {
            let drafts = schedule.firing(due, &suffix, core.kinds.over(&core.metadata));
            return submit::look_up(core, &drafts).and(Err(missing));
        }
    };
    set_next(core, name, following);
    core.metadata.firings.open(name.clone()).latest_due = firings.latest_due.max(due);
    note_problem(core, name, problem);
    Ok(())
}

fn note_problem(core: &mut Core, name: &Name, problem: String) {
    if !problem.is_empty() {
        tracing::warn!(schedule = &**name, "{problem}");
    }
    core.metadata.firings.open(name.clone()).problem = problem;
}

/// Submits a schedule's firing for `due`, unless it exists, and gives its id.
pub fn fire(
    core: &mut Core,
    schedule: &Schedule,
    due: Time,
    suffix: &str,
    by: &Origin,
) -> Decision<Name> {
    let mut drafts = schedule.firing(due, suffix, by.kinds.over(&core.metadata));
    let id = drafts[0].spec.id.clone();
    if suffix.is_empty() {
        submit::look_up(core, &drafts)?;
        for draft in &drafts {
            match core.cache.named(&draft.spec.id)? {
                None => {}
                Some(_) if draft.spec.id == id => return Ok(id),
                // A step that has outlived its group would pass for a duplicate, and so not run.
                Some(_) => {
                    let step = &draft.spec.id;
                    let problem =
                        format!("task {step:?} is left of an earlier firing; delete it first");
                    return Err(Refusal::TaskInUse(problem).into());
                }
            }
        }
    } else {
        drafts.iter_mut().for_each(|draft| draft.id_origin = IdOrigin::Derived);
    }
    let group = match submit::all(core, &mut drafts, by, None) {
        Ok(accepted) => accepted[0].seq,
        Err(Stopped::Halted(halt)) => return Err(halt),
        Err(Stopped::Full(full)) => return Err(full.refusal.into()),
    };
    // A backfill leaves the record of the latest firing alone.
    let firings = core.metadata.firings.open(schedule.name.clone());
    if firings.last.is_none_or(|(time, _)| time <= due || time > core.now.wall) {
        (firings.last, firings.last_id) = (Some((due, group)), id.clone());
    }
    Ok(id)
}
