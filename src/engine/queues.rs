//! Queues' settings and counts, and the list of workers.

use std::{collections::BTreeMap, time::Duration};

use async_stream::try_stream;
use futures::Stream;
use tokio::time::{Instant, sleep, timeout};

use super::{Engine, Result};
use crate::model::{
    DEFAULT_QUEUE, Name, QueueField, QueueSettings, QueueView, Refusal, Scope, Worker, WorkerId,
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

fn not_found(name: &str) -> Refusal {
    Refusal::QueueNotFound(name.to_owned())
}

impl Engine {
    /// Sets some of a queue's settings to what they are in `settings`.
    pub async fn update_queue(
        &self,
        name: Name,
        settings: QueueSettings,
        fields: Vec<&'static QueueField>,
        allow_missing: bool,
    ) -> Result<QueueView> {
        let view = self.write_and_show(
            move |commit| {
                Box::pin(async move {
                    let old = commit
                        .board
                        .settings(&name)
                        .cloned()
                        .or(allow_missing.then(QueueSettings::default));
                    let new = old.ok_or_else(|| not_found(&name))?.merged(&settings, &fields);
                    commit.board.configure(
                        &name,
                        new.map_err(|refusal| refusal.within("settings"))?,
                        commit.now,
                    );
                    Ok(name)
                })
            },
            |name, committed| {
                committed.board.view(&name, committed.now).ok_or_else(|| not_found(&name))
            },
        );
        view.await?
    }

    /// Applies the values in a configuration file that are new or were edited since it was last applied.
    pub async fn apply_queues(&self, queues: BTreeMap<Name, QueueSettings>) -> Result<()> {
        self.write(move |commit| {
            Box::pin(async move {
                let merged = queues.iter().map(|(name, file)| {
                    let old = commit.board.ledger.queues.get(name).cloned().unwrap_or_default();
                    let merged = old.settings.merged(file, &file.differences(&old.from_file));
                    merged.map_err(|refusal| refusal.within(format!("queues.{name}")))
                });
                for (settings, (name, file)) in
                    merged.collect::<Result<Vec<_>>>()?.into_iter().zip(queues)
                {
                    commit.board.configure(&name, settings, commit.now);
                    commit.board.ledger.queues.open(name).from_file = file;
                }
                Ok(())
            })
        })
        .await
    }

    pub async fn delete_queue(&self, name: Name) -> Result<()> {
        self.write(move |commit| {
            Box::pin(async move {
                commit.board.settings(&name).ok_or_else(|| not_found(&name))?;
                let (settings, ledger) = (&commit.engine.settings, &commit.board.ledger);
                let mut steps = ledger.schedules.values().flat_map(|schedule| &schedule.steps);
                let problem = if &*name == DEFAULT_QUEUE {
                    "always exists"
                } else if ledger.counts(&name).total() > 0 || commit.has_opened_tasks_in(&name) {
                    "still holds tasks; cancel and delete them first"
                } else if steps.any(|step| settings.queue_for(&step.spec) == Ok(&name)) {
                    "is named by a schedule"
                } else {
                    commit.board.remove_queue(&name);
                    return Ok(());
                };
                Err(Refusal::QueueInUse(format!("queue {name:?} {problem}")))
            })
        })
        .await
    }

    pub async fn queue(&self, name: &str) -> Result<QueueView> {
        self.fresh_board().await?.view(name, self.now()).ok_or_else(|| not_found(name))
    }

    /// The queues that a caller may see, by name.
    pub async fn queues(&self, scope: &Scope) -> Result<Vec<QueueView>> {
        let (board, now) = (self.fresh_board().await?, self.now());
        let names = board.ledger.queues.keys().filter(|name| scope.has_queue(name));
        Ok(names.filter_map(|name| board.view(name, now)).collect())
    }

    /// Sends a queue now and whenever it changes. Its oldest task's growing older is no change.
    pub async fn watch_queue(
        &self,
        name: &str,
    ) -> Result<impl Stream<Item = Result<QueueView>> + use<>> {
        let (engine, mut commits) = (self.clone(), self.hub.commits());
        let mut view = self.queue(name).await?;
        let ageless = |view: &QueueView| QueueView { oldest_queued_age: None, ..view.clone() };
        Ok(try_stream! {
            loop {
                let (sent, keepalive) = (ageless(&view), Instant::now() + engine.settings.keepalive);
                yield view.clone();
                while ageless(&view) == sent && Instant::now() < keepalive {
                    sleep(WATCH_INTERVAL).await;
                    // An added slot is given up by time alone, with no commit.
                    let is_raised = view.current_concurrency > view.settings.concurrency;
                    let patience = if is_raised { Duration::ZERO } else { keepalive - Instant::now() };
                    let commit = engine.closing.run_until_cancelled(timeout(patience, commits.changed())).await;
                    commit.ok_or(Refusal::ShuttingDown)?.ok();
                    if let Ok(board) = engine.board().await {
                        view = board.view(&sent.name, engine.now()).ok_or_else(|| not_found(&sent.name))?;
                    }
                }
            }
        })
    }

    /// The workers that serve any of a caller's queues, each with how many tasks it runs.
    pub async fn workers(&self, scope: &Scope) -> Result<Vec<(WorkerId, Worker, usize)>> {
        let board = self.fresh_board().await?;
        let visible = board.ledger.workers.iter().filter_map(|(id, worker)| {
            let mut worker = worker.clone();
            worker
                .queues
                .iter_mut()
                .for_each(|queues| queues.retain(|queue| scope.has_queue(queue)));
            worker
                .queues
                .as_ref()
                .is_none_or(|queues| !queues.is_empty())
                .then(|| (*id, worker, board.running_on(*id)))
        });
        Ok(visible.collect())
    }
}
