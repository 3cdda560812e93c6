//! Submitting for a source that keeps its items until there is room for them.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    Engine, Result, Submitter,
    commit::{Commit, Need, Refused, unless_fatal},
};
use crate::model::{Draft, Name};

/// A queue and a key whose room a task needs. The empty key stands for the queue's own.
pub type Lane = (Name, Name);

/// What became of one item.
pub enum Offer {
    Stored,
    Refused(crate::model::Refusal),
    NoRoom(Lane),
}

impl Commit {
    /// Stores a draft that has been [looked up](Self::look_up), unless its lane is full or it
    /// `is_behind` others there.
    pub async fn offer(
        &mut self,
        draft: Result<Draft>,
        is_behind: &(dyn Fn(&Lane) -> bool + Sync),
    ) -> Result<Offer> {
        let mut drafts = match draft {
            Ok(draft) => vec![draft],
            Err(refusal) => return Ok(Offer::Refused(refusal)),
        };
        let lane = |need: &Need| (need.queue.clone(), need.key.clone());
        let is_behind = |need: &Need| is_behind(&lane(need));
        match self.submit_batch(&mut drafts, &Submitter::default(), Some(&is_behind)).await {
            Ok(_) => Ok(Offer::Stored),
            Err(Refused::Full(blocked)) => Ok(Offer::NoRoom(lane(&blocked.need))),
            Err(Refused::Other(refusal)) => {
                unless_fatal(Err(refusal)).map(|outcome| outcome.unwrap_or_else(Offer::Refused))
            }
        }
    }
}

impl Engine {
    /// Waits up to `patience` for room in any of these lanes, and gives those that have some.
    pub async fn wait_for_room(&self, lanes: &[Lane], patience: Duration) -> Result<Vec<Lane>> {
        let (deadline, mut commits) = (Instant::now() + patience, self.hub.commits());
        if lanes.is_empty() {
            if !patience.is_zero() {
                sleep_until(deadline).await;
            }
            return Ok(Vec::new());
        }
        loop {
            let (board, began) = (self.board().await?, Instant::now());
            let has_room = |(queue, key): &&Lane| {
                !board.check_room(queue, key, 1).is_err_and(|refusal| refusal.is_full())
            };
            let open: Vec<Lane> = lanes.iter().filter(has_room).cloned().collect();
            let cost = began.elapsed();
            drop(board);
            if !open.is_empty() || Instant::now() >= deadline {
                return Ok(open);
            }
            // The writer waits while the board is read, so very many lanes are checked less often.
            if cost > Duration::from_micros(100) {
                sleep(cost * 10).await;
            }
            let _ = timeout_at(deadline, commits.changed()).await;
        }
    }

    /// The inbox's first `limit` rows after `id` that have not been set aside: id and size in bytes.
    pub async fn inbox_sizes(&self, id: i64, limit: usize) -> Result<Vec<(i64, usize)>> {
        self.available().await?;
        Ok(self.store.reader().inbox_sizes(id, limit).await?)
    }
}
