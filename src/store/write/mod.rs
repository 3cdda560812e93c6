//! Writes many rows of many tables as one transaction, in one round trip.
//!
//! The statements are made from the entities' columns. They go straight to each database's driver, in
//! the shape that is quickest there, since this is where nearly all of the service's time goes.

mod column;
mod mysql;
mod postgres;
mod sqlite;

use std::time::Duration;

use sea_orm::{ColumnTrait, EntityName, EntityTrait, IdenStatic, Iterable, ModelTrait, Value};
use tokio::task::JoinHandle;

use self::column::Column;
pub use self::column::{Cell, Field};
use super::{
    connect::Store,
    db::{Result, StoreError, TIMEOUT},
    entities::commit,
    location::Location,
};

/// Names commits in the database's own logs and lists of sessions.
const LABEL: &str = "taskyard-commit";
/// A write may take a second longer for each so many bytes.
const BYTES_PER_SECOND: usize = 2 << 20;

/// A model of any entity.
pub trait Row: ModelTrait {
    /// In the order of the entity's columns.
    fn each_cell(&self, take: impl FnMut(Cell));
}

type ColumnOf<M> = <<M as ModelTrait>::Entity as EntityTrait>::Column;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Insert,
    /// Inserts or replaces, by the first column.
    Upsert,
    /// Sets the other columns, by the first.
    Update,
    Delete,
    /// As `Delete`, with two values for the last column: after the first, and up to the second.
    DeleteRanges,
}

/// One thing to do to some rows of one table.
pub struct Rows {
    action: Action,
    table: &'static str,
    columns: Vec<&'static str>,
    values: Vec<Column>,
    count: usize,
}

/// A commit's own row, which goes in only if the one before it has this token.
pub struct Fence {
    pub row: commit::Model,
    pub previous_token: i64,
}

impl Rows {
    pub fn insert<M: Row>(models: impl IntoIterator<Item = M>) -> Rows {
        Rows::of_models(Action::Insert, models, &[])
    }

    pub fn upsert<M: Row>(models: impl IntoIterator<Item = M>) -> Rows {
        Rows::of_models(Action::Upsert, models, &[])
    }

    /// Leaves the columns in `but` as they are. MySQL needs those to be nullable.
    pub fn update<M: Row>(models: impl IntoIterator<Item = M>, but: &[ColumnOf<M>]) -> Rows {
        Rows::of_models(Action::Update, models, but)
    }

    fn of_models<M: Row>(
        action: Action,
        models: impl IntoIterator<Item = M>,
        but: &[ColumnOf<M>],
    ) -> Rows {
        let (mut models, table) =
            (models.into_iter().peekable(), M::Entity::default().table_name());
        let mut rows = Rows { action, table, columns: Vec::new(), values: Vec::new(), count: 0 };
        if models.peek().is_none() {
            return rows;
        }
        let mut values: Vec<_> = ColumnOf::<M>::iter().map(empty).collect();
        for model in models {
            let mut columns = values.iter_mut();
            model.each_cell(|cell| {
                columns.next().expect("a field is a column").set(rows.count, cell)
            });
            rows.count += 1;
        }
        let all = ColumnOf::<M>::iter().map(|column| column.as_str()).zip(values);
        (rows.columns, rows.values) =
            all.filter(|(name, _)| but.iter().all(|it| it.as_str() != *name)).unzip();
        rows
    }

    pub fn delete<C: ColumnTrait, T: Into<Value>, const N: usize>(
        columns: &[C; N],
        keys: impl IntoIterator<Item = [T; N]>,
    ) -> Rows {
        Rows::of_keys(Action::Delete, columns, keys)
    }

    /// Each range has one more value than there are columns.
    pub fn delete_ranges<C: ColumnTrait, const N: usize>(
        columns: &[C],
        ranges: impl IntoIterator<Item = [i64; N]>,
    ) -> Rows {
        Rows::of_keys(Action::DeleteRanges, columns, ranges)
    }

