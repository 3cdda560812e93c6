//! A worker on the plain Work stream, for loads that need thousands of workers or kinds.

use std::time::Duration;

use anyhow::Result;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use uuid::Uuid;

use super::rig::Rig;
use crate::{
    Client,
    proto::{Assignment, Hello, Payload, Report, WorkRequest, report::Outcome},
};

/// Well within the default lease.
const HEARTBEAT: Duration = Duration::from_secs(3);

/// Connects a worker that answers each assignment at once, until the run ends.
pub async fn start(
    rig: &Rig<'_>,
    client: &Client,
    kinds: Vec<String>,
    slots: u32,
    handle: impl Fn(&Assignment) -> Outcome + Send + Sync + 'static,
) -> Result<()> {
    let hello = Hello { worker_id: Uuid::new_v4().to_string(), kinds, slots, ..Hello::default() };
    let (requests, outgoing) = mpsc::unbounded_channel();
    requests.send(WorkRequest { hello: Some(hello), ..WorkRequest::default() })?;
    let mut responses =
        client.workers().work(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
    rig.keep_running(async move {
        loop {
            let assignments = match timeout(HEARTBEAT, responses.message()).await {
                Err(_) => Vec::new(),
                Ok(response) => match response? {
                    Some(response) => response.assignments,
                    None => return Ok(()),
                },
            };
            let reports = assignments.into_iter().map(|assignment| Report {
                outcome: Some(handle(&assignment)),
                attempt_id: assignment.attempt_id,
                ..Report::default()
            });
            requests.send(WorkRequest { reports: reports.collect(), ..WorkRequest::default() })?;
        }
    });
    Ok(())
}

pub fn success() -> Outcome {
    Outcome::Result(Payload::default())
}
