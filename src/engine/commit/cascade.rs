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
/// Relatives reached by one commit. A query costs about as much as ten.
const BUDGET: usize = 2_000;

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
        let mut spent = 0;
        while spent < BUDGET {
            let cascades = &self.board.ledger.cascades;
            let after = self.local.last_cascade.map_or(Bound::Unbounded, Bound::Excluded);
            let next =
                cascades.range((after, Bound::Unbounded)).next().or(cascades.first_key_value());
            let Some((&key, _)) = next else { break };
            self.local.last_cascade = Some(key);
            let cascade = self.board.ledger.cascades.remove(&key).expect("it was just found");
            spent += 10 + self.step(key.0, cascade).await?;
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

    /// Works through one slice, notes the rest for later, and says how many tasks it reached.
    async fn step(&mut self, seq: Seq, cascade: Cascade) -> Result<usize> {
        self.load([seq]).await?;
        let task = self.task(seq).map(|task| (task.id().clone(), task.state()));
        let (reached, follow, rest) = match (cascade, task) {
            (Cascade::Notify { after }, Some((_, state))) if state.is_final() => {
                let (dependents, next) = self.tagged(Tag::dependents_of(seq), after).await?;
                for &dependent in &dependents {
                    if self.is_about_to_be_cancelled(dependent).await? {
                        self.cancel(dependent);
                    } else if self.change(dependent, |task| task.cross_off(seq)) {
                        self.observe(dependent).await?;
                    }
                }
                (dependents, Follow::Dependents, next.map(|after| Cascade::Notify { after }))
            }
            (Cascade::Cancel { after }, Some((id, State::Cancelled))) => {
                let (children, next) = self.children(seq, &id, after).await?;
                children.iter().for_each(|child| self.cancel(*child));
                (children, Follow::Children, next.map(|after| Cascade::Cancel { after }))
            }
            (Cascade::Reopen { after, queues }, Some((id, _))) => {
                let (children, next) = self.children(seq, &id, after).await?;
                let scope = Scope { queues: queues.clone(), grant: None };
                for &child in &children {
                    // One that cannot be reopened stays as it is, and fails its parent again.
                    if self.open[&child].task.state().is_unsuccessful() {
                        let _ = unless_fatal(self.retry(child, &scope, false).await)?;
                    }
                }
                if next.is_none() {
                    self.change(seq, |task| task.set_reopening(false));
                    self.unsettled.to_advance.push(seq);
                }
                (children, Follow::Children, next.map(|after| Cascade::Reopen { after, queues }))
            }
            (Cascade::Delete { after, parent_id }, _) => {
                let (children, next) = self.children(seq, &parent_id, after).await?;
                for &child in &children {
                    if unless_fatal(self.check_removable(child).await)?.is_ok() {
                        self.delete(child);
                    }
                }
                (children, Follow::Children, next.map(|after| Cascade::Delete { after, parent_id }))
            }
            // The task has since been retried or removed.
            _ => return Ok(0),
        };
        if let Some(rest) = rest {
            self.board.ledger.cascades.put((seq, follow), rest);
        }
        Ok(reached.len())
    }
}
