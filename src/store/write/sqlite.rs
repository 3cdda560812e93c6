//! SQLite is in this process, so each row is one step of a prepared statement.

use std::path::Path;

use rusqlite::{
    Connection, ToSql, Transaction, TransactionBehavior, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};

use super::{Action, Cell, Fence, Rows};
use crate::store::{
    db::{Result, TIMEOUT},
    tuning,
};

/// Unused pages that are kept for new rows, beside a quarter of the file, and the most freed at once.
const SPARE_PAGES: i64 = 128;
const RECLAIMED_AT_ONCE: i64 = 2_048;

pub fn connect(file: &Path) -> Result<Connection> {
    let connection = tuning::open_writer(file)?;
    connection.busy_timeout(TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    // On macOS a plain sync stops at the drive's cache.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY; \
         PRAGMA cache_size = -4096; PRAGMA journal_size_limit = 16777216; PRAGMA foreign_keys = OFF",
    )?;
    Ok(connection)
}

pub fn write(connection: &mut Connection, fence: Option<&Fence>, all: &[Rows]) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if let Some(fence) = fence {
        let values = fence.values();
        let values = params_from_iter(values.iter().map(Cell::from));
        transaction.prepare_cached(&Fence::sql(parameter))?.execute(values)?;
    }
    for rows in all {
        run(&transaction, rows)?;
    }
    Ok(transaction.commit()?)
}

fn parameter(place: usize) -> String {
    format!("?{}", place + 1)
}

/// Any failure ends the whole transaction, so SQLite need not keep a way to undo one statement.
fn sql(rows @ Rows { action, table, columns, .. }: &Rows) -> String {
    let insert = || {
        let values: Vec<_> = (0..columns.len()).map(parameter).collect();
        format!(
            "INSERT OR ROLLBACK INTO {table} ({}) VALUES ({})",
            columns.join(", "),
            values.join(", ")
        )
    };
    let assignments = || rows.assignments(|place, _| parameter(place));
    match action {
        Action::Insert => insert(),
        Action::Upsert => format!("{} ON CONFLICT DO UPDATE SET {}", insert(), assignments()),
        Action::Update => {
            format!("UPDATE OR ROLLBACK {table} SET {} WHERE {} = ?1", assignments(), columns[0])
        }
        Action::Delete | Action::DeleteRanges => {
            format!("DELETE FROM {table} WHERE {}", rows.condition(parameter))
        }
    }
}

fn run(transaction: &Transaction, rows: &Rows) -> Result<()> {
    let mut statement = transaction.prepare_cached(&sql(rows))?;
    // A parameter starts as null and stays as it was bound, and neighbours share most of their values.
    let mut columns: Vec<_> = rows.used().into_iter().map(|column| (column, Cell::Null)).collect();
    for row in 0..rows.count {
        for ((place, column), bound) in &mut columns {
            if std::mem::replace(bound, column.get(row)) != *bound {
                statement.raw_bind_parameter(*place + 1, *bound)?;
            }
        }
        statement.raw_execute()?;
    }
    Ok(())
}

impl ToSql for Cell<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match *self {
            Cell::Null => ValueRef::Null,
            Cell::Integer(number) => ValueRef::Integer(number),
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
            Cell::Bytes(bytes) => ValueRef::Blob(bytes),
        }))
    }
}

pub fn reclaim_space(connection: &Connection) -> Result<()> {
    let count = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let (free, all) = (count("freelist_count")?, count("page_count")?);
    if free > SPARE_PAGES + all / 4 {
        let pages = free.min(RECLAIMED_AT_ONCE);
        // It frees one page for each row that is read of it.
        connection.pragma(None, "incremental_vacuum", pages, |_| Ok(()))?;
        // The file shrinks only at a checkpoint, and the log only when it starts over.
        connection.busy_timeout(std::time::Duration::ZERO)?;
        let checkpoint = connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()));
        connection.busy_timeout(TIMEOUT)?;
        checkpoint?;
    }
    Ok(())
}
