//! Keeps the history. The present periods are in memory, and are added to a commit now and then.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Engine, Node, Result};
use crate::{
    model::{
        Filter, Name, Scope, State, Time,
        history::{Activity, Period, RESOLUTIONS, Resolution},
    },
    store::{Purpose, metadata::Edits},
};

/// How often the counters' news is added to the present periods.
const GATHER_EVERY: Duration = Duration::from_secs(1);
/// How long that may then wait to be stored, and so how much a crash loses.
const STORE_WITHIN: Duration = Duration::from_secs(10);
/// The periods of each resolution that stay in memory. The earlier ones may not be durable yet, or be
/// taken up again after the clock has stepped.
const IN_MEMORY: usize = 3;
const SLOTS_PER_QUERY: usize = 64;

pub struct History(Mutex<Recent>);

struct Recent {
    /// For each resolution, with the one that was last added to at the end.
    periods: [Vec<Arc<Period>>; RESOLUTIONS.len()],
    gathered: Instant,
    /// The slots that are yet to be stored, and since when.
    unstored: Option<(BTreeSet<i64>, Instant)>,
}

/// Which part of the history a caller wants.
pub struct Question {
    /// Only its queue and kind count.
    pub filter: Filter,
    pub resolution: Resolution,
    /// A time in the last period.
    pub end: Time,
    pub periods: u32,
}

pub struct Answer {
    /// By each period's start.
    pub periods: BTreeMap<Time, Activity>,
    /// Of all those periods, by queue and kind.
    pub totals: Period,
}

impl History {
    /// Reads the present periods, as the last leader stored them.
    pub(super) async fn load(node: &Node, now: Time) -> Result<History> {
        let slots = RESOLUTIONS.map(|resolution| resolution.slot(now));
        let stored = node.store.db(Purpose::Load).periods(&slots).await?;
        let mut stored = BTreeMap::from_iter(stored);
        let periods = slots.map(|slot| Vec::from_iter(stored.remove(&slot).map(Arc::new)));
        Ok(History(Mutex::new(Recent { periods, gathered: Instant::now(), unstored: None })))
    }

    /// Adds the periods that have changed to a commit, if it is time to or this `is_last`.
    pub(super) fn store(&self, node: &Node, now: Time, is_last: bool, edits: &mut Edits) {
        let mut recent = self.0.lock();
        if !is_last && recent.gathered.elapsed() < GATHER_EVERY {
            return;
        }
        recent.gather(node, now);
        let due = recent.unstored.take_if(|(_, since)| is_last || since.elapsed() >= STORE_WITHIN);
        if let Some((slots, _)) = due {
            let changed = recent.by_slot().into_iter().filter(|(slot, _)| slots.contains(slot));
            edits.add_periods(changed.map(|(slot, period)| (slot, &**period)));
        }
    }
}

impl Recent {
    fn gather(&mut self, node: &Node, now: Time) {
        self.gathered = Instant::now();
        let news = node.counters.take_activity();
        if news.is_empty() {
            return;
        }
        let (unstored, _) = self.unstored.get_or_insert_with(|| (BTreeSet::new(), Instant::now()));
        for (resolution, periods) in RESOLUTIONS.iter().zip(&mut self.periods) {
            let start = resolution.start(now);
            let known = periods.iter().position(|period| period.start == start);
            let fresh = || Arc::new(Period { start, ..Period::default() });
            let mut period = known.map_or_else(fresh, |place| periods.remove(place));
            news.iter()
                .for_each(|(names, activity)| Arc::make_mut(&mut period).add(names, activity));
            periods.push(period);
            periods.drain(..periods.len().saturating_sub(IN_MEMORY));
            unstored.insert(resolution.slot(now));
        }
    }

    fn by_slot(&self) -> BTreeMap<i64, &Arc<Period>> {
        let all = RESOLUTIONS.iter().zip(&self.periods);
        all.flat_map(|(it, periods)| periods.iter().map(|period| (it.slot(period.start), period)))
            .collect()
    }
}

pub async fn read(engine: &Engine, question: Question, scope: &Scope) -> Result<Answer> {
    let Question { filter, resolution, end, periods } = question;
    engine.confirm().await?;
    let recent: BTreeMap<i64, Arc<Period>> = {
        let mut recent = engine.history.0.lock();
        recent.gather(&engine.node, engine.now().wall);
        recent.by_slot().into_iter().map(|(slot, period)| (slot, period.clone())).collect()
    };
    let starts = (0..periods).map(|back| resolution.start(end) - resolution.step * back);
    let periods = starts.map(|start| (start, Activity::default())).collect();
    let mut answer = Answer { periods, totals: Period::default() };
    let is_wanted = |(queue, kind): &(Name, Name)| {
        scope.has_queue(queue) && filter.matches_index_key(queue, kind, State::Succeeded)
    };
    let slots: Vec<i64> = answer.periods.keys().map(|start| resolution.slot(*start)).collect();
    for slots in slots.chunks(SLOTS_PER_QUERY) {
        let stored = BTreeMap::from_iter(engine.node.store.reader().periods(slots).await?);
        let latest = |slot| recent.get(slot).map(|period| &**period).or(stored.get(slot));
        for period in slots.iter().filter_map(latest) {
            // The slot may still hold a period of an earlier turn of the ring.
            let Some(sum) = answer.periods.get_mut(&period.start) else { continue };
            for (names, activity) in period.activity.iter().filter(|(names, _)| is_wanted(names)) {
                sum.add(activity);
                answer.totals.add(names, activity);
            }
        }
    }
    Ok(answer)
}
