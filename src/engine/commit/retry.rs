//! Reopens a task, with all that must run again for it and because of it.

use foldhash::HashSet;

use super::{Commit, cascade::SLICE};
use crate::{
    engine::Result,
    model::{Cascade, Follow, Payload, Refusal, Scope, Seq, State, Task},
};

/// Children looked at before the rest are left to a cascade.
const CHILDREN_AT_ONCE: usize = 4 * SLICE;

#[derive(Default)]
struct Reach {
    reopened: Vec<Seq>,
    seen: HashSet<Seq>,
    /// Unfinished tasks that must wait again.
    observers: Vec<Seq>,
    /// Parents with more children than were looked at, and the last that was.
    continuing: Vec<(Seq, Seq)>,
}

impl Reach {
    fn add(&mut self, seq: Seq) {
        if self.seen.insert(seq) {
            self.reopened.push(seq);
        }
    }
}

fn still_running(task: &Task, scope: &Scope) -> Refusal {
    Refusal::TaskInUse(format!(
        "{} would have to run again, and is still running",
        scope.describe(task)
    ))
}

impl Commit {
    /// Reopens a loaded, finished task, or with `dry_run` only checks that it could.
    pub async fn retry(&mut self, seq: Seq, scope: &Scope, dry_run: bool) -> Result<()> {
        let mut reach = Reach::default();
        reach.add(seq);
        self.reach_down(&mut reach, scope).await?;
        self.reach_up(&mut reach, scope).await?;
        for &seq in &reach.reopened {
            let task = self.open[&seq].task.clone();
            self.load(task.definition.dependencies.iter().copied()).await?;
            if task.definition.dependencies.iter().any(|other| self.task(*other).is_none()) {
                return Err(Refusal::DependencyGone(scope.describe(&task)));
            }
        }
        if dry_run {
            return Ok(());
        }

        // So that they queue in the order in which they were submitted.
        reach.reopened.sort_unstable();
        reach.reopened.iter().for_each(|seq| self.change(*seq, Task::reopen));
        for (parent, after) in reach.continuing {
            self.change(parent, |task| task.set_reopening(true));
            let cascade = Cascade::Reopen { after, queues: scope.queues.clone() };
            self.board.ledger.cascades.put((parent, Follow::Children), cascade);
        }
        for seq in reach.reopened.into_iter().chain(reach.observers) {
            self.observe(seq).await?;
        }
        Ok(())
    }

    /// Adds the failed or cancelled dependencies and children, at any depth.
    async fn reach_down(&mut self, reach: &mut Reach, scope: &Scope) -> Result<()> {
        let (mut next, mut children_seen) = (0, 0);
        while let Some(&seq) = reach.reopened.get(next) {
            next += 1;
            let task = self.open[&seq].task.clone();
            let mut below = task.definition.dependencies.clone();
            self.load(below.iter().copied()).await?;
            below.retain(|other| self.task(*other).is_some_and(|other| scope.sees(other)));

            let mut after = task.children().map(|_| Seq::default());
            while let Some(from) = after.filter(|_| children_seen < CHILDREN_AT_ONCE) {
                let children;
                (children, after) = self.children(seq, task.id(), from).await?;
                children_seen += children.len();
                below.extend(children);
            }
            reach.continuing.extend(after.map(|after| (seq, after)));

            for other in below.iter().map(|other| &self.open[other].task) {
                if other.state().is_unsuccessful() {
                    reach.add(other.seq);
                } else if other.state() == State::Running && other.cancelled().is_some() {
                    return Err(still_running(other, scope));
                }
            }
        }
        Ok(())
    }

    /// Adds the parents, and the dependents whose outcome hung on a reopened task, at any depth.
    async fn reach_up(&mut self, reach: &mut Reach, scope: &Scope) -> Result<()> {
        let mut next = 0;
        while let Some(&seq) = reach.reopened.get(next) {
            next += 1;
            let parent = self.open[&seq].task.definition.parent;
            for waiter in self.waiters_of(seq).await? {
                let task = &self.open[&waiter].task;
                let runs_again = Some(waiter) == parent || task.follows_a_retry();
                match task.state() {
                    State::Running if runs_again => return Err(still_running(task, scope)),
                    state if !state.is_final() && Some(waiter) != parent => {
                        reach.observers.push(waiter)
                    }
                    state if state.is_final() && runs_again => reach.add(waiter),
                    _ => {}
                }
            }
        }
        reach.observers.sort_unstable();
        reach.observers.dedup();
        Ok(())
    }

    /// Gives a task that was just reopened another payload.
    pub async fn replace_payload(&mut self, seq: Seq, payload: Payload) -> Result<()> {
        self.db.replace_payload(seq, &payload).await?;
        self.change(seq, |task| task.replace_payload(payload.bytes.len()));
        self.opened(seq).payload = Some(payload);
        Ok(())
    }
}
