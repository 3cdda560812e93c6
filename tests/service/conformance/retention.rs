//! Finished tasks are removed in time, and no sooner.

use super::*;

on_every_database!(finished_tasks_go_after_their_queues_retention);
async fn finished_tasks_go_after_their_queues_retention(db: Database) {
    let node = db.serve("retention = '1s'\n[queues.kept]\nretention = '1h'").await;
    node.submit(job("unfinished")).await;
    node.run(msg! {"id": "kept", "kind": "echo", "queue": "kept"}).await;
    let task = node.run(msg! {"id": "pruned", "kind": "echo"}).await;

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
