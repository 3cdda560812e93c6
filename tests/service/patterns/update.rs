//! Update changes the priority and the run time of tasks that have yet to run.

use super::*;

async fn run_at(node: &Api, id: &str, run_time: SystemTime) -> Task {
    node.try_update(msg! {"id": id, "run_time": rfc3339(run_time)}).await.unwrap().task.unwrap()
}

on_every_database!(a_new_priority_moves_a_task_and_lasts);
async fn a_new_priority_moves_a_task_and_lasts(db: Database) {
    let mut node = db.serve("").await;
    let high = TaskSpec { priority: 5, ..job("demoted") };
    node.batch([high, job("a"), job("b"), job("urgent"), TaskSpec { hold: true, ..job("held") }])
        .await;
    for (id, priority) in [("urgent", 9), ("held", 8), ("demoted", -1)] {
        let reply = node.try_update(msg! {"id": id, "priority": priority}).await.unwrap();
        assert_eq!((reply.count, reply.task.unwrap().spec.unwrap().priority), (1, priority));
    }
    node.release("held").await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    assert_eq!(attempt.task_id, "urgent");

    node.restart().await;
    let again = node.try_submit(job("urgent")).await.unwrap();
    assert_eq!((again.duplicate, again.task.unwrap().spec.unwrap().priority), (true, 9));
    let mut worker = worker.reconnect(&node, &[&attempt]).await;
    worker.succeed(&attempt, "").await;
    assert_one_by_one(&mut worker, &["held", "a", "b", "demoted"]).await;
}

#[tokio::test]
async fn a_run_time_of_now_ends_a_delay_or_a_backoff_and_no_other_wait() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 9).await;
    node.batch([
        msg! {"id": "backoff", "kind": "job", "retry": {"initial_backoff": "3600s"}},
        msg! {"id": "delayed", "kind": "job", "delay": "3600s"},
        msg! {"id": "held", "kind": "job", "delay": "3600s", "hold": true},
        msg! {"id": "dependent", "kind": "job", "delay": "3600s", "depends_on": ["held"]},
    ])
    .await;
    let attempt = worker.next().await;
    worker.fail(&attempt).await;

    for id in ["backoff", "delayed"] {
        run_at(&node, id, SystemTime::now()).await;
        assert_one_by_one(&mut worker, &[id]).await;
    }
    for (id, reason) in [("held", WaitReason::Held), ("dependent", WaitReason::Dependencies)] {
        assert_eq!(
            standing(&run_at(&node, id, SystemTime::UNIX_EPOCH).await),
            (State::Waiting, reason)
        );
    }
    worker.assert_idle().await;
    node.release("held").await;
    assert_one_by_one(&mut worker, &["held", "dependent"]).await;
}

on_every_database!(a_later_run_time_puts_off_a_queued_task);
async fn a_later_run_time_puts_off_a_queued_task(db: Database) {
    let mut node = db.serve("").await;
    node.batch([msg! {"id": "p", "kind": "group"}, job_under("a", "p")]).await;
    let task = run_at(&node, "a", SystemTime::now() + ms(3_600_000)).await;
    assert_eq!(standing(&task), (State::Waiting, WaitReason::Delayed));
    assert_eq!(node.get("p").await.children, Some(msg! {"waiting": 1}));
    node.restart().await;
    let mut worker = node.worker("job", 1).await;
    worker.assert_idle().await;
    assert_eq!(node.get("a").await.next_run_time, task.next_run_time);

    let soon = SystemTime::now() + ms(200);
    run_at(&node, "a", soon).await;
    worker.next().await;
    assert!(time(node.get("a").await.start_time) + ms(1) >= soon);
}

on_every_database!(a_filter_updates_every_waiting_and_queued_match);
async fn a_filter_updates_every_waiting_and_queued_match(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.batch([job_for("running", "k"), job("other")]).await;
    let attempt = worker.assigned("running").await;
    node.run(msg! {"kind": "echo", "key": "k"}).await;
    node.batch([jobs(1200, msg! {"key": "k"}), jobs(3, msg! {"key": "k", "hold": true})].concat())
        .await;

    for (dry_run, changed) in [(true, 0), (false, 1203)] {
        let request = msg! {"filter": {"key": "k"}, "priority": 3, "dry_run": dry_run};
        assert_eq!(node.try_update(request).await.unwrap().count, 1203);
        let specs = node.list(msg! {}).await.into_iter().flat_map(|task| task.spec);
        assert_eq!(specs.filter(|spec| spec.priority == 3).count(), changed);
    }
    worker.succeed(&attempt, "").await;
    assert_eq!(worker.next().await.key, "k");
}

#[tokio::test]
async fn a_task_that_is_made_due_is_not_held_to_capacity() {
    let node = Database::sqlite().serve("[queues.default]\nconcurrency = 1\ncapacity = 0").await;
    node.batch([job("a"), msg! {"id": "b", "kind": "job", "delay": "3600s"}]).await;
    let request = json!({"id": "b", "priority": 1, "runTime": "2020-01-01T00:00:00Z"});
    let reply = over_json(&node, "TaskService/Update", request).await;
    assert_eq!((&reply["count"], &reply["task"]["state"]), (&json!("1"), &json!("STATE_QUEUED")));
    assert_one_by_one(&mut node.worker("job", 9).await, &["b", "a"]).await;
    shows_metric(&node, "updated_total{queue=default} 1").await;
}

#[tokio::test]
async fn a_run_time_after_the_expiry_is_refused_by_id_and_skipped_by_a_filter() {
    let node = Database::sqlite().serve("").await;
    node.batch([msg! {"id": "brief", "kind": "job", "ttl": "3600s"}, job("lasting")]).await;
    let (before, late) = (node.get("brief").await, rfc3339(SystemTime::now() + ms(7_200_000)));
    invalid(
        node.try_update(msg! {"id": "brief", "run_time": late, "priority": 1}).await,
        "run_time",
    );
    for dry_run in [true, false] {
        let request =
            msg! {"filter": {"kind": "job"}, "run_time": late, "priority": 1, "dry_run": dry_run};
        assert_eq!(node.try_update(request).await.unwrap().count, 1);
    }
    assert_eq!(node.get("brief").await, before);
}

#[tokio::test]
async fn an_update_needs_a_change_and_a_target() {
    let node = Database::sqlite().serve("").await;
    node.submit(job("a")).await;
    invalid(node.try_update(msg! {"id": "a"}).await, "priority");
    invalid(node.try_update(msg! {"filter": {}, "priority": 1}).await, "filter");
    let run_time = Some(prost_types::Timestamp { seconds: i64::MAX, nanos: 0 });
    invalid(node.try_update(UpdateRequest { run_time, ..msg! {"id": "a"} }).await, "run_time");
    refused(
        node.try_update(msg! {"id": "nope", "priority": 1}).await,
        Code::NotFound,
        "TASK_NOT_FOUND",
    );
}
