//! Removes finished tasks once they have been kept long enough.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use super::{Engine, Result};
use crate::model::{Seq, Shelf, Time};

const SLICE: usize = 2_000;
const INTERVAL: Duration = Duration::from_millis(500);

impl Engine {
    /// Sets the retention of every queue that has none of its own, for all nodes.
    pub async fn apply_retention(&self, retention: Duration) -> Result<()> {
        self.write(move |commit| {
            commit.board.ledger.retention.put((), retention);
            Box::pin(async { Ok(()) })
        })
        .await
    }
}

pub async fn prune(engine: Engine) {
    // For each shelf, a time before which none of its tasks ended.
    let mut floors = HashMap::default();
    loop {
        let began = Instant::now();
        let removed = engine.prune_shelves(&mut floors).await.unwrap_or_else(|refusal| {
            tracing::debug!("retention must wait: {refusal}");
            0
        });
        // Expired tasks that are still needed are gone over at each pass, which must not take over.
        sleep(if removed < SLICE { INTERVAL.max(began.elapsed() * 10) } else { INTERVAL / 10 })
            .await;
    }
}

impl Engine {
    /// Makes one pass, and says how many tasks it removed.
    async fn prune_shelves(&self, floors: &mut HashMap<Shelf, Time>) -> Result<usize> {
        let board = self.board().await?;
        let committed = board.ledger.head().time;
        let finished = board.shelves(|_, _, state| state.is_final());
        let shelves: HashMap<_, _> =
            finished.map(|(queue, shelf)| (shelf, board.retention(queue))).collect();
        drop(board);

        floors.retain(|shelf, _| shelves.contains_key(shelf));
        let mut removed = 0;
        for (shelf, retention) in shelves {
            let (floor, cutoff) = (floors.entry(shelf).or_default(), self.now() - retention);
            if *floor > cutoff || *floor > committed {
                continue;
            }
            let mut after = Some((*floor, Seq::default()));
            let mut oldest_kept = Time(committed.0 + 1);
            while let Some(from) = after {
                let mut page = self.store.reader().finished(shelf, from, SLICE).await?;
                let expired = page.partition_point(|(ended, _)| *ended <= cutoff);
                oldest_kept =
                    page.drain(expired..).map(|(ended, _)| ended).fold(oldest_kept, Time::min);
                after = page.get(SLICE - 1).copied();
                removed += expired;
                while !page.is_empty() {
                    let kept;
                    (kept, page) = self.write(|commit| Box::pin(commit.prune(page))).await?;
                    removed -= kept.len();
                    oldest_kept = kept.into_iter().fold(oldest_kept, Time::min);
                }
            }
            *floor = oldest_kept;
        }
        Ok(removed)
    }
}
