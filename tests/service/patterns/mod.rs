//! Spawn, unique keys, expiry, callbacks, Update, key settings, `within` and `ordered`.

mod callbacks;
mod defaults;
mod expiry;
mod keys;
mod nodes;
mod ordered;
mod properties;
mod spawn;
mod spawn_refusals;
mod unique_keys;
mod update;
mod within;

use serde_json::{Value, json};

use crate::{conformance::*, support::*};

/// Makes a call such as `TaskService/Get` as JSON over HTTP. It must succeed.
async fn over_json(node: &Node, method: &str, request: Value) -> Value {
    let post = http_client().post(node.url(&format!("/taskyard.v1.{method}")));
    let post = post.header("content-type", JSON).body(request.to_string());
    let response = within(method, post.send()).await.unwrap();
    let (status, text) = (response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "{method}: {text}");
    serde_json::from_str(&text).unwrap()
}

/// A task for a scripted worker, with a key.
fn job_for(id: &str, key: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job", "key": key}
}

/// The report that ends an attempt by spawning these children.
fn spawn(children: impl IntoIterator<Item = TaskSpec>) -> Report {
    let children = children.into_iter().collect();
    Report { outcome: Some(report::Outcome::Spawn(Spawn { children })), ..msg! {} }
}

/// The payload of a task that Get or List gave, as text.
fn payload(task: &Task) -> &str {
    str::from_utf8(task.spec.as_ref().unwrap().payload.as_ref().unwrap().as_bytes()).unwrap()
}

/// Succeeds at the next `count` assignments, one after another, and gives them.
async fn run_next(worker: &mut ScriptedWorker, count: usize) -> Vec<Assignment> {
    let mut ran = Vec::new();
    for _ in 0..count {
        let attempt = worker.next().await;
        worker.succeed(&attempt, "").await;
        ran.push(attempt);
    }
    ran
}

/// Checks that these tasks start in this order, each only once the one before has succeeded.
async fn assert_one_by_one(worker: &mut ScriptedWorker, ids: &[&str]) {
    for id in ids {
        let attempt = worker.next().await;
        assert_eq!(attempt.task_id, *id);
        worker.assert_idle().await;
        worker.succeed(&attempt, "").await;
    }
}

async fn assert_queued_for(node: &Api, id: &str, reason: WaitReason) {
    assert_eq!(standing(&node.get(id).await), (State::Queued, reason), "{id}");
}

/// Waits until a task ends, and checks that it expired, and no sooner than it should.
async fn expires(node: &Api, id: &str) -> Task {
    let task = node.finished(id).await;
    assert_eq!(
        (task.state(), failure(&task).reason()),
        (State::Failed, FailureReason::Expired),
        "{id}"
    );
    assert!(time(task.end_time) >= time(task.expire_time), "{task:#?}");
    task
}

async fn set_key(node: &Api, queue: &str, key: &str, settings: KeySettings) -> Key {
    let request =
        UpdateKeyRequest { settings: Some(settings), ..msg! {"queue": queue, "key": key} };
    node.try_update_key(request).await.unwrap().key.unwrap()
}

/// Puts a yearly schedule named `s`, of these steps.
async fn try_schedule(node: &Api, tasks: Vec<TaskSpec>) -> Result<PutScheduleResponse, Status> {
    let schedule = Schedule { tasks, ..msg! {"name": "s", "cron": "@yearly"} };
    node.try_put_schedule(PutScheduleRequest { schedule: Some(schedule) }).await
}
