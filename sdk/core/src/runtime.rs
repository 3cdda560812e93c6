//! The thread on which everything here runs.

use std::{
    io::{self, IsTerminal},
    process,
    sync::{Mutex, PoisonError},
};

use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::EnvFilter;

/// It only moves messages, which takes less time than waking a second thread would.
const THREADS: usize = 1;

/// This process's runtime. Threads do not survive `fork`, so a child gets one of its own.
///
/// # Panics
///
/// If the system will start no thread.
pub fn runtime() -> &'static Runtime {
    static CURRENT: Mutex<Option<(u32, &Runtime)>> = Mutex::new(None);
    let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
    match *current {
        Some((owner, runtime)) if owner == process::id() => runtime,
        _ => {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(THREADS).thread_name("taskyard").enable_all();
            // Never dropped, since that would wait for threads that a child does not have.
            let runtime = Box::leak(Box::new(builder.build().expect("cannot start threads")));
            current.insert((process::id(), runtime)).1
        }
    }
}

/// Writes warnings, such as that the server is away, to standard error. `RUST_LOG` can ask for more.
pub fn log_to_stderr() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    let lines = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    // Fails only if it has been done before.
    let _ = lines.with_ansi(io::stderr().is_terminal()).try_init();
}
