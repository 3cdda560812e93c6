//! Notices when certificate files are renewed.
//!
//! It compares their contents, which works however they are replaced: in place, by a rename, or through
//! a link, as Kubernetes and Certbot do.

use std::{path::PathBuf, time::Duration};

use futures::future::join_all;

const POLL: Duration = Duration::from_secs(2);

/// Some files, with what they last held.
pub(crate) struct Renewals {
    paths: Vec<PathBuf>,
    /// Unset for one that could not be read.
    contents: Vec<Option<Vec<u8>>>,
}

impl Renewals {
    /// Call this before the files are first used, so that no change is missed.
    pub async fn of(paths: impl IntoIterator<Item = &PathBuf>) -> Renewals {
        let paths: Vec<_> = paths.into_iter().cloned().collect();
        Renewals { contents: read(&paths).await, paths }
    }

    /// Calls `load` each time that any of them has changed. It must keep the old ones if it fails,
    /// as it will when a certificate is written before its key.
    pub async fn follow<E: std::fmt::Display>(mut self, load: impl Fn() -> Result<(), E>) {
        loop {
            tokio::time::sleep(POLL).await;
            let contents = read(&self.paths).await;
            if contents == self.contents {
                continue;
            }
            self.contents = contents;
            match load() {
                Ok(()) => tracing::info!("new connections use the renewed certificates"),
                Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
            }
        }
    }
}

async fn read(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    join_all(paths.iter().map(tokio::fs::read)).await.into_iter().map(Result::ok).collect()
}
