//! One attempt, as the language that runs it sees it.

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use serde_json::value::RawValue;
use taskyard::{
    Context, TaskError,
    proto::{FailureReason, TaskSpec, json},
};
use tokio::sync::oneshot;

use crate::{Feed, Result};

pub(crate) type Json = Box<RawValue>;
pub(crate) type Ending = std::result::Result<Json, TaskError>;

/// How an attempt ends.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// JSON.
    Result(String),
    Failure {
        message: String,
        permanent: bool,
    },
    /// The process that ran it died.
    Crash(String),
    Snooze {
        seconds: f64,
        hold_similar: bool,
    },
    Spawn(Vec<TaskSpec>),
}

/// It keeps its slot until it is [finished](Self::finish) or dropped.
pub struct Attempt {
    /// A number that no other attempt in this process has.
    pub serial: u64,
    /// Its task's id, kind, key and so on, and `progress` and `write_log`.
    pub context: Context,
    payload: Json,
    ending: Mutex<Option<oneshot::Sender<Ending>>>,
}

impl Attempt {
    pub(crate) fn new(context: Context, payload: Json) -> (Arc<Self>, oneshot::Receiver<Ending>) {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let (sender, ending) = oneshot::channel();
        let serial = SERIAL.fetch_add(1, Relaxed);
        (Arc::new(Attempt { serial, context, payload, ending: Mutex::new(Some(sender)) }), ending)
    }

    /// Always JSON. An empty payload is `null`, and one that is not JSON has failed for good.
    pub fn payload(&self) -> &str {
        self.payload.get()
    }

    /// A JSON object of `id`, `attempt`, `spawns`, `kind`, `queue`, `key`, `labels`, `depends_on`,
    /// `traceparent` and `checkpoint`, which is JSON in a string, or null.
    pub fn describe(&self) -> String {
        let context = &self.context;
        let checkpoint = context.resume::<Json>().ok().flatten();
        let description = serde_json::json!({
            "id": context.task_id(),
            "attempt": context.attempt(),
            "spawns": context.spawns(),
            "kind": context.kind(),
            "queue": context.queue(),
            "key": context.key(),
            "labels": context.labels(),
            "depends_on": context.depends_on(),
            "traceparent": context.traceparent(),
            "checkpoint": checkpoint.as_deref().map(RawValue::get),
        });
        description.to_string()
    }

    /// `cancelled`, `timed_out`, `interrupted` or `worker_lost`, once it has been asked to stop.
    pub fn stop_reason(&self) -> Option<&'static str> {
        self.context.stop_reason().map(stop_reason)
    }

    /// Leaves this JSON for the next attempt.
    pub fn checkpoint(&self, state: String) -> Result<()> {
        Ok(self.context.checkpoint(&RawValue::from_string(state)?)?)
    }

    /// Adds the file at `path` as the result file `name`, and gives the `File`.
    pub fn upload_file(
        &self,
        name: String,
        path: PathBuf,
    ) -> impl Future<Output = Result<String>> + Send + use<> {
        let context = self.context.clone();
        async move { Ok(json::to_string(&context.upload_file(&name, path).await?)?) }
    }

    /// Adds `content` as the result file `name`, and gives the `File`.
    pub fn upload(
        &self,
        name: String,
        content: Bytes,
    ) -> impl Future<Output = Result<String>> + Send + use<> {
        let context = self.context.clone();
        async move { Ok(json::to_string(&context.upload(&name, &content[..]).await?)?) }
    }

    /// The `Task` that it waited for, by id or by step name.
    pub fn dependency(&self, id: String) -> impl Future<Output = Result<String>> + Send + use<> {
        let context = self.context.clone();
        async move { Ok(json::to_string(&context.dependency(&id).await?)?) }
    }

    /// Each child's `Task`, with its payload and result, newest first.
    pub fn children(&self) -> Feed<String> {
        let children = self.context.children().err_into();
        Feed::new(children.and_then(|child| async move { Ok(json::to_string(&child)?) }))
    }

    /// Ends it. Only the first outcome counts. After a stop, any failure is reported as that stop.
    pub fn finish(&self, outcome: Outcome) {
        let ending = match outcome {
            Outcome::Result(result) => RawValue::from_string(result)
                .map_err(|error| TaskError::permanent(format!("the result is not JSON: {error}"))),
            Outcome::Failure { message, permanent: true } => Err(TaskError::permanent(message)),
            Outcome::Failure { message, .. } => Err(message.into()),
            Outcome::Crash(message) => Err(TaskError::crashed(message)),
            Outcome::Snooze { seconds, hold_similar } => {
                let delay = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
                Err(if hold_similar { TaskError::snooze_similar } else { TaskError::snooze }(delay))
            }
            Outcome::Spawn(children) => self.context.spawn(children),
        };
        if let Some(sender) = self.ending.lock().unwrap_or_else(PoisonError::into_inner).take() {
            // Fails only once the worker has gone.
            let _ = sender.send(ending);
        }
    }
}

pub(crate) fn stop_reason(reason: FailureReason) -> &'static str {
    match reason {
        FailureReason::Cancelled => "cancelled",
        FailureReason::TimedOut => "timed_out",
        FailureReason::Interrupted => "interrupted",
        _ => "worker_lost",
    }
}
