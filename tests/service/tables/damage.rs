//! A row that cannot be read is set aside and named, and stops nothing else.

use super::*;

async fn damage(db: &Database, table: &str, condition: &str) {
    let not_protobuf = db.blob(b"\xff\xff\xff");
    db.execute(&format!("UPDATE {table} SET record = {not_protobuf} WHERE {condition}")).await;
}

on_every_database!(a_task_with_a_damaged_status_fails_by_name);
async fn a_task_with_a_damaged_status_fails_by_name(db: Database) {
    damaged_tasks_fail_by_name(db, "taskyard_task_status").await;
}

on_every_database!(a_task_with_a_damaged_spec_fails_by_name);
async fn a_task_with_a_damaged_spec_fails_by_name(db: Database) {
    damaged_tasks_fail_by_name(db, "taskyard_task_spec").await;
}

async fn damaged_tasks_fail_by_name(db: Database, table: &str) {
    let mut node = db.serve("lease = '2s'\n[queues.default]\nconcurrency = 1").await;
    node.run(msg! {"id": "bad-finished", "kind": "echo"}).await;
    node.submit(msg! {"id": "bad-running", "kind": "job"}).await;
    let mut worker = node.worker("job", 1).await;
    worker.next().await;
    node.batch([
        msg! {"id": "bad-queued", "kind": "job"},
        msg! {"id": "bad-delayed", "kind": "job", "delay": "2s"},
        msg! {"id": "queued", "kind": "job"},
        msg! {"id": "delayed", "kind": "job", "delay": "2s"},
    ])
    .await;
    node.kill().await;
    let seqs = db.column("seq", "taskyard_task_spec WHERE id LIKE 'bad-%'").await;
    damage(&db, table, &format!("seq IN ({})", seqs.join(", "))).await;

    // The sound tasks run, so the damaged ones hold neither the queue's slot nor its head.
    node.restart().await;
    let _worker = eager_worker(&[&node], 1);
    for id in ["queued", "delayed"] {
        assert_eq!(node.finished(id).await.state(), State::Succeeded);
    }
    node.drained("default").await;
    let listed = node.list(msg! {}).await;
    for id in ["bad-finished", "bad-running", "bad-queued", "bad-delayed"] {
        let task = node.get(id).await;
        assert_eq!(task.state(), State::Failed, "{id}");
        assert!(failure(&task).message.contains("damaged"), "{task:#?}");
        assert!(ids(&listed).contains(&id) && node.server_log().contains(id), "{id}");
    }

    node.try_delete(msg! {"id": "bad-queued"}).await.unwrap();
    node.restart().await;
    assert!(!node.exists("bad-queued").await);
    assert_eq!(node.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
}

on_every_database!(a_damaged_queue_comes_back_paused);
async fn a_damaged_queue_comes_back_paused(db: Database) {
    let mut node = db.serve("").await;
    node.set_queue("limited", msg! {"concurrency": 1}).await;
    node.submit(msg! {"id": "a", "kind": "job", "queue": "limited"}).await;
    node.terminate().await;
    damage(&db, "taskyard_queue", "name = 'limited'").await;

    node.restart().await;
    assert!(node.server_log().contains("limited"));
    assert_eq!(node.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
    let mut worker = node.worker("job", 1).await;
    assert_eq!(node.get("a").await.wait_reason(), WaitReason::QueuePaused);
    node.set_queue("limited", msg! {"paused": false}).await;
    worker.assigned("a").await;
}

on_every_database!(a_damaged_schedule_is_skipped_by_name_until_it_is_put_again);
async fn a_damaged_schedule_is_skipped_by_name_until_it_is_put_again(db: Database) {
    let mut node = db.serve("").await;
    let schedule = |name| {
        msg! {"schedule": {"name": name, "cron": "@yearly", "tasks": [{"kind": "echo"}]}}
    };
    for name in ["unreadable", "sound"] {
        node.try_put_schedule(schedule(name)).await.unwrap();
    }
    node.terminate().await;
    damage(&db, "taskyard_schedule", "name = 'unreadable'").await;

    node.restart().await;
    assert!(node.server_log().contains("unreadable"));
    let listed = node.try_list_schedules(msg! {}).await.unwrap().schedules;
    assert!(listed.iter().map(|it| &it.name).eq(["sound"]));
    node.try_put_schedule(schedule("unreadable")).await.unwrap();
    for name in ["unreadable", "sound"] {
        let firing = node.try_trigger(msg! {"name": name}).await.unwrap().task_id;
        assert_eq!(node.finished(&firing).await.state(), State::Succeeded);
    }
}
