//! The admission queue: submits that are fresh, that lack rows, or that wait for room in a queue.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use tokio::{sync::oneshot, time::Instant};

use super::jobs::{Owed, reply};
use crate::budget::{self, Share};
use crate::model::{
    Core, Draft, Missing, Name, Refusal, Task, WaitReason, WhenFull,
    decide::{
        Halt, Origin,
        submit::{self, Accepted, Full, Need, Stopped},
    },
};

/// Roughly the most that one commit takes in, so that outcomes never wait long behind submits.
const BYTES_PER_COMMIT: usize = 1 << 20;
const LOADED_TOGETHER: usize = 32;

pub struct Submission {
    pub drafts: Vec<Draft>,
    pub mode: Mode,
    pub by: Origin,
    /// Until when it can wait for room.
    pub deadline: Option<Instant>,
    pub reply: oneshot::Sender<Result<Submitted, Refusal>>,
    pub share: Share,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// One task. The answer has its state at the end of the commit.
    One,
    /// All or none.
    Batch,
    /// Each by itself, in order, up to the first that finds its queue full. Waits to store at least one.
    Each,
}

pub struct Submitted {
    pub answers: Vec<Result<Accepted, Refusal>>,
    /// For [`Mode::One`].
    pub task: Option<(Arc<Task>, Option<WaitReason>)>,
    /// What [`Mode::Each`] did not get to.
    pub rest: Vec<Draft>,
}

struct Waiter {
    submission: Submission,
    full: Full,
    is_loading: bool,
}

#[derive(Default)]
pub struct Admission {
    fresh: VecDeque<Submission>,
    /// Waiting for a load, each with whether it has waited for room.
    lacking: Vec<(Submission, bool)>,
    /// Waiting for the next batch.
    later: Vec<Submission>,
    /// By queue and key. Those under the empty key wait for the queue's own capacity.
    waiting: BTreeMap<(Name, Name), VecDeque<Waiter>>,
    /// No waiter's deadline is earlier.
    next_deadline: Option<Instant>,
    /// What the open batch has taken in.
    bytes: usize,
}

impl Admission {
    pub fn push(&mut self, submission: Submission) {
        self.fresh.push_back(submission);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// Whether the open batch would take a submit that has yet to be looked at.
    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty() && self.bytes < BYTES_PER_COMMIT
    }

    /// Whether any queue or key now has room for its first waiter.
    pub fn can_move(&self, core: &Core) -> bool {
        self.waiting.values().any(|all| all.front().is_some_and(|first| first.can_move(core)))
    }

    /// Refuses the waiters whose deadlines have come, and forgets those whose callers have left.
    pub fn turn_away(&mut self) {
        let now = Instant::now();
        self.next_deadline = None;
        for waiter in std::mem::take(&mut self.waiting).into_values().flatten() {
            if waiter.submission.deadline.is_some_and(|deadline| deadline <= now) {
                let _ = waiter.submission.reply.send(Err(waiter.full.refusal));
            } else if !waiter.submission.reply.is_closed() {
                self.wait(waiter);
            }
        }
    }

    fn wait(&mut self, waiter: Waiter) {
        self.next_deadline = self.next_deadline.into_iter().chain(waiter.submission.deadline).min();
        let Need { queue, key, .. } = &waiter.full.need;
        self.waiting.entry((queue.clone(), key.clone())).or_default().push_back(waiter);
    }

    /// Stores a commit's worth of the fresh submits.
    pub fn admit_fresh(&mut self, core: &mut Core, owed: &mut Owed) {
        while let Some(submission) = self.fresh.pop_front_if(|_| self.bytes < BYTES_PER_COMMIT) {
            self.bytes += submission.share.bytes();
            self.admit(core, submission, false, owed);
        }
    }

