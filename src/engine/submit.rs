//! Hands new tasks to the admission queue.

use async_stream::try_stream;
use futures::{FutureExt, Stream, StreamExt};
use tokio::{task::unconstrained, time::Instant};

use super::{
    Engine, Result, View,
    commit::{Mode, Request, Submission, Submitted},
    read,
};
use crate::{
    budget,
    model::{
        Draft, IdOrigin, Name, Refusal, Spec,
        decide::{Origin, submit::Accepted},
    },
};

/// How far a stream is read ahead of its answers: in tasks, and in bytes beyond each task's least
/// weight.
const WINDOW_TASKS: usize = 2_000;
const WINDOW_BYTES: usize = 1 << 20;
/// About what gRPC holds for a call that is waiting for its answer.
const CALL_BYTES: usize = 4 << 10;

/// Who submits, and how long they can wait for room.
#[derive(Clone)]
pub struct Submitter {
    pub origin: Origin,
    pub deadline: Option<Instant>,
}

/// Stores one task, and says whether it was a duplicate.
pub async fn one(engine: &Engine, draft: Draft, by: Submitter) -> Result<(View, bool)> {
    let Submitted { mut answers, task, .. } = hand_in(engine, vec![draft], Mode::One, by).await?;
    let Accepted { id, duplicate, .. } = answers.remove(0)?;
    let (task, wait_reason) = task.ok_or_else(|| Refusal::TaskNotFound(id.to_string()))?;
    let view = View { task, wait_reason, payload: None, now: engine.now() };
    Ok((read::with_result(engine, view).await?, duplicate))
}

/// Stores all the tasks or none.
pub async fn batch(engine: &Engine, drafts: Vec<Draft>, by: Submitter) -> Result<Vec<Accepted>> {
    hand_in(engine, drafts, Mode::Batch, by).await?.answers.into_iter().collect()
}

/// Stores tasks in order, and answers each with its id and whether it was a duplicate. It reads no
/// further while a queue is full. In both its input and its output, an outer error ends the stream
/// and an inner one refuses one task. `by` is asked for each batch, since a stream outlasts reloads.
pub fn stream<S: Stream<Item = Result<Result<Draft>>>, B: Fn() -> Origin>(
    engine: &Engine,
    drafts: S,
    by: B,
) -> impl Stream<Item = Result<Vec<(Name, Result<bool>)>>> + use<S, B> {
    let engine = engine.clone();
    try_stream! {
        let mut drafts = std::pin::pin!(drafts.fuse());
        let (mut window, mut size) = (Vec::new(), WINDOW_TASKS);
        // An error that was read in place of a draft. It is answered after the drafts before it.
        let mut fault = None;
        loop {
            let mut bytes: usize = window.iter().map(Draft::weight).sum();
            while fault.is_none() && window.len() < size && bytes < WINDOW_BYTES + window.len() * Spec::LEAST_WEIGHT {
                let next = match window.is_empty() {
                    true => engine.during(drafts.next()).await?,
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
            let chosen = |draft: &Draft| if draft.id_origin != IdOrigin::Chosen { Name::default() } else { draft.spec.id.clone() };
            let chosen_ids: Vec<Name> = window.iter().map(chosen).collect();
            let by = Submitter { origin: by(), deadline: None };
            let Submitted { answers, rest, .. } = hand_in(&engine, window, Mode::Each, by).await?;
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

async fn hand_in(
    engine: &Engine,
    drafts: Vec<Draft>,
    mode: Mode,
    by: Submitter,
) -> Result<Submitted> {
    let bytes = CALL_BYTES + drafts.iter().map(Draft::weight).sum::<usize>();
    let share = match mode {
        Mode::Each => budget::STREAMED_SUBMITS.take(bytes).await,
        _ => budget::SUBMITS.try_take(bytes)?,
    };
    let Submitter { origin: by, deadline } = by;
    engine
        .ask(|reply| Request::Submit(Submission { drafts, mode, by, deadline, reply, share }))
        .await?
}
