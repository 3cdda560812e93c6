//! Submits that the writer has in hand: fresh ones, and those that wait for room in a queue.

use std::collections::{BTreeMap, VecDeque};

use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::Instant,
};

use crate::{
    engine::{
        Accepted, Result, Submitter, View,
        commit::{Blocked, Commit, Need, Refused, unless_fatal},
    },
    model::{Board, Draft, Name, Refusal, WhenFull},
};

/// Roughly the most that one commit takes in, so that outcomes never wait long behind submits.
const BYTES_PER_COMMIT: usize = 1 << 20;

pub struct Submission {
    pub drafts: Vec<Draft>,
    pub mode: Mode,
    pub by: Submitter,
    pub reply: oneshot::Sender<Result<Submitted>>,
    pub share: OwnedSemaphorePermit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// One task, answered with how it stands.
    One,
    /// All or none.
    Batch,
    /// Each by itself, in order, up to the first that finds its queue full. Waits to store at least one.
    Each,
}

#[derive(Default)]
pub struct Submitted {
    pub answers: Vec<Result<Accepted>>,
    pub view: Option<View>,
    /// What [`Mode::Each`] did not get to.
    pub rest: Vec<Draft>,
}

struct Waiter {
    submission: Submission,
    blocked: Blocked,
}

#[derive(Default)]
pub struct Line {
    fresh: VecDeque<Submission>,
    /// By queue and key. The empty key's wait for the queue itself.
    waiting: BTreeMap<(Name, Name), VecDeque<Waiter>>,
    /// No waiter's deadline is earlier.
    next_deadline: Option<Instant>,
}

impl Line {
    pub fn join(&mut self, submission: Submission) {
        self.fresh.push_back(submission);
    }

    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// Whether the first in any line now has room.
    pub fn can_move(&self, board: &Board) -> bool {
        self.waiting.values().any(|line| line.front().is_some_and(|first| first.can_move(board)))
    }

    /// Refuses the waiters whose deadlines have come or, when `closing`, all.
    pub fn turn_away(&mut self, closing: bool) {
        let now = Instant::now();
        if !closing && self.next_deadline.is_none_or(|deadline| deadline > now) {
            return;
        }
        self.next_deadline = None;
        for Waiter { submission, blocked } in
            std::mem::take(&mut self.waiting).into_values().flatten()
        {
            if closing || submission.by.deadline.is_some_and(|deadline| deadline <= now) {
                let _ = submission.reply.send(Err(if closing {
                    Refusal::ShuttingDown
                } else {
                    blocked.refusal
                }));
            } else {
                self.wait(Waiter { submission, blocked });
            }
        }
    }

    /// Forgets the waiters whose callers have left.
    pub fn drop_abandoned(&mut self) {
        self.waiting
            .values_mut()
            .for_each(|line| line.retain(|waiter| !waiter.submission.reply.is_closed()));
        self.waiting.retain(|_, line| !line.is_empty());
    }

    fn wait(&mut self, waiter: Waiter) {
        self.next_deadline =
            self.next_deadline.into_iter().chain(waiter.submission.by.deadline).min();
        let Need { queue, key, .. } = &waiter.blocked.need;
        self.waiting.entry((queue.clone(), key.clone())).or_default().push_back(waiter);
    }

    /// Stores what fits: first for those who have waited, then a commit's worth of the rest.
    pub async fn serve(&mut self, commit: &mut Commit) -> Result<()> {
        for name in self.waiting.keys().cloned().collect::<Vec<_>>() {
            for _ in 0..self.waiting[&name].len() {
                let line = self.waiting.get_mut(&name).expect("lines are removed only below");
                let Some(first) = line.pop_front_if(|first| first.can_move(&commit.board)) else {
                    break;
                };
                if !first.submission.reply.is_closed() {
                    self.admit(commit, first.submission, true).await?;
                }
            }
        }
        self.waiting.retain(|_, line| !line.is_empty());

        let mut bytes = 0;
        let fitting = self.fresh.iter().take_while(|submission| {
            let has_room = bytes < BYTES_PER_COMMIT;
            bytes += submission.share.num_permits();
            has_room
        });
        let fresh: Vec<_> = self.fresh.drain(..fitting.count()).collect();
        commit.look_up(fresh.iter().flat_map(|submission| &submission.drafts)).await?;
        for submission in fresh {
            self.admit(commit, submission, false).await?;
        }
        Ok(())
    }

    async fn admit(
        &mut self,
        commit: &mut Commit,
        mut submission: Submission,
        has_waited: bool,
    ) -> Result<()> {
        let Submission { drafts, mode, by, .. } = &mut submission;
        if has_waited {
            commit.look_up(drafts.iter()).await?;
        }
        let is_behind = |need: &Need| {
            !has_waited && self.waiting.contains_key(&(need.queue.clone(), need.key.clone()))
        };
        let outcome = match mode {
            Mode::Each => commit.submit_each(drafts, by, &is_behind).await,
            _ => commit
                .submit_batch(drafts, by, Some(&is_behind))
                .await
                .map(|all| all.into_iter().map(Ok).collect()),
        };
        let outcome = match outcome {
            Ok(answers) => Ok(answers),
            Err(Refused::Full(blocked)) => {
                let when_full = commit
                    .board
                    .settings(&blocked.need.queue)
                    .and_then(|settings| settings.when_full);
                let waits = submission.mode == Mode::Each || when_full == Some(WhenFull::Wait);
                if waits && (has_waited || submission.move_to_waiting_budget(commit)) {
                    self.wait(Waiter { submission, blocked });
                    return Ok(());
                }
                // Tasks that this commit queues may also start in it, and then leave room.
                if !has_waited && blocked.is_crowded_by_newcomers {
                    self.fresh.push_back(submission);
                    return Ok(());
                }
                Err(blocked.refusal)
            }
            Err(Refused::Other(refusal)) => unless_fatal(Err(refusal))?,
        };
        commit.then(move |committed| {
            let Submission { drafts, mode, reply, .. } = submission;
            let _ = reply.send(outcome.map(|answers: Vec<Result<Accepted>>| {
                let first = answers
                    .first()
                    .and_then(|first| first.as_ref().ok())
                    .filter(|_| mode == Mode::One);
                Submitted {
                    view: first.and_then(|first| committed.view(first.seq)),
                    answers,
                    rest: drafts,
                }
            }));
        });
        Ok(())
    }
}

impl Waiter {
    fn can_move(&self, board: &Board) -> bool {
        self.submission.reply.is_closed()
            || !self.blocked.need.check(board).is_err_and(|refusal| refusal.is_full())
    }
}

impl Submission {
    /// Frees its share of the budget for fresh submits, so that one full queue holds up no other.
    /// A stream cannot be refused and holds its window either way, so it takes no share.
    fn move_to_waiting_budget(&mut self, commit: &Commit) -> bool {
        let bytes = if self.mode == Mode::Each { 0 } else { self.share.num_permits() as u32 };
        let share = commit.engine.waiting_budget.clone().try_acquire_many_owned(bytes);
        share.map(|share| self.share = share).is_ok()
    }
}
