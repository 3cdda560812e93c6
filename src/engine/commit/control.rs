//! Cancels and removes tasks.

use foldhash::HashSet;

use super::{Commit, unless_fatal};
use crate::{
    engine::Result,
    model::{Cascade, Follow, Refusal, Scope, Seq, Tag, Task, Time},
};

impl Commit {
    /// Loads the task that a caller names.
    pub async fn find(&mut self, id: &str, scope: &Scope) -> Result<Seq> {
        self.load_named(vec![id]).await?;
        let task = self.named(id).filter(|task| scope.sees(task));
        task.map(|task| task.seq).ok_or_else(|| Refusal::TaskNotFound(id.to_owned()))
    }

    /// Cancels a loaded task and, shortly, its children.
    pub fn cancel(&mut self, seq: Seq) {
        let task = &self.open[&seq].task;
        if !task.can_cancel() {
            return;
        }
        let has_children = task.children().is_some();
        let (patience, now) = (self.engine.settings.patience(), self.now);
        self.change(seq, |task| task.cancel(patience, now));
        if has_children {
            self.above_cancels = None;
            self.change(seq, |task| task.set_reopening(false));
            self.board
                .ledger
                .cascades
                .put((seq, Follow::Children), Cascade::Cancel { after: Seq::default() });
        }
    }

    /// Cancels the parents that are `wanted` and whose last children were just cancelled, and says
    /// how many. Left for a later commit, they would first fail or run.
    pub async fn cancel_emptied_parents(&mut self, wanted: impl Fn(&Task) -> bool) -> Result<u64> {
        let mut count = 0;
        while !self.unsettled.child_moves.is_empty() {
            for parent in self.count_children().await? {
                let task = &self.open[&parent].task;
                if task.can_cancel()
                    && task.children().is_some_and(|counts| counts.unfinished() == 0)
                    && wanted(task)
                {
                    self.cancel(parent);
                    count += 1;
                }
            }
        }
        Ok(count)
    }

    /// The parents, at any depth, of the tasks that are running.
    pub async fn parents_of_running(&mut self) -> Result<HashSet<Seq>> {
        self.ancestors(self.board.all_running().collect()).await
    }

    async fn ancestors(&mut self, mut generation: Vec<Seq>) -> Result<HashSet<Seq>> {
        let mut parents = HashSet::default();
        while !generation.is_empty() {
            self.load(generation.iter().copied()).await?;
            let above = generation.iter().filter_map(|seq| self.task(*seq)?.definition.parent);
            generation = above.filter(|parent| parents.insert(*parent)).collect();
        }
        Ok(parents)
    }

    /// Whether a Cancel has yet to end some task below this one. A cancelled parent is final at
    /// once, so its own parent's counts cannot tell.
    async fn is_above_a_cancel(&mut self, seq: Seq) -> Result<bool> {
        if self.above_cancels.is_none() {
            let cascades = self.board.ledger.cascades.iter();
            let cancelling =
                cascades.filter(|(_, cascade)| matches!(cascade, Cascade::Cancel { .. }));
            let unended = cancelling.map(|((seq, _), _)| *seq).chain(self.board.all_running());
            self.above_cancels = Some(self.ancestors(unended.collect()).await?);
        }
        Ok(self.above_cancels.as_ref().is_some_and(|above| above.contains(&seq)))
    }

    /// Refuses to remove a loaded task that is unfinished, or that an unfinished task needs.
    pub async fn check_removable(&mut self, seq: Seq) -> Result<()> {
        let task = self.open[&seq].task.clone();
        let is_above_a_cancel =
            task.has_unsuccessful_children() && self.is_above_a_cancel(seq).await?;
        self.load(task.definition.parent).await?;
        let parent = task.definition.parent.and_then(|parent| self.task(parent));
        let problem = if !task.is_final() {
            "has not finished; cancel it first"
        } else if is_above_a_cancel || task.children().is_some_and(|counts| counts.unfinished() > 0)
        {
            "has children that have not finished"
        } else if parent.is_some_and(|parent| !parent.is_final()) {
            "is needed by its parent, which has not finished"
        } else if task.has_dependents()
            && (self.needed.contains(&seq)
                || self.db.any_unfinished(Tag::dependents_of(seq)).await?)
        {
            "is needed by a task that depends on it and has not finished"
        } else {
            return Ok(());
        };
        Err(Refusal::TaskInUse(format!("task {:?} {problem}", task.id())))
    }

    /// Removes a removable task and, shortly, its children.
    pub fn delete(&mut self, seq: Seq) {
        let task = &self.open[&seq].task;
        if task.children().is_some() {
            let cascade = Cascade::Delete { after: Seq::default(), parent_id: task.id().clone() };
            self.board.ledger.cascades.put((seq, Follow::Children), cascade);
        }
        self.remove(seq);
    }

    /// Removes those of these tasks that have outlived their queue's retention and that nothing needs.
    /// Children are left to their own. Takes each with its end time, and gives those of the ones kept,
    /// and then the tasks that are left for another commit.
    pub async fn prune(
        &mut self,
        tasks: Vec<(Time, Seq)>,
    ) -> Result<(Vec<Time>, Vec<(Time, Seq)>)> {
        self.load(tasks.iter().map(|(_, seq)| *seq).collect::<Vec<_>>()).await?;
        let (mut kept, mut rest, has_done_enough) = (Vec::new(), tasks.into_iter(), self.stint());
        while !has_done_enough(self)
            && let Some((ended, seq)) = rest.next()
        {
            let Some(task) = self.task(seq) else { continue };
            let retention = self.board.retention(task.queue());
            let has_expired = task.ended().is_some_and(|ended| ended + retention <= self.now);
            if has_expired && unless_fatal(self.check_removable(seq).await)?.is_ok() {
                self.remove(seq);
            } else {
                kept.push(ended);
            }
        }
        Ok((kept, rest.collect()))
    }

    /// Whether this commit has tasks of a queue in hand, which its counts do not yet show.
    pub fn has_opened_tasks_in(&self, queue: &str) -> bool {
        self.open.values().any(|open| &**open.task.queue() == queue)
    }
}
