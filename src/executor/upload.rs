//! Sends an attempt's result files to the server, never holding one whole in memory.

use std::{
    io::{self, Read, Seek, Write},
    path::Path,
    pin::pin,
};

use async_stream::try_stream;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use tempfile::SpooledTempFile;
use tokio::{io::AsyncRead, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tonic::{Code, Status};

use super::{Context, TaskError};
use crate::{
    client::{self, Backoff},
    proto::{File, UploadRequest},
};

const CHUNK_BYTES: usize = 256 << 10;
/// The copy of a stream moves from memory to a temporary file at this size.
const IN_MEMORY_BYTES: usize = 4 << 20;

/// Uploads the file at `path`, starting over while the server is away.
pub async fn file(context: &Context, name: &str, path: &Path) -> Result<File, TaskError> {
    let mut backoff = context.patient_client().backoff();
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    loop {
        let content = tokio::fs::File::open(path).await.map_err(unreadable)?;
        let chunks = ReaderStream::with_capacity(content, CHUNK_BYTES);
        match send(context, name, chunks).await.map_err(unreadable)? {
            Ok(file) => return Ok(file),
            Err(status) => pause(context, name, &mut backoff, status).await?,
        }
    }
}

/// Uploads `content`, starting over from a copy of what was read while the server is away.
pub async fn stream(
    context: &Context,
    name: &str,
    content: impl AsyncRead,
) -> Result<File, TaskError> {
    let mut backoff = context.patient_client().backoff();
    let mut unread = pin!(ReaderStream::with_capacity(content, CHUNK_BYTES));
    let mut copy = SpooledTempFile::new(IN_MEMORY_BYTES);
    // A copy that cannot be written matters only if it is needed.
    let mut copied = Ok(());
    loop {
        let (unread, copy, outcome) = (&mut unread, &mut copy, &mut copied);
        let chunks = try_stream! {
            copy.rewind()?;
            while let Some(chunk) = read_chunk(&mut *copy)? {
                yield chunk;
            }
            while let Some(chunk) = unread.try_next().await? {
                if outcome.is_ok() {
                    *outcome = copy.write_all(&chunk);
                }
                yield chunk;
            }
        };
        let reply = send(context, name, chunks).await?;
        match (reply, &copied) {
            (Ok(file), _) => return Ok(file),
            (Err(status), Ok(())) => pause(context, name, &mut backoff, status).await?,
            (Err(status), Err(error)) => {
                let failure = not_stored(name, status.into());
                return Err(
                    format!("{failure}; and there is no copy to send again: {error}").into()
                );
            }
        }
    }
}

fn read_chunk(from: impl Read) -> io::Result<Option<Bytes>> {
    let mut chunk = Vec::new();
    from.take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
    Ok((!chunk.is_empty()).then(|| chunk.into()))
}

/// Waits before the next try, or fails if there should be none.
async fn pause(
    context: &Context,
    name: &str,
    backoff: &mut Backoff,
    status: Status,
) -> Result<(), TaskError> {
    context.until_stopped(backoff.after(status)).await?.map_err(|error| not_stored(name, error))
}

/// The outer error is the reader's, and the inner one the server's.
async fn send(
    context: &Context,
    name: &str,
    content: impl Stream<Item = io::Result<Bytes>>,
) -> io::Result<Result<File, Status>> {
    context.attempt.begin_results();
    let header = UploadRequest {
        attempt_id: context.attempt.assignment.attempt_id.clone(),
        name: name.into(),
        content_type: mime_guess::from_path(name).first_or_octet_stream().to_string(),
        data: Default::default(),
    };
    let (sender, chunks) = mpsc::channel(2);
    let read = async move {
        let mut content = pin!(content);
        while let Some(data) = content.next().await.transpose()? {
            if sender.send(UploadRequest { data, ..Default::default() }).await.is_err() {
                break;
            }
        }
        io::Result::Ok(())
    };
    let mut workers = context.client().workers();
    let call = workers.upload(tokio_stream::once(header).chain(ReceiverStream::new(chunks)));
    // To the server, an upload that fails here or is dropped looks like a whole, shorter file.
    context.attempt.set_partial(name, true);
    let reply = tokio::select! {
        Err(error) = read => return Err(error),
        reply = call => reply,
    };
    context.attempt.set_partial(name, false);
    Ok(reply.map(|reply| reply.into_inner().file.unwrap_or_default()))
}

fn not_stored(name: &str, error: client::Error) -> TaskError {
    let message = format!("cannot store the file {name:?}: {error}");
    match error.code() {
        Some(Code::InvalidArgument) => TaskError::permanent(message),
        _ => message.into(),
    }
}
