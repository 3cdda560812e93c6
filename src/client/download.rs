//! Downloading result files.

use std::pin::pin;

use futures::{StreamExt, TryFutureExt};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tonic::Response;

use super::{Client, Error, retry::ended_early};
use crate::proto::{DownloadRequest, Task};

impl Client {
    /// Writes one of the task's result files to `to`, never holding it whole in memory.
    ///
    /// It resumes by itself after a break, and checks the SHA-256 at the end. After an error,
    /// discard what was written.
    pub async fn download(
        &self,
        task: &Task,
        name: &str,
        mut to: impl AsyncWrite + Unpin,
    ) -> Result<(), Error> {
        let file = task.files.iter().find(|file| file.name == name);
        let file = file.ok_or_else(|| Error::NoSuchFile(name.into()))?;
        let mut request = DownloadRequest { id: task.id.clone(), name: name.into(), offset: 0 };
        let mut digest = Sha256::new();
        let mut backoff = self.backoff();
        while request.offset < file.size {
            let mut tasks = self.tasks();
            let call = tasks.download(request.clone());
            let mut chunks = pin!(call.map_ok(Response::into_inner).try_flatten_stream());
            loop {
                match chunks.next().await {
                    Some(Ok(chunk)) => {
                        backoff.reset();
                        request.offset += chunk.data.len() as u64;
                        digest.update(&chunk.data);
                        to.write_all(&chunk.data).await?;
                    }
                    _ if request.offset >= file.size => break,
                    Some(Err(status)) => break backoff.after(status).await?,
                    None => break backoff.after(ended_early()).await?,
                }
            }
        }
        to.flush().await?;
        if hex::encode(digest.finalize()) != file.sha256 {
            return Err(Error::Corrupt(name.into()));
        }
        Ok(())
    }
}
