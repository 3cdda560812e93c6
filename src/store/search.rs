//! Finds tasks' numbers through the indexes. No query here reads rows that cannot match.

use std::ops::Range;

use foldhash::HashMap;
use sea_orm::{
    ColumnTrait, ConnectionTrait, EntityTrait, ExprTrait, QueryFilter, QueryOrder, QueryResult,
    QuerySelect, QueryTrait, Select,
    sea_query::{
        self, Asterisk, Expr, Query, SelectStatement, UnionType,
        extension::mysql::{IndexHintScope, MySqlSelectStatementExt},
    },
};

use super::{
    db::{Db, LIST_VALUES, Result},
    entities::{tag, task_status as status},
};
use crate::model::{IndexKey, Seq, Tag};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// Where to look.
#[derive(Clone, Debug)]
pub enum Search {
    Everywhere,
    /// Under these index keys.
    Keys(Vec<IndexKey>),
    /// Among the tasks that have all these tags, the rarest first, and, if given, one of these keys.
    Tagged(Vec<Tag>, Option<Vec<IndexKey>>),
}

/// A place in the index by time: a task's `index_time` and number.
pub type TimeCursor = (i64, Seq);

const KEYS_PER_QUERY: usize = 50;

fn statuses(index: &'static str) -> Select<status::Entity> {
    let mut select = status::Entity::find().select_only();
    QueryTrait::query(&mut select).force_index(index, IndexHintScope::All);
    select
}

/// All the rows of several queries, each with an order and a limit of its own.
fn union(parts: impl Iterator<Item = SelectStatement>) -> SelectStatement {
    let mut parts = parts.enumerate().map(|(number, part)| {
        Query::select().column(Asterisk).from_subquery(part, format!("part{number}")).take()
    });
    let mut all = parts.next().unwrap_or_default();
    all.unions(parts.map(|part| (UnionType::All, part))).take()
}

/// A column of the task that a row of the tag table is for. Such a subquery is run row by row, where a
/// join might be turned around.
pub(super) fn of_tagged_task(column: status::Column) -> Expr {
    let same =
        Expr::col((status::Entity, status::Column::Seq)).equals((tag::Entity, tag::Column::Seq));
    status::Entity::find().select_only().column(column).filter(same).into_query().into()
}

fn integers<const N: usize>(row: QueryResult) -> Result<[i64; N]> {
    let mut values = [0; N];
    for (index, value) in values.iter_mut().enumerate() {
        *value = row.try_get_by_index(index)?;
    }
    Ok(values)
}

impl Db {
    async fn rows<const N: usize>(&self, select: SelectStatement) -> Result<Vec<[i64; N]>> {
        self.query_all(&select).await?.into_iter().map(integers).collect()
    }

