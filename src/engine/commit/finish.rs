//! Writes a commit, makes it durable, and only then lets anyone know.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Commit, Local, Open, sessions::Sessions};
use crate::{
    engine::{Result, View, shared_board::BoardEdit},
    model::{Board, Change, Seq, State, Task, Time},
};

/// A task this far back in its queue would age out of the cache before its turn.
const CACHED_DEPTH: u64 = 20_000;

/// How things stand after a commit.
pub struct Committed<'a> {
    pub board: &'a Board,
    pub now: Time,
    open: &'a HashMap<Seq, Open>,
}

impl Committed<'_> {
    /// A task that the commit had open.
    pub fn view(&self, seq: Seq) -> Option<View> {
        let task = self.open.get(&seq)?.task.clone();
        Some(View { wait_reason: self.board.wait_reason(&task, self.now), task, payload: None })
    }
}

impl Commit {
    /// Gives back the board and the node's own state, and says whether anything was written.
    pub async fn finish(mut self) -> Result<(BoardEdit, Local, bool)> {
        self.settle().await?;
        let changes = self.seal();
        let began = Instant::now();
        let has_written = self.write(&changes).await?;
        let Commit { engine, db, board, now, mut local, open, replies, .. } = self;
        futures::join!(db.commit(), async { local.spent.clear() }).0?;
        if has_written {
            engine.meters.committed(&changes, began.elapsed());
        }

        local.sessions.publish(&changes, &board.ledger);
        engine.hub.publish(&changes, board.ledger.head().time);
        let committed = Committed { board: &board, now, open: &open };
        replies.into_iter().for_each(|reply| reply(&committed));
        drop(changes);
        local.last_opened = open.len();

        for open in open.into_values() {
            if !open.removed && is_worth_caching(&open.task, &board, &local.sessions) {
                let payload = open.payload.filter(|_| open.task.state() == State::Queued);
                local.cache.put(open.task, payload);
            } else {
                local.spent.push(open);
            }
        }
        Ok((board, local, has_written))
    }

    /// Gives each changed task its revision.
    fn seal(&mut self) -> Vec<Change> {
        let changed = self.open.values_mut().filter(|open| match open.removed {
            true => open.before.is_some(),
            false => open.task.is_edited(),
        });
        let mut changes: Vec<_> = changed
            .map(|open| {
                let revised = Arc::make_mut(&mut open.task).seal();
                (
                    open.task.seq,
                    Change {
                        before: open.before,
                        task: open.task.clone(),
                        removed: open.removed,
                        revised,
                    },
                )
            })
            .collect();
        changes.sort_unstable_by_key(|(seq, _)| *seq);
        changes.into_iter().map(|(_, change)| change).collect()
    }

    async fn write(&mut self, changes: &[Change]) -> Result<bool> {
        self.board.tally(changes);
        let ledger = &mut self.board.ledger;
        let mut entries = ledger.take_edits();
        if changes.is_empty() && entries.is_empty() {
            return Ok(false);
        }
        ledger.head.put((), self.head);
        entries.append(&mut ledger.take_edits());

        let open = &self.open;
        self.db.save(changes, &|seq| open.get(&seq)?.payload.as_ref()).await?;
        self.logs.retain(|chunk| !self.open[&chunk.attempt.task].removed);
        self.db.append_logs(&self.logs).await?;

        if self.engine.store.is_shared() {
            let changes = self.has_peers().then_some(changes);
            self.local.journal = self
                .db
                .append(self.local.journal, (self.engine.node, self.now), &entries, changes)
                .await?;
        } else {
            self.db.save_entries(&entries).await?;
        }
        Ok(true)
    }

    pub(super) fn has_peers(&self) -> bool {
        self.board.ledger.nodes.keys().any(|node| *node != self.engine.node)
    }
}

fn is_worth_caching(task: &Task, board: &Board, sessions: &Sessions) -> bool {
    match task.state() {
        State::Running => true,
        State::Queued => board.load(task.queue()).0 < CACHED_DEPTH && sessions.serve(task),
        State::Waiting => task.children().is_some() || !task.definition.dependencies.is_empty(),
        _ => false,
    }
}
