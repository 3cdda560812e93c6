//! Finished tasks are removed in time, and no sooner.

use super::*;

on_every_database!(finished_tasks_go_after_their_queues_retention);
async fn finished_tasks_go_after_their_queues_retention(db: Database) {
    let node = db.serve("retention = '1s'\n[queues.kept]\nretention = '1h'").await;
    node.submit(job("unfinished")).await;
    node.run(msg! {"id": "kept", "kind": "echo", "queue": "kept"}).await;
    let watch = node.try_submit_and_watch(msg! {"task": {"id": "pruned", "kind": "echo"}}).await;
    let task = rest(watch.unwrap()).await.unwrap().pop().unwrap().task.unwrap();

    eventually("pruning", async || !node.exists("pruned").await).await;
    assert!(SystemTime::now() >= time(task.end_time) + ms(990));
    assert_eq!(ids(&node.list(msg! {}).await), ["kept", "unfinished"]);
    assert_eq!(node.queue("default").await.counts, Some(msg! {"queued": 1}));

    node.set_queue("kept", msg! {"retention": "0.001s"}).await;
    eventually("a shorter retention to apply", async || !node.exists("kept").await).await;
}

on_every_database!(a_task_is_kept_while_an_unfinished_one_needs_it);
async fn a_task_is_kept_while_an_unfinished_one_needs_it(db: Database) {
    let node = db.serve("retention = '200ms'").await;
    let mut worker = node.worker("job", 1).await;
    node.batch([job("a"), TaskSpec { hold: true, ..job_after("b", &["a"]) }]).await;
    let attempt = worker.next().await;
    node.try_upload(&attempt, "f", b"file").await.unwrap();
    worker.succeed(&attempt, "result").await;

    node.submit(msg! {"id": "later", "kind": "echo"}).await;
    eventually("pruning to pass by", async || !node.exists("later").await).await;
    node.release("b").await;
    let attempt = worker.next().await;
    assert_eq!(result(&node.get("a").await), "result");
    assert_eq!(node.download("a", "f").await, b"file");

    worker.succeed(&attempt, "").await;
    eventually("both to go", async || node.list(msg! {}).await.is_empty()).await;
}

on_every_database!(a_pruned_child_stays_counted);
async fn a_pruned_child_stays_counted(db: Database) {
    let node = db.serve("[queues.brief]\nretention = '1ms'").await;
    let child = msg! {"id": "child", "kind": "echo", "queue": "brief", "parent_id": "parent"};
    node.batch([msg! {"id": "parent", "kind": "group"}, child]).await;
    node.finished("parent").await;
    eventually("pruning", async || !node.exists("child").await).await;
    assert_eq!(node.get("parent").await.children, Some(msg! {"succeeded": 1}));
}

on_every_database!(a_queue_still_counts_the_finishes_of_tasks_that_are_gone);
async fn a_queue_still_counts_the_finishes_of_tasks_that_are_gone(db: Database) {
    let node = db.serve("retention = '1ms'").await;
    node.batch((0..3).map(|_| msg! {"kind": "echo"})).await;
    node.wait_for_counts("default", |counts| *counts == Counts::default()).await;
    assert_eq!(node.queue("default").await.finished, Some(msg! {"succeeded": 3}));
}

#[tokio::test]
async fn a_start_prunes_nothing_before_its_queues_are_configured() {
    let mut node = Database::sqlite().serve("[queues.audit]").await;
    node.run(msg! {"id": "kept", "kind": "echo", "queue": "audit"}).await;
    node.run(msg! {"id": "pruned", "kind": "echo"}).await;
    node.launch.config = "retention = '1ms'\n[queues.audit]\nretention = '365d'".into();
    node.restart().await;
    eventually("pruning", async || !node.exists("pruned").await).await;
    assert!(node.exists("kept").await);
}

on_every_database!(a_parent_inherits_no_children_from_an_earlier_one_of_its_id);
async fn a_parent_inherits_no_children_from_an_earlier_one_of_its_id(db: Database) {
    let node = db.serve("retention = '1ms'\n[queues.kept]\nretention = '1h'").await;
    let child = |id: &str| msg! {"id": id, "kind": "echo", "queue": "kept", "parent_id": "p"};
    node.batch([child("old"), msg! {"id": "p", "kind": "group"}]).await;
    eventually("the parent to go", async || !node.exists("p").await).await;
    assert_eq!(ids(&node.list(msg! {"parent_id": "p"}).await), ["old"]);

    node.batch([child("new"), msg! {"id": "p", "kind": "group", "queue": "kept"}]).await;
    node.finished("p").await;
    assert_eq!(ids(&node.list(msg! {"parent_id": "p"}).await), ["new"]);
    assert_eq!(node.try_delete(msg! {"filter": {"parent_id": "p"}}).await.unwrap().count, 1);
    assert!(node.exists("old").await);
}

on_every_database!(a_firing_that_is_partly_pruned_is_not_fired_again_in_part);
async fn a_firing_that_is_partly_pruned_is_not_fired_again_in_part(db: Database) {
    let config = "retention = '1ms'\nqueues.kept.retention = '1h'
        [schedules.s]
        cron = '@yearly'
        tasks = [{ id = 'a', kind = 'echo' }, { id = 'b', kind = 'echo', queue = 'kept' }]";
    let node = db.serve(config).await;
    let trigger =
        async || node.try_trigger(msg! {"name": "s", "due_time": "2030-01-01T00:00:00Z"}).await;
    let firing = trigger().await.unwrap().task_id;
    eventually("the group to go", async || !node.exists(&firing).await).await;
    refused(trigger().await, Code::FailedPrecondition, "TASK_IN_USE");
    assert!(!node.exists(&firing).await);
}

#[tokio::test]
async fn more_bytes_than_one_commit_removes_all_go() {
    let node = Database::sqlite().serve("[queues.pruned]\n[queues.deleted]").await;
    let payload: Payload = msg! {"text": "x".repeat(1 << 20)};
    let large = |queue| TaskSpec {
        payload: Some(payload.clone()),
        ..msg! {"kind": "group", "queue": queue}
    };
    node.submit(msg! {"id": "p", "kind": "group", "hold": true}).await;
    for _ in 0..10 {
        let child = TaskSpec { parent_id: "p".into(), ..large("default") };
        node.batch([large("pruned"), large("deleted"), child].into_iter().cycle().take(12)).await;
    }
    node.release("p").await;

    assert_eq!(node.try_delete(msg! {"filter": {"queue": "deleted"}}).await.unwrap().count, 40);
    node.try_delete(msg! {"id": "p"}).await.unwrap();
    node.set_queue("pruned", msg! {"retention": "0.001s"}).await;
    eventually("all to go", async || node.list(msg! {}).await.is_empty()).await;
}
