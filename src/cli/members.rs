//! `taskyard workers` and `taskyard nodes`.

use anyhow::Result;
use clap::Args;

use super::{
    session::{Session, all_pages},
    view,
};
use crate::proto::{ListNodesRequest, ListWorkersRequest};

#[derive(Args)]
pub struct Workers {}

impl Workers {
    pub async fn run(self, session: &Session) -> Result<()> {
        let workers = all_pages(async |page_token| {
            let request = ListWorkersRequest { page_size: 0, page_token };
            let page = session.client.workers().list_workers(request).await?.into_inner();
            Ok((page.workers, page.next_page_token))
        });
        let header = ["NAME", "KINDS", "QUEUES", "RUNNING", "LAST SEEN", "STATUS"];
        session.show_all(&workers.await?, header, |worker| {
            [
                worker.name.clone(),
                worker.kinds.join(", "),
                if worker.queues.is_empty() { "any".into() } else { worker.queues.join(", ") },
                format!("{}/{}", worker.running, worker.slots),
                view::time(worker.last_seen_time),
                match (worker.disconnected, worker.draining) {
                    (true, _) => "disconnected",
                    (false, true) => "draining",
                    (false, false) => "serving",
                }
                .into(),
            ]
        })
    }
}

#[derive(Args)]
pub struct Nodes {}

impl Nodes {
    pub async fn run(self, session: &Session) -> Result<()> {
        let reply = session.client.nodes().list_nodes(ListNodesRequest {}).await?;
        let header = ["NAME", "ADDRESS", "ROLE", "VERSION", "FORMAT", "STARTED"];
        session.show_all(&reply.into_inner().nodes, header, |node| {
            [
                node.name.clone(),
                node.address.clone(),
                if node.leader { "leader" } else { "follower" }.into(),
                node.version.clone(),
                node.format.to_string(),
                view::time(node.start_time),
            ]
        })
    }
}
