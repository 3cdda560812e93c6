//! Carries a task's changes of state on to its children and dependents.
//!
//! A task has one parent, which is updated in the same commit. It may have any number of children and
//! dependents, so they are reached by a cascade: a stored record with a cursor, which commits work
//! through page by page, and which outlives a crash.

use foldhash::HashSet;

use super::{Decision, Halt, Origin, WORK_BUDGET, cancel::cancel, delete, observe, retry};
use crate::model::{
    Cascade, CascadeKind, Core, Follow, Missing, Relation, Scope, Seq, State, Task,
};

/// Requires the first page of what a task's end will reach, so that a small cascade ends in the commit
/// that begins it.
pub(super) fn prepare(core: &mut Core, task: &Task) -> Result<(), Missing> {
    let first = Seq::default();
    let children = task.children().filter(|counts| counts.unfinished() > 0);
    let children =
        children.map_or(Ok(()), |_| core.cache.children(task.seq, task.id(), first).map(drop));
    if task.has_dependents() {
        let (dependents, _) = core.cache.dependents(task.seq, Relation::Dependents, first)?;
        let required = dependents.into_iter().map(|it| require_for_notice(core, it, task.seq));
        required.fold(Ok(()), Result::and)?;
    }
    children
}

/// Gives the cascades turns, until each is done or lacks rows. Returns true if it stopped early,
/// and has more to do in the next commit.
pub fn run(core: &mut Core) -> bool {
    core.settle();
    let (mut effort, mut waiting) = (0, HashSet::default());
    while core.metadata.cascades.len() > waiting.len() {
        let key = core.metadata.cascades.next_page(1)[0];
        if effort >= WORK_BUDGET {
            return true;
        }
        if !waiting.contains(&key) {
            effort += 1;
            if step(core, key, &mut effort).is_err() {
                waiting.insert(key);
            }
            core.settle();
        }
    }
    false
}

/// Works through one page, or as much of it as one commit allows, and stores how far it got.
fn step(core: &mut Core, key @ (seq, _): (Seq, Follow), effort: &mut usize) -> Result<(), Missing> {
    let cascade @ Cascade { after, .. } = core.metadata.cascades[&key].clone();
    let task = core.cache.task(seq)?;
    let (relatives, mut next) = match (&cascade.kind, &task) {
        (CascadeKind::Notify, Some(task)) if task.is_final() => {
            core.cache.dependents(seq, Relation::Dependents, after)?
        }
        (CascadeKind::Revive, Some(task)) if task.state() == State::Waiting => {
            core.cache.dependents(seq, Relation::Dependents, after)?
        }
        (CascadeKind::Cancel, Some(task)) if task.cancels_children() => {
            core.cache.children(seq, task.id(), after)?
        }
        (CascadeKind::Reopen, Some(task)) => core.cache.children(seq, task.id(), after)?,
        (CascadeKind::Delete(id), _) => core.cache.children(seq, id, after)?,
        // The task has since been retried, cancelled or removed.
        _ => Default::default(),
    };
    let by = Origin::of(core, Scope::of_queues(cascade.queues.clone()));
    let (mut reached, mut outcome) = (after, Ok(()));
    for relative in relatives {
        if *effort >= 2 * WORK_BUDGET {
            next = Some(reached);
            break;
        }
        *effort += 1;
        // Once a relative lacks rows, the rest only require theirs, so that one load serves them all.
        // A relative that refuses the change is left as it is.
        match reach(core, relative, (seq, &cascade.kind), &by, outcome.is_ok(), effort) {
            Err(Halt::Missing) => outcome = Err(Missing),
            _ if outcome.is_ok() => reached = relative,
            _ => {}
        }
    }
    // What it did may have begun another cascade in its place.
    if core.metadata.cascades.get(&key) != Some(&cascade) {
        return Ok(());
    }
    match outcome.map_or(Some(reached), |()| next) {
        Some(next) if next == after => {}
        Some(after) => core.metadata.cascades.put(key, Cascade { after, ..cascade }),
        None => finish(core, key, &cascade.kind),
    }
    outcome
}

fn finish(core: &mut Core, key @ (seq, _): (Seq, Follow), kind: &CascadeKind) {
    core.metadata.cascades.remove(&key);
    match kind {
        _ if core.cache.get(seq).is_none() => return,
        CascadeKind::Reopen => core.change(seq, |task| task.set_reopening(false)),
        CascadeKind::Revive => core.change(seq, |task| task.set_reviving(false)),
        _ => return,
    }
    core.advance_later(seq);
}

/// Requires all of a dependent's dependencies, if the one that has finished was the last it waited
/// for.
fn require_for_notice(core: &mut Core, dependent: Seq, finished: Seq) -> Result<(), Missing> {
    let task = core.task(dependent).clone();
    let all = task.definition.dependencies.iter().filter(|_| task.awaits_only(finished));
    core.cache.require_all(all.copied())
}

/// The scope of a Cancel that has yet to reach a task from its parent. It must not first run or fail.
fn coming_cancel(core: &Core, task: &Task) -> Option<Scope> {
    let parent = core.cache.get(task.definition.parent?).filter(|it| it.cancels_children())?;
    let cascade = core.metadata.cascades.get(&(parent.seq, Follow::Children))?;
    let scope = Scope::of_queues(cascade.queues.clone());
    (cascade.kind == CascadeKind::Cancel && scope.sees(task)).then_some(scope)
}

/// Applies the cascade from `origin` to one required relative. With `acts` false it changes
/// nothing, and only requires the rows that it would need.
fn reach(
    core: &mut Core,
    seq: Seq,
    (origin, kind): (Seq, &CascadeKind),
    by: &Origin,
    acts: bool,
    effort: &mut usize,
) -> Decision<()> {
    let Some(task) = core.cache.get(seq).cloned() else { return Ok(()) };
    let reach = match kind {
        CascadeKind::Notify => {
            require_for_notice(core, seq, origin)?;
            match coming_cancel(core, &task) {
                _ if !acts => {}
                Some(scope) => cancel(core, seq, &scope),
                None if task.awaits_only(origin) => observe(core, seq),
                None => core.change(seq, |task| task.cross_off(origin)),
            }
            None
        }
        CascadeKind::Cancel if by.scope.sees(&task) => {
            cancel(core, seq, &by.scope);
            None
        }
        // Its tree was checked as a whole, and has taken no new dependents or Retries since.
        CascadeKind::Delete(_) if task.is_final() => {
            *effort += delete::delete(core, &task);
            None
        }
        CascadeKind::Reopen if task.state().is_unsuccessful() && by.scope.sees(&task) => {
            Some(retry::plan(core, seq, false, &by.scope, &HashSet::default(), effort)?)
        }
        CascadeKind::Revive => Some(retry::plan_revival(core, seq, &by.scope, effort)?),
        _ => None,
    };
    reach.filter(|_| acts).into_iter().for_each(|reach| reach.apply(core, None, by));
    Ok(())
}