    fn of_keys<C: ColumnTrait, T: Into<Value>, const N: usize>(
        action: Action,
        columns: &[C],
        keys: impl IntoIterator<Item = [T; N]>,
    ) -> Rows {
        // A range's two ends are both of the last column.
        let mut values: Vec<_> =
            (0..N).map(|place| empty(columns[place.min(columns.len() - 1)])).collect();
        let mut count = 0;
        for key in keys {
            for (column, value) in values.iter_mut().zip(key) {
                column.set(count, Cell::from(&value.into()));
            }
            count += 1;
        }
        let table = C::EntityName::default().table_name();
        Rows {
            action,
            table,
            columns: columns.iter().map(IdenStatic::as_str).collect(),
            values,
            count,
        }
    }

    /// The columns in which any row has a value, each with its place.
    fn used(&self) -> Vec<(usize, &Column)> {
        self.values.iter().enumerate().filter(|(_, column)| column.bytes() > 0).collect()
    }

    fn bytes(&self) -> usize {
        self.values.iter().map(Column::bytes).sum()
    }

    /// `a = x, b = y` for every column but the key, where `value` gives each by its place and name.
    fn assignments(&self, value: impl Fn(usize, &str) -> String) -> String {
        let columns = self.columns.iter().enumerate().skip(1);
        columns
            .map(|(place, name)| format!("{name} = {}", value(place, name)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// What a row to delete must meet, where `value` gives each of a key's values by its place.
    fn condition(&self, value: impl Fn(usize) -> String) -> String {
        let test = |(place, name): (usize, &&str)| match self.action {
            Action::DeleteRanges if place + 1 == self.columns.len() => {
                format!("{name} > {} AND {name} <= {}", value(place), value(place + 1))
            }
            _ => format!("{name} = {}", value(place)),
        };
        self.columns.iter().enumerate().map(test).collect::<Vec<_>>().join(" AND ")
    }
}

fn empty(column: impl ColumnTrait) -> Column {
    Column::empty(column.def().get_column_type())
}

impl Fence {
    /// The statement, where `value` gives the row's values by their places, and then the previous token.
    /// If the row before is not the expected one the token is null, which the table refuses.
    fn sql(value: impl Fn(usize) -> String) -> String {
        let columns: Vec<_> = commit::Column::iter().map(|column| column.as_str()).collect();
        let [number, token, format, record, edits, previous] = [0, 1, 2, 3, 4, 5].map(value);
        let table = commit::Entity.table_name();
        format!(
            "INSERT INTO {table} ({}) SELECT {number}, (SELECT {token} FROM (SELECT 1 AS found \
             FROM {table} WHERE number = {number} - 1 AND token = {previous}) previous), {format}, \
             {record}, {edits}",
            columns.join(", ")
        )
    }

    fn values(&self) -> Vec<Value> {
        commit::Column::iter()
            .map(|column| self.row.get(column))
            .chain([self.previous_token.into()])
            .collect()
    }
}

/// The connection that writes. It connects when it is first used.
pub struct Connection {
    store: Store,
    driver: Option<Driver>,
}

enum Driver {
    Sqlite(rusqlite::Connection),
    Server(Server),
}

enum Server {
    Postgres(sqlx::PgConnection),
    MySql(sqlx::MySqlConnection),
}

impl Connection {
    pub fn new(store: &Store) -> Connection {
        Connection { store: store.clone(), driver: None }
    }

    /// Begins at once to make `rows` and write them. `then` is given the connection back, and how many
    /// round trips that took, once they are durable.
    pub fn write<T: Send + 'static>(
        mut self,
        fence: Option<Fence>,
        rows: impl FnOnce() -> Vec<Rows> + Send + 'static,
        then: impl FnOnce(Result<(Connection, u64)>) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let rows = || rows().into_iter().filter(|rows| rows.count > 0).collect::<Vec<_>>();
        if self.store.is_shared() {
            return tokio::spawn(async move {
                let written = self.write_to_server(fence.as_ref(), &rows()).await;
                then(written.map(|trips| (self, trips)))
            });
        }
        tokio::task::spawn_blocking(move || {
            let written = self.sqlite().and_then(|it| sqlite::write(it, fence.as_ref(), &rows()));
            then(written.map(|()| (self, 1)))
        })
    }

    /// Writes with no fence, for filling tables that have no leader yet.
    pub async fn fill(
        self,
        rows: impl FnOnce() -> Vec<Rows> + Send + 'static,
    ) -> Result<Connection> {
        let written = self.write(None, rows, |written| written).await;
        written
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
            .map(|(it, _)| it)
    }

    fn sqlite(&mut self) -> Result<&mut rusqlite::Connection> {
        if let (None, Some(file)) = (&self.driver, self.store.location().file()) {
            self.driver = Some(Driver::Sqlite(sqlite::connect(file)?));
        }
        match &mut self.driver {
            Some(Driver::Sqlite(connection)) => Ok(connection),
            _ => unreachable!("it is asked only of a SQLite store"),
        }
    }

    pub(super) fn reclaim_space(&mut self) -> Result<()> {
        sqlite::reclaim_space(self.sqlite()?)
    }

    async fn write_to_server(&mut self, fence: Option<&Fence>, rows: &[Rows]) -> Result<u64> {
        let bytes: usize = rows.iter().map(Rows::bytes).sum();
        let limit = TIMEOUT + Duration::from_secs((bytes / BYTES_PER_SECOND) as u64);
        let limit = if fence.is_some() { limit } else { limit * 60 };
        let attempts = async {
            if let Some(Driver::Server(mut server)) = self.driver.take() {
                match server.write(fence, rows).await {
                    Ok(trips) => return Ok((server, trips)),
                    Err(error) if is_conflict(&error) => return Err(error),
                    // It may only have been closed while idle. If the first try did go through, the
                    // second meets a conflict.
                    Err(error) => tracing::debug!(%error, "writing again on a new connection"),
                }
            }
            let mut server = match self.store.location() {
                Location::Postgres(options) => {
                    Server::Postgres(sqlx::ConnectOptions::connect(options).await?)
                }
                Location::MySql(options) => Server::MySql(mysql::connect(options).await?),
                Location::Sqlite(_) => unreachable!("it is asked only of a shared store"),
            };
            server.write(fence, rows).await.map(|trips| (server, trips))
        };
        match tokio::time::timeout(limit, attempts)
            .await
            .map_err(|_| StoreError::TimedOut(limit))?
        {
            Ok((server, trips)) => {
                self.driver = Some(Driver::Server(server));
                Ok(trips)
            }
            Err(error) if is_fence(&error) => Err(StoreError::Fenced),
            Err(error) => Err(error.into()),
        }
    }
}

impl Server {
    async fn write(&mut self, fence: Option<&Fence>, rows: &[Rows]) -> sqlx::Result<u64> {
        match self {
            Server::Postgres(connection) => {
                postgres::write(connection, fence, rows).await.map(|()| 1)
            }
            Server::MySql(connection) => mysql::write(connection, fence, rows).await,
        }
    }
}

fn is_conflict(error: &sqlx::Error) -> bool {
    use sqlx::error::ErrorKind::{NotNullViolation, UniqueViolation};
    error
        .as_database_error()
        .is_some_and(|it| matches!(it.kind(), UniqueViolation | NotNullViolation))
}

/// MySQL does not always say which table, but there the fence is the only insert that can meet a
/// conflict on a primary key.
fn is_fence(error: &sqlx::Error) -> bool {
    let message = error.as_database_error().map_or("", |it| it.message());
    is_conflict(error)
        && ["taskyard_commit", "PRIMARY", "'token'"].iter().any(|it| message.contains(it))
}
