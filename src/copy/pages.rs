//! Reads any table in the order of its key, in pages of bounded size.

use std::collections::VecDeque;

use sea_orm::{
    ColumnTrait, ColumnType, DbBackend, DbErr, EntityTrait, ExprTrait, IdenStatic, Iterable,
    ModelTrait, PrimaryKeyToColumn, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
    Value, sea_query::Expr,
};

use crate::store::Store;

const PAGE_ROWS: u64 = 2_000;
const PAGE_BYTES: i64 = 8 << 20;

pub struct Pages<'a, E: EntityTrait> {
    store: &'a Store,
    /// What to read of each row.
    select: Select<E>,
    /// The key of the last row that was read.
    after: Option<Vec<(E::Column, Value)>>,
    /// How many rows each of the next few pages has.
    lengths: VecDeque<u64>,
}

fn key<E: EntityTrait>() -> impl Iterator<Item = E::Column> {
    E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column)
}

impl<'a, E: EntityTrait> Pages<'a, E> {
    pub fn new(store: &'a Store, select: Select<E>) -> Self {
        Pages { store, select, after: None, lengths: VecDeque::new() }
    }

    /// Empty at the end.
    pub async fn next(&mut self) -> Result<Vec<E::Model>, DbErr> {
        if self.lengths.is_empty() {
            self.lengths = self.measure().await?;
        }
        let Some(length) = self.lengths.pop_front() else { return Ok(Vec::new()) };
        let page =
            self.rest(self.select.clone()).limit(length).all(&self.store.connection()).await?;
        if let Some(last) = page.last() {
            self.after = Some(key::<E>().map(|column| (column, last.get(column))).collect());
        }
        Ok(page)
    }

    /// Sizes come first, since a page of large payloads or logs would not fit in memory.
    async fn measure(&self) -> Result<VecDeque<u64>, DbErr> {
        let sizes: Vec<_> = E::Column::iter()
            .filter(|column| *column.def().get_column_type() != ColumnType::BigInteger)
            .map(|column| format!("coalesce(octet_length({}), 0)", column.as_str()))
            .collect();
        if sizes.is_empty() {
            return Ok([PAGE_ROWS].into());
        }
        let integer = if self.store.backend() == DbBackend::MySql { "SIGNED" } else { "BIGINT" };
        let size = Expr::cust(format!("CAST({} AS {integer})", sizes.join(" + ")));
        let select = self.rest(E::find().select_only().column_as(size, "size")).limit(PAGE_ROWS);
        let (mut lengths, mut bytes) = (VecDeque::new(), PAGE_BYTES);
        for size in select.into_tuple::<i64>().all(&self.store.connection()).await? {
            match lengths.back_mut().filter(|_| bytes < PAGE_BYTES) {
                Some(length) => (*length, bytes) = (*length + 1, bytes + size),
                None => {
                    lengths.push_back(1);
                    bytes = size;
                }
            }
        }
        Ok(lengths)
    }

    fn rest(&self, select: Select<E>) -> Select<E> {
        let is_later = self.after.clone().and_then(|after| match self.store.backend() {
            // MySQL uses no index to compare whole rows.
            DbBackend::MySql => {
                after.into_iter().rfold(None, |rest: Option<Expr>, (column, value)| {
                    let is_tied = rest.map(|rest| column.eq(value.clone()).and(rest));
                    Some(is_tied.into_iter().fold(column.gt(value), Expr::or))
                })
            }
            _ => {
                let (columns, values): (Vec<_>, Vec<_>) =
                    after.into_iter().map(|(it, value)| (Expr::col(it), Expr::val(value))).unzip();
                Some(Expr::tuple(columns).gt(Expr::tuple(values)))
            }
        });
        key::<E>().fold(select.apply_if(is_later, QueryFilter::filter), QueryOrder::order_by_asc)
    }
}
