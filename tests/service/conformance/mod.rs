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

use crate::support::*;

/// A task for a scripted worker.
fn job(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job"}
}

/// So many tasks for a scripted worker, with generated ids and otherwise like `template`.
fn jobs(count: usize, template: TaskSpec) -> Vec<TaskSpec> {
    vec![TaskSpec { kind: "job".into(), ..template }; count]
}

/// A task for a scripted worker that depends on others.
fn job_after(id: &str, dependencies: &[&str]) -> TaskSpec {
    msg! {"id": id, "kind": "job", "depends_on": dependencies}
}

/// A task for a scripted worker that is a child of another.
fn job_under(id: &str, parent: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job", "parent_id": parent}
}

/// The ids of the tasks that were assigned, sorted.
fn task_ids(assignments: &[Assignment]) -> Vec<&str> {
    let mut ids: Vec<_> = assignments.iter().map(|attempt| attempt.task_id.as_str()).collect();
    ids.sort();
    ids
}

/// A task's state and wait reason.
fn standing(task: &Task) -> (State, WaitReason) {
    (task.state(), task.wait_reason())
}

/// Lets time pass, where its passing is what a test is about.
async fn sleep_until(time: SystemTime) {
    tokio::time::sleep(time.duration_since(SystemTime::now()).unwrap_or_default()).await;
}
