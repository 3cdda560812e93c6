//! Holds the tasks that would be queued at once to the capacity of their queues and keys.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Stopped;
use crate::model::{Core, Name, Refusal, Spec, State};

/// Room for some tasks in a queue or, given a key, among that key's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub queue: Name,
    pub key: Name,
    pub tasks: u64,
}

/// The room that a submit did not find.
pub struct Full {
    pub need: Need,
    pub refusal: Refusal,
    /// Its key's room is taken by tasks of this very batch, which may also start in it.
    pub may_clear: bool,
}

/// Says whether others are already waiting for the same room.
pub type IsBehind<'a> = &'a dyn Fn(&Need) -> bool;

impl Need {
    /// Whether waiting longer would change nothing.
    pub fn is_met(&self, core: &Core) -> bool {
        let checked = core.limits().check_capacity(&self.queue, &self.key, self.tasks);
        !checked.is_err_and(|refusal| refusal.is_full())
    }
}

pub fn check<'a>(
    core: &mut Core,
    new: impl Iterator<Item = (&'a Spec, &'a Name)> + Clone,
    is_behind: IsBehind,
) -> Result<(), Stopped> {
    let has_capacity = |(spec, queue): &(&Spec, &Name)| {
        core.metadata.settings(queue).is_some_and(|settings| settings.capacity.is_some())
            || core.metadata.key_limits(queue, &spec.key).capacity.is_some()
    };
    let limited: Vec<_> = new.clone().filter(has_capacity).collect();
    if limited.is_empty() {
        return Ok(());
    }
    let parents: HashSet<&str> = new.map(|(spec, _)| spec.parent_id.as_str()).collect();
    let mut needs = BTreeMap::<(&Name, Name), u64>::new();
    for (spec, queue) in limited {
        if !parents.contains(&*spec.id) && would_queue(core, spec) {
            *needs.entry((queue, Name::default())).or_default() += 1;
            if !spec.key.is_empty() {
                *needs.entry((queue, spec.key.clone())).or_default() += 1;
            }
        }
    }
    let mut full = None;
    for ((queue, key), tasks) in needs {
        let need = Need { queue: queue.clone(), key, tasks };
        let refusal = match core.limits().check_capacity(queue, &need.key, tasks) {
            Err(refusal) if !refusal.is_full() => return Err(refusal.into()),
            Err(refusal) => refusal,
            Ok(()) if is_behind(&need) => core.limits().full(queue, &need.key),
            Ok(()) => continue,
        };
        let may_clear = core.newcomers.contains(&need.key);
        full.get_or_insert(Full { need, refusal, may_clear });
    }
    full.map_or(Ok(()), |full| Err(Stopped::Full(full)))
}

fn would_queue(core: &mut Core, spec: &Spec) -> bool {
    let now = core.now;
    let lets_run = |id: &String| {
        let named = core.cache.has_id(id).then(|| core.cache.named(id).ok()).flatten().flatten();
        let state = named.map(|named| core.task(named.task).state());
        state
            .is_some_and(|state| state == State::Succeeded || (state.is_final() && spec.always_run))
    };
    !spec.hold
        && !spec.is_group()
        && spec.due(now).is_none()
        && spec.depends_on.iter().all(lets_run)
}
