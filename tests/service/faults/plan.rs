//! The faults, and when each strikes.
//!
//! Each node, worker and database has a seeded run of faults of its own, so faults overlap.

use std::ops::Range;

use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};

use super::{callers::Callers, *};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillNode,
    StopNode,
    FreezeNode,
    CutCallers,
    DelayCallers,
    BlackHoleCallers,
    CutDatabase,
    DelayDatabase,
    BlackHoleDatabase,

    /// The links from the other nodes to the leader.
    CutNodes,
    DelayNodes,
    BlackHoleNodes,
    LoseCommit,
    LoseReplyToCommit,

    KillLeader,
    FreezeLeader,
    /// From the database alone, so that the other nodes can still ask it.
    CutOffLeader,
    /// From the database and the other nodes.
    IsolateLeader,
    /// A commit is held on the wire, while its leader is frozen, until another has taken over.
    HoldCommit,

    RestartDatabase,
    FailOver,
    KillWorker,
    FreezeWorker,
}

use Fault::*;

/// One that is listed twice is twice as likely.
pub const OF_NODES: &[Fault] =
    &[KillNode, KillNode, StopNode, FreezeNode, CutCallers, DelayCallers, BlackHoleCallers];
pub const OF_DATABASE_LINKS: &[Fault] = &[CutDatabase, DelayDatabase, BlackHoleDatabase];
pub const OF_LEADERS: &[Fault] = &[
    StopNode,
    CutNodes,
    DelayNodes,
    BlackHoleNodes,
    LoseCommit,
    LoseCommit,
    LoseReplyToCommit,
    LoseReplyToCommit,
];
/// These last until another node leads. Only the fence then keeps the old leader from writing.
pub const DEPOSING: &[Fault] =
    &[KillLeader, FreezeLeader, FreezeLeader, CutOffLeader, IsolateLeader, HoldCommit, HoldCommit];
pub const OF_DATABASES: &[Fault] = &[RestartDatabase, FailOver];
pub const OF_WORKERS: &[Fault] = &[KillWorker, FreezeWorker, FreezeWorker];

/// One victim's run of faults. Times are in milliseconds.
pub struct Plan<'a> {
    pub rng: SmallRng,
    pub callers: &'a Arc<Callers>,
    pub enough: &'a CancellationToken,
}

impl Plan<'_> {
    /// Waits before a fault, and says whether to go on.
    pub async fn pause(&mut self, time: Range<u64>) -> bool {
        self.enough.run_until_cancelled(self.wait(time)).await.is_some()
    }

    pub fn choose(&mut self, faults: &[Fault]) -> Fault {
        let fault = *faults.choose(&mut self.rng).unwrap();
        *self.callers.history().faults.entry(format!("{fault:?}")).or_default() += 1;
        fault
    }

    pub async fn wait(&mut self, time: Range<u64>) {
        tokio::time::sleep(ms(self.rng.random_range(time))).await;
    }
}
