//! Takes the lead when it is free, and otherwise follows whoever has it.
//!
//! The leader commits at least twice a second. Another node takes over once that leader has resigned, or
//! after three seconds of successful reads that show no new commit. So neither an outage of the database
//! nor a cut link between nodes deposes anybody. Being wrong here is safe: the fence refuses a
//! second leader.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::BoxError;

use super::{
    Cluster, Identity, Link, no_leader,
    proto::{JoinRequest, JoinResponse},
};
use crate::{
    client::Transport,
    engine::Engine,
    model::Refusal,
    store::{CommitHeader, Purpose},
};

const SILENCE: Duration = Duration::from_secs(3);
/// How often a follower looks at the last commit, and how often one that has no leader does.
const POLL: Duration = Duration::from_millis(200);
const EAGER_POLL: Duration = Duration::from_millis(40);
/// A longer gap between two reads may hide an outage, and counts only as this.
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// How long a node that is stopping leaves a free lead to the others.
const DEFERENCE: Duration = Duration::from_secs(1);
const CLOCK_POLL: Duration = Duration::from_secs(1);
const JOIN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Election {
    pub cluster: Arc<Cluster>,
    /// What answers calls while this node leads.
    pub services: Transport,
    /// A reload changes its kinds.
    pub join: watch::Receiver<JoinRequest>,
    /// Unset on SQLite, which has one node.
    pub identity: Option<Identity>,
    /// Starts what else runs only on a leader.
    pub on_lead: fn(&Engine),
    pub shutdown: CancellationToken,
}

/// A task that keeps this node linked to another's term.
struct Following {
    token: u64,
    /// Why it last failed, and since when it has been failing.
    trouble: watch::Receiver<Option<(Refusal, Instant)>>,
    _task: AbortOnDropHandle<()>,
}

impl Election {
    /// Runs until the shutdown. It fails only while the node starts, if that could never serve.
    pub async fn run(self) -> Result<(), Refusal> {
        let _clock = AbortOnDropHandle::new(tokio::spawn(follow_clock(self.cluster.clone())));
        let outcome = self.terms().await;
        self.cluster.lose_link(Refusal::ShuttingDown);
        outcome
    }

    async fn terms(&self) -> Result<(), Refusal> {
        // This node's tokens that may be the last commit's, and why its last term ended.
        let (mut own, mut fault) = (Vec::new(), None);
        while let Some(last) = self.shutdown.run_until_cancelled(self.vacancy(&own)).await {
            let (last, token) = (last?, rand::random_range(1..=u64::MAX));
            own.retain(|own| *own == last.token);
            own.push(token);
            let cause = self.lead(last, token, fault.as_ref()).await;
            if self.shutdown.is_cancelled() {
                break;
            }
            let is_database = matches!(cause, Refusal::DatabaseUnavailable(_));
            if is_database && self.is_starting() {
                return Err(cause);
            }
            // After a handover the node still serves, so calls must wait for the next leader.
            let has_handed_over = cause == Refusal::ShuttingDown;
            self.cluster.lose_link(if has_handed_over { no_leader() } else { cause.clone() });
            if is_database && fault.replace(cause).is_some() {
                sleep(EAGER_POLL * 2).await;
            }
        }
        Ok(())
    }

    fn is_starting(&self) -> bool {
        !*self.cluster.node.is_serving.borrow()
    }

    /// Serves one term, and says why it ended.
    async fn lead(&self, last: CommitHeader, token: u64, fault: Option<&Refusal>) -> Refusal {
        let (cluster, node) = (&self.cluster, self.cluster.node.clone());
        let is_alone = !node.store.is_shared();
        let leading = Engine::lead(node, last, token, is_alone && self.is_starting());
        let engine = match self.shutdown.run_until_cancelled(leading).await {
            Some(Ok(engine)) => engine,
            Some(Err(cause)) => return cause,
            None => return Refusal::ShuttingDown,
        };
        tracing::info!("this node leads");
        (self.on_lead)(&engine);
        let link = Link::local(engine.clone(), self.services.clone());
        let join = self.join.borrow().clone();
        let _membership = link.join(join).await;
        let serve = async {
            // On SQLite taking over writes nothing, so it does not show that the disk has mended.
            if let Some(fault) = fault.filter(|_| is_alone) {
                cluster.set_link(link.clone(), Some(fault.clone()));
                engine.has_committed.cancelled().await;
            }
            cluster.set_link(link, None);
            std::future::pending().await
        };
        tokio::select! {
            () = serve => {}
            () = engine.ended.cancelled() => match engine.cause() {
                Refusal::ShuttingDown => tracing::info!("this node hands over the lead"),
                cause => tracing::warn!("this node no longer leads: {cause}"),
            },
            () = self.shutdown.cancelled() => {
                cluster.lose_link(Refusal::ShuttingDown);
                engine.resign();
            }
        }
        engine.finished().await
    }

