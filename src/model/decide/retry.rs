//! Reopens a task, with all that must run again for it and because of it.

use foldhash::HashSet;

use super::{
    Decision, Halt, Origin, WORK_BUDGET, affected::Reached, note_needed, note_needs, observe,
    update,
};
use crate::model::{
    CascadeKind, Core, Missing, Payload, Placement, Refusal, Relation, Scope, Seq, State, Task,
    lifecycle::Round,
};

/// A task's dependencies are reopened in one commit with it, so their number is limited.
const MOST_REOPENED: usize = 50_000;

/// What one Retry touches.
#[derive(Default)]
pub struct Reach {
    reopened: Vec<Seq>,
    seen: HashSet<Seq>,
    /// Unfinished dependents, which must wait again for the reopened tasks.
    observers: Vec<Seq>,
    /// Tasks with too many children, or dependents, for one commit, each with the cursor from which a
    /// cascade goes on.
    more_children: Vec<(Seq, Seq)>,
    more_dependents: Vec<(Seq, Seq)>,
    /// The search goes on past rows that are lacking, so as to ask for many at once.
    lacks_rows: bool,
}

/// One search for a [`Reach`].
struct Search<'a> {
    core: &'a mut Core,
    scope: &'a Scope,
    /// The tasks that earlier Retries of the same dry run would have reopened.
    rehearsed: &'a HashSet<Seq>,
    reach: Reach,
    /// Counts the tasks that it looks at, even if it then halts.
    effort: &'a mut usize,
}

/// What a Retry of a required, finished task would do. With a new payload, a task that has spawned
/// starts over, and leaves its children as they are.
pub fn plan(
    core: &mut Core,
    seq: Seq,
    has_payload: bool,
    scope: &Scope,
    rehearsed: &HashSet<Seq>,
    effort: &mut usize,
) -> Decision<Reach> {
    let task = core.task(seq).clone();
    if has_payload {
        update::require_fingerprint(core, &task)?;
    }
    let mut search = Search { core, scope, rehearsed, effort, reach: Reach::default() };
    search.add(seq);
    search.down((has_payload && task.spawns() > 0).then_some(seq))?;
    search.up()
}

/// What carrying a Retry on to a required dependent would do.
pub fn plan_revival(
    core: &mut Core,
    dependent: Seq,
    scope: &Scope,
    effort: &mut usize,
) -> Decision<Reach> {
    let rehearsed = &HashSet::default();
    let mut search = Search { core, scope, rehearsed, effort, reach: Reach::default() };
    search.add_dependent(dependent)?;
    search.up()
}

impl Reach {
    /// Notes what it reopens, and where its cascades go on.
    pub(super) fn note_in(&self, reached: &mut Reached) {
        reached.tasks.extend(&self.reopened);
        let children =
            self.more_children.iter().map(|(seq, after)| (*seq, Relation::Children, *after));
        let dependents =
            self.more_dependents.iter().map(|(seq, after)| (*seq, Relation::Dependents, *after));
        reached.pages.extend(children.chain(dependents));
    }

    /// Reopens the tasks. `payload` replaces that of the task that the caller named.
    pub fn apply(mut self, core: &mut Core, payload: Option<Payload>, by: &Origin) {
        let named = self.reopened.first().copied();
        // So that they queue in the order in which they were submitted.
        self.reopened.sort_unstable();
        for &seq in &self.reopened {
            let old = core.task(seq).definition.clone();
            let queue = old.placement.queue.clone();
            let new = by.kinds.over(&core.metadata).placement(&old.spec, queue, old.is_on_finish);
            core.change(seq, |task| {
                task.set_placement(Placement { priority: old.placement.priority, ..new });
                task.reopen();
            });
            note_needed(core, seq);
            note_needs(core, seq);
        }
        if let Some((seq, payload)) = named.zip(payload) {
            update::replace_payload(core, seq, payload);
            if core.task(seq).spawns() > 0 {
                let round = Round { first: core.upcoming_seq(), created: core.now.wall, size: 0 };
                core.change(seq, |task| task.begin_round(round, 0));
            }
        }
        for (parent, after) in self.more_children {
            core.change(parent, |task| task.set_reopening(true));
            core.metadata.begin_cascade(
                parent,
                CascadeKind::Reopen,
                after,
                by.scope.queues.clone(),
            );
        }
        for (seq, after) in self.more_dependents {
            core.change(seq, |task| task.set_reviving(true));
            core.metadata.begin_cascade(seq, CascadeKind::Revive, after, by.scope.queues.clone());
        }
        self.observers.sort_unstable();
        self.observers.dedup();
        self.reopened.into_iter().chain(self.observers).for_each(|seq| observe(core, seq));
    }
}

