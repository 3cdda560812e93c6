//! Result files. The objects of one attempt share a folder, which is noted in the ledger as garbage
//! when the attempt fails or its task is removed, and deleted from there.

mod objects;

use std::{io, path::PathBuf, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
pub use objects::{FILE_STORE_MARKER, FileStore};

use super::{Engine, Result};
use crate::model::{AttemptId, File, Name, Refusal, Task};

/// Among the ledger's constants: which store holds the files, and whether any was ever put there.
const STORE: &str = "files";
const STORE_IS_USED: &str = "files.used";

#[derive(Debug, thiserror::Error)]
pub enum FilesError {
    #[error("cannot use the folder {} for result files: {cause}", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("cannot use the file store: {0}")]
    Store(#[from] object_store::Error),
    #[error(
        "{place} is not the file store that this database uses: give every node the same `files`. \
         If the old store is gone for good, create an empty file named {marker} in this one"
    )]
    Different { place: String, marker: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Engine {
    /// Refuses a file store other than the one in which this database's files are or will be.
    pub async fn check_file_store(&self) -> std::result::Result<(), FilesError> {
        let known = self.fresh_board().await?.ledger.constants.get(STORE).cloned();
        if let Some(known) = &known
            && self.files.has_marker(known).await?
        {
            return Ok(());
        }
        // The marker goes first, so that a node which finds it named in the ledger finds it in the store.
        let new = hex::encode(rand::random::<[u8; 8]>());
        self.files.put_marker(&new).await?;
        let offered = new.clone();
        let chosen = self.write(move |commit| {
            Box::pin(async move {
                let is_free = !commit.has_live_peers()
                    && !commit.board.ledger.constants.contains_key(STORE_IS_USED);
                let constants = &mut commit.board.ledger.constants;
                if constants.get(STORE) == known.as_ref() && (known.is_none() || is_free) {
                    constants.put(STORE.into(), offered);
                }
                Ok(constants[STORE].clone())
            })
        });
        let chosen = chosen.await?;
        if chosen != new {
            self.files.delete_marker(&new).await?;
        }
        if self.files.has_marker(&chosen).await? {
            return Ok(());
        }
        Err(FilesError::Different {
            place: self.files.place().into(),
            marker: objects::marker(&chosen),
        })
    }

    /// Adds a result file to an attempt that a worker with this token is running, and says which task's it is.
    pub async fn upload(
        &self,
        attempt: AttemptId,
        token: Name,
        (name, content_type): (String, String),
        data: impl Stream<Item = Result<Bytes>>,
    ) -> Result<(Name, File)> {
        let announced = name.clone();
        self.write(move |commit| {
            Box::pin(async move {
                commit.check_holder(attempt, &token).await?;
                commit
                    .change(attempt.task, |task| task.begin_upload(attempt.number, &announced))?;
                if !commit.board.ledger.constants.contains_key(STORE_IS_USED) {
                    commit.board.ledger.constants.put(STORE_IS_USED.into(), String::new());
                }
                Ok(())
            })
        })
        .await?;

        let object = uuid::Uuid::new_v4().simple().to_string();
        let written = self.files.write(attempt, &object, data).await;
        self.write(move |commit| {
            Box::pin(async move {
                commit.load([attempt.task]).await?;
                let task = commit.task(attempt.task);
                if task.and_then(Task::uploader) != Some(attempt) {
                    // Its folder may have been swept while this was being written.
                    commit.board.ledger.garbage.put(attempt, ());
                    return Ok(Err(Refusal::AttemptEnded));
                }
                Ok(written.and_then(|(size, sha256)| {
                    let file = File { name, content_type, size, sha256, object };
                    commit.change(attempt.task, |task| {
                        task.add_file(attempt.number, file.clone())
                            .map(|()| (task.id().clone(), file))
                    })
                }))
            })
        })
        .await?
    }

    /// A result file's bytes from `offset`. Once this returns, removing the task does not cut them short.
    pub async fn download(
        &self,
        task: &Task,
        name: &str,
        offset: u64,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let not_found = || Refusal::FileNotFound { task: task.id().clone(), name: name.to_owned() };
        let file = task.files().iter().find(|file| file.name == name);
        let (file, attempt) = file.zip(task.uploader()).ok_or_else(not_found)?;
        if offset > file.size {
            return Err(Refusal::invalid(
                "offset",
                format!("is past the end of the file, which has {} bytes", file.size),
            ));
        } else if offset == file.size {
            return Ok(futures::stream::empty().boxed());
        }
        self.files.read(attempt, &file.object, offset).await?.ok_or_else(not_found)
    }

    /// Deletes some of the garbage, and says whether there was any.
    async fn sweep_once(&self) -> Result<bool> {
        let attempts: Vec<AttemptId> =
            self.board().await?.ledger.garbage.keys().take(256).copied().collect();
        if attempts.is_empty() || self.files.is_being_backed_up() {
            return Ok(false);
        }
        let deletions = futures::stream::iter(attempts.clone()).map(Ok);
        deletions.try_for_each_concurrent(8, |attempt| self.files.delete_all(attempt)).await?;
        self.write(move |commit| {
            attempts.iter().for_each(|attempt| _ = commit.board.ledger.garbage.remove(attempt));
            Box::pin(async { Ok(true) })
        })
        .await
    }
}

pub async fn sweep(engine: Engine) {
    loop {
        let pause = match engine.sweep_once().await {
            Ok(true) => continue,
            Err(Refusal::FileStoreFailed(cause)) => {
                tracing::warn!("cannot delete unwanted result files: {cause}");
                30_000
            }
            _ => 500,
        };
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
}
