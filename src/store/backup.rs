//! Copies a SQLite database while a server uses it.

use std::path::Path;

use sqlx::{ConnectOptions, Connection, sqlite::SqliteConnectOptions};

use super::db::TIMEOUT;

/// Writes `from` as of one moment to the new file `to`. The server's commits do not wait for it.
pub async fn copy_sqlite(from: &Path, to: &Path) -> Result<(), sqlx::Error> {
    let options = SqliteConnectOptions::new().filename(from).read_only(true);
    let mut connection =
        options.busy_timeout(TIMEOUT).disable_statement_logging().connect().await?;
    let copy = sqlx::query("VACUUM INTO CAST(? AS TEXT)").bind(to.as_os_str().as_encoded_bytes());
    copy.execute(&mut connection).await?;
    connection.close().await
}
