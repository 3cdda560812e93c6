//! Gathers a kind's attempts into batches for one function.
//!
//! Each attempt runs under the monitor as any other does: its handler joins a batch, and waits for
//! its own outcome. So timeouts, stops and retries need nothing here.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{Context, TaskError};
use crate::proto::Payload;

type Outcome = Result<Payload, TaskError>;

/// Gives an outcome for each task, or an error for them all.
pub type Function<P> = Arc<
    dyn Fn(Vec<(Context, P)>) -> BoxFuture<'static, Result<Vec<Outcome>, TaskError>> + Send + Sync,
>;

/// One kind's function, and the attempts that wait for its next call.
pub struct Batcher<P> {
    function: Function<P>,
    max_tasks: usize,
    max_wait: Duration,
    waiting: Mutex<Vec<Member<P>>>,
}

struct Member<P> {
    context: Context,
    input: P,
    started: oneshot::Sender<Call>,
}

/// One attempt's share in a call of the function.
struct Call {
    outcome: oneshot::Receiver<Outcome>,
    /// The call is dropped once the monitor has dropped every one of its attempts.
    running: Arc<AbortOnDropHandle<()>>,
}

impl<P: Send + 'static> Batcher<P> {
    /// A batcher with nothing waiting.
    pub fn new(function: Function<P>, max_tasks: usize, max_wait: Duration) -> Self {
        Batcher { function, max_tasks, max_wait, waiting: Mutex::default() }
    }

    /// Runs one attempt as part of a batch.
    pub async fn run(self: Arc<Self>, context: Context, input: P) -> Outcome {
        let link = &context.attempt.link;
        let (started, mut call) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.push(Member { context: context.clone(), input, started });
            // With every slot taken, no more can come.
            if waiting.len() >= self.max_tasks.min(link.slots.load(Ordering::Relaxed) as usize) {
                self.start(&mut waiting);
            }
        }
        let due = tokio::time::timeout(self.max_wait, link.shutdown.cancelled());
        let call = tokio::select! {
            biased;
            call = &mut call => call,
            () = context.stopping() => {
                self.waiting.lock().retain(|member| !member.context.is_stopping());
                call.await
            }
            _ = due => {
                self.start_if_waiting(&context);
                call.await
            }
        };
        let Call { outcome, running: _running } = call.map_err(|_| "asked to stop")?;
        outcome.await.map_err(|_| "the batch was dropped")?
    }

    fn start_if_waiting(&self, context: &Context) {
        let mut waiting = self.waiting.lock();
        if waiting.iter().any(|member| Arc::ptr_eq(&member.context.attempt, &context.attempt)) {
            self.start(&mut waiting);
        }
    }

    fn start(&self, waiting: &mut Vec<Member<P>>) {
        let (mut tasks, mut senders, mut members) = (Vec::new(), Vec::new(), Vec::new());
        for member in waiting.drain(..).filter(|member| !member.context.is_stopping()) {
            let (sender, outcome) = oneshot::channel();
            tasks.push((member.context, member.input));
            senders.push(sender);
            members.push((member.started, outcome));
        }
        if tasks.is_empty() {
            return;
        }
        let function = self.function.clone();
        let running = Arc::new(AbortOnDropHandle::new(tokio::spawn(async move {
            let outcomes = outcomes(function, tasks).await;
            for (sender, outcome) in senders.into_iter().zip(outcomes) {
                // Fails for an attempt that was stopped, and has outlasted its grace.
                let _ = sender.send(outcome);
            }
        })));
        for (started, outcome) in members {
            let _ = started.send(Call { outcome, running: running.clone() });
        }
    }
}

/// Calls the function, and gives exactly one outcome for each task.
async fn outcomes<P>(function: Function<P>, tasks: Vec<(Context, P)>) -> Vec<Outcome> {
    let count = tasks.len();
    let error = match AssertUnwindSafe(async move { function(tasks).await }).catch_unwind().await {
        Ok(Ok(outcomes)) if outcomes.len() == count => return outcomes,
        // There is no telling whose is missing, so none can be trusted.
        Ok(Ok(outcomes)) => {
            format!("the batch handler gave {} outcomes for {count} tasks", outcomes.len()).into()
        }
        Ok(Err(error)) if error.is_spawn() => {
            TaskError::permanent("a spawn must be the outcome of one task, not of its whole batch")
        }
        Ok(Err(error)) => error,
        Err(panic) => TaskError::of_panic(&*panic),
    };
    vec![Err(error); count]
}
