//! Opens a database, and keeps its connections.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use sea_orm::{ConnectionTrait, DatabaseConnection, DbBackend, Statement};
use sqlx::{
    ConnectOptions, Connection, Executor,
    mysql::MySqlPoolOptions,
    pool::PoolOptions,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{
        SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions,
        SqliteSynchronous,
    },
};

use super::{
    db::{Db, Pool, Purpose, StoreError, TIMEOUT},
    location::Location,
    pooler,
    rows::Charset,
    tuning,
};

/// Connections for callers' reads. The leader's loads have their own, so callers cannot hold them up.
const READERS: u32 = 6;
const LOADERS: u32 = 4;

/// PostgreSQL's planner settings. They force the one right plan of each query, since a plan that
/// was made while a table was empty would otherwise be kept. They are given at login, so that a
/// pooler can never pass them on to another client.
const PLANNER: [(&str, &str); 7] = [
    ("enable_seqscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_bitmapscan", "off"),
    ("jit", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("plan_cache_mode", "force_generic_plan"),
];

/// No message holds the URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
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
    #[error(
        "the pooler at {0} is in transaction mode and does not carry prepared statements; use session \
         mode, or PgBouncer 1.21 or later with max_prepared_statements"
    )]
    Pooler(String),
    #[error("cannot use the database: {0}")]
    Store(#[from] StoreError),
}

/// A database that is open. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    location: Location,
    charset: Charset,
    readers: Arc<Pool>,
    loaders: Arc<Pool>,
    /// By purpose.
    queries: [Arc<AtomicU64>; 4],
    /// Keeps a second server off a SQLite file.
    _lock: Option<File>,
}

impl Store {
    pub async fn open(mut location: Location) -> Result<Store, OpenError> {
        let mut lock = None;
        match &mut location {
            Location::Sqlite(options) => lock = Some(claim_file(options).await?),
            Location::Postgres(options) => *options = probe_postgres(options).await?,
            Location::MySql(options) => {
                let place = format!("{}:{}", options.get_host(), options.get_port());
                let _ = probe(options, place).await?.close().await;
            }
        }
        let pool = |size, is_read_only| {
            let location = location.clone();
            Pool::new(size, move || location.pool(size, is_read_only))
        };
        let (readers, loaders) = (pool(READERS, true), pool(LOADERS, false));
        let (charset, queries) = (Charset::UNICODE, Default::default());
        let mut inner = Inner { location, charset, readers, loaders, queries, _lock: lock };
        inner.charset = inspect(&inner.loaders.connection()).await?;
        Ok(Store(Arc::new(inner)))
    }

    pub fn location(&self) -> &Location {
        &self.0.location
    }

    pub fn backend(&self) -> DbBackend {
        match self.0.location {
            Location::Sqlite(_) => DbBackend::Sqlite,
            Location::Postgres(_) => DbBackend::Postgres,
            Location::MySql(_) => DbBackend::MySql,
        }
    }

    /// Whether other nodes may be using the database.
    pub fn is_shared(&self) -> bool {
        self.backend() != DbBackend::Sqlite
    }

    pub fn charset(&self) -> Charset {
        self.0.charset
    }

    pub fn db(&self, purpose: Purpose) -> Db {
        let pool = if purpose == Purpose::Read { &self.0.readers } else { &self.0.loaders };
        let queries = self.0.queries[purpose as usize].clone();
        Db { pool: pool.clone(), backend: self.backend(), queries }
    }

    /// For callers' reads.
    pub fn reader(&self) -> Db {
        self.db(Purpose::Read)
    }

    /// For transactions, and for work that may take any time.
    pub fn connection(&self) -> DatabaseConnection {
        self.0.loaders.connection()
    }

    pub(super) fn count(&self, purpose: Purpose, queries: u64) {
        self.0.queries[purpose as usize].fetch_add(queries, Relaxed);
    }

    /// How many round trips this node has made for a purpose.
    pub fn queries(&self, purpose: Purpose) -> u64 {
        self.0.queries[purpose as usize].load(Relaxed)
    }

    /// Closes the connections, which lets SQLite fold its log into its file.
    pub async fn close(&self) {
        for pool in [&self.0.readers, &self.0.loaders] {
            let _ = tokio::time::timeout(Duration::from_secs(1), pool.connection().close()).await;
        }
    }
}

