//! Result files. The objects of one attempt share a folder, which is noted in the ledger as garbage
//! when the attempt fails or its task is removed, and deleted from there.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    GetOptions, GetRange, GetResultPayload, ObjectStore, ObjectStoreExt, aws::AmazonS3Builder,
    buffered::BufWriter, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{Engine, Result};
use crate::model::{AttemptId, File, Name, Refusal, Task};

/// The most that one message of a download carries.
const CHUNK_BYTES: usize = 256 << 10;
/// Among the ledger's constants: which store holds the files, and whether any was ever put there.
const STORE: &str = "files";
const STORE_IS_USED: &str = "files.used";
/// Begins the name of the empty object by which a database knows its store.
pub const FILE_STORE_MARKER: &str = "store-";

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
    Different { place: String, marker: Path },
    #[error(transparent)]
    Refused(#[from] Refusal),
}

#[derive(Clone)]
pub struct FileStore {
    objects: Arc<dyn ObjectStore>,
    folder: Option<PathBuf>,
    place: String,
}

impl FileStore {
    pub fn folder(path: PathBuf) -> std::result::Result<FileStore, FilesError> {
        use std::os::unix::fs::DirBuilderExt;

        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.map_err(|cause| FilesError::Folder { path: path.clone(), cause })?;
        let objects = Arc::new(LocalFileSystem::new_with_prefix(&path)?.with_fsync(true));
        Ok(FileStore { objects, place: path.display().to_string(), folder: Some(path) })
    }

    /// A bucket, reached as the `AWS_*` variables say.
    pub fn s3(bucket: &str, prefix: &str) -> std::result::Result<FileStore, FilesError> {
        let retry = object_store::RetryConfig {
            max_retries: 5,
            retry_timeout: Duration::from_secs(30),
            ..Default::default()
        };
        // The default limit on a whole request would end a long download.
        let client = object_store::ClientConfigKey::Timeout;
        let builder = AmazonS3Builder::from_env()
            .with_config(object_store::aws::AmazonS3ConfigKey::Client(client), "24h");
        let objects = Arc::new(PrefixStore::new(
            builder.with_bucket_name(bucket).with_retry(retry).build()?,
            prefix,
        ));
        Ok(FileStore { objects, folder: None, place: format!("s3://{bucket}/{prefix}") })
    }

    async fn write(
        &self,
        path: &Path,
        data: impl Stream<Item = Result<Bytes>>,
    ) -> Result<(u64, String)> {
        // S3 refuses small parts.
        let part = if self.folder.is_some() { CHUNK_BYTES } else { 8 << 20 };
        let mut writer = BufWriter::with_capacity(self.objects.clone(), path.clone(), part)
            .with_max_concurrency(2);
        let (mut data, mut size, mut hash) = (std::pin::pin!(data), 0, Sha256::new());
        let copied = async {
            while let Some(chunk) = data.try_next().await? {
                size += chunk.len() as u64;
                hash.update(&chunk);
                writer.put(chunk).await.map_err(failed)?;
            }
            Ok(())
        };
        if let Err(refusal) = copied.await {
            let _ = writer.abort().await;
            return Err(refusal);
        }
        writer.shutdown().await.map_err(failed)?;
        Ok((size, hex::encode(hash.finalize())))
    }

    /// A backup shares the folder's lock before it copies the database. So if the lock is free, what
    /// was garbage before this call is not named by any copy that is being made.
    fn is_being_backed_up(&self) -> bool {
        let folder = self.folder.as_ref().and_then(|path| std::fs::File::open(path).ok());
        folder.is_some_and(|it| matches!(it.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    async fn delete_all(&self, attempt: AttemptId) -> Result<()> {
        if let Some(folder) = &self.folder {
            // Not through the store, which hides the half-written files that a crash leaves.
            return match tokio::fs::remove_dir_all(folder.join(attempt.to_string())).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed(error)),
                _ => Ok(()),
            };
        }
        let paths = self
            .objects
            .list(Some(&Path::from(attempt.to_string())))
            .map_ok(|object| object.location);
        self.objects
            .delete_stream(paths.boxed())
            .try_for_each(|_| async { Ok(()) })
            .await
            .map_err(failed)
    }
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    Refusal::FileStoreFailed(error.to_string())
}

fn object_path(attempt: AttemptId, object: &str) -> Path {
    Path::from_iter([&attempt.to_string(), object])
}

impl Engine {
    /// Refuses a file store other than the one in which this database's files are or will be.
    pub async fn check_file_store(&self) -> std::result::Result<(), FilesError> {
        let marker = |id: &str| Path::from(format!("{FILE_STORE_MARKER}{}", &id[..16]));
        let known = self.fresh_board().await?.ledger.constants.get(STORE).cloned();
        if let Some(known) = &known {
            match self.files.objects.head(&marker(known)).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return Ok(found.map(drop)?),
            }
        }
        // The marker goes first, so that a node which finds it named in the ledger finds it in the store.
        let new = hex::encode(rand::random::<[u8; 8]>());
        self.files.objects.put(&marker(&new), Bytes::new().into()).await?;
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
            self.files.objects.delete(&marker(&new)).await?;
        }
        match self.files.objects.head(&marker(&chosen)).await {
            Err(object_store::Error::NotFound { .. }) => Err(FilesError::Different {
                place: self.files.place.clone(),
                marker: marker(&chosen),
            }),
            found => Ok(found.map(drop)?),
        }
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
        let written = self.files.write(&object_path(attempt, &object), data).await;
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
        let options = GetOptions { range: Some(GetRange::Offset(offset)), ..GetOptions::default() };
        let object =
            self.files.objects.get_opts(&object_path(attempt, &file.object), options).await;
        let object = object.map_err(|error| match error {
            object_store::Error::NotFound { .. } => not_found(),
            error => failed(error),
        })?;
        Ok(match object.payload {
            // The store's own stream would read 8 KiB at a time.
            GetResultPayload::File(file, _) => {
                let mut file = tokio::fs::File::from_std(file);
                file.seek(io::SeekFrom::Start(offset)).await.map_err(failed)?;
                ReaderStream::with_capacity(file, CHUNK_BYTES).map_err(failed).boxed()
            }
            GetResultPayload::Stream(stream) => {
                let reader = tokio_util::io::StreamReader::new(stream.map_err(io::Error::other));
                ReaderStream::with_capacity(reader, CHUNK_BYTES).map_err(failed).boxed()
            }
        })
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
