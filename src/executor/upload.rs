//! Sends an attempt's result files to the server, never holding one whole in memory.

use std::{io, path::Path, pin::pin};

use futures::StreamExt;
use tokio::{io::AsyncRead, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tonic::{Code, Status};

use super::{Context, TaskError};
use crate::{
    client,
    proto::{File, UploadRequest},
};

const CHUNK_BYTES: usize = 256 << 10;

/// Uploads the file at `path`, starting over while the server is away.
pub async fn file(context: &Context, name: &str, path: &Path) -> Result<File, TaskError> {
    let mut backoff = context.patient_client().backoff();
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    loop {
        let content = tokio::fs::File::open(path).await.map_err(unreadable)?;
        match send(context, name, content).await.map_err(unreadable)? {
            Ok(file) => return Ok(file),
            Err(status) => {
                let pause = context.until_stopped(backoff.after(status)).await?;
                pause.map_err(|error| not_stored(name, error))?;
            }
        }
    }
}

/// Uploads `content`, in one try.
pub async fn stream(
    context: &Context,
    name: &str,
    content: impl AsyncRead,
) -> Result<File, TaskError> {
    send(context, name, content).await?.map_err(|status| not_stored(name, status.into()))
}

/// The outer error is the reader's, and the inner one the server's.
async fn send(
    context: &Context,
    name: &str,
    content: impl AsyncRead,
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
        let mut content = pin!(ReaderStream::with_capacity(content, CHUNK_BYTES));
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
