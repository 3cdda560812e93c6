//! Where the bytes of result files are: in a synced folder, or in S3.

use std::{io, os::unix::fs::DirBuilderExt, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    GetOptions, GetRange, GetResultPayload, ObjectStore, ObjectStoreExt, aws::AmazonS3Builder,
    buffered::BufWriter, local::LocalFileSystem, path::Path, prefix::PrefixStore,
};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::FilesError;
use crate::{
    engine::Result,
    model::{AttemptId, Refusal},
};

/// The most that one message of a download carries. A download that is not being read holds four.
const CHUNK_BYTES: usize = 64 << 10;
/// Begins the name of the empty object by which a database knows its store.
pub const FILE_STORE_MARKER: &str = "store-";

#[derive(Clone)]
pub struct FileStore {
    objects: Arc<dyn ObjectStore>,
    folder: Option<PathBuf>,
    place: String,
}

impl FileStore {
    pub fn folder(path: PathBuf) -> std::result::Result<FileStore, FilesError> {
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
        attempt: AttemptId,
        object: &str,
        data: impl Stream<Item = Result<Bytes>>,
    ) -> Result<(u64, String)> {
        // S3 refuses small parts.
        let part = if self.folder.is_some() { 256 << 10 } else { 8 << 20 };
        let mut writer =
            BufWriter::with_capacity(self.objects.clone(), object_path(attempt, object), part)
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

    /// An object's bytes from `offset`, if it exists.
    pub async fn read(
        &self,
        attempt: AttemptId,
        object: &str,
        offset: u64,
    ) -> Result<Option<BoxStream<'static, Result<Bytes>>>> {
        let options = GetOptions { range: Some(GetRange::Offset(offset)), ..GetOptions::default() };
        let object = match self.objects.get_opts(&object_path(attempt, object), options).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(failed)?,
        };
        Ok(Some(match object.payload {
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
        }))
    }

    /// A backup shares the folder's lock before it copies the database. So if the lock is free, what
    /// was garbage before this call is not named by any copy that is being made.
    pub fn is_being_backed_up(&self) -> bool {
        let folder = self.folder.as_ref().and_then(|path| std::fs::File::open(path).ok());
        folder.is_some_and(|it| matches!(it.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    pub async fn delete_all(&self, attempt: AttemptId) -> Result<()> {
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

pub fn marker(id: &str) -> String {
    format!("{FILE_STORE_MARKER}{id}")
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    Refusal::FileStoreFailed(error.to_string())
}

fn object_path(attempt: AttemptId, object: &str) -> Path {
    Path::from_iter([&attempt.to_string(), object])
}
