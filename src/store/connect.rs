//! Opens a database, and brings its schema up to date.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sea_orm::{ConnectionTrait, DatabaseConnection, DbErr};
use sea_orm_migration::MigratorTrait;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor,
    mysql::{MySqlConnectOptions, MySqlPoolOptions},
    pool::PoolOptions,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::Notify;

use super::{
    PATIENCE, Pools, Store,
    dialect::{CHANNEL, Dialect},
};
use crate::{
    migrations::{self, Migrator},
    model::NodeId,
};

/// No message holds the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the database URL is wrong: {0}")]
    Url(String),
    #[error("cannot reach the database at {place}: {cause}")]
    Unreachable { place: String, cause: String },
    #[error("the database at {place} refused the login: {cause}")]
    Login { place: String, cause: String },
    #[error("the database does not exist at {place}; create it first: {cause}")]
    Missing { place: String, cause: String },
    #[error("cannot open {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("another Taskyard server is already using {}; for several, use PostgreSQL or MySQL", .0.display())]
    InUse(PathBuf),
    #[error("{} is another program's database; give Taskyard a file of its own", .0.display())]
    Foreign(PathBuf),
    #[error("the database's schema is newer than this Taskyard (it has {0}); upgrade Taskyard")]
    NewerSchema(String),
    #[error("cannot set up the database's tables: {0}")]
    Migration(#[from] DbErr),
}

/// Where a database is.
pub struct Location(Target);

#[derive(Clone)]
pub(super) enum Target {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
    MySql(MySqlConnectOptions),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Writer,
    Reader,
    Migrator,
}

impl Location {
    /// The database at `url`, or else SQLite in `data_dir`.
    pub fn new(url: Option<&str>, data_dir: &Path) -> Result<Location, OpenError> {
        let Some(url) = url else { return Ok(Location::sqlite(&data_dir.join("taskyard.db"))) };
        let wrong = |error: sqlx::Error| OpenError::Url(error.to_string());
        let target = match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                let options: PgConnectOptions = url.parse().map_err(wrong)?;
                let name = options.get_application_name().unwrap_or("taskyard").to_owned();
                Target::Postgres(options.application_name(&name).disable_statement_logging())
            }
            Some(("mysql" | "mariadb", _)) => {
                let options: MySqlConnectOptions = url.parse().map_err(wrong)?;
                options.get_database().ok_or(OpenError::Url("it names no database".into()))?;
                // The clock is read in the session's time zone.
                Target::MySql(options.timezone(Some("+00:00".into())).disable_statement_logging())
            }
            Some(("sqlite", path))
                if !path.contains(":memory:") && !path.contains("mode=memory") =>
            {
                return Ok(Location::sqlite(
                    url.parse::<SqliteConnectOptions>().map_err(wrong)?.get_filename(),
                ));
            }
            _ => {
                return Err(OpenError::Url(
                    "it must be postgres://…, mysql://… or sqlite://FILE".into(),
                ));
            }
        };
        Ok(Location(target))
    }

    fn sqlite(path: &Path) -> Location {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(PATIENCE);
        Location(Target::Sqlite(options.disable_statement_logging()))
    }

    /// The file, if this is SQLite.
    pub fn file(&self) -> Option<&Path> {
        match &self.0 {
            Target::Sqlite(options) => Some(options.get_filename()),
            _ => None,
        }
    }

    pub async fn open(self) -> Result<Store, OpenError> {
        let target = self.0;
        let lock = match &target {
            Target::Sqlite(options) => Some(claim_file(options).await?),
            Target::Postgres(options) => {
                probe(options, format!("{}:{}", options.get_host(), options.get_port())).await?;
                None
            }
            Target::MySql(options) => {
                probe(options, format!("{}:{}", options.get_host(), options.get_port())).await?;
                None
            }
        };
        migrate(&target).await?;
        let (writer, readers) =
            (Mutex::new(target.pool(Role::Writer)), Mutex::new(target.pool(Role::Reader)));
        Ok(Store(Arc::new(Pools {
            target,
            writer,
            readers,
            idle_writer: Mutex::default(),
            renewed: Notify::new(),
            last_renewal: Mutex::new(std::time::Instant::now()),
            last_read: Mutex::default(),
            _lock: lock,
        })))
    }
}

/// Connects once without a pool, which would hide the cause of a failure behind its retries.
async fn probe<O: ConnectOptions<Connection: Sized>>(
    options: &O,
    place: String,
) -> Result<(), OpenError> {
    let error = match tokio::time::timeout(PATIENCE, options.connect()).await {
        Ok(Ok(connection)) => {
            let _ = connection.close().await;
            return Ok(());
        }
        Ok(Err(error)) => error,
        Err(_) => {
            return Err(OpenError::Unreachable {
                place,
                cause: format!("no answer within {PATIENCE:?}"),
            });
        }
    };
    let Some(refusal) = error.as_database_error() else {
        return Err(OpenError::Unreachable { place, cause: error.to_string() });
    };
    let cause = refusal.message().to_owned();
    let mysql_number =
        refusal.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>().map(|error| error.number());
    Err(match (refusal.code().as_deref(), mysql_number) {
        (Some("3D000"), _) | (_, Some(1049)) => OpenError::Missing { place, cause },
        (Some("28000" | "28P01"), _) | (_, Some(1044)) => OpenError::Login { place, cause },
        _ => OpenError::Unreachable { place, cause },
    })
}

