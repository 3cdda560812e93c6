//! The benchmark's processes. Its server and worker are the real commands, with its handlers added.

use std::{
    io, process,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::Parser;
use serde::{Serialize, de::IgnoredAny};
use tokio::io::{AsyncReadExt, repeat};

use super::proxy;
use crate::{
    Context, Handlers, TaskError,
    cli::{
        output, parse,
        serve::{Serve, Work},
    },
};

/// The first argument of a process that the benchmark starts.
pub const PROCESS: &str = "bench-process";

/// Only returns `{"ok":true}`.
pub const NOOP: &str = "noop";
/// Returns the time at which it started.
pub const CLOCK: &str = "clock";
/// Uploads a file of as many bytes as its payload says.
pub const FILE: &str = "file";
/// For ever reports the time as its progress, as many milliseconds apart as its payload says.
pub const PROGRESS: &str = "progress";

static NOOPS_RUN: AtomicU64 = AtomicU64::new(0);

#[derive(Parser)]
pub enum Role {
    Server {
        #[command(flatten)]
        serve: Serve,
        #[arg(long)]
        handlers: bool,
    },
    Worker(Work),
    /// Prints the URL at which a database is this much further away. `benches/compare` gives it to
    /// Taskyard and to its peers alike.
    Proxy {
        database: String,
        #[arg(value_parser = parse::duration)]
        round_trip: Duration,
    },
}

impl Role {
    /// When its input closes the process prints how many no-ops it ran and exits, with no drain.
    /// So it cannot outlive the benchmark, and the store is checked as a crash would leave it.
    pub fn run(self) -> Result<()> {
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = output::line(NOOPS_RUN.load(Ordering::Relaxed));
            process::exit(0)
        });
        match self {
            Role::Server { serve, handlers: false } => serve.run_with(Handlers::new()),
            Role::Server { serve, handlers: true } => serve.run_with(handlers()),
            Role::Worker(work) => work.run_with(handlers()),
            Role::Proxy { database, round_trip } => {
                output::line(proxy::start(&database, round_trip)?)?;
                loop {
                    thread::park();
                }
            }
        }
    }
}

#[derive(Serialize)]
struct Done {
    ok: bool,
}

fn handlers() -> Handlers {
    Handlers::new()
        .with_built_in()
        .add(NOOP, |_, _: IgnoredAny| async {
            NOOPS_RUN.fetch_add(1, Ordering::Relaxed);
            Ok(Done { ok: true })
        })
        .add(CLOCK, |_, _: IgnoredAny| async { Ok(microseconds()) })
        .add(FILE, |context: Context, bytes: u64| async move {
            context.upload(FILE, repeat(b'x').take(bytes)).await.map(drop)
        })
        .add(PROGRESS, report_time)
}

async fn report_time(context: Context, period_ms: u64) -> Result<(), TaskError> {
    // A random start spreads the tasks' reports evenly.
    let mut pause_ms = rand::random_range(0..period_ms);
    loop {
        context.until_stopped(tokio::time::sleep(Duration::from_millis(pause_ms))).await?;
        context.progress(microseconds(), 0, "");
        pause_ms = period_ms;
    }
}

/// The time by the clock that all the processes share.
pub fn microseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}
