//! Counts the relatives that a Cancel, Retry or Delete reaches.
//!
//! Most are known when it is decided. The rest are reached by cascades, which do not report back, so
//! those are counted by going through the same pages afterwards.

use foldhash::HashSet;

use super::{Decision, Halt, WORK_BUDGET};
use crate::model::{Core, Counts, Missing, Relation, Scope, Seq, Task, Time};

/// How many tasks a command changed, or would.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Affected {
    /// Tasks that it named or matched.
    pub count: u64,
    /// Other tasks that change with them.
    pub relatives: u64,
    /// Matches that it had to leave as they are.
    pub spared: u64,
}

/// The tasks that a Cancel or a Retry reaches, matches included.
#[derive(Default)]
pub struct Reached {
    pub tasks: HashSet<Seq>,
    /// The pages of relatives that are yet to be looked at.
    pub pages: Vec<(Seq, Relation, Seq)>,
    /// When it first changed a task. Unset in a dry run.
    pub began: Option<Time>,
}

impl Reached {
    /// Adds a cancelled task, and queues its children to be counted.
    pub fn add_cancelled(&mut self, task: &Task) {
        // A cascade that has reached it may already have finished them.
        let has_any = |counts: &&Counts| task.cancelled().is_some() || counts.unfinished() > 0;
        if self.tasks.insert(task.seq) && task.children().filter(has_any).is_some() {
            self.pages.push((task.seq, Relation::Children, Seq::default()));
        }
    }

    fn add_reopened(&mut self, task: &Task) {
        if self.tasks.insert(task.seq) {
            let children = task.children().map(|_| Relation::Children);
            let relations =
                children.into_iter().chain(task.has_dependents().then_some(Relation::Dependents));
            self.pages.extend(relations.map(|relation| (task.seq, relation, Seq::default())));
        }
    }

    /// Counts the relatives in the pages, as many as one commit allows.
    pub fn follow(&mut self, core: &mut Core, is_cancel: bool, scope: &Scope) -> Decision<()> {
        let (mut effort, mut lacking) = (0, Vec::new());
        while let Some(page) = self.pages.pop_if(|_| effort < WORK_BUDGET) {
            effort += 1;
            match self.look_at(core, page, is_cancel, scope) {
                Ok(count) => effort += count,
                Err(Missing) => lacking.push(page),
            }
        }
        let halt = if lacking.is_empty() { Halt::Later } else { Halt::Missing };
        self.pages.extend(lacking);
        if self.pages.is_empty() { Ok(()) } else { Err(halt) }
    }

    /// Counts one page of relatives, and returns how many it had.
    fn look_at(
        &mut self,
        core: &mut Core,
        (seq, relation, after): (Seq, Relation, Seq),
        is_cancel: bool,
        scope: &Scope,
    ) -> Result<usize, Missing> {
        let Some(task) = core.cache.task(seq)? else { return Ok(0) };
        let (relatives, next) = match relation {
            Relation::Children => core.cache.children(seq, task.id(), after)?,
            _ => core.cache.dependents(seq, relation, after)?,
        };
        self.pages.extend(next.map(|next| (seq, relation, next)));
        let began = self.began;
        // The cascade may have got there first.
        let is_since = |time: Option<Time>| began.is_some() && time >= began;
        for other in relatives.iter().map(|it| core.task(*it)).filter(|it| scope.sees(it)) {
            if is_cancel {
                if other.can_cancel() || is_since(other.cancelled()) {
                    self.add_cancelled(other);
                }
                continue;
            }
            let is_due = match relation {
                Relation::Children => other.state().is_unsuccessful(),
                _ => other.is_final() && other.follows_a_retry(),
            };
            if is_due || is_since(other.ended().or(began)) {
                self.add_reopened(other);
            }
        }
        Ok(relatives.len())
    }
}