    /// Stores what now fits of the submits that have waited for room.
    pub fn admit_waiting(&mut self, core: &mut Core, owed: &mut Owed) {
        for names in self.waiting.keys().cloned().collect::<Vec<_>>() {
            for _ in 0..self.waiting[&names].len() {
                let all = self.waiting.get_mut(&names).expect("they are removed only below");
                if !all.front().is_some_and(|first| first.can_move(core)) {
                    break;
                }
                // It keeps its place while its rows are loaded, and those of the next few with them.
                if all[0].prepare(core).is_err() {
                    all.iter().take(LOADED_TOGETHER).for_each(|it| _ = it.prepare(core));
                    all[0].is_loading = true;
                    break;
                }
                let first = all.pop_front().expect("it was just seen");
                if !first.submission.reply.is_closed() {
                    self.admit(core, first.submission, true, owed);
                }
            }
        }
        self.waiting.retain(|_, all| !all.is_empty());
    }

    pub fn after_load(&mut self, core: &mut Core, owed: &mut Owed) {
        self.waiting
            .values_mut()
            .flat_map(VecDeque::front_mut)
            .for_each(|it| it.is_loading = false);
        for (submission, has_waited) in std::mem::take(&mut self.lacking).into_iter().rev() {
            match has_waited {
                true => self.admit(core, submission, true, owed),
                false => self.fresh.push_front(submission),
            }
        }
    }

    pub fn after_seal(&mut self) {
        self.bytes = 0;
        self.later.drain(..).rev().for_each(|submission| self.fresh.push_front(submission));
    }

    fn admit(
        &mut self,
        core: &mut Core,
        mut submission: Submission,
        has_waited: bool,
        owed: &mut Owed,
    ) {
        let Submission { drafts, mode, by, .. } = &mut submission;
        let is_behind = |need: &Need| {
            !has_waited && self.waiting.contains_key(&(need.queue.clone(), need.key.clone()))
        };
        let outcome = match mode {
            Mode::Each => submit::each(core, drafts, by, &is_behind),
            _ => submit::all(core, drafts, by, Some(&is_behind))
                .map(|all| all.into_iter().map(Ok).collect()),
        };
        let outcome: Result<Vec<_>, _> = match outcome {
            Ok(answers) => Ok(answers),
            Err(Stopped::Halted(Halt::Refused(refusal))) => Err(refusal),
            Err(Stopped::Halted(_)) => {
                // It stored nothing, so its bytes do not count against this commit.
                self.bytes = self.bytes.saturating_sub(submission.share.bytes());
                return self.lacking.push((submission, has_waited));
            }
            Err(Stopped::Full(full)) => {
                let when_full =
                    core.metadata.settings(&full.need.queue).and_then(|it| it.when_full);
                let waits = submission.mode == Mode::Each || when_full == Some(WhenFull::Wait);
                if waits && (has_waited || submission.try_to_wait()) {
                    return self.wait(Waiter { submission, full, is_loading: false });
                } else if !has_waited && full.may_clear {
                    return self.later.push(submission);
                }
                Err(full.refusal)
            }
        };
        let Submission { drafts: rest, mode, reply: to, share, .. } = submission;
        owed.shares.push(share);
        let first = outcome.iter().flatten().flatten().next().filter(|_| mode == Mode::One);
        // Kept in case a Delete in the same batch removes it.
        let first = first
            .map(|it| (it.seq, it.duplicate.then(|| core.cache.get(it.seq).cloned()).flatten()));
        let show = move |core: &Core| {
            let task = first.and_then(|(seq, earlier)| core.cache.get(seq).cloned().or(earlier));
            let task = task.map(|task| (task.clone(), core.wait_reason(&task)));
            outcome.map(|answers| Submitted { answers, task, rest })
        };
        owed.replies.push(reply(show, to));
    }
}

impl Waiter {
    fn can_move(&self, core: &Core) -> bool {
        !self.is_loading && (self.submission.reply.is_closed() || self.full.need.is_met(core))
    }

    fn prepare(&self, core: &mut Core) -> Result<(), Missing> {
        submit::prepare(core, self.submission.drafts.iter(), &self.submission.by)
    }
}

impl Submission {
    /// Counts it among those that wait, so that one full queue holds up no other. Returns false if
    /// too many do. A stream cannot be refused, and holds its tasks either way, so it is not counted.
    fn try_to_wait(&mut self) -> bool {
        if self.mode == Mode::Each {
            self.share.release();
            return true;
        }
        budget::WAITING.adopt(&mut self.share)
    }
}
