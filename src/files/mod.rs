//! Where the bytes of result files are: in a synced folder, or in S3.

mod s3;

use std::{io, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    ObjectStore, ObjectStoreExt, buffered::BufWriter, local::LocalFileSystem, path::Path,
};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::{ReaderStream, StreamReader};

use self::s3::Bucket;
use crate::model::{AttemptKey, Refusal};

type Result<T> = std::result::Result<T, Refusal>;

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
}

/// The most that one message of a download carries. A download that is not being read holds four.
const CHUNK_BYTES: usize = 64 << 10;
/// What is written to a folder at once.
const WRITE_BYTES: usize = 256 << 10;
/// Begins the name of the empty object by which a database knows its store.
pub const FILE_STORE_MARKER: &str = "store-";

#[derive(Clone)]
pub struct FileStore {
    objects: Arc<dyn ObjectStore>,
    backend: Backend,
    place: String,
}

#[derive(Clone)]
enum Backend {
    Folder(PathBuf),
    S3(Bucket),
}

impl FileStore {
    pub fn folder(path: PathBuf) -> std::result::Result<FileStore, FilesError> {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.map_err(|cause| FilesError::Folder { path: path.clone(), cause })?;
        let objects = Arc::new(LocalFileSystem::new_with_prefix(&path)?.with_fsync(true));
        Ok(FileStore { objects, place: path.display().to_string(), backend: Backend::Folder(path) })
    }

    /// A bucket, reached as the `AWS_*` variables say.
    pub fn s3(bucket: &str, prefix: &str) -> std::result::Result<FileStore, FilesError> {
        let place = format!("s3://{bucket}/{prefix}");
        let bucket = Bucket::new(bucket, prefix)?;
        Ok(FileStore { objects: bucket.store.clone(), backend: Backend::S3(bucket), place })
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub async fn has_marker(&self, id: &str) -> object_store::Result<bool> {
        match self.objects.head(&marker(id).into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true),
        }
    }

    pub async fn put_marker(&self, id: &str) -> object_store::Result<()> {
        self.objects.put(&marker(id).into(), Bytes::new().into()).await.map(drop)
    }

    pub async fn delete_marker(&self, id: &str) -> object_store::Result<()> {
        self.objects.delete(&marker(id).into()).await
    }

    /// Stores an object, and gives its size and SHA-256.
    pub async fn write(
        &self,
        attempt: AttemptKey,
        object: &str,
        data: impl Stream<Item = Result<Bytes>>,
    ) -> Result<(u64, String)> {
        let (path, mut size, mut hash) = (object_path(attempt, object), 0, Sha256::new());
        let data = data.inspect_ok(|chunk| {
            size += chunk.len() as u64;
            hash.update(chunk);
        });
        match &self.backend {
            Backend::Folder(_) => self.write_to_folder(path, data).await?,
            Backend::S3(bucket) => bucket.write(&path, data).await?,
        }
        Ok((size, hex::encode(hash.finalize())))
    }

    async fn write_to_folder(
        &self,
        path: Path,
        data: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let mut writer = BufWriter::with_capacity(self.objects.clone(), path, WRITE_BYTES)
            .with_max_concurrency(2);
        let mut data = std::pin::pin!(data);
        let copied = async {
            while let Some(chunk) = data.try_next().await? {
                writer.put(chunk).await.map_err(failed)?;
            }
            Ok(())
        };
        if let Err(refusal) = copied.await {
            let _ = writer.abort().await;
            return Err(refusal);
        }
        writer.shutdown().await.map_err(failed)
    }

    /// An object's bytes from `offset`, if it exists.
    pub async fn read(
        &self,
        attempt: AttemptKey,
        object: &str,
        offset: u64,
    ) -> Result<Option<BoxStream<'static, Result<Bytes>>>> {
        let path = object_path(attempt, object);
        Ok(Some(match &self.backend {
            // Not through the store, whose own stream would read 8 KiB at a time.
            Backend::Folder(folder) => {
                let mut file = match tokio::fs::File::open(folder.join(path.as_ref())).await {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                    found => found.map_err(failed)?,
                };
                file.seek(io::SeekFrom::Start(offset)).await.map_err(failed)?;
                ReaderStream::with_capacity(file, CHUNK_BYTES).map_err(failed).boxed()
            }
            Backend::S3(bucket) => {
                let stream = match bucket.read(&path, offset).await {
                    Err(object_store::Error::NotFound { .. }) => return Ok(None),
                    found => found.map_err(failed)?,
                };
                let reader = StreamReader::new(stream.map_err(io::Error::other));
                ReaderStream::with_capacity(reader, CHUNK_BYTES).map_err(failed).boxed()
            }
        }))
    }

    /// A backup shares the folder's lock before it copies the database. So if the lock is free, what
    /// was garbage before this call is not named by any copy that is being made.
    pub fn is_being_backed_up(&self) -> bool {
        let Backend::Folder(path) = &self.backend else { return false };
        let folder = std::fs::File::open(path);
        folder.is_ok_and(|it| matches!(it.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    /// Deletes an attempt's objects, and whatever its unfinished uploads left.
    pub async fn delete_all(&self, attempt: AttemptKey) -> Result<()> {
        let name = attempt.to_string();
        match &self.backend {
            // Not through the store, which hides the half-written files that a crash leaves.
            Backend::Folder(folder) => match tokio::fs::remove_dir_all(folder.join(name)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed(error)),
                _ => Ok(()),
            },
            Backend::S3(bucket) => bucket.delete_folder(&name.into()).await.map_err(failed),
        }
    }
}

pub fn marker(id: &str) -> String {
    format!("{FILE_STORE_MARKER}{id}")
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    Refusal::FileStoreFailed(error.to_string())
}

fn object_path(attempt: AttemptKey, object: &str) -> Path {
    Path::from_iter([&attempt.to_string(), object])
}
