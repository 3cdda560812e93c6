//! Runs statements, in as few round trips as each database allows.

use parking_lot::Mutex;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseExecutor, DatabaseTransaction, QueryResult,
};

use super::{
    Result, Store,
    dialect::Dialect,
    sql::{Sql, Statements},
};

/// Somewhere to run queries. Dropping it rolls back whatever it has begun.
pub struct Db {
    store: Store,
    link: Link,
}

pub(super) enum Link {
    Pool(DatabaseConnection),
    Snapshot(DatabaseTransaction),
    /// The writer's connection. A transaction object is sea-orm's only way to keep hold of one, and
    /// going back to the pool would cost a round trip at each commit; so it is kept, and the real
    /// transactions begin and end by statements.
    Writer {
        connection: DatabaseTransaction,
        state: Mutex<Writing>,
    },
}

#[derive(Default)]
pub(super) struct Writing {
    pub has_begun: bool,
    /// On SQLite, where several statements can travel together: those that have yet to leave.
    pub unsent: Sql,
}

impl Db {
    pub(super) fn new(store: &Store, link: Link) -> Db {
        Db { store: store.clone(), link }
    }

    /// Returns once what it has begun is durable.
    pub async fn commit(self) -> Result<()> {
        if let Link::Writer { state, .. } = &self.link
            && state.lock().has_begun
        {
            match self.dialect() {
                Dialect::Sqlite => {
                    self.execute(Sql::new("COMMIT", [])).await?;
                    self.flush().await?;
                }
                _ => self.execute_plain("COMMIT").await?,
            }
        }
        match self.link {
            Link::Snapshot(transaction) => self.store.in_time(transaction.commit()).await?,
            Link::Writer { connection, .. } => *self.store.0.idle_writer.lock() = Some(connection),
            Link::Pool(_) => {}
        }
        Ok(())
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.store.dialect()
    }

    fn connection(&self) -> DatabaseExecutor<'_> {
        match &self.link {
            Link::Pool(pool) => pool.into(),
            Link::Snapshot(connection) | Link::Writer { connection, .. } => connection.into(),
        }
    }

    /// Runs statements that have no values, without preparing them.
    pub(super) async fn execute_plain(&self, text: &str) -> Result<()> {
        self.store.in_time(self.connection().execute_unprepared(text)).await.map(drop)
    }

    /// A failure may show only at a later call, and at the latest at the commit.
    pub(super) async fn execute(&self, sql: Sql) -> Result<()> {
        let (Link::Writer { state, .. }, Dialect::Sqlite) = (&self.link, self.dialect()) else {
            return self.send(sql).await;
        };
        let due = {
            let mut state = state.lock();
            // With no other writer, reads before the first write need no transaction.
            if !std::mem::replace(&mut state.has_begun, true) {
                state.unsent = Sql::new("BEGIN IMMEDIATE", []);
            }
            state.unsent.carry(sql)
        };
        match due {
            Some(sql) => self.send(sql).await,
            None => Ok(()),
        }
    }

    /// Builds each statement while the one before it runs.
    pub(super) async fn execute_all(&self, mut statements: Statements<'_>) -> Result<()> {
        let mut next = statements.next();
        while let Some(sql) = next {
            let done;
            (done, next) = futures::join!(self.execute(sql), async { statements.next() });
            done?;
        }
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        let Link::Writer { state, .. } = &self.link else { return Ok(()) };
        let unsent = std::mem::take(&mut state.lock().unsent);
        if unsent.is_empty() { Ok(()) } else { self.send(unsent).await }
    }

    async fn send(&self, sql: Sql) -> Result<()> {
        self.store
            .in_time(self.connection().execute_raw(self.dialect().statement(sql)))
            .await
            .map(drop)
    }

    pub(super) async fn query(&self, sql: Sql) -> Result<Vec<QueryResult>> {
        self.flush().await?;
        let statement = self.dialect().statement(sql);
        let rows = self.store.in_time(self.connection().query_all_raw(statement)).await;
        if matches!(self.link, Link::Pool(_)) { self.store.explain_read(rows) } else { rows }
    }

    pub(super) async fn query_all(&self, statements: Statements<'_>) -> Result<Vec<QueryResult>> {
        let mut rows = Vec::new();
        for sql in statements {
            rows.append(&mut self.query(sql).await?);
        }
        Ok(rows)
    }

    /// The first column of each row.
    pub(super) async fn integers(&self, sql: Sql) -> Result<Vec<i64>> {
        self.query(sql).await?.iter().map(|row| integer(row, 0)).collect()
    }
}

pub(super) fn integer(row: &QueryResult, column: usize) -> Result<i64> {
    Ok(row.try_get_by_index(column)?)
}

pub(super) fn bytes(row: &QueryResult, column: usize) -> Result<Vec<u8>> {
    Ok(row.try_get_by_index(column)?)
}
