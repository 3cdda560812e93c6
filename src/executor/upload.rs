//! Sends an attempt's result files to the server, never holding one whole in memory.

use std::{io, path::Path, pin::pin};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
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
/// More than can be on its way before a server that has no room for an upload says so.
const KEPT_BYTES: usize = 4 << 20;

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

/// Uploads `content`, starting over for as long as all that was read is still in hand.
pub async fn stream(
    context: &Context,
    name: &str,
    content: impl AsyncRead,
) -> Result<File, TaskError> {
    let mut backoff = context.patient_client().backoff();
    let mut unread = pin!(ReaderStream::with_capacity(content, CHUNK_BYTES));
    let (mut kept, mut read_bytes) = (Vec::new(), 0);
    loop {
        let again = stream::iter(kept.clone()).map(Ok);
        let fresh = unread.as_mut().inspect_ok(|chunk: &Bytes| {
            read_bytes += chunk.len();
            if read_bytes <= KEPT_BYTES { kept.push(chunk.clone()) } else { kept.clear() }
        });
        match send(context, name, again.chain(fresh)).await? {
            Ok(file) => return Ok(file),
            Err(status) if read_bytes > KEPT_BYTES => return Err(not_stored(name, status.into())),
            Err(status) => pause(context, name, &mut backoff, status).await?,
        }
    }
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
    tokio::select! {
        Err(error) = read => Err(error),
        reply = call => Ok(reply.map(|reply| reply.into_inner().file.unwrap_or_default())),
    }
}

fn not_stored(name: &str, error: client::Error) -> TaskError {
    let message = format!("cannot store the file {name:?}: {error}");
    match error.code() {
        Some(Code::InvalidArgument) => TaskError::permanent(message),
        _ => message.into(),
    }
}