    /// The first `limit` numbers within `range`.
    pub async fn find(
        &self,
        search: &Search,
        range: Range<Seq>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Seq>> {
        fn page<E: EntityTrait>(
            select: Select<E>,
            seq: E::Column,
            (range, order, limit): (&Range<Seq>, Order, usize),
        ) -> SelectStatement {
            let order = if order == Order::NewestFirst {
                sea_query::Order::Desc
            } else {
                sea_query::Order::Asc
            };
            let select =
                select.column(seq).filter(seq.gte(range.start.0)).filter(seq.lt(range.end.0));
            select.order_by(seq, order).limit(limit as u64).into_query()
        }
        let bounds = (&range, order, limit);
        let queries = match search {
            Search::Everywhere => vec![page(statuses("PRIMARY"), status::Column::Seq, bounds)],
            Search::Keys(keys) => {
                let one = |key: &IndexKey| {
                    let select =
                        statuses("taskyard_task_by_key").filter(status::Column::IndexKey.eq(key.0));
                    page(select, status::Column::Seq, bounds)
                };
                keys.chunks(KEYS_PER_QUERY).map(|keys| union(keys.iter().map(one))).collect()
            }
            Search::Tagged(tags, keys) => {
                let mut select =
                    tag::Entity::find().select_only().filter(tag::Column::Tag.eq(tags[0].0));
                for other in &tags[1..] {
                    let same = Expr::col(("other", tag::Column::Seq))
                        .equals((tag::Entity, tag::Column::Seq));
                    let mut has = Query::select();
                    has.column(("other", tag::Column::Tag))
                        .from_as(tag::Entity, "other")
                        .and_where(same);
                    has.and_where(Expr::col(("other", tag::Column::Tag)).eq(other.0));
                    select = select.filter(Expr::from(has).is_not_null());
                }
                if let Some(keys) = keys.as_ref().filter(|keys| keys.len() <= 1_000) {
                    let keys = keys.iter().map(|key| key.0);
                    select = select.filter(of_tagged_task(status::Column::IndexKey).is_in(keys));
                }
                vec![page(select, tag::Column::Seq, bounds)]
            }
        };
        let mut found = Vec::new();
        for query in queries {
            found.extend(self.rows(query).await?.into_iter().map(|[seq]| Seq(seq)));
            found.sort_unstable_by_key(
                |seq| if order == Order::NewestFirst { -seq.0 } else { seq.0 },
            );
            found.truncate(limit);
        }
        Ok(found)
    }

    /// The newest task under each of these keys that has any.
    pub async fn newest(&self, keys: &[IndexKey]) -> Result<HashMap<IndexKey, Seq>> {
        let mut newest = HashMap::default();
        for keys in keys.chunks(KEYS_PER_QUERY) {
            let parts = keys.iter().map(|key| {
                statuses("taskyard_task_by_key")
                    .columns([status::Column::IndexKey, status::Column::Seq])
                    .filter(status::Column::IndexKey.eq(key.0))
                    .order_by_desc(status::Column::Seq)
                    .limit(1)
                    .into_query()
            });
            let rows = self.rows(union(parts)).await?;
            newest.extend(rows.into_iter().map(|[key, seq]| (IndexKey(key), Seq(seq))));
        }
        Ok(newest)
    }

    /// How far back a tag's thousandth task is: the lower, the rarer the tag.
    pub async fn commonness(&self, tag: Tag) -> Result<i64> {
        let select = tag::Entity::find().select_only().column(tag::Column::Seq);
        let select = select.filter(tag::Column::Tag.eq(tag.0)).order_by_desc(tag::Column::Seq);
        Ok(select.offset(1_000).into_tuple().one(self).await?.unwrap_or(0))
    }

    /// Up to `limit` of the tasks that have any of these tags, of which there are at most [`LIST_VALUES`].
    pub async fn tagged(&self, tags: &[Tag], limit: usize) -> Result<Vec<Seq>> {
        if tags.is_empty() {
            return Ok(Vec::new());
        }
        let among = self.among(tag::Column::Tag, tags.iter().map(|tag| tag.0));
        let select = tag::Entity::find().select_only().column(tag::Column::Seq).filter(among);
        let rows = self.rows(select.limit(limit as u64).into_query()).await?;
        Ok(rows.into_iter().map(|[seq]| Seq(seq)).collect())
    }

    /// Whether any of these tasks has the tag.
    pub async fn any_tagged(&self, tag: Tag, seqs: &[Seq]) -> Result<bool> {
        for seqs in seqs.chunks(LIST_VALUES) {
            let among = self.among(tag::Column::Seq, seqs.iter().map(|seq| seq.0));
            let select = tag::Entity::find().filter(tag::Column::Tag.eq(tag.0)).filter(among);
            if select.one(self).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For each index key, the first `limit` tasks after its cursor in the index by time, in order.
    pub async fn by_time(
        &self,
        cursors: &[(IndexKey, TimeCursor)],
        limit: usize,
    ) -> Result<Vec<Vec<TimeCursor>>> {
        use status::Column::{IndexKey, IndexTime};
        let mut pages = vec![Vec::new(); cursors.len()];
        for (chunk, cursors) in cursors.chunks(KEYS_PER_QUERY).enumerate() {
            // The rest of the cursor's own time is a query apart, as a million tasks may share one.
            let parts = cursors.iter().enumerate().flat_map(|(index, (key, (time, seq)))| {
                let select = statuses("taskyard_task_by_time")
                    .column_as(Expr::val((chunk * KEYS_PER_QUERY + index) as i64), "part")
                    .columns([IndexTime, status::Column::Seq])
                    .filter(IndexKey.eq(key.0))
                    .order_by_asc(IndexTime)
                    .order_by_asc(status::Column::Seq)
                    .limit(limit as u64);
                let same = select
                    .clone()
                    .filter(IndexTime.eq(*time))
                    .filter(status::Column::Seq.gt(seq.0));
                [same.into_query(), select.filter(IndexTime.gt(*time)).into_query()]
            });
            for [part, time, seq] in self.rows(union(parts)).await? {
                pages[part as usize].push((time, Seq(seq)));
            }
        }
        for page in &mut pages {
            page.sort_unstable();
            page.truncate(limit);
        }
        Ok(pages)
    }
}
