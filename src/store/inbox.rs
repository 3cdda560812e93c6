//! The table through which an application submits inside its own transaction.
//!
//! Its rows are locked in a transaction of their own while their tasks are committed. So an application
//! that has locked one holds up no commit, and one that has deleted one knows that it will not run.

use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseConnection, DatabaseExecutor, DatabaseTransaction,
    DbBackend, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Statement,
    TransactionTrait,
    sea_query::{Expr, LockBehavior, LockType},
};

use super::{
    connect::Store,
    db::{Db, Purpose, Result, StoreError, TIMEOUT},
    entities::inbox::{Column, Entity},
};

impl Db {
    /// The first `limit` rows after `id` that have not been set aside: id and size in bytes.
    pub async fn inbox_sizes(&self, id: i64, limit: usize) -> Result<Vec<(i64, usize)>> {
        let select = (Entity::find().select_only().column(Column::Id))
            // Adding to the id gives the length the same type on every database.
            .column_as(Expr::cust("id - id + octet_length(task)"), "bytes")
            .filter(Column::Id.gt(id))
            .filter(Column::Error.is_null())
            .order_by_asc(Column::Id);
        let rows: Vec<(i64, i64)> = select.limit(limit as u64).into_tuple().all(self).await?;
        Ok(rows.into_iter().map(|(id, bytes)| (id, bytes as usize)).collect())
    }

    /// Those of these rows that are still there.
    pub async fn inbox_ids(&self, ids: &[i64]) -> Result<Vec<i64>> {
        let select = Entity::find().select_only().column(Column::Id);
        Ok(select
            .filter(self.among(Column::Id, ids.iter().copied()))
            .into_tuple()
            .all(self)
            .await?)
    }
}

impl Store {
    /// SQL for a row's task as bytes, which are UTF-8 if it is text at all.
    pub fn inbox_task_bytes(&self) -> &'static str {
        match self.backend() {
            DbBackend::Postgres if self.charset().is_unchecked => "convert_to(task, 'SQL_ASCII')",
            DbBackend::Postgres => "convert_to(task, 'UTF8')",
            DbBackend::MySql => "CAST(task AS BINARY)",
            _ => "CAST(task AS BLOB)",
        }
    }
}

/// Rows of the inbox that nobody else can change, until this is dropped or finished.
pub struct InboxLock {
    store: Store,
    pool: DatabaseConnection,
    /// Unset on SQLite, where it would lock the whole database.
    transaction: Option<DatabaseTransaction>,
}

async fn in_time<T>(work: impl Future<Output = std::result::Result<T, DbErr>>) -> Result<T> {
    Ok(tokio::time::timeout(TIMEOUT, work).await.map_err(|_| StoreError::TimedOut(TIMEOUT))??)
}

impl InboxLock {
    /// Locks those of these rows that are still to be taken in and that nobody else has locked.
    /// Gives them in order: id and, unless it is over `most_bytes`, task.
    pub async fn take(
        store: &Store,
        ids: &[i64],
        most_bytes: usize,
    ) -> Result<(InboxLock, Vec<(i64, Option<Vec<u8>>)>)> {
        // The time limits free the rows if this node freezes.
        let limit = if store.backend() == DbBackend::MySql { MYSQL_LIMIT } else { POSTGRES_LIMIT };
        let bytes = store.inbox_task_bytes();
        let task =
            Expr::cust(format!("CASE WHEN octet_length(task) <= {most_bytes} THEN {bytes} END"));
        let select = (Entity::find().select_only().column(Column::Id).column_as(task, "task"))
            .filter(Column::Error.is_null())
            .filter(store.reader().among(Column::Id, ids.iter().copied()))
            .apply_if(store.is_shared().then_some(LockType::Update), |select, lock| {
                select.lock_with_behavior(lock, LockBehavior::SkipLocked)
            });
        store.count(Purpose::Read, 1);
        let mut lock =
            InboxLock { store: store.clone(), pool: store.connection(), transaction: None };
        in_time(async {
            if store.is_shared() {
                lock.transaction.insert(lock.pool.begin().await?).execute_unprepared(limit).await?;
            }
            let mut rows: Vec<(i64, Option<Vec<u8>>)> = select.into_tuple().all(&lock.db()).await?;
            rows.sort_unstable_by_key(|(id, _)| *id);
            Ok((lock, rows))
        })
        .await
    }

    fn db(&self) -> DatabaseExecutor<'_> {
        self.transaction.as_ref().map_or((&self.pool).into(), Into::into)
    }

    /// Deletes the rows that were `taken`, and leaves the `refused` where they are, with the reasons.
    pub async fn finish(self, taken: &[i64], refused: Vec<(i64, String)>) -> Result<()> {
        let (backend, mut by_reason) =
            (self.store.backend(), std::collections::BTreeMap::<_, Vec<_>>::new());
        refused.into_iter().for_each(|(id, reason)| by_reason.entry(reason).or_default().push(id));
        if backend == DbBackend::MySql && !taken.is_empty() {
            // Given a list, MySQL scans a small table whatever the hints, and waits at each locked row.
            let delete = "DELETE i FROM JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) given \
                STRAIGHT_JOIN taskyard_inbox i FORCE INDEX (PRIMARY) ON i.id = given.id";
            let ids = [serde_json::json!(taken).to_string().into()];
            in_time(self.db().execute_raw(Statement::from_sql_and_values(backend, delete, ids)))
                .await?;
        } else if !taken.is_empty() {
            let among = self.store.reader().among(Column::Id, taken.iter().copied());
            in_time(Entity::delete_many().filter(among).exec(&self.db())).await?;
        }
        for (reason, ids) in by_reason {
            let set = Entity::update_many()
                .col_expr(Column::Error, Expr::val(self.store.charset().fit(reason)));
            let among = self.store.reader().among(Column::Id, ids.into_iter());
            in_time(set.filter(among).exec(&self.db())).await?;
        }
        match self.transaction {
            Some(transaction) => in_time(transaction.commit()).await,
            None => Ok(()),
        }
    }
}

const POSTGRES_LIMIT: &str = "SET LOCAL idle_in_transaction_session_timeout = '10s'";
const MYSQL_LIMIT: &str = "SET wait_timeout = 10";
