//! Cancel, Retry, Update and Delete, of one task or of all that a filter matches.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashSet;

use super::{
    Decision, Edit, Halt, Origin, WORK_BUDGET,
    affected::{Affected, Reached},
    cancel, cascade,
    delete::{self, Check, Rules},
    find, is_being_deleted, retry, update,
};
use crate::model::{Core, Filter, Payload, Seq, State, Task};

#[derive(Clone, Debug, PartialEq)]
pub enum Verb {
    Cancel,
    /// With a payload to replace the task's, which only a Retry by id may have.
    Retry(Option<Payload>),
    Update(Edit),
    Delete,
}

impl Verb {
    pub fn name(&self) -> &'static str {
        match self {
            Verb::Cancel => "cancel",
            Verb::Retry(_) => "retry",
            Verb::Update(_) => "update",
            Verb::Delete => "delete",
        }
    }

    /// Whether a filter's tasks in this state can be changed by it.
    pub fn applies_to(&self, state: State) -> bool {
        match self {
            Verb::Cancel => !state.is_final(),
            Verb::Retry(_) => state.is_unsuccessful(),
            Verb::Update(_) => state < State::Running,
            Verb::Delete => state.is_final(),
        }
    }
}

/// One Cancel, Retry, Update or Delete in progress. With a filter it may span many commits.
pub struct Control {
    verb: Verb,
    /// Empty for a task that is named by id.
    filter: Filter,
    by: Origin,
    dry_run: bool,
    /// In a dry run, the tasks that it would have removed so far.
    rehearsed: HashSet<Seq>,
    reached: Reached,
    /// The tasks that a Delete removes only because their parents are removed.
    removed_relatives: u64,
    /// The matches that it could not change. For a Delete, removing another may free them.
    spared: HashSet<Seq>,
    pending: VecDeque<(Seq, Option<Check>)>,
    /// How many of the tasks named or matched have changed.
    pub count: u64,
}

impl Control {
    pub fn new(verb: Verb, filter: Filter, by: Origin, dry_run: bool) -> Control {
        let (rehearsed, reached, removed_relatives, spared, pending) = Default::default();
        Control {
            verb,
            filter,
            by,
            dry_run,
            rehearsed,
            reached,
            removed_relatives,
            spared,
            pending,
            count: 0,
        }
    }

    /// Whether [`affected`](Self::affected) needs [`count_relatives`](Self::count_relatives) first.
    pub fn has_uncounted_relatives(&self) -> bool {
        !self.reached.pages.is_empty()
    }

    pub fn count_relatives(&mut self, core: &mut Core) -> Decision<()> {
        self.reached.follow(core, self.verb == Verb::Cancel, &self.by.scope)
    }

    pub fn affected(&self) -> Affected {
        let reached = &self.reached.tasks;
        Affected {
            count: self.count,
            relatives: (reached.len() as u64).saturating_sub(self.count) + self.removed_relatives,
            spared: self.spared.difference(reached).count() as u64,
        }
    }

    /// Acts on the task with this id, and gives it as it then is.
    pub fn named(&mut self, core: &mut Core, id: &str) -> Decision<Arc<Task>> {
        let task = find(core, id, &self.by.scope)?;
        if self.verb == Verb::Cancel && task.can_cancel() && !self.dry_run {
            cascade::prepare(core, &task)?;
        }
        let mut check =
            self.pending.pop_front().and_then(|(seq, it)| it.filter(|_| seq == task.seq));
        let applied = self.apply(core, &task, &mut check, &mut 0);
        self.pending.push_front((task.seq, check));
        applied?;
        core.settle();
        Ok(core.cache.get(task.seq).cloned().unwrap_or(task))
    }

    /// Takes the next tasks that may match the filter, in the order in which to act on them.
    pub fn add(&mut self, seqs: Vec<Seq>) {
        self.pending.extend(seqs.into_iter().map(|seq| (seq, None)));
    }

    fn matches(&self, task: &Task) -> bool {
        self.filter.matches(task) && self.by.scope.sees(task)
    }

