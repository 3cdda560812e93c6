//! Keeps this node's board equal to what the database holds: by reading it whole, and then by
//! following other nodes' commits.

use tokio::time::Instant;

use super::Writer;
use crate::{
    engine::{Engine, Result, commit::Local},
    model::{Board, Refusal, Seq, State, Time},
    store::{self, Begun, Db, Order, RECORDS_PER_PAGE, Record, Results, Search, StoreError},
};

/// In journal records.
const FAR_BEHIND: i64 = 2 * RECORDS_PER_PAGE as i64;

impl Writer {
    /// Reads the ledger, and the tasks that are queued or running.
    pub(super) async fn load(&mut self) -> Result<()> {
        let engine = self.engine.clone();
        if engine.store.is_shared() {
            announce(&engine).await?;
        }
        // Dropped first, so that a large backlog is never in memory twice.
        *engine.board.edit().await = Board::default();

        let db = engine.store.snapshot().await?;
        let mut board = Board::default();
        let journal;
        (board.ledger, journal) = db.ledger().await?;
        let active = board.shelves(|_, _, state| matches!(state, State::Queued | State::Running));
        for shelf in active.map(|(_, shelf)| shelf).collect::<Vec<_>>() {
            let (search, mut from) = (Search::Shelves(vec![shelf]), Seq::default());
            while let seqs @ [.., last] =
                &db.find(&search, from..Seq::MAX, Order::OldestFirst, 1000).await?[..]
            {
                for task in db.tasks(seqs, Results::Without).await? {
                    board.shift(&task, None, Some(task.stand()));
                }
                from = Seq(last.0 + 1);
            }
        }
        db.commit().await?;
        // The first commit finds the real one.
        board.next_wake = Some(Time::default());

        engine.hub.start_over(board.ledger.head().time);
        let mut shared = engine.board.edit().await;
        *shared = board;
        shared.publish();
        self.local = Local::at(journal);
        (self.next_tick, self.next_duty) = (Instant::now(), Instant::now());
        engine.health.send_modify(|health| health.is_loaded = true);
        Ok(())
    }

    /// Looks for other nodes' commits, and for anything that has come due, without taking the lock.
    pub(super) async fn poll(&mut self) -> Result<()> {
        match records(&self.engine, self.local.journal).await {
            // The connection may only have been cut while idle, which a commit puts right.
            Err(error) if !error.is_timeout() => self.commit().await,
            page => self.catch_up(page?).await,
        }
    }

    /// Replays this page and all after it. Readers wait meanwhile, since a commit may span pages.
    async fn catch_up(&mut self, mut page: Vec<Record>) -> Result<()> {
        let engine = self.engine.clone();
        let mut board = engine.board.edit().await;
        while self.replay(page, &mut board)? {
            page = records(&engine, self.local.journal).await?;
        }
        self.plan(board);
        Ok(())
    }

    /// Takes the service's lock. A node that is far behind lets go of it to catch up.
    pub(super) async fn begin(&mut self) -> Result<Begun> {
        let begun = self.engine.begin().await?;
        if begun.journal - self.local.journal <= FAR_BEHIND {
            return Ok(begun);
        }
        begun.db.commit().await?;
        self.catch_up(records(&self.engine, self.local.journal).await?).await?;
        self.engine.begin().await
    }

    /// Brings the board up to the journal's `latest` record.
    pub(super) async fn follow(&mut self, db: &Db, latest: i64, board: &mut Board) -> Result<()> {
        while latest > self.local.journal
            && self.replay(db.records_after(self.local.journal).await?, board)?
        {}
        if latest == self.local.journal { Ok(()) } else { Err(out_of_step()) }
    }

    /// Says whether the page was full.
    fn replay(&mut self, records: Vec<Record>, board: &mut Board) -> Result<bool> {
        let is_full = records.len() == RECORDS_PER_PAGE;
        for record in records {
            let Some(changes) = record.changes.filter(|_| record.number == self.local.journal + 1)
            else {
                return Err(out_of_step());
            };
            self.local.journal = record.number;
            for entry in &record.entries {
                board.ledger.restore(entry).map_err(StoreError::from)?;
                entry.queue().inspect(|queue| board.reconsider(queue));
            }
            for change in &changes {
                board.shift(&change.task, change.before, change.after());
                self.local.cache.take(change.task.seq);
            }
            self.local.sessions.publish(&changes, &board.ledger);
            self.engine.hub.publish(&changes, board.ledger.head().time);
        }
        Ok(is_full)
    }
}

/// Tells the other nodes of this one, so that from now on they record their changes for it.
async fn announce(engine: &Engine) -> Result<()> {
    let Begun { db, clock: now, .. } = engine.begin().await?;
    let (mut ledger, journal) = db.ledger().await?;
    ledger.nodes.put(engine.node, now);
    db.append(journal, (engine.node, now), &ledger.take_edits(), Some(&[])).await?;
    Ok(db.commit().await?)
}

async fn records(engine: &Engine, after: i64) -> store::Result<Vec<Record>> {
    if !engine.store.is_shared() {
        return Ok(Vec::new());
    }
    let db = engine.store.writer().await?;
    let records = db.records_after(after).await?;
    db.commit().await?;
    Ok(records)
}

/// The node was away for longer than the journal is kept, or the database has gone back to a copy.
fn out_of_step() -> Refusal {
    Refusal::DatabaseUnavailable("this node is out of step with it, and must read it afresh".into())
}