/// Locks a SQLite file for this process, making it if need be, and checks that it is ours.
async fn claim_file(options: &SqliteConnectOptions) -> Result<File, OpenError> {
    let path = options.get_filename();
    let failed = |cause: &dyn std::fmt::Display| OpenError::File {
        path: path.into(),
        cause: cause.to_string(),
    };
    let lock = lock_file(path).map_err(|error| failed(&error))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse(path.into()),
        TryLockError::Error(error) => failed(&error),
    })?;
    let mut connection = options.connect().await.map_err(|error| failed(&error))?;
    let tables: Vec<String> =
        sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'")
            .fetch_all(&mut connection)
            .await
            .map_err(|error| failed(&error))?;
    connection.close().await.map_err(|error| failed(&error))?;
    if !tables.is_empty() && !tables.iter().any(|table| table == migrations::TABLE) {
        return Err(OpenError::Foreign(path.into()));
    }
    Ok(lock)
}

/// The lock is a file of its own, beside wherever the database really is.
fn lock_file(database: &Path) -> std::io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;

    fs::create_dir_all(database.parent().unwrap_or(Path::new(".")))?;
    // Payloads are private, and SQLite gives its other files this one's permissions.
    let create = |path: &Path| File::options().append(true).create(true).mode(0o600).open(path);
    if !database.exists() {
        create(database)?;
    }
    let database = database.canonicalize()?;
    // SQLite would quietly open the file for reading only, and needs the folder for its log.
    for path in database.ancestors().take(2) {
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    }
    create(&database.with_added_extension("lock"))
}

async fn migrate(target: &Target) -> Result<(), OpenError> {
    let connection = target.pool(Role::Migrator);
    if let Some(lock) = target.dialect().migration_lock() {
        connection.execute_unprepared(lock).await?;
    }
    if let Some(sql) = target.dialect().unsynced_commits()
        && connection.query_one_raw(target.dialect().statement(sql)).await?.is_some()
    {
        tracing::warn!(
            "set innodb_flush_log_at_trx_commit = 1, or a crash of the database can lose tasks"
        );
    }
    let known = Migrator::migrations();
    let applied = Migrator::get_migration_models(&connection).await?;
    if let Some(unknown) =
        applied.iter().find(|done| known.iter().all(|known| known.name() != done.version))
    {
        return Err(OpenError::NewerSchema(unknown.version.clone()));
    }
    if applied.len() < known.len() {
        Migrator::up(&connection, None).await?;
    }
    Ok(connection.close().await?)
}

impl Target {
    pub(super) fn dialect(&self) -> Dialect {
        match self {
            Target::Sqlite(_) => Dialect::Sqlite,
            Target::Postgres(_) => Dialect::Postgres,
            Target::MySql(_) => Dialect::MySql,
        }
    }

    /// A pool that connects when it is first used.
    pub(super) fn pool(&self, role: Role) -> DatabaseConnection {
        let settings: Arc<str> = self.dialect().session_settings(role == Role::Writer).into();
        match self {
            Target::Sqlite(options) => {
                let options = match role {
                    Role::Reader => {
                        options.clone().pragma("query_only", "on").statement_cache_capacity(32)
                    }
                    _ => sqlite_writer(options.clone()),
                };
                sized(SqlitePoolOptions::new(), role, 4)
                    .connect_lazy_with(options.row_buffer_size(1024))
                    .into()
            }
            Target::Postgres(options) => sized(PgPoolOptions::new(), role, 8)
                .after_connect(move |connection, _| {
                    let settings = AssertSqlSafe(settings.clone());
                    Box::pin(async move { connection.execute(settings).await.map(drop) })
                })
                .connect_lazy_with(options.clone())
                .into(),
            Target::MySql(options) => sized(MySqlPoolOptions::new(), role, 8)
                .after_connect(move |connection, _| {
                    let settings = AssertSqlSafe(settings.clone());
                    Box::pin(async move { connection.execute(settings).await.map(drop) })
                })
                .connect_lazy_with(options.clone())
                .into(),
        }
    }

    /// Rings `bell` at each other node's commit, until the connection fails.
    pub(super) async fn listen(&self, node: NodeId, bell: &Notify) -> Result<(), sqlx::Error> {
        let Target::Postgres(options) = self else { return std::future::pending().await };
        let pool = PgPoolOptions::new().max_connections(1).connect_lazy_with(options.clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(CHANNEL).await?;
        let own = node.0.to_string();
        loop {
            if listener.recv().await?.payload() != own {
                bell.notify_one();
            }
        }
    }
}

fn sized<D: sqlx::Database>(options: PoolOptions<D>, role: Role, readers: u32) -> PoolOptions<D> {
    let options = options.test_before_acquire(false).acquire_timeout(PATIENCE * 6);
    match role {
        Role::Writer | Role::Migrator => {
            options.max_connections(1).idle_timeout(None).max_lifetime(None)
        }
        Role::Reader => options.max_connections(readers).idle_timeout(Duration::from_secs(60)),
    }
}

fn sqlite_writer(options: SqliteConnectOptions) -> SqliteConnectOptions {
    options
        .page_size(8192)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        // On macOS a plain sync stops at the drive's cache.
        .pragma("fullfsync", "on")
        .pragma("temp_store", "memory")
        .pragma("cache_size", "-4096")
        .pragma("journal_size_limit", "67108864")
        .foreign_keys(false)
        .statement_cache_capacity(400)
}
