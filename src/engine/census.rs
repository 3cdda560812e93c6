//! Figures of the whole service, for the metrics.

use std::collections::BTreeMap;

use super::{Engine, Result};
use crate::model::{Board, Firings, Name, QueueView, Scope, State, Worker};

/// The part of the service that one caller may see, as it is now. Every node gives the same.
#[derive(Default)]
pub struct Census {
    pub queues: Vec<QueueCensus>,
    pub schedules: Vec<(Name, Firings)>,
    pub nodes: usize,
}

pub struct QueueCensus {
    pub view: QueueView,
    /// Queued tasks of kinds that no connected worker runs.
    pub unserved: u64,
    /// For each kind that is served here: its workers, and their slots.
    pub workers: BTreeMap<String, (u64, u64)>,
}

impl QueueCensus {
    fn new(board: &Board, view: QueueView) -> QueueCensus {
        let mut workers = BTreeMap::<String, (u64, u64)>::new();
        for worker @ Worker { kinds, slots, .. } in board.ledger.workers.values() {
            for kind in kinds.iter().filter(|kind| worker.serves(&view.name, kind)) {
                let (count, all_slots) = workers.entry(kind.clone()).or_default();
                *count += 1;
                *all_slots += u64::from(*slots);
            }
        }
        let tallies = board.ledger.tallies_of(&view.name);
        let unserved = tallies.filter(|(kind, _)| !workers.contains_key(&***kind));
        let unserved = unserved.map(|(_, counts)| counts.get(State::Queued)).sum();
        QueueCensus { view, unserved, workers }
    }
}

impl Engine {
    pub async fn census(&self, scope: &Scope) -> Result<Census> {
        let (board, now) = (self.fresh_board().await?, self.now());
        let ledger = &board.ledger;
        self.meters.keep_queues(|name| ledger.queues.contains_key(name));
        let queues = ledger.queues.keys().filter(|name| scope.has_queue(name));
        let views = queues.filter_map(|name| board.view(name, now));
        let schedules = ledger.schedules.values().filter(|it| self.sees_schedule(it, scope));
        let firings = |name| ledger.firings.get(name).cloned().unwrap_or_default();
        Ok(Census {
            queues: views.map(|view| QueueCensus::new(&board, view)).collect(),
            schedules: schedules.map(|it| (it.name.clone(), firings(&it.name))).collect(),
            nodes: ledger.nodes.values().filter(|seen| **seen + self.settings.lease > now).count(),
        })
    }
}
