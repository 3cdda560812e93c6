//! A real server for tests, inside this process.

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use taskyard::{Config, RunningServer, Server};
use tempfile::TempDir;
use tonic::Code;

use crate::{Error, Result};

/// It listens on a free loopback port, keeps its data in a temporary folder, and runs `echo` and
/// `sleep`.
pub struct TestServer {
    /// As `HOST:PORT`.
    pub address: String,
    running: Mutex<Option<(RunningServer, TempDir)>>,
}

impl TestServer {
    /// `config` is the text of a configuration file in the current folder. Its `listen` and
    /// `data_dir` are ignored.
    pub async fn start(config: String) -> Result<TestServer> {
        let config = Config::parse(&config, Path::new("taskyard.toml")).map_err(Error::invalid)?;
        let folder = tempfile::Builder::new().prefix("taskyard-test-").tempdir();
        let folder = folder.map_err(|error| Error::new(Code::Internal, error))?;
        let config =
            Config { listen: "127.0.0.1:0".into(), data_dir: folder.path().into(), ..config };
        let server = Server::new(config).start().await;
        let server = server.map_err(|error| Error::new(Code::FailedPrecondition, error))?;
        let address = server.local_addr().to_string();
        Ok(TestServer { address, running: Mutex::new(Some((server, folder))) })
    }

    /// Shuts it down, and removes its data.
    pub fn stop(&self) -> impl Future<Output = ()> + Send + use<> {
        let running = self.running.lock().unwrap_or_else(PoisonError::into_inner).take();
        async {
            if let Some((server, _folder)) = running {
                server.shutdown().await;
            }
        }
    }
}
