//! The `taskyard` command, and the server for tests.

use std::sync::{Arc, OnceLock};

use napi_derive::napi;
use serde_json::json;

use crate::Bridge;

/// Runs the command line on this thread, and gives its exit status. `launcher` is the words that
/// run it in a new process.
#[napi]
pub fn run_cli(launcher: Vec<String>, words: Vec<String>) -> u8 {
    // SAFETY: these calls take no pointer, and Node runs no more JavaScript but to exit.
    unsafe {
        // Tokio would also call Node's own handlers, which end the process with no drain.
        for signal in [libc::SIGINT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_DFL);
        }
        // Node has them closed in each child, where the command line expects them inherited.
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            libc::fcntl(stream, libc::F_SETFD, 0);
        }
    }
    let [launcher, words] = [launcher, words].map(|it| it.into_iter().map(Into::into).collect());
    taskyard_sdk::run_cli(launcher, words)
}

#[napi]
pub struct TestServer {
    bridge: Bridge,
    server: Arc<OnceLock<taskyard_sdk::TestServer>>,
}

#[napi]
impl TestServer {
    #[napi(constructor)]
    pub fn new(bridge: &Bridge) -> Self {
        TestServer { bridge: bridge.clone(), server: Arc::default() }
    }

    /// Answers with its address.
    #[napi]
    pub fn start(&self, config: String) -> u32 {
        let server = self.server.clone();
        self.bridge.ask(async move {
            let started = taskyard_sdk::TestServer::start(config).await?;
            Ok(json!(server.get_or_init(|| started).address).to_string())
        })
    }

    #[napi]
    pub fn stop(&self) -> u32 {
        let stopping = self.server.get().map(taskyard_sdk::TestServer::stop);
        self.bridge.ask_to(async {
            if let Some(stopping) = stopping {
                stopping.await;
            }
            Ok(())
        })
    }
}