/// Says what text the database can hold, and warns of a setting that could lose tasks.
async fn inspect(db: &DatabaseConnection) -> Result<Charset, StoreError> {
    let backend = db.get_database_backend();
    let ask = |sql| db.query_one_raw(Statement::from_string(backend, sql));
    match backend {
        DbBackend::Postgres => {
            let row = ask("SELECT current_setting('server_encoding')").await?;
            let name: Option<String> = row.map(|row| row.try_get_by_index(0)).transpose()?;
            return Ok(Charset::of_postgres(&name.unwrap_or_default()));
        }
        DbBackend::MySql => {
            let unsynced = "SELECT 1 FROM DUAL WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)";
            if ask(unsynced).await?.is_some() {
                tracing::warn!(
                    "set innodb_flush_log_at_trx_commit = 1, or a crash of the database can lose tasks"
                );
            }
        }
        _ => {}
    }
    Ok(Charset::UNICODE)
}

/// Gives the options to connect with.
async fn probe_postgres(plain: &PgConnectOptions) -> Result<PgConnectOptions, OpenError> {
    let place = format!("{}:{}", plain.get_host(), plain.get_port());
    let first = probe(plain, place.clone()).await?;
    // A pooler refuses settings at login. Without them a plan may be slow until the next ANALYZE.
    let tuned = plain.clone().options(PLANNER);
    let (options, second) = match probe(&tuned, place.clone()).await {
        Ok(second) => (tuned, second),
        Err(_) => (plain.clone(), probe(plain, place.clone()).await?),
    };
    let checked = tokio::time::timeout(TIMEOUT, pooler::loses_statements(first, second)).await;
    match checked.map_err(|_| StoreError::TimedOut(TIMEOUT))?.map_err(StoreError::from)? {
        true => Err(OpenError::Pooler(place)),
        false => Ok(options),
    }
}

/// Connects once without a pool, which would hide the cause of a failure behind its retries.
async fn probe<O: ConnectOptions<Connection: Sized>>(
    options: &O,
    place: String,
) -> Result<O::Connection, OpenError> {
    let error = match tokio::time::timeout(TIMEOUT, options.connect()).await {
        Ok(Ok(connection)) => return Ok(connection),
        Ok(Err(error)) => error,
        Err(_) => {
            return Err(OpenError::Unreachable {
                place,
                cause: format!("no answer within {TIMEOUT:?}"),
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
    tuning::start();
    let mut connection = options.connect().await.map_err(|error| failed(&error))?;
    let tables: Vec<String> =
        sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'")
            .fetch_all(&mut connection)
            .await
            .map_err(|error| failed(&error))?;
    connection.close().await.map_err(|error| failed(&error))?;
    if !tables.is_empty() && !tables.iter().any(|table| table == "taskyard_migration") {
        return Err(OpenError::Foreign(path.into()));
    }
    // These are kept in the file, and the first two can be set only while it is empty.
    let mut options = options.clone().journal_mode(SqliteJournalMode::Wal);
    if tables.is_empty() {
        options = options.page_size(8192).auto_vacuum(SqliteAutoVacuum::Incremental);
    }
    let connection = options.connect().await.map_err(|error| failed(&error))?;
    connection.close().await.map_err(|error| failed(&error))?;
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

impl Location {
    /// A pool that connects when it is first used.
    fn pool(&self, size: u32, is_read_only: bool) -> DatabaseConnection {
        match self {
            Location::Sqlite(options) => {
                let options = (options.clone())
                    .pragma("query_only", if is_read_only { "on" } else { "off" })
                    .synchronous(SqliteSynchronous::Full)
                    .statement_cache_capacity(32)
                    .row_buffer_size(1024);
                sized(SqlitePoolOptions::new(), size.min(4))
                    .after_connect(|connection, _| Box::pin(tuning::keep_plans(connection)))
                    .connect_lazy_with(options)
                    .into()
            }
            Location::Postgres(options) => {
                sized(PgPoolOptions::new(), size).connect_lazy_with(options.clone()).into()
            }
            Location::MySql(options) => sized(MySqlPoolOptions::new(), size)
                .after_connect(|connection, _| {
                    let settings = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                        SET autocommit = 1";
                    Box::pin(async move { connection.execute(settings).await.map(drop) })
                })
                .connect_lazy_with(options.clone())
                .into(),
        }
    }
}

fn sized<D: sqlx::Database>(options: PoolOptions<D>, size: u32) -> PoolOptions<D> {
    let options = options.test_before_acquire(false).acquire_timeout(TIMEOUT * 6);
    options.max_connections(size).idle_timeout(Duration::from_secs(60))
}
