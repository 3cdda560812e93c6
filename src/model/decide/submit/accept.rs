//! Stores drafts that have passed every check.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Accepted, Plan};
use crate::model::{
    Alias, Core, Deadline, Definition, Draft, Event, IdOrigin, Name, Relation, Seq, Task,
    UniqueKey,
    cache::Named,
    decide::{Origin, note_needs, observe, update},
    fingerprint,
};

pub fn accept(
    core: &mut Core,
    planned: impl Iterator<Item = (Draft, Plan)>,
    by: &Origin,
) -> Vec<Accepted> {
    // Numbered first, since a draft may refer to a later one.
    let planned: Vec<_> = planned
        .map(|(draft, plan)| {
            let seq = if let Plan::New(..) = plan { core.next_seq() } else { Seq::default() };
            (seq, draft, plan)
        })
        .collect();
    let mut queues = HashMap::default();
    let has_relatives =
        planned.iter().any(|(_, draft, _)| draft.spec.references().next().is_some());
    for (task, draft, plan) in
        planned.iter().filter(|(_, it, _)| it.id_origin != IdOrigin::Generated)
    {
        if let Plan::New(placement, ..) = plan {
            core.cache.name(draft.spec.id.clone(), Some(Named { task: *task, fingerprint: None }));
            queues.extend(
                has_relatives.then(|| (draft.spec.id.clone(), (*task, placement.queue.clone()))),
            );
        }
    }

    let (mut accepted, mut related) = (Vec::with_capacity(planned.len()), Vec::new());
    for (seq, draft, plan) in planned {
        let is_own_id = draft.id_origin != IdOrigin::Chosen;
        accepted.push(match plan {
            Plan::Repeat(seq) => {
                let id = core.task(seq).id().clone();
                // Its caller made the call once, though a change of leader had it sent twice.
                Accepted { seq, duplicate: !is_own_id || id != draft.spec.id, id }
            }
            Plan::Absorb(key, expiry) => absorb(core, key, draft, expiry),
            Plan::New(placement, follow_up, expiry) => {
                let Draft { spec, payload, .. } = draft;
                let (id, created) = (spec.id.clone(), core.now.wall);
                if !spec.key.is_empty() {
                    core.newcomers.insert(spec.key.clone());
                }
                let traceparent = by.traceparent.clone();
                let mut definition = Definition {
                    spec,
                    placement,
                    created,
                    follow_up,
                    traceparent,
                    ..Default::default()
                };
                if definition.spec.references().next().is_some() {
                    resolve(core, &mut definition, &queues);
                    related.push(seq);
                }
                let task = Task::new(seq, definition, payload.bytes.len(), expiry, core.now);
                expire_holder(core, &task);
                core.create(task, payload);
                Accepted { seq, id, duplicate: false }
            }
        });
    }
    link(core, related);
    core.settle();
    accepted
}

/// Turns the ids of a task's relatives into numbers. `new` has those of its own batch.
fn resolve(core: &mut Core, definition: &mut Definition, new: &HashMap<Name, (Seq, Name)>) {
    let Definition { spec, placement, parent, dependencies, elsewhere, .. } = definition;
    let mut number = |id: &str| {
        let (seq, queue) = new.get(id).cloned().or_else(|| {
            let seq = core.cache.named(id).ok()??.task;
            Some((seq, core.task(seq).queue().clone()))
        })?;
        elsewhere.extend((queue != placement.queue).then(|| (id.into(), queue)));
        Some(seq)
    };
    *parent = Some(&spec.parent_id).filter(|id| !id.is_empty()).and_then(|id| number(id));
    *dependencies = spec.depends_on.iter().filter_map(|id| number(id)).collect();
    dependencies.sort_unstable();
    dependencies.dedup();
}

/// Records new tasks in their parents and their dependencies.
fn link(core: &mut Core, new: Vec<Seq>) {
    let mut parents = HashSet::default();
    for seq in new {
        let definition: Arc<Definition> = core.task(seq).definition.clone();
        if let Some(parent) = definition.parent {
            let is_first = core.task(parent).children().is_none() && parents.insert(parent);
            core.cache.relate(parent, Relation::Children, seq, is_first);
        }
        for &dependency in &definition.dependencies {
            let is_first = !core.task(dependency).has_dependents();
            core.cache.relate(dependency, Relation::Dependents, seq, is_first);
            core.cache.relate(dependency, Relation::LiveDependents, seq, is_first);
            core.change(dependency, Task::note_dependent);
        }
        if !definition.dependencies.is_empty() {
            note_needs(core, seq);
            observe(core, seq);
        }
    }
}

/// Ends the expired task, if there is one, whose unique key a new task is about to take.
fn expire_holder(core: &mut Core, new: &Task) {
    let holder = new.unique_key().and_then(|key| core.unique.get(&key).copied());
    if let Some(holder) = holder.filter(|holder| core.cache.get(*holder).is_some()) {
        let now = core.now;
        core.change(holder, |task| task.advance(now));
    }
}

fn absorb(core: &mut Core, key: UniqueKey, draft: Draft, expiry: Option<Deadline>) -> Accepted {
    let Draft { spec, payload, id_origin, .. } = draft;
    let (seq, now) = (core.unique[&key], core.now);
    let id = core.task(seq).id().clone();
    if id_origin != IdOrigin::Generated {
        let fingerprint = fingerprint(&spec, &payload);
        core.cache.name(spec.id.clone(), Some(Named { task: seq, fingerprint: Some(fingerprint) }));
        core.batch.aliases.push(Alias { id: spec.id.clone(), task: seq, fingerprint });
        core.head.has_aliases = true;
        core.change(seq, Task::note_alias);
    }
    if spec.unique.as_ref().is_some_and(|it| it.replace) && core.task(seq).attempts().is_empty() {
        update::replace_payload(core, seq, payload);
        core.change(seq, |task| task.take_times_of(&spec, expiry, now));
        core.advance_later(seq);
    }
    core.batch.events.push((Event::Absorbed, core.task(seq).definition.clone()));
    Accepted { seq, id, duplicate: true }
}
