//! Lets one process at a time make or fill a database's tables.

use sqlx::{ConnectOptions, Connection, Executor, MySqlConnection, PgConnection, Row};

use crate::store::{Location, Store, StoreError};

/// It is the lock that 0.1.0 took as it started, so no node of that release starts meanwhile. It has a
/// connection of its own, so dropping it releases the lock.
pub enum Lock {
    /// An open SQLite store has its file to itself.
    File,
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

/// A transaction's lock, since a pooler would hand a session's on to another client.
const POSTGRES_BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL idle_in_transaction_session_timeout = 0; \
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout'";

/// MySQL's locks are the whole server's, and their names have at most 64 characters.
macro_rules! mysql_name {
    () => {
        "CONCAT('taskyard.', LEFT(SHA2(DATABASE(), 224), 40))"
    };
}

impl Lock {
    /// Waits for as long as another process has it.
    pub async fn take(store: &Store) -> Result<Lock, StoreError> {
        let mut lock = Lock::connect(store).await?;
        let mut tries = 0_u32;
        while !lock.try_take().await? {
            tries += 1;
            if tries % 600 == 20 {
                tracing::info!("waiting for another node to finish preparing the database");
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        Ok(lock)
    }

    async fn connect(store: &Store) -> sqlx::Result<Lock> {
        Ok(match store.location() {
            Location::Sqlite(_) => Lock::File,
            Location::Postgres(options) => {
                let mut connection = options.connect().await?;
                connection.execute(POSTGRES_BEGIN).await?;
                Lock::Postgres(connection)
            }
            Location::MySql(options) => {
                let mut connection = options.connect().await?;
                connection.execute("SET wait_timeout = 86400").await?;
                Lock::MySql(connection)
            }
        })
    }

    async fn try_take(&mut self) -> sqlx::Result<bool> {
        match self {
            Lock::File => Ok(true),
            Lock::Postgres(connection) => {
                let sql = "SELECT pg_try_advisory_xact_lock(1952543595, 0)";
                connection.fetch_one(sql).await?.try_get(0)
            }
            Lock::MySql(connection) => {
                let sql = concat!("SELECT 1 FROM DUAL WHERE GET_LOCK(", mysql_name!(), ", 0)");
                Ok(connection.fetch_optional(sql).await?.is_some())
            }
        }
    }

    /// If this fails the connection is gone, and the lock with it.
    pub async fn release(self) {
        match self {
            Lock::File => {}
            Lock::Postgres(mut connection) => {
                let _ = connection.execute("COMMIT").await;
                let _ = connection.close().await;
            }
            Lock::MySql(mut connection) => {
                let _ = connection.execute(concat!("DO RELEASE_LOCK(", mysql_name!(), ")")).await;
                let _ = connection.close().await;
            }
        }
    }
}