    /// Acts on the tasks that it has been given.
    pub fn advance(&mut self, core: &mut Core) -> Decision<()> {
        core.cache.require_all(self.pending.iter().map(|(seq, _)| *seq))?;
        let is_match = |seq: &Seq| {
            let task = core.cache.get(*seq).filter(|task| self.matches(task));
            task.is_some_and(|task| self.verb.applies_to(task.state()))
        };
        let mut matches: HashSet<Seq> =
            self.pending.iter().map(|(seq, _)| *seq).filter(is_match).collect();
        // A filter that leaves out running tasks must not reach them through their parents.
        let spares_running =
            !self.filter.states.is_empty() && !self.filter.states.contains(&State::Running);
        let has_parents = || matches.iter().any(|seq| core.task(*seq).children().is_some());
        if self.verb == Verb::Cancel && spares_running && has_parents() {
            let spared = cancel::parents_of_running(core)?;
            self.spared.extend(matches.extract_if(|seq| spared.contains(seq)));
        }
        self.pending.retain(|(seq, _)| matches.contains(seq));

        let (mut effort, mut lacking, mut halt) = (0, VecDeque::new(), Halt::Later);
        while let Some((seq, mut check)) = self.pending.pop_front() {
            let outcome = match core.cache.task(seq) {
                // A Retry of an earlier match has reopened it.
                Ok(Some(task)) if matches!(self.verb, Verb::Retry(_)) && !task.is_final() => {
                    self.count += 1;
                    self.reached.tasks.insert(seq);
                    Ok(())
                }
                _ if effort >= WORK_BUDGET => Err(Halt::Later),
                Ok(Some(task)) => self.apply(core, &task, &mut check, &mut effort),
                other => other.map(drop).map_err(Halt::from),
            };
            match outcome {
                Ok(()) => {}
                Err(Halt::Refused(_)) => drop(self.spared.insert(seq)),
                Err(other) => {
                    if other == Halt::Missing {
                        halt = other;
                    }
                    lacking.push_back((seq, check));
                }
            }
        }
        self.pending = lacking;
        if self.verb == Verb::Cancel && !self.dry_run {
            let emptied = cancel::emptied_parents(core, &self.by.scope, |task| self.matches(task));
            self.count += emptied.len() as u64;
            self.reached.tasks.extend(emptied);
        }
        if self.pending.is_empty() { Ok(()) } else { Err(halt) }
    }

    fn apply(
        &mut self,
        core: &mut Core,
        task: &Task,
        check: &mut Option<Check>,
        effort: &mut usize,
    ) -> Decision<()> {
        let (seq, scope) = (task.seq, &self.by.scope);
        self.reached.began = self.reached.began.or((!self.dry_run).then_some(core.now.wall));
        match &self.verb {
            Verb::Cancel if !task.can_cancel() => return Ok(()),
            Verb::Cancel => {
                self.reached.add_cancelled(task);
                if !self.dry_run {
                    cancel::cancel(core, seq, scope);
                }
            }
            Verb::Update(_) if !task.is_pending() => return Ok(()),
            Verb::Update(edit) => {
                update::check(core, task, *edit)?;
                if !self.dry_run {
                    update::apply(core, seq, *edit);
                }
            }
            Verb::Retry(_) if !task.can_retry() || is_being_deleted(core, task) => return Ok(()),
            Verb::Retry(payload) => {
                let rehearsed = if self.dry_run { &self.reached.tasks } else { &self.rehearsed };
                let reach = retry::plan(core, seq, payload.is_some(), scope, rehearsed, effort)?;
                reach.note_in(&mut self.reached);
                if !self.dry_run {
                    reach.apply(core, payload.clone(), &self.by);
                }
            }
            Verb::Delete if delete::is_gone(core, task, &self.rehearsed) => return Ok(()),
            Verb::Delete => {
                self.delete(core, task, check.get_or_insert_with(|| Check::new(seq, true)), effort)?
            }
        }
        *effort += 1;
        self.count += 1;
        Ok(())
    }

    fn delete(
        &mut self,
        core: &mut Core,
        task: &Task,
        check: &mut Check,
        effort: &mut usize,
    ) -> Decision<()> {
        let rules = Rules {
            scope: &self.by.scope,
            states: &self.filter.states,
            rehearsed: &self.rehearsed,
        };
        let is_by_filter = self.filter != Filter::default();
        let counted = |task: &Task| is_by_filter && self.matches(task);
        check.advance(core, &rules, (&counted, &|_| is_by_filter), effort)?;
        match self.dry_run {
            true => drop(self.rehearsed.insert(task.seq)),
            false => *effort += delete::delete(core, task),
        }
        self.count += check.counted.len() as u64;
        self.removed_relatives += check.descendants - check.counted.len() as u64;
        check.counted.iter().for_each(|seq| _ = self.spared.remove(seq));
        let freed = check.dependencies.iter().filter_map(|seq| self.spared.take(seq));
        self.pending.extend(freed.map(|seq| (seq, None)));
        Ok(())
    }
}
