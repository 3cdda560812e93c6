//! How a command reaches its server.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use prost::Name;

use super::{output, parse};
use crate::{Client, client::ClientBuilder, config::text};

const HEADING: &str = "Connection";

/// Where the server is, and how to prove who is calling.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Connection {
    /// The server, as HOST:PORT or https://HOST:PORT
    #[arg(
        long,
        env = "TASKYARD_SERVER",
        default_value = "127.0.0.1:50051",
        value_name = "ADDRESS"
    )]
    #[arg(global = true, help_heading = HEADING)]
    pub server: String,
    /// A bearer token; the variable keeps it out of the process list
    #[arg(long, env = "TASKYARD_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    #[arg(global = true, help_heading = HEADING)]
    token: Option<String>,
    /// Use TLS, and trust this PEM certificate in place of the system's authorities
    #[arg(long, env = "TASKYARD_TLS_CA", value_name = "FILE", global = true, help_heading = HEADING)]
    #[arg(value_parser = parse::path)]
    tls_ca: Option<PathBuf>,
    /// A client certificate to show the server, as PEM
    #[arg(long, env = "TASKYARD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    #[arg(value_parser = parse::path, global = true, help_heading = HEADING)]
    tls_cert: Option<PathBuf>,
    /// The client certificate's private key, as PEM
    #[arg(long, env = "TASKYARD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    #[arg(value_parser = parse::path, global = true, help_heading = HEADING)]
    tls_key: Option<PathBuf>,
}

impl Connection {
    pub fn certificate_files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.tls_ca, &self.tls_cert, &self.tls_key].into_iter().flatten()
    }

    pub fn builder(&self) -> Result<ClientBuilder> {
        let read = |path: &Path| {
            text::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let mut builder = Client::builder(&self.server);
        if let Some(token) = self.token.as_deref().filter(|token| !token.trim().is_empty()) {
            builder = builder.token(token);
        }
        if let Some(ca) = &self.tls_ca {
            builder = builder.ca_certificate(read(ca)?);
        }
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            builder = builder.identity(read(certificate)?, read(key)?);
        }
        Ok(builder)
    }
}

/// A command that calls a server.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Remote<C: Args> {
    #[command(flatten)]
    command: C,
    /// Print protobuf JSON, one message a line
    #[arg(long, global = true, help_heading = None, display_order = 900)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
    /// Once connected, how long to keep trying through an outage
    #[arg(long, env = "TASKYARD_RETRY_FOR", default_value = "30s", value_name = "DURATION")]
    #[arg(value_parser = parse::duration, global = true, help_heading = HEADING)]
    retry_for: Duration,
}

impl<C: Args> Remote<C> {
    pub fn run(self, run: impl AsyncFnOnce(C, &Session) -> Result<()>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            let builder = self.connection.builder()?;
            let origin = builder.origin();
            let client =
                builder.connect().await?.retry_for(self.retry_for).continue_inherited_trace();
            run(self.command, &Session { client, origin, json: self.json }).await
        });
        // A read of standard input cannot be interrupted, and must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }
}

/// A connected client, and how its answers are to be printed.
pub struct Session {
    pub client: Client,
    /// The server's address, with its scheme.
    pub origin: String,
    pub json: bool,
}

impl Session {
    /// Prints `message` as JSON, or else as `for_people` does.
    pub fn show<M: Name>(
        &self,
        message: &M,
        for_people: impl FnOnce(&M) -> Result<()>,
    ) -> Result<()> {
        if self.json { output::json(message) } else { for_people(message) }
    }

    /// Prints each message as JSON, or else all of them as a table.
    pub fn show_all<M: Name, const N: usize>(
        &self,
        messages: &[M],
        header: [&str; N],
        row: impl Fn(&M) -> [String; N],
    ) -> Result<()> {
        if self.json {
            messages.iter().try_for_each(output::json)
        } else {
            output::table(Some(header), messages.iter().map(row))
        }
    }
}

/// Gathers every page of a list. `page` takes a page's token, and returns its items and the next.
pub async fn all_pages<T>(
    mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String)>,
) -> Result<Vec<T>> {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let (items, next) = page(token).await?;
        all.extend(items);
        if next.is_empty() {
            return Ok(all);
        }
        token = next;
    }
}
