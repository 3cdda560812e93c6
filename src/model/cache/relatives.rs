//! What the cache knows of who a task's dependents and children are. There may be any number of them,
//! so they are loaded and given out a page at a time.

use std::{collections::BTreeSet, ops::Range};

use super::{Cache, Missing};
use crate::model::{Seq, Tag};

/// Relatives in one page.
pub const PAGE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Dependents,
    /// The dependents that may yet run. A page may also hold some that no longer do.
    LiveDependents,
    Children,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RelativesWanted {
    pub task: Seq,
    pub relation: Relation,
    pub tag: Tag,
    pub after: Seq,
}

pub struct RelativesPage {
    pub wanted: RelativesWanted,
    pub seqs: Vec<Seq>,
    pub is_last: bool,
}

#[derive(Default)]
pub(super) struct Relatives([List; 3]);

#[derive(Default)]
struct List {
    /// Those that were loaded, and those that were added since.
    seqs: BTreeSet<Seq>,
    /// The ranges of numbers in which `seqs` is complete. Each leaves out its start and includes
    /// its end.
    complete: Vec<Range<Seq>>,
}

impl Relatives {
    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|list| list.seqs.len()).sum()
    }
}

impl Cache {
    fn list(&mut self, task: Seq, relation: Relation) -> &mut List {
        &mut self.slot(task).relatives.get_or_insert_default().0[relation as usize]
    }

    /// Notes a relative that the database may not have yet. With the first, the list is complete.
    pub fn relate(&mut self, task: Seq, relation: Relation, relative: Seq, is_first: bool) {
        let list = self.list(task, relation);
        list.seqs.insert(relative);
        if is_first {
            list.complete = vec![Seq::default()..Seq::MAX];
        }
    }

    /// Requires the next page of a task's dependents, and says where the one after it starts.
    pub fn dependents(
        &mut self,
        task: Seq,
        relation: Relation,
        after: Seq,
    ) -> Result<(Vec<Seq>, Option<Seq>), Missing> {
        self.page(RelativesWanted { task, relation, tag: Tag::dependents_of(task), after })
    }

    /// As [`dependents`](Self::dependents), for the children of the task that has or had this id.
    pub fn children(
        &mut self,
        task: Seq,
        id: &str,
        after: Seq,
    ) -> Result<(Vec<Seq>, Option<Seq>), Missing> {
        let (relation, tag) = (Relation::Children, Tag::children_of(id));
        let (mut seqs, next) = self.page(RelativesWanted { task, relation, tag, after })?;
        // They are found by their parent's id, which an earlier task may have had.
        seqs.retain(|seq| self.get(*seq).is_some_and(|it| it.definition.parent == Some(task)));
        Ok((seqs, next))
    }

    fn page(&mut self, wanted: RelativesWanted) -> Result<(Vec<Seq>, Option<Seq>), Missing> {
        self.require(wanted.task)?;
        let list = self.list(wanted.task, wanted.relation);
        let Some(end) = list.complete.iter().find(|it| it.contains(&wanted.after)).map(|it| it.end)
        else {
            self.wants.relatives.insert(wanted);
            return Err(Missing);
        };
        let mut known = list.seqs.range(Seq(wanted.after.0 + 1)..=end).copied();
        let mut seqs: Vec<Seq> = known.by_ref().take(PAGE).collect();
        let next = known.next().and(seqs.last().copied()).or((end < Seq::MAX).then_some(end));
        self.require_all(seqs.iter().copied())?;
        seqs.retain(|seq| self.get(*seq).is_some());
        Ok((seqs, next))
    }

    pub(super) fn fill_relatives(
        &mut self,
        RelativesPage { wanted, seqs, is_last }: RelativesPage,
    ) {
        if !self.slots.contains_key(&wanted.task) {
            return;
        }
        let list = self.list(wanted.task, wanted.relation);
        let end = seqs.last().copied().filter(|_| !is_last).unwrap_or(Seq::MAX);
        list.seqs.extend(seqs);
        match list.complete.iter_mut().find(|it| (it.start..=it.end).contains(&wanted.after)) {
            Some(range) => range.end = range.end.max(end),
            None => list.complete.push(wanted.after..end),
        }
    }
}
