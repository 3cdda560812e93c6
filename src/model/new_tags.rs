//! New tasks' tags for keys and labels, on their way to the store.
//!
//! They land all over their index, and SQLite writes every page that a commit touches. So under load many
//! commits' tags are stored together. None can be lost: the head says which tasks still lack theirs.

use foldhash::HashSet;

use super::{Change, Definition, Head, Seq, Tag};

/// Fewer tags than `FEW` are stored at once. More are kept back, until there are `ENOUGH`.
const FEW: usize = 16;
const ENOUGH: usize = 32_000;

#[derive(Default)]
pub struct NewTags {
    /// Whether to keep any back at all.
    pub gathers: bool,
    /// Oldest task first.
    waiting: Vec<(Tag, Seq)>,
    is_due: bool,
}

impl NewTags {
    pub fn add(&mut self, seq: Seq, definition: &Definition) {
        self.waiting.extend(Tag::of_key_and_labels(definition).map(|tag| (tag, seq)));
    }

    /// Has the open batch store them all.
    pub fn flush(&mut self) {
        self.is_due = true;
    }

    /// Gives those that a batch with these changes stores.
    pub(super) fn seal(&mut self, changes: &[Change], head: &mut Head) -> Vec<(Tag, Seq)> {
        if let Some((_, first)) = self.waiting.first() {
            let removed = changes.iter().filter(|it| it.removed && it.task.seq >= *first);
            let removed: HashSet<Seq> = removed.map(|it| it.task.seq).collect();
            if !removed.is_empty() {
                self.waiting.retain(|(_, seq)| !removed.contains(seq));
            }
        }
        for new in changes.iter().filter(|it| it.before.is_none()) {
            self.add(new.task.seq, &new.task.definition);
        }
        let is_due = std::mem::take(&mut self.is_due) || !self.gathers;
        let is_kept = !is_due && (FEW..ENOUGH).contains(&self.waiting.len());
        head.untagged_from = is_kept.then(|| self.waiting[0].1);
        if is_kept { Vec::new() } else { std::mem::take(&mut self.waiting) }
    }
}
