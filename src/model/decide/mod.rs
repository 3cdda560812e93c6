//! What each command does: state and time in, changes and an answer out.
//!
//! A decision never waits for the database. It *requires* a task from the cache, and if that is not
//! there it halts with [`Halt::Missing`], to be run again once the row is loaded. So a "required" task
//! is one that is known to be in the cache.
//!
//! A decision makes all its checks, and requires all its rows, before its first change. So one that
//! halts has touched nothing, and is safe to run again. Work with no natural bound counts its
//! *effort*, about one for each task, and keeps a cursor to go on from in the next commit.

mod affected;
pub mod attempts;
mod cancel;
pub mod cascade;
mod configuration;
pub mod control;
mod delete;
pub mod files;
pub mod queues;
mod retry;
pub mod schedules;
mod spawn;
pub mod submit;
#[cfg(test)]
mod tests;
mod update;
pub mod upkeep;
pub mod workers;

use std::sync::Arc;

pub use affected::Affected;
pub use configuration::Configuration;
pub use delete::Pruning;
pub use update::{Edit, release};

use super::{Core, Kinds, Missing, Name, Refusal, Relation, Scope, Seq, Task};

/// How many tasks one request may reach in one commit.
const WORK_BUDGET: usize = 2_000;

/// Why a decision gave no answer.
#[derive(Debug, PartialEq)]
pub enum Halt {
    /// Run it again once the rows that it lacks are loaded.
    Missing,
    /// It has done enough for one commit. Run it again in the next.
    Later,
    Refused(Refusal),
}

impl From<Missing> for Halt {
    fn from(_: Missing) -> Halt {
        Halt::Missing
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Halt {
        Halt::Refused(refusal)
    }
}

pub type Decision<T> = Result<T, Halt>;

/// Who a request is from, which decides what it may see and which defaults apply.
#[derive(Clone, Default)]
pub struct Origin {
    pub scope: Scope,
    /// The kinds in the configuration of the node that received the call.
    pub kinds: Arc<Kinds>,
    pub traceparent: Name,
}

impl Origin {
    /// The service itself, on behalf of a caller with this scope.
    fn of(core: &Core, scope: Scope) -> Origin {
        Origin { scope, kinds: core.kinds.clone(), traceparent: Name::default() }
    }
}

/// Requires the task that a caller names.
fn find(core: &mut Core, id: &str, scope: &Scope) -> Decision<Arc<Task>> {
    let task = core.cache.named(id)?.map(|named| core.task(named.task).clone());
    let task = task.filter(|task| scope.sees(task) && !is_being_deleted(core, task));
    Ok(task.ok_or_else(|| Refusal::TaskNotFound(id.to_owned()))?)
}

/// The numbers of a required task's parent, grandparent and so on. The last may have been removed.
fn ancestors(core: &Core, task: &Task) -> impl Iterator<Item = Seq> {
    std::iter::successors(task.definition.parent, |seq| core.cache.get(*seq)?.definition.parent)
}

/// Whether the Delete of an ancestor is on its way to a required task.
fn is_being_deleted(core: &Core, task: &Task) -> bool {
    let is_deleted = |top: &Seq| {
        core.cache.get(*top).is_none()
            && core.metadata.cascades.contains_key(&(*top, super::Follow::Children))
    };
    !core.metadata.cascades.is_empty()
        && ancestors(core, task).last().is_some_and(|it| is_deleted(&it))
}

/// Updates a task from the present states of its dependencies, which have been required.
fn observe(core: &mut Core, seq: Seq) {
    let definition = core.task(seq).definition.clone();
    let state = |other: &Seq| Some((*other, core.cache.get(*other)?.state()));
    let states: Vec<_> = definition.dependencies.iter().filter_map(state).collect();
    core.change(seq, |task| task.observe_dependencies(&states));
    core.advance_later(seq);
}

/// Notes that a new or reopened task needs its dependencies, for any Delete that is checking them.
fn note_needs(core: &mut Core, seq: Seq) {
    for dependency in core.task(seq).definition.dependencies.clone() {
        if core.cache.get(dependency).is_some() {
            core.cache.relate(dependency, Relation::LiveDependents, seq, false);
            note_needed(core, dependency);
        }
    }
}

/// Marks a task and its ancestors, so that a Delete that is checking them begins again.
fn note_needed(core: &mut Core, seq: Seq) {
    let (batch, mut next) = (core.cache.batch(), Some(seq));
    while let Some(seq) = next.filter(|seq| core.cache.get(*seq).is_some()) {
        let slot = core.cache.slot(seq);
        let is_news = std::mem::replace(&mut slot.needed_in, batch) != batch;
        next = slot.task.as_ref().and_then(|task| task.definition.parent).filter(|_| is_news);
    }
}
