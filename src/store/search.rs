//! Finds tasks' numbers through the indexes. No query here reads rows that cannot match.

use std::ops::Range;

use sea_orm::Value;

use super::{
    Db, Result, integer,
    sql::{Sql, repeated},
};
use crate::model::{Seq, Shelf, State, Tag, Time};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// Where to look.
#[derive(Clone, Debug)]
pub enum Search {
    Everywhere,
    /// On these shelves.
    Shelves(Vec<Shelf>),
    /// Among the tasks that have all these tags, the rarest first, and, if given, are on these shelves.
    Tagged(Vec<Tag>, Option<Vec<Shelf>>),
}

const SHELVES_PER_QUERY: usize = 50;

impl Db {
    /// The first `limit` numbers within `range`.
    pub async fn find(
        &self,
        search: &Search,
        range: Range<Seq>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Seq>> {
        let direction = if order == Order::NewestFirst { "DESC" } else { "ASC" };
        let page = format!("seq >= ? AND seq < ? ORDER BY seq {direction} LIMIT {limit}");
        let bounds = || [Value::from(range.start.0), range.end.0.into()];
        let mut found = Vec::new();
        match search {
            Search::Everywhere => {
                found = self
                    .integers(Sql::new(
                        format!("SELECT seq FROM taskyard_task WHERE {page}"),
                        bounds(),
                    ))
                    .await?;
            }
            Search::Shelves(shelves) => {
                let table = self.dialect().tasks_by("shelf");
                let one = format!("SELECT seq FROM {table} WHERE shelf = ? AND {page}");
                for shelves in shelves.chunks(SHELVES_PER_QUERY) {
                    let parts: Vec<_> = (0..shelves.len())
                        .map(|n| format!("SELECT seq FROM ({one}) s{n}"))
                        .collect();
                    let text = format!(
                        "{} ORDER BY seq {direction} LIMIT {limit}",
                        parts.join(" UNION ALL ")
                    );
                    let values = shelves
                        .iter()
                        .flat_map(|shelf| [shelf.0.into()].into_iter().chain(bounds()));
                    found.extend(self.integers(Sql::new(text, values.collect::<Vec<_>>())).await?);
                }
            }
            Search::Tagged(tags, shelves) => {
                let mut sql =
                    Sql::new("SELECT seq FROM taskyard_tag g WHERE tag = ?", [tags[0].0.into()]);
                // Subqueries that give a value are run row by row, where a join might be turned around.
                for tag in &tags[1..] {
                    sql.push(
                        " AND (SELECT 1 FROM taskyard_tag o WHERE o.tag = ? AND o.seq = g.seq) = 1",
                        [tag.0.into()],
                    );
                }
                if let Some(shelves) = shelves.as_ref().filter(|shelves| shelves.len() <= 1_000) {
                    let any = repeated("?", shelves.len());
                    let test = format!(
                        " AND (SELECT shelf FROM taskyard_task t WHERE t.seq = g.seq) IN ({any})"
                    );
                    sql.push(&test, shelves.iter().map(|shelf| shelf.0.into()));
                }
                sql.push(&format!(" AND {page}"), bounds());
                found = self.integers(sql).await?;
            }
        }
        found.sort_unstable();
        if order == Order::NewestFirst {
            found.reverse();
        }
        Ok(found.into_iter().take(limit).map(Seq).collect())
    }

    /// How far back a tag's thousandth task is: the lower, the rarer the tag.
    pub async fn commonness(&self, tag: Tag) -> Result<i64> {
        let text =
            "SELECT seq FROM taskyard_tag WHERE tag = ? ORDER BY seq DESC LIMIT 1 OFFSET 1000";
        Ok(self.integers(Sql::new(text, [tag.0.into()])).await?.pop().unwrap_or(0))
    }

    /// Whether any unfinished task has the tag.
    pub async fn any_unfinished(&self, tag: Tag) -> Result<bool> {
        let text = "SELECT seq FROM taskyard_tag g WHERE tag = ? \
             AND (SELECT shelf & 7 FROM taskyard_task t WHERE t.seq = g.seq) < ? LIMIT 1";
        Ok(!self
            .query(Sql::new(text, [tag.0.into(), (State::Succeeded as i64).into()]))
            .await?
            .is_empty())
    }

    /// Whether any of these tasks has the tag.
    pub async fn any_tagged(&self, tag: Tag, seqs: &[Seq]) -> Result<bool> {
        let select = format!("SELECT seq FROM taskyard_tag WHERE tag = {} AND seq", tag.0);
        let statements = self.dialect().among(&select, seqs.iter().map(|seq| seq.0));
        Ok(!self.query_all(statements).await?.is_empty())
    }

    /// The first `limit` tasks with a wake time from `from` to `until`, and that time.
    pub async fn waking(&self, from: Time, until: Time, limit: usize) -> Result<Vec<(Time, Seq)>> {
        let text = format!(
            "SELECT wake_time, seq FROM {} WHERE wake_time > 0 AND wake_time >= ? AND wake_time <= ? \
             ORDER BY wake_time, seq LIMIT {limit}",
            self.dialect().tasks_by("wake")
        );
        self.timed(Sql::new(text, [from.0.into(), until.0.into()])).await
    }

    /// A shelf's first `limit` finished tasks after `after`, in the order in which they ended.
    pub async fn finished(
        &self,
        shelf: Shelf,
        after: (Time, Seq),
        limit: usize,
    ) -> Result<Vec<(Time, Seq)>> {
        let text = format!(
            "SELECT end_time, seq FROM {} WHERE shelf = ? AND end_time > 0 AND end_time >= ? \
             AND (end_time > ? OR seq > ?) ORDER BY end_time, seq LIMIT {limit}",
            self.dialect().tasks_by("end")
        );
        let (time, seq) = (after.0.0, after.1.0);
        self.timed(Sql::new(text, [shelf.0.into(), time.into(), time.into(), seq.into()])).await
    }

    async fn timed(&self, sql: Sql) -> Result<Vec<(Time, Seq)>> {
        self.query(sql)
            .await?
            .iter()
            .map(|row| Ok((Time(integer(row, 0)?), Seq(integer(row, 1)?))))
            .collect()
    }
}
