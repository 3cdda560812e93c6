//! Chooses where to look for a filter's tasks.

use std::ops::Range;

use super::{Engine, Result};
use crate::{
    model::{Core, Counts, Filter, IndexKey, Name, Scope, Seq, State, Tag, Time},
    store::{Db, Detail, Order, Search},
};

/// Fewer tasks than this are quicker to read than to find among a tag's.
const FEW: u64 = 2_000;
/// The most tasks that are taken from the index by time, and how many in one query.
const MOST_BY_TIME: usize = 1_000_000;
const PAGE_BY_TIME: usize = 20_000;

/// Goes once through the tasks that may match a filter, among those that exist when it is made. What it
/// finds must still be checked against the filter.
pub struct Scan {
    db: Db,
    /// Unset when only the `listed` tasks can match.
    search: Option<Search>,
    /// In ascending order.
    listed: Vec<Seq>,
    /// The filter's `ended_after`, until the index by time has been tried.
    ended_after: Option<Time>,
    /// How many tasks it has given.
    given: u64,
    pub range: Range<Seq>,
    order: Order,
}

impl Scan {
    pub async fn new(
        engine: &Engine,
        filter: &Filter,
        scope: &Scope,
        order: Order,
    ) -> Result<Scan> {
        let filters: Vec<&Filter> = std::iter::once(filter).chain(scope.grant.as_deref()).collect();
        let counts =
            |core: &Core| core.metadata.counts.iter().map(|(k, v)| (k.clone(), *v)).collect();
        let (head, counts): (_, Vec<((Name, Name), Counts)>) =
            engine.inspect(move |core| (core.head, counts(core))).await?;
        let (mut wanted, mut count, mut is_everything) = (Vec::new(), 0, true);
        for ((queue, kind), counts) in &counts {
            for state in State::ALL {
                let allows = |filter: &&Filter| filter.matches_index_key(queue, kind, state);
                // An empty key too, since a task may move there during the scan.
                if scope.has_queue(queue) && filters.iter().all(allows) {
                    wanted.push((queue, kind, state));
                    count += counts.get(state);
                } else {
                    is_everything = false;
                }
            }
        }
        let keys = || {
            wanted.iter().map(|(queue, kind, state)| IndexKey::new(queue, kind, *state)).collect()
        };

        let mut range = Seq::default()..Seq(head.last_seq.0 + 1);
        for filter in &filters {
            let starts = filter.created_after.map(|after| Seq::first_at(Time(after.0 + 1)));
            let starts = starts.into_iter().chain(filter.only);
            let before = filter.created_before.into_iter().chain(filter.ended_before);
            let ends = before.map(|before| Seq::first_at(before + head.lead));
            let ends = ends.chain(filter.only.map(|only| Seq(only.0 + 1)));
            range = starts.fold(range.start, Seq::max)..ends.fold(range.end, Seq::min);
        }
        let db = engine.node.store.reader();
        let mut tags: Vec<Tag> = filters.iter().flat_map(|filter| filter.tags()).collect();
        if !tags.is_empty() && head.untagged_from.is_some() {
            let flush = |core: &mut Core| {
                core.new_tags.flush();
                Ok(())
            };
            engine.decide(flush).await?;
        }
        let mut is_tagged = !tags.is_empty() && (is_everything || count > FEW);
        for id in
            filters.iter().filter_map(|it| it.depends_on.as_deref()).filter(|id| !id.is_empty())
        {
            let dependency = db.tasks_named(&[id], Detail::Brief).await?.pop().map(|it| it.task);
            match dependency.filter(|task| scope.has_queue(task.queue())) {
                Some(task) => tags.push(Tag::dependents_of(task.seq)),
                None => range.end = range.start,
            }
            is_tagged = !tags.is_empty();
        }
        let listed: Vec<Seq> = filters.iter().filter_map(|filter| filter.only).take(1).collect();
        let search = if !listed.is_empty() {
            None
        } else if is_tagged && !wanted.is_empty() {
            Some(Search::Tagged(rarest_first(&db, tags).await?, (!is_everything).then(keys)))
        } else if is_everything {
            Some(Search::Everywhere)
        } else {
            Some(Search::Keys(keys()))
        };
        Ok(Scan { db, search, listed, ended_after: filter.ended_after, given: 0, range, order })
    }

    /// Leaves out this task, and those that come before it.
    pub fn skip_past(&mut self, last: Seq) {
        match self.order {
            Order::OldestFirst => {
                self.range.start = self.range.start.max(Seq(last.0.saturating_add(1)))
            }
            Order::NewestFirst => self.range.end = self.range.end.min(last),
        }
    }

    pub async fn next(&mut self, limit: usize) -> Result<Option<Vec<Seq>>> {
        if self.range.is_empty() {
            return Ok(None);
        }
        // The tasks that ended lately are mostly the newest, so a first page seldom needs this.
        if let Some(after) = self.ended_after.take_if(|_| self.given > FEW)
            && let Some(Search::Keys(keys)) = &self.search
            && let Some(listed) = at_rest_after(&self.db, keys, after).await?
        {
            (self.search, self.listed) = (None, listed);
        }
        let seqs = match &self.search {
            Some(search) => self.db.find(search, self.range.clone(), self.order, limit).await?,
            None => {
                let place = |bound| self.listed.partition_point(|seq| *seq < bound);
                let rest =
                    self.listed[place(self.range.start)..place(self.range.end)].iter().copied();
                match self.order {
                    Order::OldestFirst => rest.take(limit).collect(),
                    Order::NewestFirst => rest.rev().take(limit).collect(),
                }
            }
        };
        match seqs.get(limit - 1) {
            Some(last) => self.skip_past(*last),
            None => self.range.end = self.range.start,
        }
        self.given += seqs.len() as u64;
        Ok(Some(seqs))
    }
}

/// The finished tasks under these keys that last changed after a time, unless they are too many.
async fn at_rest_after(db: &Db, keys: &[IndexKey], after: Time) -> Result<Option<Vec<Seq>>> {
    let mut cursors: Vec<_> = keys.iter().map(|key| (*key, (after.0, Seq::MAX))).collect();
    let mut seqs = Vec::new();
    while !cursors.is_empty() {
        let (limit, mut unfinished) = (PAGE_BY_TIME.div_ceil(cursors.len()), Vec::new());
        for ((key, _), page) in cursors.iter().zip(db.by_time(&cursors, limit).await?) {
            unfinished.extend(page.get(limit - 1).map(|cursor| (*key, *cursor)));
            seqs.extend(page.into_iter().map(|(_, seq)| seq));
        }
        if seqs.len() > MOST_BY_TIME {
            return Ok(None);
        }
        cursors = unfinished;
    }
    seqs.sort_unstable();
    seqs.dedup();
    Ok(Some(seqs))
}

async fn rarest_first(db: &Db, tags: Vec<Tag>) -> Result<Vec<Tag>> {
    if tags.len() == 1 {
        return Ok(tags);
    }
    let mut ranked = Vec::new();
    for tag in tags {
        ranked.push((db.commonness(tag).await?, tag));
    }
    ranked.sort_unstable();
    Ok(ranked.into_iter().map(|(_, tag)| tag).collect())
}
