//! Cancels a task, and through a cascade its children.

use foldhash::HashSet;

use super::ancestors;
use crate::model::{CascadeKind, Core, Missing, Scope, Seq, Task};

/// Cancels a required task and, shortly, those of its children that are within `scope`.
pub fn cancel(core: &mut Core, seq: Seq, scope: &Scope) {
    if !core.task(seq).can_cancel() {
        return;
    }
    let circumstances = core.circumstances(seq);
    core.change(seq, |task| task.cancel(circumstances.stop_timeout, circumstances.now));
    if core.task(seq).children().is_some() {
        core.change(seq, |task| task.set_reopening(false));
        core.metadata.begin_cascade(seq, CascadeKind::Cancel, Seq::default(), scope.queues.clone());
    }
}

/// Cancels the parents that are `wanted` and whose last children were just cancelled, and gives
/// them. Left for a later commit, they would first fail or run.
pub fn emptied_parents(core: &mut Core, scope: &Scope, wanted: impl Fn(&Task) -> bool) -> Vec<Seq> {
    let mut emptied = Vec::new();
    while let parents @ [_, ..] = &core.count_children()[..] {
        for &parent in parents {
            let task = core.task(parent);
            let is_empty = task.children().is_some_and(|counts| counts.unfinished() == 0);
            if task.can_cancel() && is_empty && wanted(task) {
                cancel(core, parent, scope);
                emptied.push(parent);
            }
        }
    }
    emptied
}

/// The parents, at any depth, of the tasks that are running.
pub fn parents_of_running(core: &mut Core) -> Result<HashSet<Seq>, Missing> {
    let running: Vec<Seq> = core.sessions.all_running().collect();
    core.cache.require_all(running.iter().copied())?;
    let mut parents = HashSet::default();
    for task in running.into_iter().filter_map(|seq| core.cache.get(seq)) {
        // Stops at a parent that is already in the set, since its ancestors are too.
        _ = ancestors(core, task).all(|parent| parents.insert(parent));
    }
    Ok(parents)
}
