//! Tasks that come from a Redis list or from the inbox table.
//!
//! They are of the kind `job`, which nothing runs unless a test connects a worker.

mod inbox;
mod redis;

use crate::support::*;

/// A task with this text as its payload, as an item.
fn spec(queue: &str, text: impl ToString) -> String {
    serde_json::json!({"kind": "job", "queue": queue, "payload": {"text": text.to_string()}})
        .to_string()
}

/// The payloads of a queue's tasks, oldest first.
async fn payloads(api: &Api, queue: &str) -> Vec<String> {
    let tasks = api.list(msg! {"queue": queue}).await.into_iter().rev();
    let payloads = tasks.map(|task| task.spec.unwrap().payload.unwrap_or_default());
    payloads.map(|payload| String::from_utf8_lossy(payload.as_bytes()).into()).collect()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Waits until a queue has at least so many tasks queued, and says how many.
async fn queued(api: &Api, queue: &str, count: usize) -> usize {
    api.wait_for_counts(queue, |counts| counts.queued >= count as u64).await.queued as usize
}

async fn logs(node: &Node, text: &str) {
    eventually(text, async || node.server_log().contains(text)).await;
}
