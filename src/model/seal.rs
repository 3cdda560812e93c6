//! Closes a batch.

use std::sync::Arc;

use super::{Batch, Change, Core, IndexKey, State, Summary, Task};

impl Core {
    /// How many tasks the open batch has touched.
    pub fn batch_size(&self) -> usize {
        self.open.len()
    }

    /// Whether the open batch has tasks of a queue, which its counts do not yet show.
    pub(super) fn has_opened_tasks_in(&self, queue: &str) -> bool {
        self.open.iter().any(|open| &*open.definition.placement.queue == queue)
    }

    /// Closes the batch, gives each changed task its revision, and brings the counts up to date.
    pub fn seal(&mut self) -> Batch {
        self.settle();
        let mut changes: Vec<Change> = Vec::with_capacity(self.open.len());
        self.open.sort_unstable_by_key(|open| open.seq);
        for open in self.open.drain(..) {
            let (slot, mut removed) = (self.cache.slot(open.seq), open.removed);
            let is_removed = removed.is_some();
            slot.change = None;
            let Some(task) = removed.as_mut().or(slot.task.as_mut()) else { continue };
            if if is_removed { open.before.is_none() } else { !task.is_edited() } {
                continue;
            }
            let revised = task.is_edited() && Arc::make_mut(task).seal();
            self.head.waiting_holders = (self.head.waiting_holders
                + u64::from(task.is_waiting_holder()))
            .saturating_sub(open.was_waiting_holder.into());
            // Neighbours mostly share a queue and kind, which saves hashing them again.
            let names = |task: &Task| (task.queue().clone(), task.spec().kind.clone());
            let index_key = match changes.last().filter(|last| names(&last.task) == names(task)) {
                Some(last) => last.index_key.with(task.state()),
                None => IndexKey::new(task.queue(), &task.spec().kind, task.state()),
            };
            changes.push(Change {
                before: open.before,
                redefined: !Arc::ptr_eq(&open.definition, &task.definition),
                task: task.clone(),
                index_key,
                payload: open.has_new_payload.then(|| slot.payload.clone()).flatten(),
                removed: is_removed,
                revised,
            });
        }
        self.count(&changes);
        let mut batch = std::mem::take(&mut self.batch);
        batch.logs.retain(|chunk| self.cache.get(chunk.attempt.task).is_some());
        batch.aliases.retain(|alias| self.cache.get(alias.task).is_some());
        // Ids of the open batch were in the cache, or not yet known to any caller.
        let new = changes.iter().filter(|it| it.before.is_none()).map(|it| it.task.id());
        let recent = &mut self.cache.recent_ids;
        new.chain(batch.aliases.iter().map(|alias| &alias.id)).for_each(|id| recent.note(id));
        self.head.latest_id_time = recent.latest_time();
        self.newcomers.clear();
        self.cache.next_batch();
        Batch { tags: self.new_tags.seal(&changes, &mut self.head), changes, ..batch }
    }

    fn count(&mut self, changes: &[Change]) {
        for run in changes.chunk_by(Change::is_like) {
            let states = |it: &Change| {
                (it.before.map(Summary::state), (!it.removed).then(|| it.task.state()))
            };
            let mut moves = run.iter().map(states).filter(|(from, to)| from != to).peekable();
            if moves.peek().is_none() {
                continue;
            }
            let key = (run[0].task.queue().clone(), run[0].task.spec().kind.clone());
            let counts = self.metadata.counts.open(key.clone());
            for (from, to) in moves {
                counts.shift(from, to);
                if from.is_some_and(State::is_final) {
                    self.metadata.departed.open(key.0.clone()).shift(None, from);
                }
            }
            if counts.total() == 0 {
                self.metadata.counts.remove(&key);
            }
        }
    }
}
