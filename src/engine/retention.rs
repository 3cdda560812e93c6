//! Removes finished tasks once they have been kept long enough.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep};

use super::{Engine, Result};
use crate::model::{Core, IndexKey, Seq, Time, decide::Pruning};

const TASKS_PER_ROUND: usize = 2_000;
const KEYS_PER_ROUND: usize = 50;
const INTERVAL: Duration = Duration::from_millis(500);

pub async fn prune(engine: Engine) {
    // For each index key, a time before which none of its tasks ended.
    let (mut floors, mut last) = (HashMap::default(), Time::default());
    loop {
        let (began, now) = (Instant::now(), engine.now().wall);
        // After a step of the clock, tasks may end before a floor.
        if now < std::mem::replace(&mut last, now) {
            floors.clear();
        }
        let removed = pass(&engine, &mut floors).await.unwrap_or_else(|refusal| {
            tracing::debug!("retention must wait: {refusal}");
            0
        });
        // Each pass reads the old tasks that are still needed again, so passes get a tenth of the
        // time.
        let is_behind = removed >= TASKS_PER_ROUND;
        sleep(if is_behind { INTERVAL / 10 } else { INTERVAL.max(began.elapsed() * 10) }).await;
    }
}

/// Goes once through the tasks that are past their retention, and returns how many it removed.
async fn pass(engine: &Engine, floors: &mut HashMap<IndexKey, Time>) -> Result<usize> {
    // Every task that ends from here on ends later.
    let committed = *engine.hub.commits().borrow();
    let cutoffs = |Core { metadata, now, .. }: &Core| {
        let finished = metadata.index_keys(|_, _, state| state.is_final());
        finished
            .map(|(queue, key)| {
                (key, now.wall - metadata.retention_under(metadata.settings(queue)))
            })
            .collect()
    };
    let cutoffs: HashMap<IndexKey, Time> = engine.inspect(cutoffs).await?;
    floors.retain(|key, _| cutoffs.contains_key(key));
    let floor = |key| floors.get(key).copied().unwrap_or_default();
    let due = cutoffs.iter().filter(|(key, cutoff)| floor(*key) <= committed.min(**cutoff));
    let mut cursors: Vec<_> = due.map(|(key, _)| (*key, (floor(key).0, Seq::default()))).collect();

    let mut new: HashMap<_, Time> =
        cursors.iter().map(|(key, _)| (*key, Time(committed.0 + 1))).collect();
    let mut lower =
        |key, time: Time| _ = new.entry(key).and_modify(|floor| *floor = time.min(*floor));
    let mut removed = 0;
    while !cursors.is_empty() {
        let some = cursors.split_off(cursors.len().saturating_sub(KEYS_PER_ROUND));
        let (limit, mut expired) = (TASKS_PER_ROUND / some.len(), Vec::new());
        for ((key, _), page) in
            some.iter().zip(engine.node.store.reader().by_time(&some, limit).await?)
        {
            let count = page.partition_point(|(time, _)| Time(*time) <= cutoffs[key]);
            expired.extend(page[..count].iter().map(|(time, seq)| (Time(*time), *seq, *key)));
            page.get(count).inspect(|(time, _)| lower(*key, Time(*time)));
            cursors.extend(page[..count].get(limit - 1).map(|cursor| (*key, *cursor)));
        }
        if expired.is_empty() {
            continue;
        }
        expired.sort_unstable();
        let mut pruning = Pruning::new(expired.iter().map(|(_, seq, _)| *seq));
        let kept = engine.decide(move |core| pruning.advance(core)).await?;
        removed += expired.len() - kept.len();
        expired
            .into_iter()
            .filter(|(_, seq, _)| kept.contains(seq))
            .for_each(|(time, _, key)| lower(key, time));
    }
    floors.extend(new);
    Ok(removed)
}
