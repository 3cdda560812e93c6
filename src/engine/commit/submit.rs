//! Takes in new tasks: first every check, then every change.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Commit, unless_fatal};
use crate::{
    engine::{Accepted, Result, Submitter},
    model::{
        Board, Definition, Draft, Name, Placement, Refusal, Scope, Seq, Spec, State, Tag, Task,
        graph::Waits,
    },
};

pub enum Refused {
    Full(Blocked),
    Other(Refusal),
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Refused {
        Refused::Other(refusal)
    }
}

/// The room that a submit did not find.
pub struct Blocked {
    pub need: Need,
    pub refusal: Refusal,
    /// Its key's room is taken by tasks of this very commit.
    pub is_crowded_by_newcomers: bool,
}

/// Room for some tasks in a queue or, given a key, among that key's.
pub struct Need {
    pub queue: Name,
    pub key: Name,
    tasks: u64,
}

impl Need {
    pub fn check(&self, board: &Board) -> Result<()> {
        board.check_room(&self.queue, &self.key, self.tasks)
    }
}

/// Says whether others are already waiting for the same room.
type IsBehind<'a> = &'a (dyn Fn(&Need) -> bool + Sync);

/// What a draft will become.
enum Plan {
    Duplicate(Seq),
    New { placement: Placement, follow_up: Option<Box<Placement>> },
}

impl Commit {
    /// Loads the stored tasks that drafts name, in one query. Do this before submitting them.
    pub async fn look_up(&mut self, drafts: impl Iterator<Item = &Draft>) -> Result<()> {
        let mut ids = Vec::new();
        for Draft { spec, fresh_id, .. } in drafts {
            ids.extend((!fresh_id).then_some(&*spec.id));
            ids.extend(spec.references());
        }
        self.load_named(ids).await
    }

    /// Stores all the drafts, and takes them, or none. Without `is_behind` no capacity applies.
    pub async fn submit_batch(
        &mut self,
        drafts: &mut Vec<Draft>,
        by: &Submitter,
        is_behind: Option<IsBehind<'_>>,
    ) -> std::result::Result<Vec<Accepted>, Refused> {
        let plans = self.check(drafts, &by.scope, is_behind).await?;
        Ok(self.accept(drafts.drain(..).zip(plans), &by.traceparent).await?)
    }

    /// Answers drafts one by one, and takes them, until one finds no room or enough is done for one
    /// commit. If the first finds no room, it refuses.
    pub async fn submit_each(
        &mut self,
        drafts: &mut Vec<Draft>,
        by: &Submitter,
        is_behind: IsBehind<'_>,
    ) -> std::result::Result<Vec<Result<Accepted>>, Refused> {
        let mut answers = Vec::with_capacity(drafts.len());
        let mut rest = std::mem::take(drafts).into_iter();
        let has_done_enough = self.stint();
        while let Some(draft) = rest.as_slice().get(..1) {
            if has_done_enough(self) {
                drafts.extend(rest);
                break;
            }
            match self.check(draft, &by.scope, Some(is_behind)).await {
                Ok(plans) => {
                    let accepted =
                        self.accept(rest.next().into_iter().zip(plans), &by.traceparent).await?;
                    answers.extend(accepted.into_iter().map(Ok));
                }
                Err(Refused::Other(refusal)) => {
                    answers.push(unless_fatal(Err(refusal))?);
                    rest.next();
                }
                Err(full) => {
                    drafts.extend(rest);
                    return if answers.is_empty() { Err(full) } else { Ok(answers) };
                }
            }
        }
        Ok(answers)
    }

    async fn check(
        &mut self,
        drafts: &[Draft],
        scope: &Scope,
        is_behind: Option<IsBehind<'_>>,
    ) -> std::result::Result<Vec<Plan>, Refused> {
        // One of another size differs anyway, and might be far larger than the request.
        let stored = drafts.iter().filter_map(|Draft { spec, payload, .. }| {
            let task = self.named(&spec.id)?;
            (task.payload_bytes() == payload.bytes.len()).then_some(task.seq)
        });
        self.load_with_payloads(stored.collect()).await?;
        let plans = drafts.iter().enumerate().map(|(index, draft)| {
            let plan = self.plan(draft, scope);
            plan.map_err(|refusal| {
                if drafts.len() > 1 { refusal.within(format!("tasks[{index}]")) } else { refusal }
            })
        });
        let plans = plans.collect::<Result<Vec<_>>>()?;
        let new = drafts.iter().zip(&plans).filter_map(|(draft, plan)| match plan {
            Plan::New { placement, .. } => Some((&draft.spec, &placement.queue)),
            Plan::Duplicate(_) => None,
        });
        let new: Vec<_> = new.collect();
        if new.iter().any(|(spec, _)| spec.references().next().is_some()) {
            self.check_relatives(new.iter().map(|(spec, _)| *spec).collect(), scope).await?;
        }
        if let Some(is_behind) = is_behind {
            self.check_capacity(&new, is_behind)?;
        }
        Ok(plans)
    }

