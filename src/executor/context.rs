//! What a handler can see and do while it runs.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc, time::Duration};

use futures::{Stream, TryStreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{TaskError, attempt::Attempt, payload, spawn::Children, upload};
use crate::{
    Client, client, limits,
    proto::{
        FailureReason, File, Filter, HIDDEN, ListRequest, Payload, Progress, Task, TaskSpec, task,
    },
};

/// How long a call for files or other tasks waits for a server that is away.
const LONGEST_OUTAGE: Duration = Duration::from_secs(10 * 60);

/// A handler's view of its attempt. Clones share it.
#[derive(Clone)]
pub struct Context {
    pub(super) attempt: Arc<Attempt>,
}

impl Context {
    /// The task's id.
    pub fn task_id(&self) -> &str {
        &self.attempt.assignment.task_id
    }

    /// The attempt's number, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.assignment.attempt
    }

    /// How many earlier attempts ended with a [`spawn`](Self::spawn).
    pub fn spawns(&self) -> u32 {
        self.attempt.assignment.spawns
    }

    /// The task's kind.
    pub fn kind(&self) -> &str {
        &self.attempt.assignment.kind
    }

    /// The task's queue.
    pub fn queue(&self) -> &str {
        &self.attempt.assignment.queue
    }

    /// Whom the work is for. Empty if the task has no key.
    pub fn key(&self) -> &str {
        &self.attempt.assignment.key
    }

    /// The task's labels.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.attempt.assignment.labels
    }

    /// The ids of the tasks that it waited for.
    pub fn depends_on(&self) -> &[String] {
        &self.attempt.assignment.depends_on
    }

    /// The submitter's W3C trace context. Empty if it had none.
    pub fn traceparent(&self) -> &str {
        &self.attempt.assignment.traceparent
    }

    /// The worker's own client, with which a handler can submit further tasks.
    pub fn client(&self) -> Client {
        self.attempt.link.client.lock().clone()
    }

    /// Says how far the task is; `total` is zero when unknown. Cheap enough to call for every row.
    pub fn progress(&self, done: u64, total: u64, message: impl Into<String>) {
        const MOST: u64 = i64::MAX as u64;
        let message = limits::cut(message.into(), limits::PROGRESS_BYTES);
        self.attempt.progress(Progress { done: done.min(MOST), total: total.min(MOST), message });
    }

    /// Adds a line to the attempt's log.
    pub fn log(&self, line: impl fmt::Display) {
        self.attempt.log(&format!("{line}\n"));
    }

    /// Adds text to the attempt's log as it is, with no line ending.
    pub fn write_log(&self, text: &str) {
        self.attempt.log(text);
    }

    /// Leaves up to 64 KiB of JSON for the next attempt to [`resume`](Self::resume) from.
    ///
    /// It is saved in the background, so after a crash the next attempt may see an earlier one.
    /// An attempt that has begun a result file leaves none.
    pub fn checkpoint(&self, state: &impl Serialize) -> Result<(), TaskError> {
        let checkpoint = payload::encode(state)?;
        if checkpoint.as_bytes().len() > limits::CHECKPOINT_BYTES {
            return Err(TaskError::permanent(format!(
                "the checkpoint is over the limit of {} bytes",
                limits::CHECKPOINT_BYTES
            )));
        }
        self.attempt.checkpoint(checkpoint);
        Ok(())
    }

    /// The checkpoint that an earlier attempt left.
    pub fn resume<T: DeserializeOwned>(&self) -> Result<Option<T>, TaskError> {
        let checkpoint = self.attempt.assignment.checkpoint.as_ref();
        checkpoint.map_or(Ok(None), |checkpoint| payload::decode(checkpoint, "checkpoint"))
    }

    /// Ends the attempt by giving the task children, as in `return context.spawn(children)`.
    ///
    /// They are stored all or none, once this is returned. The task waits for them, and then runs
    /// again with [`spawns`](Self::spawns) one higher and its checkpoint. Their ids are local names,
    /// for `depends_on` and `parent`. More than 10,000 of them, or 16 MiB, fail the task for good.
    pub fn spawn<T>(&self, children: impl IntoIterator<Item = TaskSpec>) -> Result<T, TaskError> {
        let mut all = Children::default();
        for (index, child) in children.into_iter().enumerate() {
            all.add(child).map_err(|problem| {
                TaskError::permanent(format!("cannot spawn children[{index}]: {problem}"))
            })?;
        }
        Err(all.into_ending())
    }

    /// Whether a cancel, a timeout, a lost lease or a shutdown has asked the handler to stop.
    ///
    /// It should then return an error: `Ok` says that the work is complete. After `stop_grace` an
    /// async handler is dropped.
    pub fn is_stopping(&self) -> bool {
        self.stop_reason().is_some()
    }

    /// Why the handler was asked to stop, if it was.
    pub fn stop_reason(&self) -> Option<FailureReason> {
        self.attempt.stop_reason()
    }

    /// Waits until the handler is asked to stop.
    pub async fn stopping(&self) {
        self.attempt.stopping().await;
    }

    /// Awaits `work`, or drops it and fails as soon as the handler is asked to stop.
    pub async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, TaskError> {
        tokio::select! {
            biased;
            () = self.stopping() => Err("asked to stop".into()),
            output = work => Ok(output),
        }
    }

    /// Adds the file at `path` as the result file `name`, starting over if the server is away.
    /// Its content type follows from the name.
    pub async fn upload_file(&self, name: &str, path: impl AsRef<Path>) -> Result<File, TaskError> {
        upload::file(self, name, path.as_ref()).await
    }

    /// Streams `content` into the result file `name`.
    ///
    /// Past 4 MiB it keeps a copy in a temporary file, to start over from if the server goes away.
    /// If `content` fails, so does the attempt, unless the file is then uploaded again.
    pub async fn upload(&self, name: &str, content: impl AsyncRead) -> Result<File, TaskError> {
        upload::stream(self, name, content).await
    }

    /// A task that this one waited for, with its state, result or failure, and list of files.
    ///
    /// Within a schedule's firing or a spawn, `id` may be a step's name.
    pub async fn dependency(&self, id: &str) -> Result<Task, TaskError> {
        if id == HIDDEN {
            return Err("a dependency is in a queue that this worker's token may not read".into());
        }
        self.call(self.patient_client().get(self.dependency_id(id))).await
    }

    /// The JSON result of a [`dependency`](Self::dependency), which must have succeeded.
    pub async fn dependency_result<T: DeserializeOwned>(&self, id: &str) -> Result<T, TaskError> {
        match self.dependency(id).await?.outcome {
            Some(task::Outcome::Result(result)) => payload::decode(&result, "dependency's result"),
            _ => Err(TaskError::permanent(format!("the dependency {id:?} did not succeed"))),
        }
    }

    /// Streams the result file `name` of a [`dependency`](Self::dependency) or child into `to`.
    pub async fn download(
        &self,
        task: &Task,
        name: &str,
        to: impl AsyncWrite + Unpin,
    ) -> Result<(), TaskError> {
        self.call(self.patient_client().download(task, name, to)).await
    }

    /// The task's children with their payloads and results, newest first, fetched a page at a time.
    /// After a spawn, they are the latest round's alone.
    pub fn children(&self) -> impl Stream<Item = Result<Task, TaskError>> + Unpin + use<> {
        let filter = Some(Filter {
            parent_id: Some(self.task_id().into()),
            created_after: self.attempt.assignment.children_after,
            ..Filter::default()
        });
        let request = ListRequest { filter, page_size: 1_000, full: true, ..Default::default() };
        Box::pin(self.patient_client().list(request).err_into())
    }

    /// Awaits `future` from a blocking handler, as in `context.block_on(context.upload_file(..))`.
    ///
    /// # Panics
    ///
    /// In an async handler, or on a thread that the handler started.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        tokio::runtime::Handle::current().block_on(future)
    }

    /// A client that keeps trying through a restart of the server, as the Work stream does.
    pub(super) fn patient_client(&self) -> Client {
        self.client().retry_for(LONGEST_OUTAGE)
    }

    async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, client::Error>>,
    ) -> Result<T, TaskError> {
        Ok(self.until_stopped(call).await??)
    }

    /// A dependency's step name if it belongs to this task's firing or spawn, and otherwise its id.
    pub(super) fn dependency_name<'a>(&self, id: &'a str) -> &'a str {
        // Callers cannot choose an id that starts with `_`, so their own `step` labels do not count.
        let step = self.labels().get("step").filter(|_| self.task_id().starts_with('_'));
        let firing = step.and_then(|step| self.task_id().strip_suffix(step.as_str()));
        firing.and_then(|firing| id.strip_prefix(firing)).unwrap_or(id)
    }

    fn dependency_id<'a>(&'a self, name: &'a str) -> &'a str {
        self.depends_on().iter().find(|id| self.dependency_name(id) == name).map_or(name, |id| id)
    }

    pub(super) fn resume_bytes(&self) -> &[u8] {
        self.attempt.assignment.checkpoint.as_ref().map_or(&[], Payload::as_bytes)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("task_id", &self.task_id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
