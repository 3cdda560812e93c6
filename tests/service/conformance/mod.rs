//! The API's promises, each held to on every database that it can touch.
//!
//! Tasks of the kind `job` are run by scripted workers, so a test decides when and how each ends.

mod access;
mod backpressure;
mod bulk;
mod cluster;
mod databases;
mod discovery;
mod files;
mod graphs;
mod groups;
mod guarantees;
mod leases;
mod lifecycle;
mod limits;
mod listing;
mod logs;
mod outages;
mod properties;
mod queues;
mod rates;
mod recovery;
mod reopening;
mod retention;
mod retries;
mod schedules;
mod scopes;
mod submitting;
mod validation;
mod watching;
mod workers;

use rand::{RngExt, rngs::StdRng};

use crate::support::*;

/// A task for a scripted worker.
pub fn job(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job"}
}

/// So many tasks for a scripted worker, with generated ids and otherwise like `template`.
pub fn jobs(count: usize, template: TaskSpec) -> Vec<TaskSpec> {
    vec![TaskSpec { kind: "job".into(), ..template }; count]
}

/// A task for a scripted worker that depends on others.
pub fn job_after(id: &str, dependencies: &[&str]) -> TaskSpec {
    msg! {"id": id, "kind": "job", "depends_on": dependencies}
}

/// A task for a scripted worker that is a child of another.
pub fn job_under(id: &str, parent: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job", "parent_id": parent}
}

/// The ids of the tasks that were assigned, sorted.
pub fn task_ids(assignments: &[Assignment]) -> Vec<&str> {
    let mut ids: Vec<_> = assignments.iter().map(|attempt| attempt.task_id.as_str()).collect();
    ids.sort();
    ids
}

/// A task's state and wait reason.
pub fn standing(task: &Task) -> (State, WaitReason) {
    (task.state(), task.wait_reason())
}

/// Lets time pass, where its passing is what a test is about.
pub async fn sleep_until(time: SystemTime) {
    tokio::time::sleep(time.duration_since(SystemTime::now()).unwrap_or_default()).await;
}

/// Tasks for a scripted worker that wait only for earlier ones, as dependents or as parents, so
/// that there is no cycle.
pub fn random_graph(ids: &[String], random: &mut StdRng) -> Vec<TaskSpec> {
    let task = |(n, id)| {
        let depends_on: Vec<_> = ids[..n].iter().filter(|_| random.random_bool(0.1)).collect();
        let parent = (n + 1 < ids.len() && random.random_bool(0.3))
            .then(|| &ids[random.random_range(n + 1..ids.len())]);
        msg! {
            "id": id, "kind": "job", "depends_on": depends_on, "parent_id": parent,
            "always_run": random.random_bool(0.2),
        }
    };
    ids.iter().enumerate().map(task).collect()
}

/// The same task in another queue.
pub fn in_queue(queue: &str, spec: TaskSpec) -> TaskSpec {
    TaskSpec { queue: queue.into(), ..spec }
}

/// Waits until `/metrics` has a line, given less `taskyard_` and its labels' quotes.
pub async fn shows_metric(node: &Node, line: &str) {
    let (series, value) = line.rsplit_once(' ').unwrap();
    eventually(line, async || node.metrics("").await.get(series) == value.parse().ok().as_ref())
        .await
}
