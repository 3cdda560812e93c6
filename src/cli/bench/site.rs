//! The folder of one run, and how its processes are configured.

use std::{
    fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};
use uuid::Uuid;

use super::{
    options::{Options, Workload},
    process::Process,
    proxy,
    role::{NOOP, PROGRESS},
};
use crate::Client;

/// Runs `true`.
pub const COMMAND: &str = "command";
/// Calls the benchmark's own process.
pub const HTTP: &str = "http";

/// The folder of one run, with its configuration files and credentials.
pub struct Site {
    folder: TempDir,
    pub database: String,
    /// As the nodes reach it.
    nodes_database: String,
    token: Option<String>,
}

impl Site {
    pub async fn new(options: &Options, endpoint: &TcpListener) -> Result<Self> {
        let folder = TempDir::with_prefix("taskyard-bench-")?;
        let database = match &options.database {
            None => format!("sqlite://{}", folder.path().join("data/taskyard.db").display()),
            Some(url) => {
                match url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:")) {
                    Some(file) => format!("sqlite://{}", path::absolute(file)?.display()),
                    None => url.clone(),
                }
            }
        };
        let nodes_database = match options.round_trip {
            Some(round_trip) => proxy::start(&database, round_trip)?,
            None => database.clone(),
        };
        let token = options.secure.then(|| Uuid::new_v4().to_string());
        let mut access = String::new();
        if let Some(token) = &token {
            make_certificate(folder.path()).await?;
            access = format!(
                "tls = {{ cert = 'cert.pem', key = 'key.pem' }}
                 tokens.bench = {{ secret = '{token}', roles = ['admin'] }}"
            );
        }
        let (slots, endpoint) = (options.slots(), endpoint.local_addr()?);
        let kinds = match options.workload {
            Workload::Commands => format!("{COMMAND} = {{ slots = {slots}, command = ['true'] }}"),
            Workload::Http => format!("{HTTP} = {{ slots = {slots}, url = 'http://{endpoint}/' }}"),
            _ => format!("{NOOP}.slots = {slots}\n{PROGRESS}.slots = {slots}"),
        };
        let server = format!("listen = '127.0.0.1:0'\ndata_dir = 'data'\n{access}\n");
        fs::write(folder.path().join("with-kinds.toml"), format!("{server}[kinds]\n{kinds}"))?;
        fs::write(folder.path().join("server.toml"), server)?;
        Ok(Site { folder, database, nodes_database, token })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub async fn serve(&self, with_handlers: bool) -> Result<Process> {
        let arguments: &[_] = match with_handlers {
            true => &["server", "--config=with-kinds.toml", "--handlers"],
            false => &["server", "--config=server.toml"],
        };
        Process::start(
            self.folder.path(),
            arguments,
            &[("TASKYARD_DATABASE", &self.nodes_database)],
        )
        .await
    }

    pub async fn work(&self, server: &Process) -> Result<Process> {
        let mut settings = vec![("TASKYARD_SERVER", server.address.as_str())];
        if let Some(token) = &self.token {
            settings.extend([("TASKYARD_TOKEN", token.as_str()), ("TASKYARD_TLS_CA", "cert.pem")]);
        }
        Process::start(self.folder.path(), &["worker", "--config=with-kinds.toml"], &settings).await
    }

    pub async fn connect(&self, server: &Process) -> Result<Client> {
        let mut builder = Client::builder(&server.address);
        if let Some(token) = &self.token {
            builder =
                builder.token(token).ca_certificate(fs::read(self.folder.path().join("cert.pem"))?);
        }
        Ok(builder.connect().await?.retry_for(Duration::ZERO))
    }
}

async fn make_certificate(folder: &Path) -> Result<()> {
    const ARGUMENTS: &str = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
        -subj /CN=bench -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
        -keyout key.pem -out cert.pem";
    let made =
        Command::new("openssl").args(ARGUMENTS.split(' ')).current_dir(folder).output().await;
    let made = made.context("--secure needs openssl")?;
    ensure!(made.status.success(), "openssl failed: {}", String::from_utf8_lossy(&made.stderr));
    Ok(())
}
