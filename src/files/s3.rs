//! Files in an S3 bucket.
//!
//! A large file goes up in parts, which S3 keeps, unlisted, until their upload is completed or
//! aborted. So each upload's id is noted in an object beside it, by which any node can abort it.
//!
//! One object takes 10,000 parts. Larger parts would need more memory, and some providers want them
//! all of one size, so a longer file continues in further objects: `NAME`, `NAME.1`, `NAME.2`.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use object_store::{
    ClientConfigKey, Error, GetOptions, GetRange, GetResult, ObjectStore, ObjectStoreExt,
    PutPayload, PutPayloadMut, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    multipart::MultipartStore,
    path::Path,
    prefix::PrefixStore,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Result, failed};

/// Ends the name of the object that holds an unfinished upload's id.
const UPLOAD_NOTE: &str = ".upload";
/// How long S3 may stay silent before a request is sent again, unless `AWS_READ_TIMEOUT` says.
const STALL: &str = "60s";
/// The parts of one upload that are in memory, being filled or sent.
const PARTS_AT_ONCE: usize = 3;

pub trait Store: ObjectStore + MultipartStore {}
impl<T: ObjectStore + MultipartStore> Store for T {}

#[derive(Clone)]
pub struct Bucket {
    pub store: Arc<dyn Store>,
    part_bytes: usize,
    parts_per_object: usize,
}

impl Bucket {
    /// Reached as the `AWS_*` variables say.
    pub fn new(name: &str, prefix: &str) -> object_store::Result<Bucket> {
        let given = AmazonS3Builder::from_env();
        let stall = given.get_config_value(&Key::Client(ClientConfigKey::ReadTimeout));
        let endpoint =
            given.get_config_value(&Key::S3Endpoint).or(given.get_config_value(&Key::Endpoint));
        let retry_timeout = Duration::from_secs(180);
        let builder = given
            .with_bucket_name(name)
            .with_retry(RetryConfig { max_retries: 5, retry_timeout, ..Default::default() })
            .with_config(Key::Client(ClientConfigKey::ReadTimeout), stall.unwrap_or(STALL.into()))
            // The default limit on a whole request would end a long download.
            .with_config(Key::Client(ClientConfigKey::Timeout), "24h");
        let store = if endpoint.is_some_and(|url| url.starts_with("http://")) {
            let plain = builder.with_allow_http(true);
            // On a machine with no certificate authorities, the client starts only if told not to
            // look.
            let no_authorities = Key::Client(ClientConfigKey::NoSystemCertificates);
            plain.clone().build().or_else(|_| plain.with_config(no_authorities, "true").build())?
        } else {
            builder.build()?
        };
        let store = Arc::new(PrefixStore::new(store, prefix));
        Ok(Bucket { store, part_bytes: 8 << 20, parts_per_object: 10_000 })
    }

    pub async fn write(&self, file: &Path, data: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let mut parts = pin!(into_parts(data, self.part_bytes).fuse());
        let mut index = 0;
        while let Some(first) = parts.try_next().await? {
            let path = object_path(file, index);
            if first.content_length() < self.part_bytes {
                self.store.put(&path, first).await.map_err(failed)?;
            } else {
                let parts = stream::iter([Ok(first)]).chain(&mut parts);
                self.upload(path, parts.take(self.parts_per_object)).await?;
            }
            index += 1;
        }
        Ok(())
    }

    async fn upload(
        &self,
        path: Path,
        parts: impl Stream<Item = Result<PutPayload>>,
    ) -> Result<()> {
        let id = self.store.create_multipart(&path).await.map_err(failed)?;
        let mut upload = Upload { bucket: self.clone(), path: path.clone(), id: Some(id.clone()) };
        self.store.put(&note_path(&path), id.clone().into()).await.map_err(failed)?;

        // Each part is a task, so that it goes on while the next is being read.
        let sent = parts.enumerate().map(|(index, part)| {
            let (store, path, id) = (self.store.clone(), path.clone(), id.clone());
            let sending = tokio::spawn(async move {
                store.put_part(&path, &id, index, part?).await.map_err(failed)
            });
            let sending = AbortOnDropHandle::new(sending);
            async { sending.await.map_err(failed)? }
        });
        let sent = sent.buffered(PARTS_AT_ONCE).try_collect().await?;
        self.store.complete_multipart(&path, &id, sent).await.map_err(failed)?;
        upload.id = None;
        Ok(())
    }

