//! Submitting. Each task has an id before it is first sent, so sending it again cannot double it.

use std::{collections::VecDeque, pin::pin};

use async_stream::try_stream;
use futures::{Stream, StreamExt, TryFutureExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Response;
use uuid::Uuid;

use super::{Client, Error, retry::ended_early};
use crate::proto::{
    SubmitBatchRequest, SubmitBatchResponse, SubmitRequest, SubmitStreamRequest,
    SubmitStreamResponse, Task, TaskSpec,
};

/// How many tasks, and how many bytes of them, a stream sends ahead of its answers.
const WINDOW_TASKS: usize = 4_096;
const WINDOW_BYTES: usize = 8 << 20;

impl Client {
    /// Stores one task, or returns the earlier one with the same id and spec, or the one that holds
    /// its unique key. That one has another id than was sent.
    pub async fn submit(&self, spec: TaskSpec) -> Result<Task, Error> {
        let request = SubmitRequest { task: Some(with_id(spec)) };
        let response =
            self.repeat(request, |mut tasks, request| async move { tasks.submit(request).await });
        Ok(response.await?.task.unwrap_or_default())
    }

    /// Stores all the tasks or none. They may refer to each other by id. The reply has each one's
    /// id, or that of the task that holds its unique key.
    pub async fn submit_batch(
        &self,
        specs: impl IntoIterator<Item = TaskSpec>,
    ) -> Result<SubmitBatchResponse, Error> {
        let request = SubmitBatchRequest { tasks: specs.into_iter().map(with_id).collect() };
        self.repeat(request, |mut tasks, request| async move { tasks.submit_batch(request).await })
            .await
    }

    /// Stores any number of tasks in order, at the pace that their queues allow, in bounded memory.
    ///
    /// Yields one answer for each, in order. A refused task is an answer with a `refusal`; an error
    /// ends the stream. Nothing is sent unless the answers are being read.
    pub fn submit_stream<S: Stream<Item = TaskSpec>>(
        &self,
        specs: S,
    ) -> impl Stream<Item = Result<SubmitStreamResponse, Error>> + use<S> {
        let client = self.clone();
        try_stream! {
            let mut specs = pin!(specs);
            let mut window = Window::default();
            let mut backoff = client.backoff();
            let mut more = true;
            while more || !window.specs.is_empty() {
                let (sender, requests) = mpsc::unbounded_channel();
                // A closed channel means a broken stream, which the answers report.
                let send = |spec: &TaskSpec| {
                    let _ = sender.send(SubmitStreamRequest { task: Some(spec.clone()) });
                };
                window.specs.iter().for_each(send);
                let mut tasks = client.tasks();
                let call = tasks.submit_stream(UnboundedReceiverStream::new(requests));
                let mut answers = pin!(call.map_ok(Response::into_inner).try_flatten_stream());
                while more || !window.specs.is_empty() {
                    let answer = tokio::select! {
                        answer = answers.next() => answer,
                        spec = specs.next(), if more && window.has_room() => {
                            match spec {
                                Some(spec) => send(window.push(with_id(spec))),
                                None => more = false,
                            }
                            continue;
                        }
                    };
                    match answer.unwrap_or_else(|| Err(ended_early())) {
                        Ok(answer) => {
                            backoff.reset();
                            window.pop();
                            yield answer;
                        }
                        Err(status) => {
                            backoff.after(status).await?;
                            break;
                        }
                    }
                }
            }
        }
    }
}

/// Time-ordered, because random ids scatter the database's writes.
fn with_id(mut spec: TaskSpec) -> TaskSpec {
    if spec.id.is_empty() {
        spec.id = Uuid::now_v7().to_string();
    }
    spec
}

/// The tasks that were sent and not yet answered, kept to be sent again after a break.
#[derive(Default)]
struct Window {
    specs: VecDeque<TaskSpec>,
    bytes: usize,
}

impl Window {
    fn has_room(&self) -> bool {
        self.specs.len() < WINDOW_TASKS && self.bytes < WINDOW_BYTES
    }

    fn push(&mut self, spec: TaskSpec) -> &TaskSpec {
        self.bytes += spec.encoded_len();
        self.specs.push_back_mut(spec)
    }

    fn pop(&mut self) {
        self.bytes -= self.specs.pop_front().map_or(0, |spec| spec.encoded_len());
    }
}