    /// Follows until the lead is this node's to take, and gives the last commit.
    async fn vacancy(&self, own: &[u64]) -> Result<CommitHeader, Refusal> {
        let (cluster, node) = (&self.cluster, &self.cluster.node);
        let (db, mut changes) = (node.store.db(Purpose::Election), cluster.changes());
        let (mut seen, mut silence, mut read) = (None, Duration::ZERO, Instant::now());
        let mut following: Option<Following> = None;
        // The term whose trouble has been logged.
        let mut told = None;
        let mut vacant_since = None;
        loop {
            let last = db.last_commit().await.map_err(Refusal::from).and_then(|last| {
                last.ok_or_else(|| Refusal::DatabaseUnavailable("its tables are not filled".into()))
            });
            let was_reached = cluster.reaches_database.swap(last.is_ok(), Relaxed);
            let gap = std::mem::replace(&mut read, Instant::now()).elapsed().min(LONGEST_GAP);
            let commit = last.as_ref().ok().map(|last| (last.number, last.token));
            let is_same = std::mem::replace(&mut seen, commit) == commit;
            silence = if is_same { silence + gap } else { Duration::ZERO };

            match last {
                Err(fault) if self.is_starting() => return Err(fault),
                Err(fault) => {
                    if was_reached {
                        tracing::warn!("{fault}");
                    }
                    cluster.explain(fault);
                    sleep(POLL).await;
                }
                Ok(last) => {
                    let is_vacant = !node.store.is_shared()
                        || last.leadership.has_resigned
                        || own.contains(&last.token)
                        || silence >= SILENCE;
                    if following.take_if(|it| is_vacant || it.token != last.token).is_some() {
                        cluster.lose_link(no_leader());
                    }
                    vacant_since = is_vacant.then(|| vacant_since.unwrap_or(read));
                    let defers = cluster.is_stopping()
                        && node.store.is_shared()
                        && vacant_since.is_some_and(|since| since.elapsed() < DEFERENCE);
                    if is_vacant && !defers && last.format <= node.format {
                        return Ok(last);
                    }
                    if following.is_none() && !is_vacant && !last.leadership.address.is_empty() {
                        following = self.follow(&last);
                    }
                    let trouble = following.as_ref().and_then(|it| it.trouble.borrow().clone());
                    let (fault, is_lasting) = match trouble {
                        _ if is_vacant && !defers => (too_old(last.format, node.format), true),
                        // A leader that has died cannot be reached either, but is soon replaced.
                        Some((fault, since)) => (fault, since.elapsed() > SILENCE && !is_same),
                        None => (no_leader(), false),
                    };
                    if is_lasting && self.is_starting() {
                        return Err(fault);
                    }
                    if is_lasting && told.replace(last.token) != Some(last.token) {
                        tracing::warn!("{fault}");
                    }
                    told = told.filter(|_| cluster.link().is_none());
                    cluster.explain(fault);
                }
            }
            changes.mark_unchanged();
            let pause = if cluster.link().is_some() { POLL } else { EAGER_POLL };
            let _ = timeout(pause, changes.changed()).await;
        }
    }

    fn follow(&self, last: &CommitHeader) -> Option<Following> {
        let (cluster, join, identity) =
            (self.cluster.clone(), self.join.clone(), self.identity.clone()?);
        let (address, (report, trouble)) = (last.leadership.address.clone(), watch::channel(None));
        let task = tokio::spawn(async move {
            let mut since = None;
            loop {
                let began = *since.get_or_insert_with(Instant::now);
                let linked = || {
                    tracing::info!("this node follows the leader at {address}");
                    report.send_replace(None);
                };
                let Err(cause) = stay_linked(&cluster, &address, &identity, &join, linked).await
                else {
                    since = None;
                    continue;
                };
                let fault = Refusal::NoLeader(format!(
                    "cannot reach the leader at {address}: {cause}; nodes must reach each other, \
                     and `advertise` on that node says where"
                ));
                report.send_replace(Some((fault, began)));
                sleep(POLL / 2).await;
            }
        });
        Some(Following { token: last.token, trouble, _task: AbortOnDropHandle::new(task) })
    }
}

/// Joins the leader, and returns when that link is lost.
async fn stay_linked(
    cluster: &Cluster,
    address: &str,
    identity: &Identity,
    join: &watch::Receiver<JoinRequest>,
    on_link: impl FnOnce(),
) -> Result<(), BoxError> {
    let joining = async {
        let link = Link::connect(address, identity).await?;
        let join = join.borrow().clone();
        link.join(join).await.map(|membership| (link, membership))
    };
    let (link, mut membership) =
        timeout(JOIN_TIMEOUT, joining).await.map_err(|_| "no answer")??;
    on_link();
    cluster.set_link(link.clone(), None);
    let end = async {
        loop {
            match membership.message().await {
                Ok(Some(JoinResponse { database_fault: Some(cause) })) => {
                    return Some(Refusal::DatabaseUnavailable(cause));
                }
                Ok(Some(_)) => {}
                _ => return None,
            }
        }
    };
    cluster
        .lose_link(link.ended.run_until_cancelled(end).await.flatten().unwrap_or_else(no_leader));
    Ok(())
}

fn too_old(theirs: u32, ours: u32) -> Refusal {
    Refusal::NoLeader(format!(
        "a newer Taskyard has led this database (format {theirs}, and this one knows {ours}), and \
         none is running; start one, or upgrade this node"
    ))
}

async fn follow_clock(cluster: Arc<Cluster>) {
    let db = cluster.node.store.db(Purpose::Election);
    loop {
        sleep(CLOCK_POLL).await;
        let asked = Instant::now();
        if let Ok(time) = db.clock().await {
            cluster.node.clock.observe(time, asked);
        }
    }
}
