//! Looks into the database itself, so that the checks do not rest on the server's word.

use anyhow::{Context, Result, ensure};
use sea_orm::{ConnectionTrait, Database, DatabaseConnection, Statement};

use crate::proto::State;

/// Done before any server starts, since one would begin to run and prune what it found.
pub async fn ensure_empty(url: &str) -> Result<()> {
    // The second is the table of release 0.1.0, which a server would migrate.
    for table in ["taskyard_tasks", "taskyard_task"] {
        // A missing table holds no tasks, and the server explains a database that cannot be opened.
        let Ok(database) = Database::connect(url).await else { return Ok(()) };
        let found =
            count(database, &format!("(SELECT 1 AS one FROM {table} LIMIT 1) AS found")).await;
        ensure!(
            found.unwrap_or(0) == 0,
            "the database already holds tasks; give bench an empty one"
        );
    }
    Ok(())
}

pub async fn tasks_in_state(url: &str, queue: &str, state: State) -> Result<u64> {
    // The error of a failed connection may quote the password.
    let database =
        Database::connect(url).await.ok().context("cannot open the database to check it")?;
    let state = state.as_str_name().trim_start_matches("STATE_").to_lowercase();
    count(database, &format!("taskyard_tasks WHERE state = '{state}' AND queue = '{queue}'")).await
}

async fn count(database: DatabaseConnection, rows: &str) -> Result<u64> {
    let sql = format!("SELECT COUNT(*) FROM {rows}");
    let row =
        database.query_one_raw(Statement::from_string(database.get_database_backend(), sql)).await;
    database.close().await?;
    Ok(row?.context("the count has no row")?.try_get_by_index::<i64>(0)?.try_into()?)
}
