//! Reopens a task, with all that must run again for it and because of it.

use foldhash::HashSet;

use super::{Commit, cascade::SLICE};
use crate::{
    engine::Result,
    model::{Cascade, Definition, Follow, Payload, Refusal, Scope, Seq, State, Tag, Task},
};

/// Children looked at before the rest are left to a cascade.
const CHILDREN_AT_ONCE: usize = 4 * SLICE;

/// What one Retry touches.
#[derive(Default)]
struct Reach {
    reopened: Vec<Seq>,
    /// Those, and the tasks that earlier Retries of the same dry run would have reopened.
    seen: HashSet<Seq>,
    /// Unfinished tasks that must wait again.
    observers: Vec<Seq>,
    /// Tasks with more children, or more dependents, than were looked at, and the last that was.
    more_children: Vec<(Seq, Seq)>,
    more_dependents: Vec<(Seq, Seq)>,
}

impl Reach {
    fn add(&mut self, seq: Seq) {
        if self.seen.insert(seq) {
            self.reopened.push(seq);
        }
    }

    /// Takes in a task that waited for a reopened one.
    fn add_waiter(&mut self, task: &Task, is_parent: bool, scope: &Scope) -> Result<()> {
        let runs_again = is_parent || task.follows_a_retry();
        match task.state() {
            State::Running if runs_again => return Err(still_running(task, scope)),
            state if !state.is_final() && !is_parent => self.observers.push(task.seq),
            state if state.is_final() && runs_again => self.add(task.seq),
            _ => {}
        }
        Ok(())
    }
}

fn still_running(task: &Task, scope: &Scope) -> Refusal {
    Refusal::TaskInUse(format!(
        "{} would have to run again, and is still running",
        scope.describe(task)
    ))
}

impl Commit {
    /// Reopens a loaded, finished task.
    pub async fn retry(&mut self, seq: Seq, scope: &Scope) -> Result<()> {
        let mut reach = Reach::default();
        self.plan_retry(seq, &mut reach, scope).await?;
        self.reopen(reach, scope).await
    }

    /// Refuses as [`retry`](Self::retry) would, or else adds what that would reopen to `reopened`.
    pub async fn rehearse_retry(
        &mut self,
        seq: Seq,
        scope: &Scope,
        reopened: &mut HashSet<Seq>,
    ) -> Result<()> {
        let mut reach = Reach { seen: std::mem::take(reopened), ..Reach::default() };
        let outcome = self.plan_retry(seq, &mut reach, scope).await;
        *reopened = reach.seen;
        outcome.inspect_err(|_| reach.reopened.iter().for_each(|seq| _ = reopened.remove(seq)))
    }

    /// Carries a Retry on to a loaded dependent that it had yet to reach.
    pub(super) async fn revive(&mut self, dependent: Seq) -> Result<()> {
        let (mut reach, scope) = (Reach::default(), Scope::default());
        reach.add_waiter(&self.open[&dependent].task, false, &scope)?;
        self.reach_up(&mut reach, &scope).await?;
        self.reopen(reach, &scope).await
    }

    async fn plan_retry(&mut self, seq: Seq, reach: &mut Reach, scope: &Scope) -> Result<()> {
        reach.add(seq);
        self.reach_down(reach, scope).await?;
        self.reach_up(reach, scope).await
    }

    async fn reopen(&mut self, mut reach: Reach, scope: &Scope) -> Result<()> {
        // So that they queue in the order in which they were submitted.
        reach.reopened.sort_unstable();
        reach.reopened.iter().for_each(|seq| self.change(*seq, Task::reopen));
        for (parent, after) in reach.more_children {
            self.change(parent, |task| task.set_reopening(true));
            let cascade = Cascade::Reopen { after, queues: scope.queues.clone() };
            self.board.ledger.cascades.put((parent, Follow::Children), cascade);
        }
        for (seq, after) in reach.more_dependents {
            self.change(seq, |task| task.set_reviving(true));
            self.board.ledger.cascades.put((seq, Follow::Followers), Cascade::Revive { after });
        }
        reach.observers.sort_unstable();
        reach.observers.dedup();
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
            self.effort += 1;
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
            reach.more_children.extend(after.map(|after| (seq, after)));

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
    /// Refuses if any that is to run again has lost a dependency.
    async fn reach_up(&mut self, reach: &mut Reach, scope: &Scope) -> Result<()> {
        let (mut next, has_done_enough) = (0, self.stint());
        while let Some(&seq) = reach.reopened.get(next) {
            next += 1;
            let task = self.open[&seq].task.clone();
            let Definition { parent, dependencies, .. } = &*task.definition;
            self.load(dependencies.iter().chain(parent).copied()).await?;
            if dependencies.iter().any(|other| self.task(*other).is_none()) {
                return Err(Refusal::DependencyGone(scope.describe(&task)));
            }

            let mut after = task.has_dependents().then_some(Seq::default());
            while let Some(from) = after.filter(|_| !has_done_enough(self)) {
                let dependents;
                (dependents, after) = self.tagged(Tag::dependents_of(seq), from).await?;
                for dependent in dependents {
                    reach.add_waiter(
                        &self.open[&dependent].task,
                        Some(dependent) == *parent,
                        scope,
                    )?;
                }
            }
            reach.more_dependents.extend(after.map(|after| (seq, after)));
            if let Some(parent) = parent.and_then(|parent| self.task(parent)) {
                reach.add_waiter(parent, true, scope)?;
            }
        }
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
