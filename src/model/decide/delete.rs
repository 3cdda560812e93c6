//! Delete and retention. Nothing is removed that a task which may yet run needs.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::{Decision, Halt, WORK_BUDGET, ancestors, is_being_deleted};
use crate::model::{CascadeKind, Core, Refusal, Relation, Scope, Seq, State, Task};

/// Removing this many stored bytes counts as one unit of effort.
const BYTES_PER_EFFORT: usize = 16 << 10;

/// What may be removed along with a task.
pub struct Rules<'a> {
    pub scope: &'a Scope,
    /// Empty means any final state.
    pub states: &'a BTreeSet<State>,
    /// The tasks that the same dry run would have removed so far.
    pub rehearsed: &'a HashSet<Seq>,
}

/// Checks that a task can be removed whole. It may have any number of descendants, so this keeps its
/// place from commit to commit.
pub struct Check {
    root: Seq,
    /// The pages of relatives that are yet to be looked at.
    pages: Vec<(Seq, Relation, Seq)>,
    /// The batch in which it began. If any of the tree has become needed since, it begins again.
    began_in: Option<u64>,
    /// Whether its children are removed with it, and so are checked.
    is_whole: bool,
    pub descendants: u64,
    /// The descendants that the caller asked to have counted.
    pub counted: Vec<Seq>,
    /// The tree's dependencies that the caller asked to have noted, which its removal may free.
    pub dependencies: Vec<Seq>,
}

/// Which descendants to count, and which dependencies to note.
type Interests<'a> = (&'a dyn Fn(&Task) -> bool, &'a dyn Fn(Seq) -> bool);

fn in_use(root: &Task, problem: &str) -> Halt {
    Refusal::TaskInUse(format!("task {:?} {problem}", root.id())).into()
}

/// Whether a required task is already being removed with an ancestor, or would be in this dry run.
pub fn is_gone(core: &Core, task: &Task, rehearsed: &HashSet<Seq>) -> bool {
    let mut line = ancestors(core, task).chain([task.seq]);
    is_being_deleted(core, task)
        || (!rehearsed.is_empty() && line.any(|it| rehearsed.contains(&it)))
}

impl Check {
    pub fn new(root: Seq, is_whole: bool) -> Check {
        let (pages, counted, dependencies) = Default::default();
        Check { root, pages, began_in: None, is_whole, descendants: 0, counted, dependencies }
    }

    /// Continues the check, whose root has been required. Halts with `Later` if one commit is not
    /// enough.
    pub fn advance(
        &mut self,
        core: &mut Core,
        rules: &Rules,
        (counted, watched): Interests,
        effort: &mut usize,
    ) -> Decision<()> {
        let root = core.task(self.root).clone();
        check_alone(core, &root, self.is_whole, rules.rehearsed)?;
        if self.began_in.is_none_or(|batch| core.cache.slot(self.root).needed_in >= batch) {
            *self = Check {
                began_in: Some(core.cache.batch()),
                ..Check::new(self.root, self.is_whole)
            };
            self.visit(&root, watched);
        }
        let mut lacking = Vec::new();
        let outcome = loop {
            if *effort >= WORK_BUDGET && !self.pages.is_empty() {
                break Err(Halt::Later);
            }
            let Some(page) = self.pages.pop() else { break Ok(()) };
            match self.look_at(core, &root, page, rules, (counted, watched)) {
                Ok(count) => *effort += 1 + count,
                Err(Halt::Missing) => {
                    *effort += 1;
                    lacking.push(page);
                }
                Err(refused) => return Err(refused),
            }
        };
        let lacks_rows = !lacking.is_empty();
        self.pages.extend(lacking.into_iter().rev());
        if lacks_rows { Err(Halt::Missing) } else { outcome }
    }

    fn visit(&mut self, task: &Task, watched: &dyn Fn(Seq) -> bool) {
        self.dependencies.extend(task.definition.dependencies.iter().filter(|it| watched(**it)));
        let children = (self.is_whole && task.children().is_some()).then_some(Relation::Children);
        let relations =
            children.into_iter().chain(task.has_dependents().then_some(Relation::LiveDependents));
        self.pages.extend(relations.map(|relation| (task.seq, relation, Seq::default())));
    }

    /// Checks one page of relatives, and returns how many it had.
    fn look_at(
        &mut self,
        core: &mut Core,
        root: &Task,
        (seq, relation, after): (Seq, Relation, Seq),
        rules: &Rules,
        (counted, watched): Interests,
    ) -> Decision<usize> {
        let Some(task) = core.cache.task(seq)? else { return Ok(0) };
        let (relatives, next) = match relation {
            Relation::Children => core.cache.children(seq, task.id(), after)?,
            _ => core.cache.dependents(seq, relation, after)?,
        };
        self.pages.extend(next.map(|next| (seq, relation, next)));
        for other in relatives.iter().map(|other| core.task(*other)) {
            if rules.rehearsed.contains(&other.seq) {
                continue;
            }
            if relation == Relation::Children {
                check_descendant(root, other, rules)?;
                self.descendants += 1;
                self.counted.extend(counted(other).then_some(other.seq));
                self.visit(other, watched);
                continue;
            }
            // One that has succeeded may still follow a Retry of a failed dependency, and then needs
            // the others.
            let needs = other.state() != State::Succeeded
                || (other.needs_inputs() && task.state() == State::Succeeded);
            let is_inside = || ancestors(core, other).chain([other.seq]).any(|it| it == root.seq);
            if needs && !(self.is_whole && is_inside()) && !is_gone(core, other, rules.rehearsed) {
                let which = if seq == root.seq { "is" } else { "has a child that is" };
                let why = if other.is_final() { "may be retried" } else { "has not finished" };
                return Err(in_use(
                    root,
                    &format!("{which} needed by a task that depends on it and {why}"),
                ));
            }
        }
        Ok(relatives.len())
    }
}

