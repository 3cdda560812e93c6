//! Release and Update: changes to a task that has yet to run.

use std::sync::Arc;

use super::{Decision, find};
use crate::model::{
    Core, Deadline, Event, Missing, Payload, Placement, Refusal, Scope, Seq, Task, Time,
    fingerprint,
};

/// What an Update sets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edit {
    pub priority: Option<i32>,
    pub run_time: Option<Time>,
}

/// Lifts a task's hold and, if given, replaces its payload. With no id, it is the one task in `scope`.
pub fn release(
    core: &mut Core,
    id: &str,
    payload: Option<&Payload>,
    scope: &Scope,
) -> Decision<Arc<Task>> {
    let only = scope.grant.as_ref().and_then(|grant| grant.only).filter(|_| id.is_empty());
    let task = match only {
        Some(seq) => core.cache.task(seq)?.ok_or_else(|| Refusal::TaskNotFound(String::new()))?,
        None => find(core, id, scope)?,
    };
    let now = core.now;
    let is_held = task.is_held() && !task.has_expired(now);
    if let Some(payload) = payload {
        let is_released = task.spec().hold && !task.status().held;
        let problem = if is_held {
            require_fingerprint(core, &task)?;
            replace_payload(core, task.seq, payload.clone());
            None
        } else if task.cancels_children() || task.has_expired(now) {
            Some("has expired or was cancelled")
        } else if !is_released {
            Some("is not held")
        } else {
            let is_repeat = task.payload_bytes() == payload.bytes.len()
                && core.cache.payload(task.seq)? == Some(payload);
            (!is_repeat).then_some("was already released with another payload")
        };
        if let Some(problem) = problem {
            return Err(Refusal::NotHeld(format!("the task {problem}")).into());
        }
    }
    core.batch.events.extend(is_held.then(|| (Event::Released, task.definition.clone())));
    core.change(task.seq, |task| task.release(now));
    core.settle();
    Ok(core.task(task.seq).clone())
}

/// Requires what [`replace_payload`] needs.
pub(super) fn require_fingerprint(core: &mut Core, task: &Task) -> Result<(), Missing> {
    match task.definition.submitted_as {
        Some(_) => Ok(()),
        None => core.cache.payload(task.seq).map(drop),
    }
}

/// Replaces a task's payload, in such a way that repeating its submit stays safe.
pub(super) fn replace_payload(core: &mut Core, seq: Seq, payload: Payload) {
    if core.task(seq).definition.submitted_as.is_none() {
        let old = core.cache.slot(seq).payload.take().unwrap_or_default();
        core.change(seq, |task| task.note_submitted_as(fingerprint(task.spec(), &old)));
    }
    core.replace_payload(seq, payload);
}

/// Refuses an edit that a pending task cannot take.
pub(super) fn check(core: &Core, task: &Task, edit: Edit) -> Result<(), Refusal> {
    let on_steady = |deadline| core.now.on_steady(deadline);
    let times = edit.run_time.map(Deadline::Wall).zip(task.status().expiry);
    match times.is_some_and(|(run_time, expiry)| on_steady(run_time) > on_steady(expiry)) {
        true => Err(Refusal::invalid("run_time", "is after the task's expiry")),
        false => Ok(()),
    }
}

pub(super) fn apply(core: &mut Core, seq: Seq, Edit { priority, run_time }: Edit) {
    let now = core.now;
    core.batch.events.push((Event::Updated, core.task(seq).definition.clone()));
    core.change(seq, |task| {
        if let Some(priority) = priority {
            task.set_placement(Placement { priority, ..task.definition.placement.clone() });
        }
        run_time.into_iter().for_each(|time| task.set_run_time(time, now));
    });
}
