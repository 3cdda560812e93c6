//! The database's schema, version by version. A released migration never changes.
//!
//! - `v1_schema` has the tables of release 0.1.0, `v1_records` what they held, and `v1_cron` its cron.
//! - `v2_tables` makes the tables of format 2, and moves any of 0.1.0's data into them.
//!
//! sea-orm's own runner would make its table at every start and refuse the rows of a newer release. So
//! it would serve neither a user who may not create tables, nor an upgrade that goes node by node.

mod lock;
#[cfg(test)]
mod tests;
mod v1_cron;
mod v1_records;
#[cfg(test)]
mod v1_schema;
mod v2_tables;

use std::collections::BTreeSet;

pub use lock::Lock;
use sea_orm::{ConnectionTrait, DbBackend, DbErr, EntityTrait, Statement};
pub use v1_records::link_claim;

use crate::store::{Purpose, Store, StoreError};

/// The migrations that have been applied.
pub mod applied {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "taskyard_migration")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub version: String,
        /// In seconds since 1970.
        pub applied_at: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}

    pub fn row(version: &str) -> ActiveModel {
        Model { version: version.into(), applied_at: jiff::Timestamp::now().as_second() }.into()
    }
}

const V1: &str = "v1_schema";
const V2: &str = "v2_tables";
/// Stands among the applied migrations while `taskyard copy` fills the tables.
pub const UNFINISHED_COPY: &str = "unfinished_copy";

/// No message holds the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum MigrationError {
    #[error(
        "a node of release 0.1.0 is still using the database; stop them all, then start this one"
    )]
    OldNodeIsLive,
    #[error(
        "`taskyard copy` has not finished filling the database; let it finish, or run it again"
    )]
    UnfinishedCopy,
    #[error("taskyard_commit is empty, so the database is not whole; restore it from a backup")]
    NoCommit,
    #[error("cannot prepare the database's tables: {0}")]
    Store(#[from] StoreError),
}

impl From<DbErr> for MigrationError {
    fn from(error: DbErr) -> MigrationError {
        StoreError::from(error).into()
    }
}

type Result<T> = std::result::Result<T, MigrationError>;

/// How far a database has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// No release has served from it.
    Empty,
    /// It is as 0.1.0 left it, or its migration is unfinished.
    FirstRelease,
    Current,
    /// It has migrations that this release lacks.
    Newer,
    UnfinishedCopy,
}

/// Makes the tables, or brings them up to date. It only reads a database that is so already.
pub async fn run(store: &Store) -> Result<()> {
    let mut found = stage(store).await?;
    if matches!(found, Stage::Empty | Stage::FirstRelease) {
        let lock = Lock::take(store).await?;
        let migrated = migrate(store, &lock).await;
        lock.release().await;
        found = migrated?;
    }
    if found == Stage::UnfinishedCopy {
        return Err(MigrationError::UnfinishedCopy);
    }
    store.db(Purpose::Election).last_commit().await?.map(drop).ok_or(MigrationError::NoCommit)
}

/// Applies what the database lacks, and gives the stage that it is then at.
pub async fn migrate(store: &Store, _: &Lock) -> Result<Stage> {
    match stage(store).await? {
        Stage::Empty | Stage::FirstRelease => {
            v2_tables::apply(store).await.map(|()| Stage::Current)
        }
        stage => Ok(stage),
    }
}

pub async fn stage(store: &Store) -> Result<Stage> {
    if !relations(store).await?.contains("taskyard_migration") {
        return Ok(Stage::Empty);
    }
    let rows = applied::Entity::find().all(&store.db(Purpose::Election)).await?;
    let has = |version| rows.iter().any(|row| row.version == version);
    Ok(if has(UNFINISHED_COPY) {
        Stage::UnfinishedCopy
    } else if rows.iter().any(|row| row.version != V1 && row.version != V2) {
        Stage::Newer
    } else if has(V2) {
        Stage::Current
    } else if has(V1) {
        Stage::FirstRelease
    } else {
        Stage::Empty
    })
}

/// Whether any task is in 0.1.0's tables.
pub async fn has_old_tasks(store: &Store) -> Result<bool> {
    Ok(relations(store).await?.contains("taskyard_spec")
        && !query(store, "SELECT seq FROM taskyard_spec LIMIT 1").await?.is_empty())
}

/// The names of Taskyard's tables and views.
async fn relations(store: &Store) -> Result<BTreeSet<String>> {
    let sql = match store.backend() {
        DbBackend::Postgres => {
            "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relname LIKE 'taskyard%' AND nspname = current_schema()"
        }
        DbBackend::MySql => {
            "SELECT table_name FROM information_schema.tables \
             WHERE table_name LIKE 'taskyard%' AND table_schema = database()"
        }
        _ => "SELECT name FROM sqlite_schema WHERE name LIKE 'taskyard%'",
    };
    let statement = Statement::from_string(store.backend(), sql);
    let rows = store.db(Purpose::Election).query_all_raw(statement).await?;
    rows.iter().map(|row| Ok(row.try_get_by_index(0)?)).collect()
}

/// Runs a query that may take any time.
async fn query(store: &Store, sql: impl Into<String>) -> Result<Vec<sea_orm::QueryResult>> {
    Ok(store.connection().query_all_raw(Statement::from_string(store.backend(), sql)).await?)
}
