//! Release, Cancel, Retry and Delete.

use foldhash::HashSet;

use super::{
    Engine, Result, View,
    commit::{Commit, unless_fatal},
};
use crate::{
    model::{Filter, Payload, Scope, Seq, State, Task},
    store::Order,
};

/// Tasks that one commit takes from a filter, so that other work never waits long.
const SLICE: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Cancel,
    Retry,
    Delete,
}

pub enum Target {
    /// With, for a Retry, another payload.
    Id(String, Option<Payload>),
    Filter(Filter),
}

impl Engine {
    pub async fn release(&self, id: String, scope: Scope) -> Result<View> {
        let view = self.write_and_show(
            move |commit| {
                Box::pin(async move {
                    let (seq, now) = (commit.find(&id, &scope).await?, commit.now);
                    commit.change(seq, |task| task.release(now));
                    Ok(seq)
                })
            },
            |seq, committed| committed.view(seq),
        );
        self.with_result(view.await?.expect("the commit had its task open")).await
    }

    /// Says how many of the tasks named or matched changed, or would, and gives one that was named.
    pub async fn control(
        &self,
        verb: Verb,
        target: Target,
        dry_run: bool,
        scope: Scope,
    ) -> Result<(u64, Option<View>)> {
        let (id, payload) = match target {
            Target::Id(id, payload) => (id, payload),
            Target::Filter(filter) => {
                let filter = self.pin_parent(filter).await?;
                return Ok((self.control_matches(verb, filter, dry_run, scope).await?, None));
            }
        };
        let done = self.write_and_show(
            move |commit| {
                Box::pin(async move {
                    let seq = commit.find(&id, &scope).await?;
                    let applies = commit
                        .apply(verb, seq, dry_run.then_some(&mut HashSet::default()), &scope)
                        .await?;
                    if let Some(payload) = payload.filter(|_| applies && !dry_run) {
                        commit.replace_payload(seq, payload).await?;
                    }
                    Ok((applies, seq))
                })
            },
            |(applies, seq), committed| (applies, committed.view(seq)),
        );
        Ok(match done.await? {
            (applies, Some(view)) if verb != Verb::Delete => {
                (applies.into(), Some(self.with_result(view).await?))
            }
            (applies, _) => (applies.into(), None),
        })
    }

    async fn control_matches(
        &self,
        verb: Verb,
        mut filter: Filter,
        dry_run: bool,
        scope: Scope,
    ) -> Result<u64> {
        let spares_running = !filter.states.is_empty() && !filter.states.contains(&State::Running);
        let applies = |state: &State| match verb {
            Verb::Cancel => !state.is_final(),
            Verb::Retry => state.is_unsuccessful(),
            Verb::Delete => state.is_final(),
        };
        let asked = |state: &State| filter.states.is_empty() || filter.states.contains(state);
        filter.states = State::ALL.into_iter().filter(applies).filter(asked).collect();
        if filter.states.is_empty() {
            return Ok(0);
        }
        // Newest first reaches a dependent before the end of what it waits for could fail or start it.
        let order = if verb == Verb::Retry { Order::OldestFirst } else { Order::NewestFirst };
        let mut scan = self.scan(&filter, &scope, order).await?;
        let rehearsed = dry_run.then(HashSet::default);
        let mut sweep = Sweep { verb, filter, scope, spares_running, rehearsed, count: 0 };
        while let Some(mut seqs) = scan.next(SLICE).await? {
            while !seqs.is_empty() {
                (sweep, seqs) = self.write(|commit| Box::pin(sweep.run(commit, seqs))).await?;
            }
        }
        Ok(sweep.count)
    }
}

/// A verb on its way through a filter's tasks.
struct Sweep {
    verb: Verb,
    filter: Filter,
    scope: Scope,
    /// The filter leaves out running tasks, so a Cancel must not reach them through their parents.
    spares_running: bool,
    /// Set for a dry run: the tasks that it would have reopened so far.
    rehearsed: Option<HashSet<Seq>>,
    count: u64,
}

impl Sweep {
    fn matches(&self, task: &Task) -> bool {
        self.filter.matches(task) && self.scope.sees(task)
    }

    /// Gives back the tasks that are left for another commit.
    async fn run(mut self, commit: &mut Commit, mut seqs: Vec<Seq>) -> Result<(Sweep, Vec<Seq>)> {
        commit.load(seqs.iter().copied()).await?;
        seqs.retain(|seq| commit.task(*seq).is_some_and(|task| self.matches(task)));
        let has_parents =
            seqs.iter().any(|seq| commit.task(*seq).is_some_and(|task| task.children().is_some()));
        if self.verb == Verb::Cancel && self.spares_running && has_parents {
            let spared = commit.parents_of_running().await?;
            seqs.retain(|seq| !spared.contains(seq));
        }
        let (mut rest, has_done_enough) = (seqs.into_iter(), commit.stint());
        while let Some(seq) = rest.as_slice().first().copied() {
            // A Retry of an earlier match may have reopened it already.
            let was_reopened =
                self.verb == Verb::Retry && commit.task(seq).is_some_and(|task| !task.is_final());
            if !was_reopened && has_done_enough(commit) {
                break;
            }
            let applies = was_reopened
                || unless_fatal(
                    commit.apply(self.verb, seq, self.rehearsed.as_mut(), &self.scope).await,
                )? == Ok(true);
            self.count += u64::from(applies);
            rest.next();
        }
        if self.verb == Verb::Cancel {
            self.count += commit.cancel_emptied_parents(|task| self.matches(task)).await?;
        }
        Ok((self, rest.collect()))
    }
}

impl Commit {
    /// Says whether the verb changes this loaded task and, unless it is only `rehearsed`, does so.
    async fn apply(
        &mut self,
        verb: Verb,
        seq: Seq,
        rehearsed: Option<&mut HashSet<Seq>>,
        scope: &Scope,
    ) -> Result<bool> {
        let Some(task) = self.task(seq) else { return Ok(false) };
        let dry_run = rehearsed.is_some();
        match verb {
            Verb::Cancel if !task.can_cancel() => return Ok(false),
            Verb::Retry if !task.can_retry() => return Ok(false),
            Verb::Cancel if dry_run => {}
            Verb::Cancel => self.cancel(seq),
            Verb::Retry => match rehearsed {
                Some(reopened) => self.rehearse_retry(seq, scope, reopened).await?,
                None => self.retry(seq, scope).await?,
            },
            Verb::Delete => {
                self.check_removable(seq).await?;
                if !dry_run {
                    self.delete(seq);
                }
            }
        }
        Ok(true)
    }
}
