//! The settings of a server or worker, and the file that they come from.

pub(crate) mod address;
mod error;
mod file;
mod kinds;
mod message;
mod queues;
#[cfg(feature = "server")]
pub(crate) mod renewal;
mod restart;
pub(crate) mod text;
mod value;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    time::Duration,
};

pub use error::ConfigError;
#[cfg(feature = "server")]
pub use value::parse_duration;

use crate::proto::{KeySettings, QueueSettings, RetryPolicy, Schedule};

/// Everything that a server or worker can be told. Paths are already resolved.
#[derive(Clone, Debug)]
pub struct Config {
    /// The address to listen on, as `HOST:PORT`.
    pub listen: String,
    /// Where other nodes reach this one, as `HOST:PORT`, if not where it listens.
    pub advertise: Option<String>,
    /// Listen beyond loopback even with no tokens.
    pub insecure: bool,
    /// A database URL. Unset means SQLite in the data directory.
    pub database: Option<Secret>,
    /// Where SQLite and result files are kept by default.
    pub data_dir: PathBuf,
    /// A silent worker loses its attempts after this.
    pub lease: Duration,
    /// From asking a handler to stop until killing it.
    pub stop_grace: Duration,
    /// How long a shutdown lets running tasks finish.
    pub shutdown_grace: Duration,
    /// How long a server that is shutting down says that it is not ready, and still serves. Unset
    /// means 5 s, or none on SQLite.
    pub shutdown_delay: Option<Duration>,
    /// The longest that a stream stays silent.
    pub keepalive: Duration,
    /// How long finished tasks are kept, unless their queue says otherwise. Unset keeps what the
    /// service has, which at first is 30 days.
    pub retention: Option<Duration>,
    /// Where result files live. Unset means a folder in the data directory.
    pub files: Option<FileStore>,
    /// Web pages that may call.
    pub allowed_origins: Vec<String>,
    /// Take tasks from the table `taskyard_inbox`.
    pub inbox: bool,
    /// Queues to create, by name.
    pub queues: BTreeMap<String, QueueSettings>,
    /// Settings of single keys, by queue and then by key.
    pub keys: BTreeMap<String, BTreeMap<String, KeySettings>>,
    /// Kinds of task, by name.
    pub kinds: BTreeMap<String, Kind>,
    /// Schedules to keep, by name.
    pub schedules: BTreeMap<String, Schedule>,
    /// Who may call, by name. With none, the server is open.
    pub tokens: BTreeMap<String, Token>,
    /// TLS on the server's port.
    pub tls: Option<Tls>,
    /// Redis lists to take tasks from, by name.
    pub redis: BTreeMap<String, RedisIntake>,
}

impl Default for Config {
    fn default() -> Self {
        Config {
            listen: "127.0.0.1:50051".into(),
            advertise: None,
            insecure: false,
            database: None,
            data_dir: "taskyard-data".into(),
            lease: Duration::from_secs(15),
            stop_grace: Duration::from_secs(10),
            shutdown_grace: Duration::from_secs(15),
            shutdown_delay: None,
            keepalive: Duration::from_secs(20),
            retention: None,
            files: None,
            allowed_origins: Vec::new(),
            inbox: false,
            queues: BTreeMap::new(),
            keys: BTreeMap::new(),
            kinds: BTreeMap::new(),
            schedules: BTreeMap::new(),
            tokens: BTreeMap::new(),
            tls: None,
            redis: BTreeMap::new(),
        }
    }
}

#[cfg(feature = "server")]
impl Config {
    pub(crate) fn file_store(&self) -> FileStore {
        self.files.clone().unwrap_or_else(|| FileStore::Folder(self.data_dir.join("files")))
    }
}

/// Where result files live.
#[derive(Clone, Debug, PartialEq)]
pub enum FileStore {
    /// A local or mounted folder.
    Folder(PathBuf),
    /// `s3://bucket/prefix`, reached as the `AWS_*` variables say.
    S3 {
        /// The bucket's name.
        bucket: String,
        /// What every object's name starts with.
        prefix: String,
    },
}

/// One kind of task: its defaults and, optionally, how this process runs it.
#[derive(Clone, Debug, Default)]
pub struct Kind {
    /// The only queue that it runs in.
    pub queue: Option<String>,
    /// How many run at once in this process.
    pub slots: Option<u32>,
    /// For one attempt.
    pub timeout: Option<Duration>,
    /// How long after its submit a task may still start.
    pub ttl: Option<Duration>,
    /// Unset fields take the service's defaults.
    pub retry: RetryPolicy,
    /// Unset when a Rust function or a remote worker runs it.
    pub handler: Option<KindHandler>,
}

/// A handler that the configuration can describe.
#[derive(Clone, Debug)]
pub enum KindHandler {
    /// Runs a program.
    Command(CommandKind),
    /// Calls a URL.
    Http(HttpKind),
}

/// A program to run for each task.
#[derive(Clone, Debug, Default)]
pub struct CommandKind {
    /// The program and its arguments, which may hold `{field}` placeholders.
    pub command: Vec<String>,
    /// Its working folder.
    pub dir: PathBuf,
    /// Added to its environment.
    pub env: BTreeMap<String, Secret>,
    /// Exit statuses that fail the task with no further attempt.
    pub permanent_exit_codes: Vec<i32>,
}

/// A URL to call for each task.
#[derive(Clone, Debug)]
pub struct HttpKind {
    /// May hold `{field}` placeholders in its path and query.
    pub url: Secret,
    /// The request's method.
    pub method: http::Method,
    /// Added to each request.
    pub headers: BTreeMap<String, Secret>,
    /// Signs each request as Standard Webhooks describes.
    pub signing_secret: Option<Secret>,
}

/// A caller's credentials and what they allow.
#[derive(Clone, Debug)]
pub struct Token {
    /// What the caller sends as its bearer token.
    pub secret: Secret,
    /// What it may do.
    pub roles: BTreeSet<Role>,
    /// The queues that exist for it. Unset means all.
    pub queues: Option<BTreeSet<String>>,
}

/// A set of calls that a token may make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Submit, release, update, cancel, retry and delete.
    Submit,
    /// Get, list, watch, download, share and read metrics.
    Read,
    /// The worker API.
    Work,
    /// Everything.
    Admin,
}

/// The PEM files for TLS.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate chain.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// When set, clients must show a certificate that this authority signed.
    pub client_ca: Option<PathBuf>,
}

/// A Redis list to take tasks from.
#[derive(Clone, Debug, PartialEq)]
pub struct RedisIntake {
    /// The Redis server.
    pub url: Secret,
    /// The list's key.
    pub list: String,
    /// Each item is this kind's payload. Unset, each is a `TaskSpec` in JSON.
    pub kind: Option<String>,
}

/// Text that stays out of logs and errors.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Secret(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}
