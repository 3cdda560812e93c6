//! In an ordered queue a key's tasks run one at a time, and none overtakes.

use super::*;

const ORDERED: &str = "[queues.default]\nordered = true";

/// A task of the key `k`, which backs off for an hour.
fn event(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job", "key": "k", "retry": {"initial_backoff": "3600s"}}
}

async fn run_now(node: &Api, id: &str) {
    node.try_update(msg! {"id": id, "run_time": "2020-01-01T00:00:00Z"}).await.unwrap();
}

#[tokio::test]
async fn priority_chooses_between_keys_and_never_within_one() {
    let node = Database::sqlite().serve(ORDERED).await;
    let ranked = |id, key, priority| TaskSpec { priority, ..job_for(id, key) };
    node.batch([
        ranked("a1", "a", 0),
        ranked("a2", "a", 9),
        ranked("a3", "a", 0),
        ranked("b1", "b", 5),
    ])
    .await;
    node.try_update(msg! {"id": "a3", "priority": 99}).await.unwrap();
    assert_one_by_one(&mut node.worker("job", 1).await, &["b1", "a1", "a2", "a3"]).await;
}

#[tokio::test]
async fn keys_run_side_by_side_and_tasks_with_no_key_are_not_ordered() {
    let node = Database::sqlite().serve(&format!("{ORDERED}\nkey_concurrency = 5")).await;
    node.batch([job_for("a1", "a"), job_for("a2", "a"), job_for("b1", "b"), job("x"), job("y")])
        .await;
    let mut worker = node.worker("job", 9).await;
    assert_eq!(task_ids(&worker.take(4).await), ["a1", "b1", "x", "y"]);
    worker.assert_idle().await;
    assert_queued_for(&node, "a2", WaitReason::Order).await;
    shows_metric(&node, "queue_ordered{queue=default} 1").await;
}

#[tokio::test]
async fn the_order_holds_across_kinds() {
    let node = Database::sqlite().serve(ORDERED).await;
    let mut worker = node.worker("job", 9).await;
    node.batch([msg! {"id": "first", "kind": "rare", "key": "k"}, event("second")]).await;
    worker.assert_idle().await;
    assert_queued_for(&node, "first", WaitReason::NoWorker).await;
    assert_queued_for(&node, "second", WaitReason::Order).await;
    run_next(&mut node.worker("rare", 1).await, 1).await;
    assert_eq!(worker.next().await.task_id, "second");
}

on_every_database!(a_task_keeps_its_place_between_attempts_and_through_a_restart);
async fn a_task_keeps_its_place_between_attempts_and_through_a_restart(db: Database) {
    let mut node = db.serve(ORDERED).await;
    let mut worker = node.worker("job", 9).await;
    node.batch(["a", "b", "c"].map(event)).await;
    for report in [
        msg! {"failure": {"reason": "FAILURE_REASON_INTERRUPTED"}},
        msg! {"decline": "no such program"},
        msg! {"snooze": {"delay": "0.05s"}},
        msg! {"failure": {"message": "boom"}},
    ] {
        let attempt = worker.next().await;
        assert_eq!(attempt.task_id, "a");
        worker.finish(&attempt, report).await;
    }
    worker.assert_idle().await;

    node.restart().await;
    let mut worker = worker.reconnect(&node, &[]).await;
    worker.assert_idle().await;
    assert_eq!(node.get("a").await.wait_reason(), WaitReason::Backoff);
    assert_queued_for(&node, "b", WaitReason::Order).await;
    run_now(&node, "a").await;
    assert_one_by_one(&mut worker, &["a", "b", "c"]).await;
}

#[tokio::test]
async fn a_task_whose_worker_is_lost_keeps_its_place() {
    let node = Database::sqlite().serve(&format!("lease = '1s'\n{ORDERED}")).await;
    node.batch(["a", "b"].map(event)).await;
    node.worker("job", 9).await.next().await;
    assert_one_by_one(&mut node.worker("job", 9).await, &["a", "b"]).await;
}

#[tokio::test]
async fn every_final_state_gives_up_the_place() {
    let node = Database::sqlite().serve(ORDERED).await;
    let mut worker = node.worker("job", 9).await;
    let expiring = msg! {"id": "expired", "kind": "rare", "key": "k", "ttl": "0.5s"};
    node.batch([event("failed"), event("backing-off"), event("running"), expiring, event("last")])
        .await;
    let attempt = worker.assigned("failed").await;
    worker.fail_for_good(&attempt).await;
    let attempt = worker.assigned("backing-off").await;
    worker.fail(&attempt).await;
    node.cancel("backing-off").await;

    let attempt = worker.assigned("running").await;
    node.cancel("running").await;
    worker.assert_idle().await;
    worker.fail(&attempt).await;
    assert_eq!(worker.next().await.task_id, "last");
    assert_eq!(failure(&node.get("expired").await).reason(), FailureReason::Expired);
}

on_every_database!(a_task_joins_at_the_back_when_it_is_queued);
async fn a_task_joins_at_the_back_when_it_is_queued(db: Database) {
    let mut node = db.serve(ORDERED).await;
    let delayed = msg! {"id": "delayed", "kind": "job", "key": "k", "delay": "3600s"};
    let dependent = TaskSpec { depends_on: vec!["first".into()], ..event("dependent") };
    let held = TaskSpec { hold: true, ..event("held") };
    node.batch([dependent, event("retried"), delayed, held, event("first"), event("second")]).await;
    node.cancel("retried").await;
    node.release("held").await;
    run_now(&node, "delayed").await;
    node.retry("retried").await;
    node.reaches("retried", State::Queued).await;

    node.restart().await;
    let order = ["first", "second", "held", "delayed", "retried", "dependent"];
    assert_one_by_one(&mut node.worker("job", 9).await, &order).await;
}

#[tokio::test]
async fn a_spawn_gives_up_the_place_so_that_children_of_the_same_key_can_run() {
    let node = Database::sqlite().serve(ORDERED).await;
    let mut worker = node.worker("job", 9).await;
    node.batch(["parent", "next"].map(event)).await;
    let attempt = worker.next().await;
    worker.finish(&attempt, spawn([event("child")])).await;
    let child = node.list(msg! {"parent_id": "parent"}).await.remove(0).id;
    assert_one_by_one(&mut worker, &["next", &child, "parent"]).await;
}

#[tokio::test]
async fn the_setting_applies_to_tasks_that_are_already_there() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(event("a")).await;
    let attempt = worker.next().await;
    node.batch([event("b"), TaskSpec { priority: 9, ..event("c") }, event("d")]).await;
    let request = json!({"name": "default", "settings": {"ordered": true}});
    assert_eq!(
        over_json(&node, "QueueService/UpdateQueue", request).await["queue"]["settings"]["ordered"],
        true
    );
    worker.send(msg! {"drain": true});
    worker.sync().await;

    let mut wide = node.worker("job", 9).await;
    wide.assert_idle().await;
    worker.succeed(&attempt, "").await;
    assert_eq!(wide.next().await.task_id, "b");
    wide.assert_idle().await;
    node.set_queue("default", msg! {"ordered": false}).await;
    assert_eq!(task_ids(&wide.take(2).await), ["c", "d"]);
}
