//! Sends the single submits that are waiting at one moment as one batch. Each still gets the answer
//! that it would have had alone, and none waits for a timer.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prost::Message;
use taskyard::{
    Client, limits,
    proto::{SubmitBatchRequest, SubmitRequest, TaskSpec},
};
use tokio::sync::oneshot;
use tonic::Code;

use crate::{Error, Result, spec::identify};

/// With two, one batch is on its way while the other is being committed.
const CALLS_AT_ONCE: usize = 2;
const BATCH_TASKS: usize = 1_000;
const BATCH_BYTES: usize = 1 << 20;

/// The answer to a submit.
#[derive(Clone, Debug)]
pub struct Submitted {
    /// The task's id, or that of the task that holds its unique key.
    pub id: String,
    pub duplicate: bool,
}

/// A batch has one trace, and waits for room as one, so only tasks that are alike share one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    kind: String,
    queue: String,
    key: String,
    traceparent: String,
}

type Waiting = (TaskSpec, oneshot::Sender<Result<Submitted>>);

#[derive(Default)]
struct Pending {
    waiting: VecDeque<Waiting>,
    calls: usize,
}

#[derive(Default)]
pub struct Gatherer(Mutex<HashMap<Likeness, Pending>>);

impl Gatherer {
    pub async fn submit(
        self: Arc<Self>,
        client: Client,
        mut spec: TaskSpec,
        traceparent: String,
    ) -> Result<Submitted> {
        let is_plain = is_plain(&spec);
        identify(&mut spec);
        if !is_plain {
            return submit_alone(&client, spec).await;
        }
        let (kind, queue, key) = (spec.kind.clone(), spec.queue.clone(), spec.key.clone());
        let likeness = Likeness { kind, queue, key, traceparent };
        let (reply, answer) = oneshot::channel();
        {
            let mut all = self.lock();
            let pending = all.entry(likeness.clone()).or_default();
            pending.waiting.push_back((spec, reply));
            if pending.calls < CALLS_AT_ONCE {
                pending.calls += 1;
                tokio::spawn(self.clone().send_all(client, likeness));
            }
        }
        answer.await.map_err(|_| Error::new(Code::Internal, "the submit was dropped"))?
    }

    async fn send_all(self: Arc<Self>, client: Client, likeness: Likeness) {
        while let Some(batch) = self.take(&likeness) {
            send(&client, batch).await;
        }
    }

    /// The next batch. With none, the caller's turn is over.
    fn take(&self, likeness: &Likeness) -> Option<Vec<Waiting>> {
        let mut all = self.lock();
        let pending = all.get_mut(likeness)?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_TASKS && bytes < BATCH_BYTES {
            let Some((spec, reply)) = pending.waiting.pop_front() else { break };
            if !reply.is_closed() {
                bytes += spec.encoded_len();
                batch.push((spec, reply));
            }
        }
        if batch.is_empty() {
            pending.calls -= 1;
            if pending.calls == 0 {
                all.remove(likeness);
            }
            return None;
        }
        Some(batch)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Likeness, Pending>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether a batch tells as much of this task as a call of its own. A batch's reply does not say
/// which tasks were duplicates, and relatives could meet in it.
pub fn is_plain(spec: &TaskSpec) -> bool {
    spec.id.is_empty()
        && spec.unique.is_none()
        && spec.parent_id.is_empty()
        && spec.depends_on.is_empty()
}

pub fn fits_a_batch(specs: &[TaskSpec]) -> bool {
    let bytes: usize = specs.iter().map(Message::encoded_len).sum();
    (1..=limits::BATCH_TASKS).contains(&specs.len()) && bytes <= limits::REQUEST_BYTES / 2
}

/// Stores tasks that have ids, and leaves them with the caller, who may have to send them singly.
pub async fn submit_batch(
    client: &Client,
    specs: impl Iterator<Item = &TaskSpec> + Clone,
) -> Result<()> {
    let request = || SubmitBatchRequest { tasks: specs.clone().cloned().collect() };
    client.retrying(|| async { client.tasks().submit_batch(request()).await }).await?;
    Ok(())
}

fn spec_of((spec, _): &Waiting) -> &TaskSpec {
    spec
}

async fn send(client: &Client, batch: Vec<Waiting>) {
    if batch.len() > 1 {
        let outcome = submit_batch(client, batch.iter().map(spec_of)).await;
        // A refusal may be of one task alone, or of their number.
        if !outcome.as_ref().is_err_and(|error| error.code != Code::Unavailable as i32) {
            for (spec, reply) in batch {
                let submitted = Submitted { id: spec.id, duplicate: false };
                let _ = reply.send(outcome.clone().map(|()| submitted));
            }
            return;
        }
    }
    let each = batch.into_iter().map(|(spec, mut reply)| async move {
        tokio::select! {
            answer = submit_alone(client, spec) => {
                // Its id is new, so only an earlier try of this call can have taken it.
                let _ = reply.send(answer.map(|it| Submitted { duplicate: false, ..it }));
            }
            () = reply.closed() => {}
        }
    });
    futures::future::join_all(each).await;
}

async fn submit_alone(client: &Client, spec: TaskSpec) -> Result<Submitted> {
    let request = &SubmitRequest { task: Some(spec) };
    let reply = client.retrying(|| async { client.tasks().submit(request.clone()).await }).await?;
    Ok(Submitted { id: reply.task.unwrap_or_default().id, duplicate: reply.duplicate })
}
