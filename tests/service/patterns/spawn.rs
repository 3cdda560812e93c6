//! A running task makes children, waits for them, and runs again.

use super::*;

fn part(name: &str) -> TaskSpec {
    msg! {"id": name, "kind": "part"}
}

on_every_database!(a_task_that_spawns_waits_for_its_children_and_runs_again);
async fn a_task_that_spawns_waits_for_its_children_and_runs_again(db: Database) {
    let mut node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    let parent = msg! {"id": "p", "kind": "job", "retry": {"max_attempts": 1}};
    node.batch([parent, msg! {"id": "after", "kind": "echo", "depends_on": ["p"]}]).await;
    let first = worker.next().await;
    assert_eq!((first.spawns, first.has_children, first.children_after), (0, false, None));
    let second_part = TaskSpec { depends_on: vec!["one".into()], ..part("two") };
    let checkpoint = Some(msg! {"text": "listed"});
    worker.finish(&first, Report { checkpoint, ..spawn([part("one"), second_part]) }).await;

    node.restart().await;
    let parent = node.get("p").await;
    assert_eq!(standing(&parent), (State::Waiting, WaitReason::Dependencies));
    assert_eq!((parent.spawns, attempt_failures(&parent)), (1, vec![None]));
    assert_eq!(parent.children, Some(msg! {"queued": 1, "waiting": 1}));
    assert_eq!(node.get("after").await.state(), State::Waiting);

    let mut worker = worker.reconnect(&node, &[]).await;
    worker.assert_idle().await;
    let parts = run_next(&mut node.worker("part", 9).await, 2).await;
    assert!(parts.iter().map(|part| &part.labels["step"]).eq(["one", "two"]));
    assert!(parts.iter().all(|part| part.task_id.starts_with('_')), "{parts:#?}");
    assert_eq!(parts[1].depends_on, [parts[0].task_id.clone()]);

    let second = worker.next().await;
    assert_eq!((second.attempt, second.spawns, second.has_children), (2, 1, true));
    assert_eq!(second.checkpoint, Some(msg! {"text": "listed"}));
    worker.succeed(&second, "merged").await;
    assert_eq!(result(&node.get("p").await), "merged");
    assert_eq!(node.finished("after").await.state(), State::Succeeded);
}

on_every_database!(each_run_is_given_only_the_latest_rounds_children);
async fn each_run_is_given_only_the_latest_rounds_children(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.batch([job("p"), msg! {"kind": "echo", "parent_id": "p"}]).await;
    let mut attempt = worker.next().await;
    for (round, size) in [(1, 2), (2, 0), (3, 3)] {
        // The same local names serve again in each round.
        let child = |n| msg! {"id": format!("c{n}"), "kind": "echo", "payload": {"text": format!("{round}")}};
        worker.finish(&attempt, spawn((0..size).map(child))).await;
        attempt = worker.next().await;
        assert_eq!(attempt.spawns, round);
        let given = node
            .list(Filter { created_after: attempt.children_after, ..msg! {"parent_id": "p"} })
            .await;
        assert_eq!(given.iter().map(result).collect::<Vec<_>>(), vec![round.to_string(); size]);
    }
    worker.succeed(&attempt, "").await;

    let reply = over_json(&node, "TaskService/Get", json!({"id": "p"})).await;
    assert_eq!(
        (&reply["task"]["spawns"], &reply["task"]["children"]),
        (&json!(3), &json!({"succeeded": "6"}))
    );
    shows_metric(&node, "attempts_total{queue=default,kind=job,outcome=spawned} 3").await;
}

#[tokio::test]
async fn names_are_local_to_a_spawn_and_may_nest() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 2).await;
    node.batch([job("p"), job("q"), msg! {"id": "inner", "kind": "idle"}]).await;
    for attempt in worker.take(2).await {
        let leaf = msg! {"kind": "echo", "parent_id": "inner"};
        worker.finish(&attempt, spawn([msg! {"id": "inner", "kind": "group"}, leaf])).await;
    }
    for attempt in worker.take(2).await {
        let children = node.list(msg! {"parent_id": attempt.task_id}).await;
        assert_eq!((children.len(), children[0].children), (1, Some(msg! {"succeeded": 1})));
    }
    assert_eq!(node.get("inner").await.children.unwrap_or_default(), msg! {});
}

