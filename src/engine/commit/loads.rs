//! Fetches the rows that decisions lack, while the loop goes on with others.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::{
    model::{Core, Wants},
    store::{Damaged, Db, Found, Result},
};

const AT_ONCE: usize = 3;
/// Work that has waited for this many loads in a row is going through a deep graph.
pub const DEEP: u32 = 3;

pub struct Loads {
    db: Db,
    running: JoinSet<(Arc<Wants>, Result<Found>)>,
    /// What each load under way fetches, and the batch in which that was first wanted.
    wants: Vec<(Arc<Wants>, u64)>,
    /// The first batch to want rows that must wait for one of those loads to end.
    waiting_since: Option<u64>,
    /// How many loads in a row have begun while a cascade was unfinished.
    cascade_loads: u32,
}

impl Loads {
    pub fn new(db: Db) -> Loads {
        Loads {
            db,
            running: JoinSet::new(),
            wants: Vec::new(),
            waiting_since: None,
            cascade_loads: 0,
        }
    }

    /// Asks for all that is wanted and not yet on its way.
    pub fn start(&mut self, core: &mut Core, reads_ahead: impl Fn() -> bool) {
        if core.metadata.cascades.is_empty() {
            self.cascade_loads = 0;
        }
        if !core.cache.has_wants() {
            return;
        }
        let since = *self.waiting_since.get_or_insert(core.cache.batch());
        if self.wants.len() >= AT_ONCE {
            return;
        }
        self.waiting_since = None;
        let mut wants = core.cache.take_wants();
        self.wants.iter().for_each(|(other, _)| wants.subtract(other));
        if wants.is_empty() {
            return;
        }
        let (wants, db) = (Arc::new(wants), self.db.clone());
        self.cascade_loads += 1;
        let reads_ahead = self.cascade_loads > DEEP || reads_ahead();
        let has_aliases = core.head.has_aliases;
        self.wants.push((wants.clone(), since));
        self.running.spawn(async move {
            let found = db.load(&wants, has_aliases, reads_ahead).await;
            (wants, found)
        });
    }

    /// Waits for a load to end.
    pub async fn next(&mut self) -> (Arc<Wants>, Result<Found>) {
        match self.running.join_next().await {
            Some(done) => {
                done.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
            }
            None => std::future::pending().await,
        }
    }

    pub fn take_in(&mut self, core: &mut Core, wants: &Arc<Wants>, found: Found) -> Damaged {
        self.wants.retain(|(other, _)| !Arc::ptr_eq(other, wants));
        core.cache.fill(wants, found.loaded);
        found.damaged
    }

    /// The oldest batch whose tasks must stay in memory, given the last that is `durable`. A load may
    /// miss what was being written when it began, and what waits for it needs what it has found so far.
    pub fn horizon(&self, durable: u64) -> u64 {
        let wanted = self.wants.iter().map(|(_, since)| *since).chain(self.waiting_since);
        wanted.map(|since| since.saturating_sub(2)).fold(durable, u64::min)
    }
}
