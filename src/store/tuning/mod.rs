//! Sets SQLite up for speed at run time, since build flags reach only a build from a checkout.

mod log_sync;

use std::{ffi::c_int, path::Path, ptr, sync::Once};

use rusqlite::{Connection, OpenFlags, config::DbConfig, ffi};
use sqlx::SqliteConnection;

/// Call it before the first connection.
pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // Counting allocations takes a lock that all connections share. If the program has already
        // used SQLite for itself, this is refused and changes nothing.
        // SAFETY: the option takes one `int`.
        unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int) };
        log_sync::register();
    });
}

/// Opens the connection that commits, which also keeps its plans as [`keep_plans`] describes.
pub fn open_writer(file: &Path) -> rusqlite::Result<Connection> {
    start();
    let connection =
        Connection::open_with_flags_and_vfs(file, OpenFlags::default(), log_sync::VFS)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

/// Keeps SQLite from planning a prepared statement again whenever it is given new values.
pub async fn keep_plans(connection: &mut SqliteConnection) -> sqlx::Result<()> {
    let mut locked = connection.lock_handle().await?;
    let (handle, option) = (locked.as_raw_handle().as_ptr(), ffi::SQLITE_DBCONFIG_ENABLE_QPSG);
    // SAFETY: the connection is locked, and the option takes an `int` and a pointer that may be null.
    match unsafe { ffi::sqlite3_db_config(handle, option, 1 as c_int, ptr::null_mut::<c_int>()) } {
        ffi::SQLITE_OK => Ok(()),
        code => Err(sqlx::Error::Configuration(ffi::Error::new(code).into())),
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    #[test]
    fn a_statement_is_planned_once_whatever_its_values() {
        let folder = tempfile::tempdir().unwrap();
        let replans = |connection: Connection| {
            let schema = "CREATE TABLE IF NOT EXISTS t (a)";
            connection.execute_batch(schema).unwrap();
            let mut statement = connection.prepare("SELECT a FROM t LIMIT ?").unwrap();
            (1..4).for_each(|value| assert!(!statement.exists([value]).unwrap()));
            statement.get_status(StatementStatus::RePrepare)
        };
        assert_eq!(replans(open_writer(&folder.path().join("db")).unwrap()), 0);
        assert_ne!(replans(Connection::open(folder.path().join("db")).unwrap()), 0);
    }
}