    fn plan(&self, Draft { spec, payload, .. }: &Draft, scope: &Scope) -> Result<Plan> {
        let stored = self.named(&spec.id);
        if let Some(task) = stored.filter(|task| scope.sees(task)) {
            let is_same =
                task.spec() == spec && self.open[&task.seq].payload.as_ref() == Some(payload);
            return if is_same {
                Ok(Plan::Duplicate(task.seq))
            } else {
                Err(Refusal::IdTaken(spec.id.clone()))
            };
        }
        let placement = self.place(spec, scope)?;
        let follow_up = match spec.on_finish.as_str() {
            "" => None,
            kind => {
                Some(Box::new(self.place(&Spec { kind: kind.into(), ..Spec::default() }, scope)?))
            }
        };
        if stored.is_some() {
            Err(Refusal::IdTaken(spec.id.clone()))
        } else {
            Ok(Plan::New { placement, follow_up })
        }
    }

    pub(super) fn place(&self, spec: &Spec, scope: &Scope) -> Result<Placement> {
        let queue = self.engine.settings.queue_for(spec)?;
        if !scope.has_queue(queue) {
            return Err(Refusal::outside_scope(queue));
        }
        let known = self.board.ledger.queues.get_key_value(queue);
        let (queue, _) = known.ok_or_else(|| Refusal::QueueNotFound(queue.to_owned()))?;
        Ok(self.engine.settings.placement(spec, queue.clone()))
    }

    /// Checks that the dependencies and parents of new tasks exist, and that no cycle comes of them.
    async fn check_relatives(&mut self, new: Vec<&Spec>, scope: &Scope) -> Result<()> {
        let ids: HashSet<&str> = new.iter().map(|spec| &*spec.id).collect();
        let (mut stored_parents, mut has_stored_dependency) = (Vec::new(), false);
        let mut waits = Waits::default();
        for spec in &new {
            for id in spec.references().filter(|id| !ids.contains(id)) {
                let task = self.named(id).filter(|task| scope.sees(task));
                let task = task.ok_or_else(|| Refusal::TaskNotFound(id.to_owned()))?;
                if id == spec.parent_id {
                    stored_parents.push(
                        task.is_held()
                            .then_some(task.seq)
                            .ok_or(Refusal::ParentNotHeld(id.into()))?,
                    );
                }
            }
            has_stored_dependency |= spec.depends_on.iter().any(|id| !ids.contains(id.as_str()));
            spec.depends_on.iter().for_each(|other| waits.add(&spec.id, other));
            if !spec.parent_id.is_empty() {
                waits.add(&spec.parent_id, &spec.id);
            }
        }
        // Stored tasks have no cycle among them. A new one must enter them at a dependency, and
        // leave them through a parent, so it is enough to know who waits for those parents.
        let mut hidden = HashSet::default();
        let mut seen: HashSet<Seq> =
            stored_parents.into_iter().filter(|_| has_stored_dependency).collect();
        let mut to_visit: Vec<Seq> = seen.iter().copied().collect();
        while let Some(seq) = to_visit.pop() {
            for waiter in self.waiters_of(seq).await? {
                let (waiter, awaited) = (&self.open[&waiter].task, &self.open[&seq].task);
                waits.add(waiter.id(), awaited.id());
                hidden.extend((!scope.sees(waiter)).then(|| waiter.id().clone()));
                to_visit.extend(seen.insert(waiter.seq).then_some(waiter.seq));
            }
        }
        waits.check(|id| !hidden.contains(id))
    }

    /// Loads the tasks that wait for this one: its dependents, and last its parent.
    async fn waiters_of(&mut self, seq: Seq) -> Result<Vec<Seq>> {
        let task = &self.open[&seq].task;
        let (parent, mut after) =
            (task.definition.parent, task.has_dependents().then_some(Seq::default()));
        let mut waiters = Vec::new();
        while let Some(from) = after {
            let found;
            (found, after) = self.tagged(Tag::dependents_of(seq), from).await?;
            waiters.extend(found);
        }
        self.load(parent).await?;
        waiters.extend(parent.filter(|parent| self.task(*parent).is_some()));
        Ok(waiters)
    }

