//! `taskyard serve`, `taskyard worker` and `taskyard check`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, builder::BoolishValueParser};

use super::{output, parse, process::service, session::Connection, telemetry::Logging};
use crate::{
    Config,
    config::{address::check_password, renewal::Renewals},
    executor::{Handlers, Worker},
    server::Server,
};

#[derive(Args)]
#[command(
    after_help = "Flags beat variables, which beat the file. SIGHUP reloads the file. SIGTERM or Ctrl-C lets running tasks finish.

Examples:
  taskyard serve
  taskyard serve --config taskyard.toml --listen 0.0.0.0:50051
  TASKYARD_DATABASE=postgres://user:password@host/app taskyard serve"
)]
pub struct Serve {
    #[command(flatten)]
    storage: Storage,
    /// HOST:PORT for gRPC and HTTP; port 0 takes a free one [default: 127.0.0.1:50051]
    #[arg(long, env = "TASKYARD_LISTEN", value_name = "ADDRESS")]
    #[arg(value_parser = parse::line)]
    listen: Option<String>,
    /// HOST:PORT at which other nodes reach this one [default: where it listens]
    #[arg(long, env = "TASKYARD_ADVERTISE", value_name = "ADDRESS")]
    #[arg(value_parser = parse::advertise)]
    advertise: Option<String>,
    /// Listen beyond loopback even with no tokens
    #[arg(long, env = "TASKYARD_INSECURE", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    insecure: Option<bool>,
    /// After SIGTERM, how long to serve on while not ready [default: 5s, or 0s on SQLite]
    #[arg(long, env = "TASKYARD_SHUTDOWN_DELAY", value_name = "DURATION")]
    #[arg(value_parser = parse::duration)]
    shutdown_delay: Option<Duration>,
    #[command(flatten)]
    logging: Logging,
}

// The flags that say where a service keeps its data.
#[derive(Args)]
pub struct Storage {
    /// The configuration file
    #[arg(long, short, env = "TASKYARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A postgres://, mysql:// or sqlite:// URL [default: SQLite in the data directory]
    #[arg(long, env = "TASKYARD_DATABASE", hide_env_values = true, value_name = "URL")]
    #[arg(value_parser = parse::line)]
    database: Option<String>,
    /// Where SQLite and result files are kept [default: ./taskyard-data]
    #[arg(long, env = "TASKYARD_DATA_DIR", value_name = "DIR", value_parser = parse::path)]
    data_dir: Option<PathBuf>,
}

impl Storage {
    pub fn settings(&self) -> Result<Config> {
        if let Some(url) = &self.database {
            check_password(url).map_err(|why| anyhow!("the database URL {why}"))?;
        }
        let file = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        Ok(Config {
            database: self.database.clone().map(Into::into).or(file.database),
            data_dir: self.data_dir.clone().unwrap_or(file.data_dir),
            ..file
        })
    }
}

impl Serve {
    pub fn run(self) -> Result<()> {
        self.run_with(Handlers::new().with_built_in())
    }

    pub fn run_with(self, handlers: Handlers) -> Result<()> {
        let config = self.settings()?;
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let (notes, own) = (unused_slots(&config, &handlers), handlers.clone());
        let server = match &self.storage.config {
            Some(_) => Server::new(config),
            None => Server::new(config).unconfigured(),
        };
        service(&self.logging, async |signals, reloads| {
            notes.iter().for_each(|note| tracing::warn!("{note}"));
            let starting = server.handlers(handlers).start();
            let server =
                signals.unless_told(starting).await.context("stopped while starting")??;
            tracing::info!("the task center is at {scheme}://{}/", server.local_addr());
            let announced = output::line(format_args!("listening on {}", server.local_addr()));
            let reload = async || {
                ensure!(self.storage.config.is_some(), "the server was started with no --config");
                let config = self.settings()?;
                unused_slots(&config, &own).iter().for_each(|note| tracing::warn!("{note}"));
                Ok(server.reload(&config).await?)
            };
            if announced.is_ok() {
                signals.unless_told(reloads.follow(reload)).await;
            }
            signals.drain(server.shutdown()).await.and(announced)
        })
    }

