//! Checks that the dependencies and parents of new tasks exist, and that no cycle comes of them.

use foldhash::HashSet;

use crate::model::{
    Core, Missing, Refusal, Relation, Scope, Seq, Spec,
    decide::{Decision, find},
    graph::Waits,
};

pub fn check(core: &mut Core, new: &[&Spec], scope: &Scope, spawner: Option<Seq>) -> Decision<()> {
    let ids: HashSet<&str> = new.iter().map(|spec| &*spec.id).collect();
    let (mut stored_parents, mut has_stored_dependency) = (HashSet::default(), false);
    let mut waits = Waits::default();
    for spec in new {
        for id in &spec.depends_on {
            if ids.contains(id.as_str()) {
                waits.add(&spec.id, id);
            } else {
                waits.add(&spec.id, find(core, id, scope)?.id());
                has_stored_dependency = true;
            }
        }
        if ids.contains(spec.parent_id.as_str()) {
            waits.add(&spec.parent_id, &spec.id);
        } else if !spec.parent_id.is_empty() {
            let parent = find(core, &spec.parent_id, scope)?;
            if parent.spec().unique.is_some() && Some(parent.seq) != spawner {
                return Err(Refusal::invalid("parent_id", "names a task that is `unique`").into());
            } else if !parent.is_held() && Some(parent.seq) != spawner {
                return Err(Refusal::ParentNotHeld(parent.id().clone()).into());
            }
            stored_parents.insert(parent.seq);
            waits.add(parent.id(), &spec.id);
        }
    }
    // Stored tasks have no cycle among them. A new one must enter them at a dependency, and
    // leave them through a parent, so it is enough to know who waits for those parents.
    let (mut hidden, mut outcome) = (HashSet::default(), Ok(()));
    let mut seen = if has_stored_dependency { stored_parents } else { HashSet::default() };
    let mut to_visit: Vec<Seq> = seen.iter().copied().collect();
    while let Some(seq) = to_visit.pop() {
        let waiters = waiters_of(core, seq).inspect_err(|missing| outcome = Err(*missing));
        for waiter in waiters.into_iter().flatten().map(|waiter| core.task(waiter)) {
            waits.add(waiter.id(), core.task(seq).id());
            hidden.extend((!scope.sees(waiter)).then(|| waiter.id().clone()));
            to_visit.extend(seen.insert(waiter.seq).then_some(waiter.seq));
        }
    }
    outcome?;
    Ok(waits.check(|id| !hidden.contains(id))?)
}

/// Requires the tasks that wait for this one: its dependents, and last its parent.
fn waiters_of(core: &mut Core, seq: Seq) -> Result<Vec<Seq>, Missing> {
    let task = core.task(seq).clone();
    let (mut waiters, mut after) = (Vec::new(), task.has_dependents().then_some(Seq::default()));
    while let Some(from) = after {
        let found;
        (found, after) = core.cache.dependents(seq, Relation::Dependents, from)?;
        waiters.extend(found);
    }
    waiters.extend(task.definition.parent.filter(|parent| core.cache.get(*parent).is_some()));
    Ok(waiters)
}
