//! Carries a task's moves on to its relatives.
//!
//! A task has one parent, which hears in the same commit. It may have any number of children and
//! dependents, so they are reached by a cascade: a note in the ledger that commits work through in
//! slices, and that outlives a crash.

use std::ops::Bound;

use super::{ChildMove, Commit, unless_fatal};
use crate::{
    engine::Result,
    model::{Cascade, Definition, Draft, Follow, Scope, Seq, Spec, State, Tag, Task},
    store::{Order, Search},
};

/// Relatives reached by one query.
pub const SLICE: usize = 500;
/// A query costs about as much as reaching this many.
const QUERY_EFFORT: usize = 10;

impl Commit {
    /// Brings parents up to date, moves on the tasks that were waiting for them, and submits
    /// `on_finish` tasks, until nothing more follows.
    pub async fn settle(&mut self) -> Result<()> {
        loop {
            // Counts come first, or a parent could finish while a new child is not yet counted.
            if !self.unsettled.child_moves.is_empty() {
                self.count_children().await?;
            } else if !self.unsettled.to_advance.is_empty() {
                let now = self.now;
                for seq in std::mem::take(&mut self.unsettled.to_advance) {
                    self.change(seq, |task| task.advance(now));
                }
            } else if let Some(task) = self.unsettled.finished.pop() {
                self.follow_up(&task);
            } else {
                return Ok(());
            }
        }
    }

    /// Counts children's moves in their parents, and gives those parents.
    pub(super) async fn count_children(&mut self) -> Result<Vec<Seq>> {
        let moves = std::mem::take(&mut self.unsettled.child_moves);
        let mut parents: Vec<Seq> = moves.iter().map(|child| child.parent).collect();
        parents.dedup();
        self.load(parents.iter().copied()).await?;
        parents.retain(|parent| self.task(*parent).is_some());
        let now = self.now;
        for ChildMove { parent, from, to, started } in moves {
            if self.task(parent).is_some() {
                self.change(parent, |task| task.count_child(from, to, started, now));
            }
        }
        self.unsettled.to_advance.extend(&parents);
        Ok(parents)
    }

    fn follow_up(&mut self, finished: &Task) {
        let Some(placement) = finished.definition.follow_up.as_deref().cloned() else { return };
        let mut shown = finished.without_result();
        shown.seal();
        let payload = (self.engine.settings.describe)(&shown);
        let spec = Spec { kind: finished.spec().on_finish.as_str().into(), ..Spec::default() };
        let Draft { spec, .. } = Draft { spec, ..Draft::default() }.identified();
        // The promise was made when the queue existed, so it outweighs a deletion since.
        if !self.board.ledger.queues.contains_key(&placement.queue) {
            self.board.ledger.queues.open(placement.queue.clone());
        }
        let traceparent = finished.definition.traceparent.clone();
        let definition =
            Definition { spec, placement, created: self.now, traceparent, ..Definition::default() };
        let seq = self.next_seq();
        self.create(Task::new(seq, definition, payload.bytes.len()), payload);
        self.unsettled.to_advance.push(seq);
    }

    /// Shows a task the present state of its dependencies. It moves on at the next settling.
    pub(super) async fn observe(&mut self, seq: Seq) -> Result<()> {
        let definition = self.open[&seq].task.definition.clone();
        self.load(definition.dependencies.iter().copied()).await?;
        self.needed.extend(&definition.dependencies);
        let state = |other: &Seq| Some((*other, self.task(*other)?.state()));
        let states: Vec<_> = definition.dependencies.iter().filter_map(state).collect();
        self.change(seq, |task| task.observe_dependencies(&states));
        self.unsettled.to_advance.push(seq);
        Ok(())
    }

    /// Loads the next slice of the tasks with a tag, and says where the one after starts.
    pub(super) async fn tagged(&mut self, tag: Tag, after: Seq) -> Result<(Vec<Seq>, Option<Seq>)> {
        let from = Seq(after.0 + 1);
        let mut seqs = self
            .db
            .find(&Search::Tagged(vec![tag], None), from..Seq::MAX, Order::OldestFirst, SLICE)
            .await?;
        let unstored = self.new_tags.range((tag, from)..(tag, Seq::MAX)).map(|(_, seq)| *seq);
        seqs.extend(unstored.take(SLICE - seqs.len()));
        self.effort += QUERY_EFFORT + seqs.len();
        let next = seqs.last().copied().filter(|_| seqs.len() == SLICE);
        self.load(seqs.iter().copied()).await?;
        seqs.retain(|seq| self.task(*seq).is_some());
        Ok((seqs, next))
    }