    fn settings(&self) -> Result<Config> {
        let file = self.storage.settings()?;
        Ok(Config {
            listen: self.listen.clone().unwrap_or(file.listen),
            advertise: self.advertise.clone().or(file.advertise),
            insecure: self.insecure.unwrap_or(file.insecure),
            shutdown_delay: self.shutdown_delay.or(file.shutdown_delay),
            ..file
        })
    }
}

#[derive(Args)]
#[command(
    after_help = "It waits for the server if need be, and keeps its tasks through the server's restarts. SIGHUP reloads the file.

Example:
  TASKYARD_TOKEN=... taskyard worker --config kinds.toml --server https://tasks.example.com"
)]
pub struct Work {
    /// The file whose command and url kinds it runs
    #[arg(long, short, env = "TASKYARD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Take tasks from these queues only [default: all that its token allows]
    #[arg(long, value_delimiter = ',')]
    queue: Vec<String>,
    /// What `taskyard workers` calls it [default: the host's name]
    #[arg(long)]
    name: Option<String>,
    /// HOST:PORT for /healthz, /readyz and /metrics, which need no token [default: none]
    #[arg(long, env = "TASKYARD_WORKER_LISTEN", value_name = "ADDRESS")]
    #[arg(value_parser = parse::line)]
    listen: Option<String>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    connection: Connection,
}

impl Work {
    pub fn run(self) -> Result<()> {
        self.work(Handlers::new(), || {
            let config = Config::load(&self.config)?;
            ensure!(
                config.kinds.values().any(|kind| kind.handler.is_some()),
                "{} has no kind with a command or a url, so there is nothing to run",
                self.config.display()
            );
            Ok(config)
        })
    }

    pub fn run_with(self, handlers: Handlers) -> Result<()> {
        self.work(handlers, || Ok(Config::load(&self.config)?))
    }

    fn work(&self, handlers: Handlers, load: impl Fn() -> Result<Config>) -> Result<()> {
        let config = load()?;
        let connect = || anyhow::Ok(self.connection.builder()?.connect_lazy()?);
        service(&self.logging, async |signals, reloads| {
            let renewals = Renewals::of(self.connection.certificate_files()).await;
            let mut worker = Worker::new(connect()?, handlers, &config)?.queues(&self.queue);
            if let Some(name) = &self.name {
                worker = worker.name(name);
            }
            if let Some(address) = &self.listen {
                worker = worker.listen(address)?;
            }
            if let Some(address) = worker.local_addr() {
                output::line(format_args!("listening on {address}"))?;
            }
            let worker = worker.start();
            let working = async {
                worker.ready().await?;
                output::line(format_args!("working for {}", self.connection.server))?;
                Err(worker.refused().await.into())
            };
            let renewing = renewals.follow(|| connect().map(|client| worker.set_client(client)));
            let reloading = reloads.follow(async || Ok(worker.reload(&load()?).await?));
            let outcome = tokio::select! {
                outcome = working => outcome,
                () = signals.next() => Ok(()),
                _ = futures::future::join(renewing, reloading) => Ok(()),
            };
            signals.drain(worker.shutdown()).await.and(outcome)
        })
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  taskyard check taskyard.toml")]
pub struct Check {
    /// The configuration file
    #[arg(required_unless_present = "config")]
    file: Option<PathBuf>,
    /// The same, as `serve` takes it
    #[arg(long, short, env = "TASKYARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let path = self.file.or(self.config).unwrap_or_default();
        let config = Config::load(&path)?;
        Server::check(&config).with_context(|| path.display().to_string())?;
        unused_slots(&config, &Handlers::new().with_built_in()).iter().for_each(output::note);
        let problems: Vec<_> =
            Worker::unrunnable(&config).iter().map(|it| it.to_string()).collect();
        ensure!(problems.is_empty(), "{}: {}", path.display(), problems.join("; "));
        output::line(format_args!("{} is valid", path.display()))
    }
}

/// A note for each kind that has `slots`, and that this process does not run.
fn unused_slots(config: &Config, handlers: &Handlers) -> Vec<String> {
    let unused = config.kinds.iter().filter(|(name, kind)| {
        kind.slots.is_some() && kind.handler.is_none() && !handlers.runs(name)
    });
    let note = |(name, _)| {
        format!(
            "kinds.{name}.slots does not limit workers that run elsewhere, which choose their own; \
             to limit them all, give the kind a queue with a concurrency"
        )
    };
    unused.map(note).collect()
}