    /// Holds the tasks that would be queued at once to their queues' capacity.
    fn check_capacity(
        &self,
        new: &[(&Spec, &Name)],
        is_behind: IsBehind,
    ) -> std::result::Result<(), Refused> {
        let has_capacity = |queue: &Name| {
            self.board
                .settings(queue)
                .is_some_and(|settings| settings.capacity.or(settings.key_capacity).is_some())
        };
        let mut limited = new.iter().filter(|(_, queue)| has_capacity(queue)).peekable();
        if limited.peek().is_none() {
            return Ok(());
        }
        let parents: HashSet<&str> = new.iter().map(|(spec, _)| spec.parent_id.as_str()).collect();
        let mut needs = BTreeMap::<(&Name, Name), u64>::new();
        for (spec, queue) in
            limited.filter(|(spec, _)| !parents.contains(&*spec.id) && self.would_queue(spec))
        {
            *needs.entry((queue, Name::default())).or_default() += 1;
            if !spec.key.is_empty() {
                *needs.entry((queue, spec.key.clone())).or_default() += 1;
            }
        }
        let mut blocked = None;
        for ((queue, key), tasks) in needs {
            let need = Need { queue: queue.clone(), key, tasks };
            let refusal = match need.check(&self.board) {
                Err(refusal) if !refusal.is_full() => return Err(refusal.into()),
                Err(refusal) => refusal,
                Ok(()) if is_behind(&need) => self.board.full(&need.queue, &need.key),
                Ok(()) => continue,
            };
            let is_crowded_by_newcomers =
                !need.key.is_empty() && self.newcomers.contains(&need.key);
            blocked.get_or_insert(Blocked { need, refusal, is_crowded_by_newcomers });
        }
        blocked.map_or(Ok(()), |blocked| Err(Refused::Full(blocked)))
    }

    fn would_queue(&self, spec: &Spec) -> bool {
        let lets_run =
            |task: &Task| task.state() == State::Succeeded || (task.is_final() && spec.always_run);
        !spec.hold
            && !spec.is_group()
            && spec.due(self.now).is_none()
            && spec.depends_on.iter().all(|id| self.named(id).is_some_and(lets_run))
    }

    async fn accept(
        &mut self,
        planned: impl Iterator<Item = (Draft, Plan)>,
        traceparent: &Name,
    ) -> Result<Vec<Accepted>> {
        // Numbered first, since a draft may refer to a later one.
        let planned: Vec<_> = planned
            .map(|(draft, plan)| match plan {
                Plan::Duplicate(seq) => (seq, draft, plan),
                Plan::New { .. } => (self.next_seq(), draft, plan),
            })
            .collect();
        let chosen = planned.iter().filter(|(_, draft, _)| !draft.fresh_id);
        self.names.extend(chosen.map(|(seq, draft, _)| (draft.spec.id.clone(), Some(*seq))));

        let (mut accepted, mut dependents) = (Vec::with_capacity(planned.len()), Vec::new());
        for (seq, Draft { spec, payload, .. }, plan) in planned {
            accepted.push(Accepted {
                seq,
                id: spec.id.clone(),
                duplicate: matches!(plan, Plan::Duplicate(_)),
            });
            let Plan::New { placement, follow_up } = plan else { continue };
            if !spec.key.is_empty() {
                self.newcomers.insert(spec.key.clone());
            }
            let number = |id: &String| self.names.get(id.as_str()).copied().flatten();
            let (parent, mut dependencies) = (
                number(&spec.parent_id),
                Vec::from_iter(spec.depends_on.iter().filter_map(number)),
            );
            dependencies.sort_unstable();
            dependencies.dedup();
            dependents.extend((!dependencies.is_empty()).then_some(seq));
            let (created, traceparent) = (self.now, traceparent.clone());
            let definition = Definition {
                spec,
                placement,
                created,
                parent,
                dependencies,
                follow_up,
                traceparent,
            };
            self.create(Task::new(seq, definition, payload.bytes.len()), payload);
            self.unsettled.to_advance.push(seq);
        }
        for seq in dependents {
            for dependency in self.open[&seq].task.definition.dependencies.clone() {
                self.change(dependency, Task::note_dependent);
            }
            self.observe(seq).await?;
        }
        self.settle().await?;
        Ok(accepted)
    }
}