    /// A file's bytes from `offset`, which must be within it.
    pub async fn read(
        &self,
        file: &Path,
        offset: u64,
    ) -> object_store::Result<BoxStream<'static, object_store::Result<Bytes>>> {
        let full = self.part_bytes as u64 * self.parts_per_object as u64;
        let index = offset / full;
        let first = self.get(&object_path(file, index), offset % full).await?;
        // They are counted now, so that one which is deleted meanwhile is an error and not the end.
        let (mut later, mut size) = (Vec::new(), first.meta.size);
        while size == full {
            let next = object_path(file, index + 1 + later.len() as u64);
            size = match self.store.head(&next).await {
                Err(Error::NotFound { .. }) => break,
                found => found?.size,
            };
            later.push((self.clone(), next));
        }
        let later = stream::iter(later).then(|(bucket, path)| async move {
            bucket.get(&path, 0).await.map(GetResult::into_stream)
        });
        Ok(first.into_stream().chain(later.try_flatten()).boxed())
    }

    async fn get(&self, path: &Path, offset: u64) -> object_store::Result<GetResult> {
        let options = GetOptions { range: Some(GetRange::Offset(offset)), ..GetOptions::default() };
        self.store.get_opts(path, options).await
    }

    /// Deletes a folder's objects, and the parts of its unfinished uploads.
    pub async fn delete_folder(&self, folder: &Path) -> object_store::Result<()> {
        let paths: Vec<Path> =
            self.store.list(Some(folder)).map_ok(|object| object.location).try_collect().await?;
        for note in &paths {
            let Some(path) = note.as_ref().strip_suffix(UPLOAD_NOTE) else { continue };
            let id = match self.store.get(note).await {
                Err(Error::NotFound { .. }) => continue,
                found => found?.bytes().await?,
            };
            self.abort(&path.into(), &String::from_utf8_lossy(&id)).await?;
        }
        let deleted = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        deleted.try_for_each(|_| async { Ok(()) }).await
    }

    async fn abort(&self, path: &Path, id: &str) -> object_store::Result<()> {
        match self.store.abort_multipart(path, &id.to_owned()).await {
            // It was completed or aborted already.
            Err(Error::NotFound { .. }) => Ok(()),
            // Trying again would not help, and would hold up the deletion of all other files.
            Err(error @ Error::PermissionDenied { .. }) => {
                tracing::warn!(
                    "allow s3:AbortMultipartUpload, or unfinished uploads stay: {error}"
                );
                Ok(())
            }
            aborted => aborted,
        }
    }
}

/// Tidies up after an upload, however it ends. If that fails, its note stays for `delete_folder`.
struct Upload {
    bucket: Bucket,
    path: Path,
    /// Unset once it is complete.
    id: Option<String>,
}

impl Drop for Upload {
    fn drop(&mut self) {
        let (bucket, path, id) = (self.bucket.clone(), self.path.clone(), self.id.take());
        tokio::spawn(async move {
            if let Some(id) = id {
                bucket.abort(&path, &id).await?;
            }
            bucket.store.delete(&note_path(&path)).await
        });
    }
}

fn object_path(file: &Path, index: u64) -> Path {
    if index == 0 { file.clone() } else { format!("{file}.{index}").into() }
}

fn note_path(object: &Path) -> Path {
    format!("{object}{UPLOAD_NOTE}").into()
}

/// Cuts `data` into parts of `size` bytes, of which the last may be shorter. There is at least one.
fn into_parts(
    data: impl Stream<Item = Result<Bytes>>,
    size: usize,
) -> impl Stream<Item = Result<PutPayload>> {
    async_stream::try_stream! {
        let (mut part, mut is_first) = (PutPayloadMut::new(), true);
        for await chunk in data {
            let mut chunk = chunk?;
            while !chunk.is_empty() {
                part.extend_from_slice(&chunk.split_to(chunk.len().min(size - part.content_length())));
                if part.content_length() == size {
                    is_first = false;
                    yield std::mem::take(&mut part).freeze();
                }
            }
        }
        if is_first || !part.is_empty() {
            yield part.freeze();
        }
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_file_longer_than_an_object_reads_back_from_any_offset() {
        let bucket =
            Bucket { store: Arc::new(InMemory::new()), part_bytes: 4, parts_per_object: 3 };
        for length in 0..40_u8 {
            let (file, data) = (Path::from(format!("a/{length}")), Vec::from_iter(0..length));
            let chunks = data.chunks(5).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
            bucket.write(&file, stream::iter(chunks)).await.unwrap();
            assert_eq!(bucket.store.head(&file).await.unwrap().size, u64::from(length.min(12)));
            for offset in 0..length {
                let read = bucket.read(&file, offset.into()).await.unwrap();
                let read: Vec<Bytes> = read.try_collect().await.unwrap();
                assert_eq!(read.concat(), data[offset.into()..]);
            }
        }
        let read = bucket.read(&"a/39".into(), 0).await.unwrap();
        bucket.store.delete(&"a/39.3".into()).await.unwrap();
        assert!(read.try_collect::<Vec<_>>().await.is_err(), "a part was taken for the whole");
    }
}