/// The checks that need no relative but the parent. `is_asked` tells a Delete from retention.
fn check_alone(core: &Core, task: &Task, is_asked: bool, rehearsed: &HashSet<Seq>) -> Decision<()> {
    let parent = task.definition.parent.filter(|parent| !rehearsed.contains(parent));
    let parent = parent.and_then(|parent| core.cache.get(parent));
    // An operator may remove a child that failed, so that a Retry of its parent goes on without it.
    let is_input = task.state() == State::Succeeded || !is_asked;
    let problem = if !task.is_final() {
        "has not finished; cancel it first"
    } else if task.children().is_some_and(|counts| counts.unfinished() > 0) {
        "has children that have not finished"
    } else if parent.is_some_and(|parent| !parent.is_final()) {
        "is needed by its parent, which has not finished"
    } else if is_input && parent.is_some_and(|parent| parent.state().is_unsuccessful()) {
        "is needed by its parent, which may be retried"
    } else {
        return Ok(());
    };
    Err(in_use(task, problem))
}

fn check_descendant(root: &Task, task: &Task, rules: &Rules) -> Decision<()> {
    let problem = if !rules.scope.sees(task) {
        "has children that this token may not remove"
    } else if !task.is_final() {
        "has children that have not finished"
    } else if !rules.states.is_empty() && !rules.states.contains(&task.state()) {
        "has children in other states"
    } else {
        return Ok(());
    };
    Err(in_use(root, problem))
}

/// Removes a task that has passed its check and, shortly, its children. Returns the effort that it
/// took.
pub fn delete(core: &mut Core, task: &Task) -> usize {
    if task.children().is_some() {
        let kind = CascadeKind::Delete(task.id().clone());
        core.metadata.begin_cascade(task.seq, kind, Seq::default(), None);
    }
    remove(core, task)
}

fn remove(core: &mut Core, task: &Task) -> usize {
    core.remove(task.seq);
    1 + task.stored_bytes() / BYTES_PER_EFFORT
}

/// Removes those of some tasks that have outlived their queue's retention and that nothing needs.
/// Children are not removed with their parent, but when their own time comes.
pub struct Pruning {
    /// Taken from the end, since a task that ended later may be what keeps an earlier one.
    pending: Vec<Check>,
    kept: HashSet<Seq>,
}

impl Pruning {
    /// Takes the tasks in the order in which they ended.
    pub fn new(tasks: impl Iterator<Item = Seq>) -> Pruning {
        Pruning {
            pending: tasks.map(|seq| Check::new(seq, false)).collect(),
            kept: HashSet::default(),
        }
    }

    /// Removes what it can, and returns the tasks that it had to keep.
    pub fn advance(&mut self, core: &mut Core) -> Decision<HashSet<Seq>> {
        core.cache.require_all(self.pending.iter().map(|check| check.root))?;
        let (mut effort, mut unfinished, mut halt) = (0, Vec::new(), Halt::Later);
        while let Some(mut check) = self.pending.pop_if(|_| effort < WORK_BUDGET) {
            match self.prune(core, &mut check, &mut effort) {
                Ok(()) => {}
                Err(Halt::Refused(_)) => drop(self.kept.insert(check.root)),
                Err(other) => {
                    halt = if halt == Halt::Missing { halt } else { other };
                    unfinished.push(check);
                }
            }
        }
        self.pending.extend(unfinished.into_iter().rev());
        if self.pending.is_empty() { Ok(std::mem::take(&mut self.kept)) } else { Err(halt) }
    }

    fn prune(&mut self, core: &mut Core, check: &mut Check, effort: &mut usize) -> Decision<()> {
        let Some(task) = core.cache.task(check.root)? else { return Ok(()) };
        if !has_outlived(core, &task) {
            return Err(in_use(&task, "is still retained"));
        }
        let (scope, states, rehearsed) = &Default::default();
        check.advance(
            core,
            &Rules { scope, states, rehearsed },
            (&|_| false, &|_| true),
            effort,
        )?;
        *effort += remove(core, &task);
        // Dependencies that were kept only for this task may now go too.
        let freed = check.dependencies.iter().filter_map(|seq| self.kept.take(seq));
        self.pending.extend(freed.map(|seq| Check::new(seq, false)));
        Ok(())
    }
}

fn has_outlived(core: &Core, task: &Task) -> bool {
    let retention = core.metadata.retention_under(core.metadata.settings(task.queue()));
    task.ended().is_some_and(|ended| ended + retention <= core.now.wall)
}
