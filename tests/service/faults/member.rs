//! One node under test, and what is done to it.

use std::net::SocketAddr;

use rand::RngExt;
use tokio::time::timeout;

use super::{
    callers::ADMIN,
    plan::{DEPOSING, Fault, Fault::*, OF_DATABASE_LINKS, OF_LEADERS, OF_NODES, Plan},
    *,
};

/// Other nodes take over after 3 s with no commit. This also gives the next leader time to work.
const PAST_A_TAKEOVER: std::ops::Range<u64> = 4_300..5_300;
/// A leader commits every half second at least, unless another fault stops it.
const NEXT_COMMIT: Duration = ms(1_500);

/// A node, with a proxy on each of its links.
pub struct Member {
    pub node: Node,
    /// From callers and workers.
    pub front: Proxy,
    /// From other nodes.
    side: Proxy,
    /// To the database, unless that is SQLite.
    back: Option<Proxy>,
}

impl Member {
    pub async fn start(db: &Database, config: &str) -> Self {
        let (db, back) = match db.product {
            Product::Sqlite => (db.clone(), None),
            _ => {
                let (db, proxy) = db.behind_proxy().await;
                (db, Some(proxy))
            }
        };
        let mut launch = db.launch(config);
        let (front, side) =
            (Proxy::start(launch.address()).await, Proxy::start(launch.address()).await);
        launch.config = format!("advertise = '{}'\n{config}", side.address);
        Member { node: launch.start().await, front, side, back }
    }

    pub async fn suffer(&mut self, mut plan: Plan<'_>) {
        let pause = if self.back.is_some() { 500..4_000 } else { 100..2_000 };
        while plan.pause(pause.clone()).await {
            let faults = self.faults(&mut plan).await;
            let fault = plan.choose(&faults);
            self.inflict(fault, &mut plan).await;
            self.back.iter().chain([&self.front, &self.side]).for_each(Proxy::restore);
            match fault {
                // It does not start while its database or the leader is out of reach.
                KillNode | StopNode | KillLeader => {
                    eventually("a restart", async || self.node.try_restart().await).await
                }
                _ => self.node.thaw(),
            }
        }
    }

    /// What may strike it next, which depends on whether it leads.
    async fn faults(&self, plan: &mut Plan<'_>) -> Vec<Fault> {
        if self.back.is_none() {
            return OF_NODES.to_vec();
        }
        let leader = self.leader().await;
        let mut history = plan.callers.history();
        leader.inspect(|leader| history.note_leader(*leader));
        match leader == Some(self.side.address) {
            false => [OF_NODES, OF_DATABASE_LINKS].concat(),
            // First, so that the shortest run tries the fence.
            true if history.takeovers == 0 => vec![HoldCommit],
            true if plan.rng.random_bool(0.5) => DEPOSING.to_vec(),
            true => [OF_NODES, OF_DATABASE_LINKS, OF_LEADERS].concat(),
        }
    }

    /// The advertised address of the leader, if this node can say at once.
    async fn leader(&self) -> Option<SocketAddr> {
        let api = self.node.with_token(ADMIN);
        let nodes = timeout(ms(500), api.try_list_nodes(msg! {})).await.ok()?.ok()?.nodes;
        Some(nodes.iter().find(|node| node.leader)?.address.parse().unwrap())
    }

    /// Returns when it is time to mend what was broken.
    async fn inflict(&mut self, fault: Fault, plan: &mut Plan<'_>) {
        let Member { node, front, side, back } = self;
        let back = || back.as_ref().unwrap();
        match fault {
            KillNode | KillLeader => node.kill().await,
            StopNode => node.terminate().await,
            FreezeNode | FreezeLeader => node.freeze(),
            CutCallers => front.cut(),
            DelayCallers => front.delay(ms(20)),
            BlackHoleCallers => front.black_hole(),
            CutDatabase => back().cut(),
            DelayDatabase => back().delay(ms(10)),
            BlackHoleDatabase | CutOffLeader => back().black_hole(),
            CutNodes => side.cut(),
            DelayNodes => side.delay(ms(20)),
            BlackHoleNodes => side.black_hole(),
            LoseCommit => drop(timeout(NEXT_COMMIT, back().cut_before(COMMIT_MARK)).await),
            LoseReplyToCommit => drop(timeout(NEXT_COMMIT, back().cut_after(COMMIT_MARK)).await),
            IsolateLeader => [back(), side].into_iter().for_each(Proxy::cut),
            HoldCommit => {
                let hold = ms(plan.rng.random_range(PAST_A_TAKEOVER));
                let _ = timeout(NEXT_COMMIT, back().hold(COMMIT_MARK, hold)).await;
                node.freeze();
            }
            RestartDatabase | FailOver | KillWorker | FreezeWorker => unreachable!(),
        }
        plan.wait(match fault {
            KillLeader | FreezeLeader | CutOffLeader | IsolateLeader | HoldCommit => {
                PAST_A_TAKEOVER
            }
            FreezeNode | CutNodes | BlackHoleNodes => 100..2_500,
            _ => 0..600,
        })
        .await;
    }
}