impl Search<'_> {
    fn add(&mut self, seq: Seq) {
        if !self.rehearsed.contains(&seq) && self.reach.seen.insert(seq) {
            self.reach.reopened.push(seq);
        }
    }

    fn found<T>(&mut self, outcome: Result<T, Missing>) -> Option<T> {
        self.reach.lacks_rows |= outcome.is_err();
        outcome.ok()
    }

    fn require_dependencies(&mut self, task: &Task) -> bool {
        let required = self.core.cache.require_all(task.definition.dependencies.iter().copied());
        self.found(required).is_some()
    }

    fn still_running(&self, task: &Task) -> Halt {
        let task = self.scope.describe(task);
        Refusal::TaskInUse(format!("{task} would have to run again, and is still running")).into()
    }

    /// Adds a parent or dependent that must run again, if the caller may see it. Refuses if it is
    /// running.
    fn add_follower(&mut self, task: &Task) -> Decision<()> {
        match task.state() {
            _ if !self.scope.sees(task) => {}
            State::Running => return Err(self.still_running(task)),
            state if state.is_final() => self.add(task.seq),
            _ => {}
        }
        Ok(())
    }

    fn add_dependent(&mut self, seq: Seq) -> Decision<()> {
        let task = self.core.task(seq).clone();
        if !task.is_final() {
            self.require_dependencies(&task);
            self.reach.observers.push(seq);
        }
        if task.follows_a_retry() { self.add_follower(&task) } else { Ok(()) }
    }

    /// Adds the failed or cancelled dependencies and children, at any depth.
    fn down(&mut self, childless: Option<Seq>) -> Decision<()> {
        let (mut next, mut children_seen) = (0, 0);
        while let Some(&seq) = self.reach.reopened.get(next) {
            next += 1;
            if self.reach.reopened.len() > MOST_REOPENED {
                let problem = format!(
                    "needs over {MOST_REOPENED} failed tasks to run again; retry earlier ones first"
                );
                return Err(Refusal::invalid("id", problem).into());
            }
            let task = self.core.task(seq).clone();
            let mut below = task.definition.dependencies.clone();
            if !self.require_dependencies(&task) {
                below.clear();
            }
            let first = task.round().map_or(Seq::default(), |round| Seq(round.first.0 - 1));
            let mut after = task.children().filter(|_| Some(seq) != childless).map(|_| first);
            while let Some(from) = after.filter(|_| children_seen < WORK_BUDGET) {
                let page = self.core.cache.children(seq, task.id(), from);
                let children;
                (children, after) = self.found(page).unwrap_or_default();
                children_seen += children.len();
                below.extend(children);
            }
            self.reach.more_children.extend(after.map(|after| (seq, after)));
            *self.effort += below.len();

            for other in below {
                let Some(other) = self.core.cache.get(other).filter(|it| self.scope.sees(it))
                else {
                    continue;
                };
                if other.state().is_unsuccessful() {
                    self.add(other.seq);
                } else if other.state() == State::Running && other.cancelled().is_some() {
                    return Err(self.still_running(other));
                }
            }
        }
        Ok(())
    }

    /// Adds the parents, and the dependents whose outcome depended on a reopened task, at any depth.
    /// Refuses if any of all these cannot run again.
    fn up(mut self) -> Decision<Reach> {
        let (mut next, mut dependents_seen, mut keys) = (0, 0, HashSet::default());
        while let Some(&seq) = self.reach.reopened.get(next) {
            next += 1;
            let task = self.core.task(seq).clone();
            let is_here = self.require_dependencies(&task);
            let is_gone = |other: &Seq| self.core.cache.get(*other).is_none();
            let is_taken = |key| self.core.unique.contains_key(&key) || !keys.insert(key);
            if is_here && task.definition.dependencies.iter().any(is_gone) {
                return Err(Refusal::DependencyGone(self.scope.describe(&task)).into());
            } else if task.unique_key().is_some_and(is_taken) {
                return Err(Refusal::UniqueKeyHeld(self.scope.describe(&task)).into());
            } else if task.status().damage.is_some() {
                let problem =
                    format!("{} is damaged; submit it afresh", self.scope.describe(&task));
                return Err(Refusal::TaskInUse(problem).into());
            }

            let mut after = task.has_dependents().then_some(Seq::default());
            while let Some(from) = after.filter(|_| dependents_seen < WORK_BUDGET) {
                let page = self.core.cache.dependents(seq, Relation::Dependents, from);
                let dependents;
                (dependents, after) = self.found(page).unwrap_or_default();
                dependents_seen += dependents.len();
                dependents.into_iter().try_for_each(|it| self.add_dependent(it))?;
            }
            self.reach.more_dependents.extend(after.map(|after| (seq, after)));
            if let Some(parent) = task.definition.parent.and_then(|it| self.core.cache.get(it)) {
                self.add_follower(&parent.clone())?;
            }
        }
        *self.effort += next + dependents_seen;
        if self.reach.lacks_rows { Err(Halt::Missing) } else { Ok(self.reach) }
    }
}
