//! An attempt's calls outside the Work stream: its files, its dependencies and its children.
//! They wait out a restart of the server, as the stream does.

use std::{error::Error, io, path::Path, pin::pin, time::Duration};

use futures::{Stream, StreamExt};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tonic::{Code, Status};

use super::{Context, TaskError};
use crate::proto::{DownloadRequest, File, Filter, GetRequest, ListRequest, Task, UploadRequest};

const CHUNK_BYTES: usize = 256 << 10;
const PAGE_SIZE: i32 = 1_000;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// An outage longer than this fails the attempt.
const LONGEST_OUTAGE: Duration = Duration::from_secs(10 * 60);

/// Decides whether a failed call is made again.
struct Retries<'a> {
    context: &'a Context,
    action: String,
    first_failure: Option<Instant>,
}

impl<'a> Retries<'a> {
    fn new(context: &'a Context, action: String) -> Self {
        Retries { context, action, first_failure: None }
    }

    /// Pauses before the next try, or gives up.
    async fn after(&mut self, status: Status) -> Result<(), TaskError> {
        // A status with a source was made here, from a broken connection.
        let away = status.code() == Code::Unavailable || status.source().is_some();
        if away && self.first_failure.get_or_insert_with(Instant::now).elapsed() < LONGEST_OUTAGE {
            return self.context.until_stopped(tokio::time::sleep(RETRY_PAUSE)).await;
        }
        Err(self.give_up(&status))
    }

    fn give_up(&self, status: &Status) -> TaskError {
        let error = TaskError::from(format!("cannot {}: {}", self.action, status.message()));
        if status.code() == Code::InvalidArgument { TaskError::permanent(error) } else { error }
    }
}

/// Uploads the file at `path`.
pub async fn upload_file(context: &Context, name: &str, path: &Path) -> Result<File, TaskError> {
    let mut retries = Retries::new(context, format!("store the file {name:?}"));
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    loop {
        let content = tokio::fs::File::open(path).await.map_err(unreadable)?;
        match send(context, name, content).await.map_err(unreadable)? {
            Ok(file) => return Ok(file),
            Err(status) => retries.after(status).await?,
        }
    }
}

/// Uploads `content`, in one try.
pub async fn upload(
    context: &Context,
    name: &str,
    content: impl AsyncRead,
) -> Result<File, TaskError> {
    let retries = Retries::new(context, format!("store the file {name:?}"));
    send(context, name, content).await?.map_err(|status| retries.give_up(&status))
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

/// Fetches a task.
pub async fn get(context: &Context, id: &str) -> Result<Task, TaskError> {
    let mut retries = Retries::new(context, format!("read the task {id:?}"));
    loop {
        match context.client().tasks().get(GetRequest { id: id.into(), wait: None }).await {
            Ok(reply) => return Ok(reply.into_inner().task.unwrap_or_default()),
            Err(status) => retries.after(status).await?,
        }
    }
}

/// Copies a task's file into `to`, resuming where a broken stream left off.
pub async fn download(
    context: &Context,
    id: &str,
    name: &str,
    to: impl AsyncWrite,
) -> Result<u64, TaskError> {
    let mut retries = Retries::new(context, format!("read the file {name:?} of {id:?}"));
    let mut to = pin!(to);
    let mut offset = 0;
    loop {
        let request = DownloadRequest { id: id.into(), name: name.into(), offset };
        let status = match context.client().tasks().download(request).await {
            Err(status) => status,
            Ok(mut reply) => loop {
                match reply.get_mut().message().await {
                    Ok(Some(chunk)) => {
                        to.write_all(&chunk.data).await?;
                        offset += chunk.data.len() as u64;
                    }
                    Ok(None) => {
                        to.flush().await?;
                        return Ok(offset);
                    }
                    Err(status) => break status,
                }
            },
        };
        retries.after(status).await?;
    }
}

/// Lists the children of the context's task in full.
pub fn children(context: &Context) -> impl Stream<Item = Result<Task, TaskError>> + Send + '_ {
    async_stream::try_stream! {
        let mut retries = Retries::new(context, "list the task's children".into());
        let filter = Filter { parent_id: Some(context.task_id().into()), ..Default::default() };
        let mut request = ListRequest {
            filter: Some(filter),
            page_size: PAGE_SIZE,
            page_token: String::new(),
            full: true,
        };
        loop {
            let page = match context.client().tasks().list(request.clone()).await {
                Ok(reply) => reply.into_inner(),
                Err(status) => {
                    retries.after(status).await?;
                    continue;
                }
            };
            for task in page.tasks {
                yield task;
            }
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
    }
}
