//! One leader among several nodes, and what holds at large sizes and at a distance.

mod clocks;
mod failover;
mod formats;
mod forwarding;
mod leadership;
mod queries;
mod shutdown;
mod sizes;
mod takeover;

use crate::support::*;

/// A task for a scripted worker.
fn job(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job"}
}

/// A leader, and a proxy through which the other nodes must reach it.
async fn leader_behind_proxy(db: &Database, config: &str) -> (Node, Proxy) {
    let mut launch = db.launch("");
    let proxy = Proxy::start(launch.address()).await;
    launch.config = format!("advertise = '{}'\n{config}", proxy.address);
    (launch.start().await, proxy)
}

/// Waits until a node leads, and is ready.
async fn takes_over(node: &Node) {
    eventually("the node to lead", async || node.leads().await).await;
    node.becomes_ready(true).await;
}

/// Repeats a call for as long as it is UNAVAILABLE, as a client does.
async fn repeated<T>(mut call: impl AsyncFnMut() -> Result<T, Status>) -> Result<T, Status> {
    within("an answer", async {
        loop {
            match call().await {
                Err(status) if status.code() == Code::Unavailable => {}
                answer => return answer,
            }
            tokio::time::sleep(ms(50)).await;
        }
    })
    .await
}
