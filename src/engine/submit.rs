//! Hands new tasks to the writer.

use async_stream::try_stream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::{task::unconstrained, time::Instant};

use super::{
    Engine, Request, Result, View,
    writer::{Mode, Submission, Submitted},
};
use crate::{
    budget,
    model::{Draft, Name, Refusal, Scope, Seq, Spec},
};

/// The most of a stream that is in hand at once: tasks, and bytes beyond what each task takes anyway.
const WINDOW_TASKS: usize = 2_000;
const WINDOW_BYTES: usize = 1 << 20;
/// About what gRPC holds for a call that is waiting for its answer.
const CALL_BYTES: usize = 4 << 10;

/// Who submits, and how long they can wait for room.
#[derive(Clone, Default)]
pub struct Submitter {
    pub scope: Scope,
    pub traceparent: Name,
    pub deadline: Option<Instant>,
}

pub struct Accepted {
    pub seq: Seq,
    pub id: Name,
    /// The id was taken by an identical task.
    pub duplicate: bool,
}

impl Engine {
    /// Stores one task, and says whether it was a duplicate.
    pub async fn submit(&self, draft: Draft, by: Submitter) -> Result<(View, bool)> {
        let Submitted { mut answers, view, .. } = self.hand_in(vec![draft], Mode::One, by).await?;
        let duplicate = answers.remove(0)?.duplicate;
        Ok((self.with_result(view.expect("the commit had its task open")).await?, duplicate))
    }

    /// Stores all the tasks or none.
    pub async fn submit_batch(&self, drafts: Vec<Draft>, by: Submitter) -> Result<Vec<Accepted>> {
        self.hand_in(drafts, Mode::Batch, by).await?.answers.into_iter().collect()
    }

    /// Stores tasks in order, and answers each with its id and whether it was a duplicate. It reads no
    /// further while a queue is full. In and out, an outer error ends the stream and an inner one
    /// refuses one task.
    pub fn submit_stream<S: Stream<Item = Result<Result<Draft>>>>(
        &self,
        drafts: S,
        by: Submitter,
    ) -> impl Stream<Item = Result<Vec<(Name, Result<bool>)>>> + use<S> {
        let engine = self.clone();
        try_stream! {
            let mut drafts = std::pin::pin!(drafts.fuse());
            let (mut window, mut size) = (Vec::new(), WINDOW_TASKS);
            // What came in place of a draft, to be answered once those before it have been.
            let mut fault = None;
            loop {
                let mut bytes: usize = window.iter().map(Draft::weight).sum();
                while fault.is_none() && window.len() < size && bytes < WINDOW_BYTES + window.len() * Spec::LEAST_WEIGHT {
                    let next = match window.is_empty() {
                        true => engine.closing.run_until_cancelled(drafts.next()).await.ok_or(Refusal::ShuttingDown)?,
                        false => unconstrained(drafts.next()).now_or_never().flatten(),
                    };
                    match next {
                        Some(Ok(Ok(draft))) => {
                            bytes += draft.weight();
                            window.push(draft);
                        }
                        Some(other) => fault = Some(other.map(|invalid| invalid.map(|_| false))),
                        None => break,
                    }
                }
                if window.is_empty() {
                    let Some(fault) = fault.take() else { return };
                    let fault = fault?;
                    yield vec![(Name::default(), fault)];
                    continue;
                }
                let later = window.split_off(size.min(window.len()));
                let chosen = |draft: &Draft| if draft.fresh_id { Name::default() } else { draft.spec.id.clone() };
                let chosen_ids: Vec<Name> = window.iter().map(chosen).collect();
                let Submitted { answers, rest, .. } = engine.hand_in(window, Mode::Each, by.clone()).await?;
                // Offering a full queue much more than it takes would only cost look-ups.
                size = if rest.is_empty() { size * 2 } else { answers.len() + 1 }.min(WINDOW_TASKS);
                window = rest;
                window.extend(later);
                let answers = answers.into_iter().zip(chosen_ids).map(|(answer, chosen_id)| match answer {
                    Ok(task) => (task.id, Ok(task.duplicate)),
                    Err(refusal) => (chosen_id, Err(refusal)),
                });
                yield answers.collect();
            }
        }
    }

    async fn hand_in(&self, drafts: Vec<Draft>, mode: Mode, by: Submitter) -> Result<Submitted> {
        self.available().await?;
        let bytes = CALL_BYTES + drafts.iter().map(Draft::weight).sum::<usize>();
        let up_to = |most: usize| bytes.min(most) as u32;
        let share = match mode {
            Mode::Each => self
                .stream_budget
                .clone()
                .acquire_many_owned(up_to(budget::STREAMED_SUBMITS))
                .await
                .ok(),
            _ => self.submit_budget.clone().try_acquire_many_owned(up_to(budget::SUBMITS)).ok(),
        };
        let share = share.ok_or(Refusal::Overloaded)?;
        self.ask(|reply| Request::Submit(Submission { drafts, mode, by, reply, share })).await?
    }
}
