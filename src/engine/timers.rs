//! Wakes tasks when their delay, backoff, expiry, timeout or grace for stopping runs out.
//!
//! The times are in the database's index. Memory holds only where to look next for each queue, kind,
//! state and clock. Those take turns, so a million times that come together hold up no other.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};

use super::{Engine, Result};
use crate::{
    model::{Change, Core, Deadline, IndexKey, Now, Seq, Time, decide::upkeep},
    store::{Purpose, TimeCursor, rows},
};

/// How many tasks one round wakes, and from how many keys.
const TASKS_PER_ROUND: usize = 1_000;
const KEYS_PER_ROUND: usize = 50;
/// The longest sleep, in case the wall clock steps meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Timers {
    /// For each index key and clock (true is the wall clock): a cursor that no task to be woken comes
    /// before, and the round in which that key was last served.
    cursors: Mutex<HashMap<(IndexKey, bool), (TimeCursor, u64)>>,
    notifier: Notify,
}

impl Timers {
    pub(super) fn begin(&self, core: &Core) {
        for (_, key) in core.metadata.index_keys(|_, _, state| !state.is_final()) {
            for start in [Deadline::Steady, Deadline::Wall].map(|clock| clock(Time::default())) {
                self.lower(key, (rows::index_time(start), Seq::default()), 1);
            }
        }
    }

    /// Moves the cursors back to any earlier wake times that a commit has stored.
    pub(super) fn note(&self, changes: &[Change], now: Now) {
        for Change { task, index_key, .. } in changes {
            if let Some(time) = task.wake_time(now) {
                self.lower(*index_key, (rows::index_time(time), Seq::default()), 0);
            }
        }
    }

    fn lower(&self, key: IndexKey, cursor: TimeCursor, round: u64) {
        let is_wall = matches!(rows::deadline(cursor.0), Deadline::Wall(_));
        let mut cursors = self.cursors.lock();
        let known = cursors.entry((key, is_wall)).or_insert(((i64::MAX, Seq::MAX), round));
        known.1 = known.1.max(round);
        if cursor < known.0 {
            known.0 = cursor;
            self.notifier.notify_one();
        }
    }

    /// Takes out the cursors whose turn it is, or else says how long until one is due.
    fn take_due(&self, now: Now) -> std::result::Result<Vec<(IndexKey, TimeCursor)>, Duration> {
        let mut cursors = self.cursors.lock();
        let wait = |(time, _): TimeCursor| now.on_steady(rows::deadline(time)).since(now.steady);
        let due = cursors.iter().filter(|(_, (cursor, _))| wait(*cursor).is_zero());
        let mut due: Vec<_> = due.map(|(key, (_, round))| (*round, *key)).collect();
        if due.is_empty() {
            return Err(cursors
                .values()
                .map(|(cursor, _)| wait(*cursor))
                .fold(LONGEST_SLEEP, Duration::min));
        }
        due.sort_unstable();
        let keys = due.into_iter().take(KEYS_PER_ROUND).map(|(_, key)| key);
        Ok(keys.filter_map(|key| Some((key.0, cursors.remove(&key)?.0))).collect())
    }
}

pub async fn wake(engine: Engine) {
    for round in 2.. {
        match engine.timers.take_due(engine.now()) {
            Err(wait) => drop(timeout(wait, engine.timers.notifier.notified()).await),
            Ok(due) => {
                if let Err(refusal) = wake_some(&engine, &due, round).await {
                    tracing::debug!("timers must wait: {refusal}");
                    due.into_iter()
                        .for_each(|(key, cursor)| engine.timers.lower(key, cursor, round));
                    tokio::time::sleep(LONGEST_SLEEP / 10).await;
                }
            }
        }
    }
}

async fn wake_some(engine: &Engine, cursors: &[(IndexKey, TimeCursor)], round: u64) -> Result<()> {
    let limit = TASKS_PER_ROUND / cursors.len();
    let pages = engine.node.store.db(Purpose::Load).by_time(cursors, limit).await?;
    let (now, mut due, mut next) = (engine.now(), Vec::new(), Vec::new());
    for ((key, _), page) in cursors.iter().zip(pages) {
        let passed =
            page.iter().take_while(|(time, _)| now.has_passed(rows::deadline(*time))).count();
        due.extend(page[..passed].iter().map(|(_, seq)| *seq));
        let ahead = page.get(passed).map(|(time, seq)| (*time, Seq(seq.0 - 1)));
        next.extend(ahead.or(page.get(limit - 1).copied()).map(|cursor| (*key, cursor)));
    }
    let is_any = !due.is_empty();
    let wake = move |core: &mut Core| {
        upkeep::wake(core, &due)?;
        Ok(core.now.wall < now.wall || core.now.steady < now.steady)
    };
    // If the clock has gone back meanwhile, some were not due after all.
    if is_any && engine.decide(wake).await? {
        next = cursors.to_vec();
    }
    next.into_iter().for_each(|(key, cursor)| engine.timers.lower(key, cursor, round));
    Ok(())
}
