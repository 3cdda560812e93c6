//! Reading and following tasks.

use std::pin::pin;

use async_stream::try_stream;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tonic::{Code, Response};

use super::{Client, Error, Transport, retry::ended_early};
use crate::proto::{
    Filter, GetRequest, GroupBy, ListRequest, ReadLogRequest, ReadLogResponse, State,
    SummarizeRequest, SummarizeResponse, Task, WatchManyRequest, WatchRequest, task::Outcome,
    task_service_client::TaskServiceClient,
};

impl Client {
    /// The task as last committed, with its payload and result.
    pub async fn get(&self, id: &str) -> Result<Task, Error> {
        let request = GetRequest { id: id.into(), wait: None };
        let response =
            self.repeat(request, |mut tasks, request| async move { tasks.get(request).await });
        Ok(response.await?.task.unwrap_or_default())
    }

    /// The tasks that match a [`Filter`] or a whole request, newest first.
    /// Pages are fetched as the stream is read.
    pub fn list<R: Into<ListRequest>>(
        &self,
        request: R,
    ) -> impl Stream<Item = Result<Task, Error>> + use<R> {
        let (client, mut request) = (self.clone(), request.into());
        try_stream! {
            loop {
                let page = client.repeat(request.clone(), |mut tasks, request| async move {
                    tasks.list(request).await
                }).await?;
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

    /// The task now, and again whenever it changes, up to a final state.
    ///
    /// It resumes by itself after a break, and never yields an older revision than the last, except
    /// for the final state after the database has lost commits in a failover.
    pub fn watch(&self, id: &str) -> impl Stream<Item = Result<Task, Error>> + use<> {
        let (client, mut id) = (self.clone(), id.to_owned());
        try_stream! {
            let mut backoff = client.backoff();
            let mut seen = None;
            'watch: loop {
                let mut tasks = client.tasks();
                let call = tasks.watch(WatchRequest { id: id.clone() });
                let mut updates = pin!(call.map_ok(Response::into_inner).try_flatten_stream());
                let broken = loop {
                    let task = match updates.next().await {
                        Some(Ok(update)) => update.task.unwrap_or_default(),
                        Some(Err(status)) => break status,
                        None => break ended_early(),
                    };
                    backoff.reset();
                    if is_news(&mut seen, &task)? {
                        // The id that was given may be an alias, which a unique key absorbed.
                        id.clone_from(&task.id);
                        let is_final = task.state().is_final();
                        yield task;
                        if is_final {
                            break 'watch;
                        }
                    }
                };
                backoff.after(broken).await?;
            }
        }
    }

    /// The unfinished tasks that match, and then each change to any that does, without end.
    ///
    /// It resumes by itself after a break, and misses nothing. A task may come twice: keep the
    /// higher revision. Results are left out.
    pub fn watch_many(
        &self,
        mut request: WatchManyRequest,
    ) -> impl Stream<Item = Result<Task, Error>> + use<> {
        let client = self.clone();
        try_stream! {
            let mut backoff = client.backoff();
            loop {
                let mut tasks = client.tasks();
                let call = tasks.watch_many(request.clone());
                let mut updates = pin!(call.map_ok(Response::into_inner).try_flatten_stream());
                let broken = loop {
                    let update = match updates.next().await {
                        Some(Ok(update)) => update,
                        // It fell behind.
                        Some(Err(status)) if status.code() == Code::Aborted => break ended_early(),
                        Some(Err(status)) => break status,
                        None => break ended_early(),
                    };
                    backoff.reset();
                    for task in update.tasks {
                        yield task;
                    }
                    request.finished_since = update.resume_time.or(request.finished_since);
                };
                backoff.after(broken).await?;
            }
        }
    }

    /// Waits for the task's final state, whichever it is.
    pub async fn finished(&self, id: &str) -> Result<Task, Error> {
        self.watch(id).try_fold(Task::default(), |_, task| async { Ok(task) }).await
    }

    /// Waits for the task to succeed, and reads its result as JSON. No result reads as `null`.
    pub async fn wait<R: DeserializeOwned>(&self, id: &str) -> Result<R, Error> {
        let task = self.finished(id).await?;
        if task.state() != State::Succeeded {
            return Err(Error::Unsuccessful(Box::new(task)));
        }
        Ok(serde_json::from_slice(match &task.outcome {
            Some(Outcome::Result(result)) if !result.as_bytes().is_empty() => result.as_bytes(),
            _ => b"null",
        })?)
    }

    /// The log of one attempt, or with zero of the latest. With `follow` it goes on until that
    /// attempt ends or, with zero, the task does. It resumes by itself after a break, and loses and
    /// doubles nothing.
    pub async fn logs(
        &self,
        id: &str,
        attempt: u32,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<ReadLogResponse, Error>> + use<>, Error> {
        let mut request = ReadLogRequest { id: id.into(), attempt, follow, cursor: String::new() };
        let open = |mut tasks: TaskServiceClient<Transport>, request: ReadLogRequest| async move {
            tasks.read_log(request).await
        };
        let mut log = self.repeat(request.clone(), open).await?;
        let client = self.clone();
        Ok(try_stream! {
            let mut backoff = client.backoff();
            let mut has_text = false;
            loop {
                match log.message().await {
                    Ok(None) => break,
                    Ok(Some(part)) => {
                        backoff.reset();
                        has_text |= !part.text.is_empty();
                        if !part.cursor.is_empty() {
                            request.cursor.clone_from(&part.cursor);
                        }
                        yield part;
                    }
                    // From a server that gives no cursor, another call would repeat the text.
                    Err(status) if has_text && request.cursor.is_empty() => Err(Error::from(status))?,
                    Err(status) => {
                        backoff.after(status).await?;
                        log = client.repeat(request.clone(), open).await?;
                    }
                }
            }
        })
    }
}

impl Client {
    /// Counts the tasks that match, and gives their 50 largest groups.
    pub async fn summarize(&self, filter: Filter, by: GroupBy) -> Result<SummarizeResponse, Error> {
        let request = SummarizeRequest { filter: Some(filter), group_by: by.into(), limit: 0 };
        self.repeat(request, |mut tasks, request| async move { tasks.summarize(request).await })
            .await
    }
}

impl From<Filter> for ListRequest {
    fn from(filter: Filter) -> Self {
        ListRequest { filter: Some(filter), page_size: 1_000, ..ListRequest::default() }
    }
}

/// What a watch last yielded.
struct Seen {
    create_time: Option<prost_types::Timestamp>,
    revision: u64,
    wait_reason: i32,
}

/// Whether `task` says more than `seen`, which then takes note of it. A queued task's wait reason
/// changes with no new revision.
fn is_news(seen: &mut Option<Seen>, task: &Task) -> Result<bool, Error> {
    let Task { create_time, revision, wait_reason, .. } = *task;
    if let Some(seen) = seen {
        if seen.create_time != create_time {
            return Err(Error::Replaced(task.id.clone()));
        }
        let is_old = revision < seen.revision
            || (revision, wait_reason) == (seen.revision, seen.wait_reason);
        // Revisions repeat once a database has gone back, and nothing comes after a final state.
        if is_old && !task.state().is_final() {
            return Ok(false);
        }
    }
    *seen = Some(Seen { create_time, revision, wait_reason });
    Ok(true)
}
