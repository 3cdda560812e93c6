//! Who leads, and how a node reaches it. The database is the only arbiter.
//!
//! - `election` takes the lead when it is free, and otherwise follows whoever has it.
//! - A [`Link`] carries calls to the leader of one term: directly on that node, or over the network.
//! - `identity` is the key by which nodes know each other.

mod address;
mod election;
mod identity;
mod link;

pub mod proto {
    tonic::include_proto!("cluster/taskyard.cluster.v1");
}

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

pub use address::advertised;
pub use election::Election;
pub use identity::{Identity, NODE_NAME};
pub use link::{Link, Traffic};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    engine::{Engine, Node},
    model::Refusal,
};

/// How long a call waits for there to be a leader, which is longer than a takeover takes.
pub const LEADER_WAIT: Duration = Duration::from_secs(5);
/// How long it waits while the database is away.
const DATABASE_WAIT: Duration = Duration::from_secs(1);

/// One node's view of the service.
pub struct Cluster {
    pub node: Arc<Node>,
    /// Random, and new at each start.
    pub id: u64,
    state: watch::Sender<State>,
    reaches_database: AtomicBool,
    is_stopping: AtomicBool,
}

#[derive(Clone)]
pub struct State {
    pub link: Option<Arc<Link>>,
    /// Why there is no link, or why the leader can only read.
    pub fault: Option<Refusal>,
}

impl Cluster {
    pub fn new(node: Arc<Node>) -> Arc<Cluster> {
        let state = watch::Sender::new(State { link: None, fault: Some(no_leader()) });
        let (reaches_database, is_stopping) = (true.into(), false.into());
        Arc::new(Cluster { node, id: rand::random(), state, reaches_database, is_stopping })
    }

    pub fn changes(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    /// The link to the leader, if there is one now.
    pub fn link(&self) -> Option<Arc<Link>> {
        self.state.borrow().link.clone().filter(|link| !link.ended.is_cancelled())
    }

    /// The leader, if that is this node.
    pub fn engine(&self) -> Option<Engine> {
        self.link()?.engine().cloned()
    }

    /// Whether a shutdown has begun. From then on the node leads only if no other will.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// Begins a shutdown. A leader that has followers resigns, and waits a while for its successor.
    pub async fn hand_over(&self) {
        self.is_stopping.store(true, Relaxed);
        if let Some(engine) = self.engine().filter(|engine| engine.members.all().len() > 1) {
            engine.resign();
            engine.ended.cancelled().await;
            // The shutdown goes on with or without one.
            let _ = self.wait_for_link(false).await;
        }
    }

    pub fn reaches_database(&self) -> bool {
        let is_failing = matches!(self.state.borrow().fault, Some(Refusal::DatabaseUnavailable(_)));
        self.reaches_database.load(Relaxed) && !is_failing
    }

    /// Waits for a link: for a few seconds or, if `is_patient`, until this node shuts down.
    pub async fn wait_for_link(&self, is_patient: bool) -> Result<Arc<Link>, Refusal> {
        if let Some(link) = self.link() {
            return Ok(link);
        }
        let (began, mut changes) = (Instant::now(), self.changes());
        loop {
            let State { link, fault } = changes.borrow_and_update().clone();
            if let Some(link) = link.filter(|link| !link.ended.is_cancelled()) {
                return Ok(link);
            }
            let fault = fault.unwrap_or_else(no_leader);
            let wait = match fault {
                Refusal::ShuttingDown => return Err(fault),
                _ if is_patient => crate::limits::DURATION,
                Refusal::DatabaseUnavailable(_) => DATABASE_WAIT,
                _ => LEADER_WAIT,
            };
            timeout_at(began + wait, changes.changed()).await.map_err(|_| fault)?.ok();
        }
    }

    fn set_link(&self, link: Arc<Link>, fault: Option<Refusal>) {
        self.state.send_replace(State { link: Some(link), fault });
    }

    fn lose_link(&self, fault: Refusal) {
        let old = self.state.send_replace(State { link: None, fault: Some(fault) });
        old.link.inspect(|link| link.ended.cancel());
    }

    /// Says why there is no link, if there is none.
    fn explain(&self, fault: Refusal) {
        self.state.send_if_modified(|state| {
            state.link.is_none() && state.fault.replace(fault.clone()) != Some(fault)
        });
    }
}

pub fn no_leader() -> Refusal {
    Refusal::NoLeader("no node leads just now; try again shortly".into())
}
