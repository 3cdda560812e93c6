//! All SQL, through sea-orm: one store for SQLite, PostgreSQL and MySQL.
//!
//! - `connect` opens and migrates a database; `dialect` has every statement that differs.
//! - `tasks`, `search`, `logs`, `journal` and `inbox` each add their queries to [`Db`].

mod connect;
mod dialect;
mod inbox;
mod journal;
mod logs;
mod search;
mod tasks;

use std::{fs::File, sync::Arc, time::Duration};

pub use connect::Location;
pub use journal::Record;
pub use logs::LogChunk;
use parking_lot::Mutex;
use sea_orm::{
    AccessMode, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, IsolationLevel,
    QueryResult, SqliteTransactionMode, TransactionOptions, TransactionTrait,
};
pub use search::{Order, Search};
pub use tasks::Results;
use tokio::sync::Notify;

use self::{
    connect::{Role, Target},
    dialect::{Dialect, Sql},
};
use crate::model::{NodeId, Refusal, Time, codec::Damaged};

/// How long a database server may take to answer before it counts as away.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Database(#[from] DbErr),
    #[error("the database did not answer within {PATIENCE:?}")]
    TimedOut,
    #[error("a stored record is damaged: {0}")]
    Damaged(#[from] Damaged),
}

impl StoreError {
    pub fn is_timeout(&self) -> bool {
        matches!(self, StoreError::TimedOut)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        Refusal::DatabaseUnavailable(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// A database that is open and migrated. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Pools>);

struct Pools {
    target: Target,
    writer: Mutex<DatabaseConnection>,
    readers: Mutex<DatabaseConnection>,
    renewed: Notify,
    /// Keeps a second server off a SQLite file.
    _lock: Option<File>,
}

impl Store {
    /// Whether other nodes may be using the database.
    pub fn is_shared(&self) -> bool {
        self.dialect() != Dialect::Sqlite
    }

    /// How often to look for other nodes' commits.
    pub fn poll_interval(&self) -> Option<Duration> {
        self.dialect().poll_interval()
    }

    fn dialect(&self) -> Dialect {
        self.0.target.dialect()
    }

    fn db(&self, link: Link) -> Db {
        Db { store: self.clone(), link }
    }

    /// For reads that each stand alone.
    pub fn reader(&self) -> Db {
        self.db(Link::Pool(self.0.readers.lock().clone()))
    }

    /// The writer's connection, between transactions.
    pub fn writer(&self) -> Db {
        self.db(Link::Pool(self.0.writer.lock().clone()))
    }

    /// For reads that must agree with each other. End it with [`Db::commit`].
    pub async fn snapshot(&self) -> Result<Db> {
        let options = TransactionOptions {
            isolation_level: self.is_shared().then_some(IsolationLevel::RepeatableRead),
            access_mode: self.is_shared().then_some(AccessMode::ReadOnly),
            sqlite_transaction_mode: None,
        };
        let pool = self.0.readers.lock().clone();
        Ok(self.db(Link::Transaction(self.in_time(pool.begin_with_options(options)).await?)))
    }

    /// Begins the only write transaction in the whole service, and reads the database's clock.
    pub async fn begin(&self) -> Result<(Db, Time)> {
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..TransactionOptions::default()
        };
        let pool = self.0.writer.lock().clone();
        let db = self.db(Link::Transaction(self.in_time(pool.begin_with_options(options)).await?));
        let now = match self.dialect().lock_and_read_clock() {
            Some(sql) => db
                .integers(sql)
                .await?
                .pop()
                .ok_or(DbErr::RecordNotFound("taskyard_lock".into()))?,
            None => jiff::Timestamp::now().as_microsecond(),
        };
        Ok((db, Time(now)))
    }

    /// Leaves connections that may be dead or stuck behind, and frees the lock of a frozen node.
    pub async fn reconnect(&self) {
        self.renew();
        if let Some(sql) = self.dialect().evict_frozen_holder()
            && let Err(error) = self.reader().query(sql).await
        {
            tracing::debug!(%error, "could not look for a frozen node");
        }
    }

    fn renew(&self) {
        *self.0.writer.lock() = self.0.target.pool(Role::Writer);
        *self.0.readers.lock() = self.0.target.pool(Role::Reader);
        self.0.renewed.notify_waiters();
    }

    /// Rings `bell` when another node commits, where the database can say so. Never returns.
    pub async fn listen(&self, node: NodeId, bell: &Notify) {
        loop {
            tokio::select! {
                () = self.0.renewed.notified() => {}
                Err(error) = self.0.target.listen(node, bell) => {
                    tracing::debug!(%error, "lost the database's notifications; polling meanwhile");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// Closes the connections, which lets SQLite fold its log into its file.
    pub async fn close(&self) {
        for pool in [&self.0.readers, &self.0.writer] {
            let pool = pool.lock().clone();
            let _ = tokio::time::timeout(Duration::from_secs(1), pool.close()).await;
        }
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = std::result::Result<T, DbErr>>,
    ) -> Result<T> {
        if !self.is_shared() {
            return Ok(call.await?);
        }
        let answer = tokio::time::timeout(PATIENCE, call).await.map_err(|_| {
            // A connection that never answers would keep its place in its pool for ever.
            self.renew();
            StoreError::TimedOut
        })?;
        Ok(answer?)
    }
}

/// Somewhere to run queries: a pool or a transaction. Dropping a transaction rolls it back.
pub struct Db {
    store: Store,
    link: Link,
}

enum Link {
    Pool(DatabaseConnection),
    Transaction(DatabaseTransaction),
}

impl Db {
    /// Returns once the transaction is durable.
    pub async fn commit(self) -> Result<()> {
        match self.link {
            Link::Transaction(transaction) => self.store.in_time(transaction.commit()).await,
            Link::Pool(_) => Ok(()),
        }
    }

    fn dialect(&self) -> Dialect {
        self.store.dialect()
    }

    async fn execute(&self, sql: Sql) -> Result<()> {
        let statement = self.dialect().statement(sql);
        let call = match &self.link {
            Link::Pool(pool) => pool.execute_raw(statement),
            Link::Transaction(transaction) => transaction.execute_raw(statement),
        };
        self.store.in_time(call).await.map(drop)
    }

    async fn execute_all(&self, statements: Vec<Sql>) -> Result<()> {
        for sql in statements {
            self.execute(sql).await?;
        }
        Ok(())
    }

    async fn query(&self, sql: Sql) -> Result<Vec<QueryResult>> {
        let statement = self.dialect().statement(sql);
        let call = match &self.link {
            Link::Pool(pool) => pool.query_all_raw(statement),
            Link::Transaction(transaction) => transaction.query_all_raw(statement),
        };
        self.store.in_time(call).await
    }

    async fn query_all(&self, statements: Vec<Sql>) -> Result<Vec<QueryResult>> {
        let mut rows = Vec::new();
        for sql in statements {
            rows.append(&mut self.query(sql).await?);
        }
        Ok(rows)
    }

    /// The first column of each row.
    async fn integers(&self, sql: Sql) -> Result<Vec<i64>> {
        self.query(sql).await?.iter().map(|row| integer(row, 0)).collect()
    }
}

fn integer(row: &QueryResult, column: usize) -> Result<i64> {
    Ok(row.try_get_by_index(column)?)
}

fn bytes(row: &QueryResult, column: usize) -> Result<Vec<u8>> {
    Ok(row.try_get_by_index(column)?)
}
