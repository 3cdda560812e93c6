//! Chooses where to look for a filter's tasks.

use std::ops::Range;

use super::{Engine, Result};
use crate::{
    model::{Core, Counts, Filter, IndexKey, Name, Scope, Seq, State, Tag, Time},
    store::{Db, Order, Search},
};

/// Fewer tasks than this are quicker to read than to find among a tag's.
const FEW: u64 = 2_000;

/// Goes once through the tasks that may match a filter, among those that exist when it is made. What it
/// finds must still be checked against the filter.
pub struct Scan {
    db: Db,
    /// Unset when one task alone can match.
    search: Option<Search>,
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
            let ends = filter.created_before.map(|before| Seq::first_at(before + head.lead));
            let ends = ends.into_iter().chain(filter.only.map(|only| Seq(only.0 + 1)));
            range = starts.fold(range.start, Seq::max)..ends.fold(range.end, Seq::min);
        }
        let db = engine.node.store.reader();
        let tags: Vec<Tag> = filters.iter().flat_map(|filter| filter.tags()).collect();
        if !tags.is_empty() && head.untagged_from.is_some() {
            let flush = |core: &mut Core| {
                core.new_tags.flush();
                Ok(())
            };
            engine.decide(flush).await?;
        }
        let search = if filters.iter().any(|filter| filter.only.is_some()) {
            None
        } else if !tags.is_empty() && !wanted.is_empty() && (is_everything || count > FEW) {
            Some(Search::Tagged(rarest_first(&db, tags).await?, (!is_everything).then(keys)))
        } else if is_everything {
            Some(Search::Everywhere)
        } else {
            Some(Search::Keys(keys()))
        };
        Ok(Scan { db, search, range, order })
    }

    pub async fn next(&mut self, limit: usize) -> Result<Option<Vec<Seq>>> {
        let seqs = match &self.search {
            _ if self.range.is_empty() => return Ok(None),
            Some(search) => self.db.find(search, self.range.clone(), self.order, limit).await?,
            None => vec![self.range.start],
        };
        match (seqs.get(limit - 1), self.order) {
            (None, _) => self.range.end = self.range.start,
            (Some(last), Order::OldestFirst) => self.range.start = Seq(last.0 + 1),
            (Some(last), Order::NewestFirst) => self.range.end = *last,
        }
        Ok(Some(seqs))
    }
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
