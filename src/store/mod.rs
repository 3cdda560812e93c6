//! All SQL, through sea-orm: one store for SQLite, PostgreSQL and MySQL.
//!
//! - `connect` opens and migrates a database; `dialect` has every statement that differs.
//! - `sql` builds statements, and `db` runs them.
//! - `tasks`, `search`, `logs`, `journal` and `inbox` each add their queries to [`Db`].

mod backup;
mod connect;
mod db;
mod dialect;
mod inbox;
mod journal;
mod logs;
mod search;
mod sql;
mod tasks;

use std::{
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

pub use backup::copy_sqlite;
pub use connect::Location;
pub use db::Db;
pub use journal::{RECORDS_PER_PAGE, Record};
pub use logs::LogChunk;
use parking_lot::Mutex;
use sea_orm::{
    AccessMode, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbErr, IsolationLevel,
    TransactionOptions, TransactionTrait,
};
pub use search::{Order, Search};
pub use tasks::Results;
use tokio::sync::Notify;

use self::{
    connect::{Role, Target},
    db::{Link, Writing, bytes, integer},
    dialect::Dialect,
    sql::Sql,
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
    #[error("too many reads are waiting for the database")]
    Crowded,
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
        match error {
            StoreError::Crowded => Refusal::Overloaded,
            error => Refusal::DatabaseUnavailable(error.to_string()),
        }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// A database that is open and migrated. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Pools>);

struct Pools {
    target: Target,
    writer: Mutex<DatabaseConnection>,
    idle_writer: Mutex<Option<DatabaseTransaction>>,
    readers: Mutex<DatabaseConnection>,
    renewed: Notify,
    last_renewal: Mutex<Instant>,
    last_read: Mutex<Option<Instant>>,
    /// Keeps a second server off a SQLite file.
    _lock: Option<File>,
}

pub struct Begun {
    pub db: Db,
    /// The database's.
    pub clock: Time,
    /// The number of the latest journal record.
    pub journal: i64,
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

    /// For reads that each stand alone.
    pub fn reader(&self) -> Db {
        Db::new(self, Link::Pool(self.0.readers.lock().clone()))
    }

    /// The writer's connection, for reads between transactions. Give it back with [`Db::commit`].
    pub async fn writer(&self) -> Result<Db> {
        self.take_writer(false).await
    }

    async fn take_writer(&self, has_begun: bool) -> Result<Db> {
        let (idle, pool) = (self.0.idle_writer.lock().take(), self.0.writer.lock().clone());
        let connection = match idle {
            Some(connection) => connection,
            None => {
                let connection = self.in_time(pool.begin()).await?;
                self.in_time(connection.execute_unprepared("COMMIT")).await?;
                connection
            }
        };
        let state = Mutex::new(Writing { has_begun, ..Writing::default() });
        Ok(Db::new(self, Link::Writer { connection, state }))
    }

    /// For reads that must agree with each other. End it with [`Db::commit`].
    pub async fn snapshot(&self) -> Result<Db> {
        let options = TransactionOptions {
            isolation_level: self.is_shared().then_some(IsolationLevel::RepeatableRead),
            access_mode: self.is_shared().then_some(AccessMode::ReadOnly),
            sqlite_transaction_mode: None,
        };
        let pool = self.0.readers.lock().clone();
        Ok(Db::new(self, Link::Snapshot(self.in_time(pool.begin_with_options(options)).await?)))
    }

    /// Begins the only write transaction in the whole service.
    pub async fn begin(&self) -> Result<Begun> {
        let db = self.take_writer(self.is_shared()).await?;
        let Some((lock, clock)) = self.dialect().lock_and_clock() else {
            return Ok(Begun { db, clock: jiff::Timestamp::now().into(), journal: 0 });
        };
        db.execute_plain(lock).await?;
        // A statement of its own, so that it sees what was committed during the wait for the lock.
        let text = format!("SELECT {clock}, COALESCE(max(number), 0) FROM taskyard_journal");
        let row = db.query(Sql::new(text, [])).await?.remove(0);
        Ok(Begun { db, clock: Time(integer(&row, 0)?), journal: integer(&row, 1)? })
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
        *self.0.last_renewal.lock() = Instant::now();
        self.0.idle_writer.lock().take();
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
        self.0.idle_writer.lock().take();
        for pool in [&self.0.readers, &self.0.writer] {
            let pool = pool.lock().clone();
            let _ = tokio::time::timeout(Duration::from_secs(1), pool.close()).await;
        }
    }

    /// The time allowed includes the wait for a connection. If other reads were answered right up to
    /// its end, that wait was the cause.
    fn explain_read<T>(&self, outcome: Result<T>) -> Result<T> {
        let mut last_read = self.0.last_read.lock();
        let is_answering = || last_read.is_some_and(|last| last.elapsed() < PATIENCE / 5);
        match outcome {
            Err(StoreError::TimedOut) if is_answering() => Err(StoreError::Crowded),
            outcome => outcome.inspect(|_| *last_read = Some(Instant::now())),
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
            // A connection that never answers would keep its place in its pool for ever. Of the
            // calls that waited on one pool only the first replaces it, or each would open its own.
            if self.0.last_renewal.lock().elapsed() >= PATIENCE {
                self.renew();
            }
            StoreError::TimedOut
        })?;
        Ok(answer?)
    }
}