    /// Loads the next slice of a task's children. Their tag is its id, which an earlier task may have had.
    pub(super) async fn children(
        &mut self,
        parent: Seq,
        id: &str,
        after: Seq,
    ) -> Result<(Vec<Seq>, Option<Seq>)> {
        let (mut seqs, next) = self.tagged(Tag::children_of(id), after).await?;
        seqs.retain(|seq| self.open[seq].task.definition.parent == Some(parent));
        Ok((seqs, next))
    }

    /// Gives the cascades turns, until they are done or the commit has done enough.
    pub async fn run_cascades(&mut self) -> Result<()> {
        self.settle().await?;
        let has_done_enough = self.stint();
        while !has_done_enough(self) {
            let cascades = &self.board.ledger.cascades;
            let after = self.local.last_cascade.map_or(Bound::Unbounded, Bound::Excluded);
            let next =
                cascades.range((after, Bound::Unbounded)).next().or(cascades.first_key_value());
            let Some((&key, _)) = next else { break };
            self.local.last_cascade = Some(key);
            let cascade = self.board.ledger.cascades.remove(&key).expect("it was just found");
            self.effort += 1;
            self.step(key, cascade).await?;
            self.settle().await?;
        }
        Ok(())
    }

    /// Whether its parent's Cancel has yet to reach a loaded task, which must not first run or fail.
    async fn is_about_to_be_cancelled(&mut self, seq: Seq) -> Result<bool> {
        let cascades = &self.board.ledger.cascades;
        let parent = self.open[&seq].task.definition.parent.filter(|parent| {
            matches!(cascades.get(&(*parent, Follow::Children)), Some(Cascade::Cancel { .. }))
        });
        self.load(parent).await?;
        Ok(parent
            .and_then(|parent| self.task(parent))
            .is_some_and(|it| it.state() == State::Cancelled))
    }

    /// Works through one slice, or as much of it as is enough, and notes the rest for later.
    async fn step(&mut self, key: (Seq, Follow), mut cascade: Cascade) -> Result<()> {
        let (seq, after) = (key.0, *cascade.after());
        self.load([seq]).await?;
        let task = self.task(seq).map(|task| (task.id().clone(), task.state()));
        let dependents = Tag::dependents_of(seq);
        let (relatives, mut next) = match (&cascade, task) {
            (Cascade::Notify { .. }, Some((_, state))) if state.is_final() => {
                self.tagged(dependents, after).await?
            }
            (Cascade::Revive { .. }, Some((_, State::Waiting))) => {
                self.tagged(dependents, after).await?
            }
            // It has since been cancelled.
            (Cascade::Revive { .. }, Some(_)) => (Vec::new(), None),
            (Cascade::Cancel { .. }, Some((id, State::Cancelled)))
            | (Cascade::Reopen { .. }, Some((id, _))) => self.children(seq, &id, after).await?,
            (Cascade::Delete { parent_id, .. }, _) => self.children(seq, parent_id, after).await?,
            // The task has since been retried or removed.
            _ => return Ok(()),
        };
        let has_done_enough = self.stint();
        for relative in relatives {
            // One that refuses stays as it is.
            let _ = unless_fatal(self.reach(relative, seq, &cascade).await)?;
            if has_done_enough(self) {
                next = Some(relative);
                break;
            }
        }
        match (next, &cascade) {
            (Some(next), _) => {
                *cascade.after() = next;
                self.board.ledger.cascades.put(key, cascade);
                return Ok(());
            }
            (None, Cascade::Reopen { .. }) => self.change(seq, |task| task.set_reopening(false)),
            (None, Cascade::Revive { .. }) => self.change(seq, |task| task.set_reviving(false)),
            (None, _) => return Ok(()),
        }
        self.unsettled.to_advance.push(seq);
        Ok(())
    }

    /// Does to one loaded relative what a cascade from `origin` does to all.
    async fn reach(&mut self, relative: Seq, origin: Seq, cascade: &Cascade) -> Result<()> {
        match cascade {
            Cascade::Notify { .. } => {
                if self.is_about_to_be_cancelled(relative).await? {
                    self.cancel(relative);
                } else if self.change(relative, |task| task.cross_off(origin)) {
                    self.observe(relative).await?;
                }
            }
            Cascade::Cancel { .. } => self.cancel(relative),
            Cascade::Reopen { queues, .. } => {
                if self.open[&relative].task.state().is_unsuccessful() {
                    self.retry(relative, &Scope { queues: queues.clone(), grant: None }).await?;
                }
            }
            Cascade::Revive { .. } => self.revive(relative).await?,
            Cascade::Delete { .. } => {
                self.check_removable(relative).await?;
                self.delete(relative);
            }
        }
        Ok(())
    }
}