#[tokio::test]
async fn a_failed_child_fails_its_parent_and_a_retry_carries_on_from_there() {
    let node = Database::sqlite().serve("").await;
    let (mut worker, mut parts) = (node.worker("job", 1).await, node.worker("part", 1).await);
    node.submit(job("p")).await;
    let attempt = worker.next().await;
    worker.finish(&attempt, spawn([part("good"), part("bad")])).await;
    run_next(&mut parts, 1).await;
    let bad = parts.next().await;
    parts.fail_for_good(&bad).await;
    assert_eq!(failure(&node.finished("p").await).reason(), FailureReason::DependencyFailed);

    assert_eq!(node.retry("p").await.spawns, 1);
    assert_one_by_one(&mut parts, &[&bad.task_id]).await;
    let attempt = worker.next().await;
    assert_eq!(attempt.spawns, 1);
    worker.fail_for_good(&attempt).await;

    node.try_retry(msg! {"id": "p", "payload": {"text": "start again"}}).await.unwrap();
    assert_eq!(worker.next().await.spawns, 0);
}

#[tokio::test]
async fn with_always_run_a_parent_runs_again_after_a_failed_child() {
    let node = Database::sqlite().serve("").await;
    let (mut worker, mut parts) = (node.worker("job", 1).await, node.worker("part", 1).await);
    node.submit(TaskSpec { always_run: true, ..job("p") }).await;
    let attempt = worker.next().await;
    worker.finish(&attempt, spawn([part("")])).await;
    let child = parts.next().await;
    parts.fail_for_good(&child).await;
    assert_one_by_one(&mut worker, &["p"]).await;
    let parent = node.get("p").await;
    assert_eq!((parent.state(), parent.children), (State::Succeeded, Some(msg! {"failed": 1})));
}

#[tokio::test]
async fn cancel_and_delete_reach_spawned_children_and_theirs() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("p")).await;
    for children in [[job("")], [part("")]] {
        let attempt = worker.next().await;
        worker.finish(&attempt, spawn(children)).await;
    }
    node.cancel("p").await;
    assert_eq!(node.drained("default").await, msg! {"cancelled": 3});
    node.try_delete(msg! {"id": "p"}).await.unwrap();
    eventually("all to go", async || node.list(msg! {}).await.is_empty()).await;
}

on_every_database!(a_spawn_that_is_sent_again_after_a_crash_stores_its_children_once);
async fn a_spawn_that_is_sent_again_after_a_crash_stores_its_children_once(db: Database) {
    let mut node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("p")).await;
    let attempt = worker.next().await;
    let report = spawn(vec![part(""); 500]);
    worker.report(&attempt, report.clone());
    node.barrier().await;
    node.restart().await;
    assert!([0, 500].contains(&node.list(msg! {"parent_id": "p"}).await.len()));

    let mut worker = worker.reconnect(&node, &[&attempt]).await;
    for _ in 0..2 {
        worker.finish(&attempt, report.clone()).await;
    }
    assert_eq!(node.queue("default").await.counts, Some(msg! {"waiting": 1, "queued": 500}));
    assert_eq!(node.get("p").await.spawns, 1);
}

#[tokio::test]
async fn ten_thousand_children_pass_a_full_queue_and_take_their_kinds_settings() {
    let config = "[queues.parts]\nconcurrency = 1\ncapacity = 0\n[kinds.part]\nqueue = 'parts'\ntimeout = '7s'";
    let node = Database::sqlite().serve(config).await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("p")).await;
    let attempt = worker.next().await;
    worker.finish(&attempt, spawn(vec![part(""); 10_000])).await;
    assert_eq!(node.queue("parts").await.counts, Some(msg! {"queued": 10_000}));
    assert_eq!(node.worker("part", 1).await.next().await.timeout.unwrap().seconds, 7);
}

#[tokio::test]
async fn a_waiting_parent_frees_its_slot_and_keeps_its_children_from_retention() {
    let node =
        Database::sqlite().serve("retention = '1ms'\n[queues.default]\nconcurrency = 1").await;
    let mut worker = node.worker("job", 9).await;
    try_schedule(&node, vec![job("step")]).await.unwrap();
    let firing = node.try_trigger(msg! {"name": "s"}).await.unwrap().task_id;
    let attempt = worker.next().await;
    worker.finish(&attempt, spawn([msg! {"kind": "echo", "payload": {"text": "kept"}}])).await;
    let attempt = worker.next().await;

    node.submit(msg! {"id": "later", "kind": "group"}).await;
    eventually("pruning to pass by", async || !node.exists("later").await).await;
    assert_eq!(result(&node.list(msg! {"parent_id": attempt.task_id}).await[0]), "kept");
    assert_eq!(node.get(&firing).await.children, Some(msg! {"running": 1}));
}
