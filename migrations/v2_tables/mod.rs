//! The migration to format 2. It may be killed at any point, since each step tells from the tables
//! whether it is done:
//!
//! 1. The new tables and views are made. Those for tags, logs and the inbox are kept as they are. If
//!    the user lacks a right to that, 0.1.0 can still serve.
//! 2. 0.1.0's ledger and journal are renamed, after which no node of that release can commit.
//! 3. The tasks are moved, a page to a transaction, going on from the last that is there.
//! 4. The metadata is written together with the first commit, which lets a node lead.
//! 5. The old tables are dropped, and the migration is recorded.

mod ledger;
mod schema;
mod tasks;
mod views;

use sea_orm::{ConnectionTrait, DbBackend, EntityTrait, IntoActiveModel, TransactionTrait};

use super::{Result, V2, applied, query, relations};
use crate::{
    model::{Head, Now, Time},
    store::{CommitHeader, Leadership, Purpose, Store, entities::commit},
};

const OLD_TABLES: [&str; 5] =
    ["taskyard_spec", "taskyard_task", "taskyard_lock", ledger::RETIRED[0], ledger::RETIRED[1]];

pub async fn apply(store: &Store) -> Result<()> {
    let mut found = relations(store).await?;
    // On MySQL a first start of 0.1.0 that was cut short leaves only some of its tables, all empty.
    let is_in_service = ledger::LIVE.iter().all(|table| found.contains(*table));
    if is_in_service {
        ledger::refuse_live_nodes(store).await?;
        tracing::info!("migrating the database from release 0.1.0, which cannot use it afterwards");
        enable_auto_vacuum(store).await?;
    }
    if !found.contains(views::LAST) {
        execute(store, schema::statements(store.backend())).await?;
    }
    if is_in_service {
        execute(store, ledger::retire(store.backend())).await?;
        found = relations(store).await?;
    }

    let db = store.db(Purpose::Election);
    if db.last_commit().await?.is_none() {
        let now = db.clock().await?;
        if found.contains(ledger::RETIRED[0]) {
            let converted = ledger::read_retired(store).await?;
            tasks::move_all(store, &converted.metadata, now).await?;
            ledger::write(store, converted, now).await?;
            tracing::info!("the database is migrated");
        } else {
            let first = first_commit(Head::default(), now).into_active_model();
            commit::Entity::insert(first).exec_without_returning(&store.connection()).await?;
        }
    }

    let old = OLD_TABLES.into_iter().chain(ledger::LIVE).filter(|table| found.contains(*table));
    execute(store, old.map(|table| format!("DROP TABLE IF EXISTS {table}")).collect()).await?;
    applied::Entity::insert(applied::row(V2)).exec_without_returning(&store.connection()).await?;
    Ok(())
}

/// It has resigned, so the first node takes the lead at once.
fn first_commit(head: Head, now: Time) -> commit::Model {
    let leadership = Leadership { has_resigned: true, ..Leadership::default() };
    let now = Now { wall: now, steady: now };
    CommitHeader { number: 1, token: 0, format: 2, now, head, leadership, compacted: 1, term: 1 }
        .row(None)
}

/// In one round trip and, except on MySQL, one transaction.
async fn execute(store: &Store, statements: Vec<String>) -> Result<()> {
    if statements.is_empty() {
        return Ok(());
    }
    let transaction = store.connection().begin().await?;
    transaction.execute_unprepared(&statements.join(";\n")).await?;
    Ok(transaction.commit().await?)
}

/// Lets a SQLite file shrink from now on. That takes one VACUUM, which is quickest before the new
/// tables are filled.
async fn enable_auto_vacuum(store: &Store) -> Result<()> {
    const INCREMENTAL: i64 = 2;
    if store.backend() != DbBackend::Sqlite {
        return Ok(());
    }
    let mode = query(store, "PRAGMA auto_vacuum").await?;
    if mode.first().map(|row| row.try_get_by_index(0)).transpose()? != Some(INCREMENTAL) {
        let vacuum = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
        store.connection().execute_unprepared(vacuum).await?;
    }
    Ok(())
}
