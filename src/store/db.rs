//! Runs reads: within a time limit, on a connection that is alive, and counted.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sea_orm::{
    ColumnTrait, ConnAcquireErr, ConnectionTrait, DatabaseConnection, DbBackend, DbErr, ExecResult,
    QueryResult, RuntimeErr, Statement, Value,
    sea_query::{Expr, ValueType, postgres_array::NotU8},
};
use sea_orm_migration::async_trait::async_trait;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::model::Refusal;

/// How long a database server may take to answer before it counts as away.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// The most values in one query's list.
pub(super) const LIST_VALUES: usize = 4_096;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Database(#[from] DbErr),
    #[error(transparent)]
    Driver(#[from] sqlx::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("the database did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("another node has taken the lead, or the database has gone back to a copy")]
    Fenced,
}

pub type Result<T> = std::result::Result<T, StoreError>;

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        match error {
            StoreError::Database(DbErr::ConnectionAcquire(ConnAcquireErr::Timeout)) => {
                Refusal::Overloaded
            }
            StoreError::Fenced => Refusal::NoLeader(error.to_string()),
            error => Refusal::DatabaseUnavailable(error.to_string()),
        }
    }
}

/// Why the database is asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A commit that changes something.
    Write,
    /// Rows for the leader's decisions.
    Load,
    Read,
    /// Who leads, the clock, and heartbeats.
    Election,
}

impl Purpose {
    pub const ALL: [(Purpose, &str); 4] = [
        (Purpose::Write, "write"),
        (Purpose::Load, "load"),
        (Purpose::Read, "read"),
        (Purpose::Election, "election"),
    ];
}

/// Connections that are replaced together when one turns out to be dead or stuck.
pub(super) struct Pool {
    open: Box<dyn Fn() -> DatabaseConnection + Send + Sync>,
    /// With how often it has been replaced.
    current: Mutex<(DatabaseConnection, u64)>,
    turns: Semaphore,
    /// How many queries the database has answered.
    answered: AtomicU64,
}

impl Pool {
    pub fn new(
        size: u32,
        open: impl Fn() -> DatabaseConnection + Send + Sync + 'static,
    ) -> Arc<Pool> {
        let (current, turns) = (Mutex::new((open(), 0)), Semaphore::new(size as usize));
        Arc::new(Pool { open: Box::new(open), current, turns, answered: AtomicU64::new(0) })
    }

    pub fn connection(&self) -> DatabaseConnection {
        self.current.lock().0.clone()
    }

    /// Waits for a free connection. If none comes in time, the server is overloaded only if the
    /// database answered other queries meanwhile. Otherwise it is the database that is stuck.
    async fn turn(&self) -> std::result::Result<SemaphorePermit<'_>, DbErr> {
        let answered = self.answered.load(Relaxed);
        match timeout(TIMEOUT, self.turns.acquire()).await {
            Ok(turn) => Ok(turn.expect("it is never closed")),
            Err(_) if self.answered.load(Relaxed) == answered => Err(no_answer()),
            Err(_) => Err(DbErr::ConnectionAcquire(ConnAcquireErr::Timeout)),
        }
    }

    /// Of the calls that fail on one generation only the first replaces it.
    fn renew(&self, generation: u64) {
        let mut current = self.current.lock();
        if current.1 == generation {
            *current = ((self.open)(), generation + 1);
        }
    }
}

fn no_answer() -> DbErr {
    DbErr::Conn(RuntimeErr::Internal(StoreError::TimedOut(TIMEOUT).to_string()))
}

/// Somewhere to run queries that each stand alone.
#[derive(Clone)]
pub struct Db {
    pub(super) pool: Arc<Pool>,
    pub(super) backend: DbBackend,
    pub(super) queries: Arc<AtomicU64>,
}

impl Db {
    async fn run<T, F>(
        &self,
        call: impl Fn(DatabaseConnection) -> F,
    ) -> std::result::Result<T, DbErr>
    where
        F: Future<Output = std::result::Result<T, DbErr>>,
    {
        self.queries.fetch_add(1, Relaxed);
        if self.backend == DbBackend::Sqlite {
            return call(self.pool.connection()).await;
        }
        let _turn = self.pool.turn().await?;
        let mut is_first = true;
        loop {
            let (connection, generation) = self.pool.current.lock().clone();
            let outcome = timeout(TIMEOUT, call(connection)).await;
            if let Ok(Ok(answer)) = outcome {
                self.pool.answered.fetch_add(1, Relaxed);
                return Ok(answer);
            }
            self.pool.renew(generation);
            let failed = outcome.map_err(|_| no_answer())?;
            // The database may only have closed the connection while it was idle.
            if !std::mem::take(&mut is_first) {
                return failed;
            }
        }
    }

    /// Matches the rows in which a column has one of at most [`LIST_VALUES`] values.
    pub(super) fn among<T>(&self, column: impl ColumnTrait, values: impl Iterator<Item = T>) -> Expr
    where
        T: Into<Value> + ValueType + NotU8 + Clone,
    {
        let mut values: Vec<T> = values.collect();
        if self.backend == DbBackend::Postgres {
            return column.eq_any(values);
        }
        // Each length of list is a statement to prepare and keep, so there are only a few.
        let length = [1, 8, 64, 256, 1_024, LIST_VALUES].into_iter().find(|it| *it >= values.len());
        if let Some((length, last)) = length.zip(values.last().cloned()) {
            values.resize(length, last);
        }
        column.is_in(values)
    }
}

#[async_trait]
impl ConnectionTrait for Db {
    fn get_database_backend(&self) -> DbBackend {
        self.backend
    }

    async fn execute_raw(&self, statement: Statement) -> std::result::Result<ExecResult, DbErr> {
        let statement = &statement;
        self.run(|db| async move { db.execute_raw(statement.clone()).await }).await
    }

    async fn execute_unprepared(&self, sql: &str) -> std::result::Result<ExecResult, DbErr> {
        self.run(|db| async move { db.execute_unprepared(sql).await }).await
    }

    async fn query_one_raw(
        &self,
        statement: Statement,
    ) -> std::result::Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(
        &self,
        statement: Statement,
    ) -> std::result::Result<Vec<QueryResult>, DbErr> {
        let statement = &statement;
        self.run(|db| async move { db.query_all_raw(statement.clone()).await }).await
    }
}
