//! Dependencies.

use super::*;

on_every_database!(a_task_starts_only_after_all_that_it_depends_on);
async fn a_task_starts_only_after_all_that_it_depends_on(db: Database) {
    let mut node = db.serve("").await;
    let diamond = [
        job_after("d", &["b", "c", "b"]),
        job_after("b", &["a"]),
        job_after("c", &["a"]),
        job("a"),
    ];
    node.batch(diamond).await;
    assert_eq!(standing(&node.get("d").await), (State::Waiting, WaitReason::Dependencies));

    node.restart().await;
    let mut worker = node.worker("job", 9).await;
    for expected in [&["a"][..], &["b", "c"], &["d"]] {
        let attempts = worker.take(expected.len()).await;
        assert_eq!(task_ids(&attempts), expected);
        for attempt in &attempts {
            worker.assert_idle().await;
            worker.succeed(attempt, "").await;
        }
    }
    node.submit(job_after("late", &["a", "d"])).await;
    assert_eq!(worker.next().await.task_id, "late");
}

on_every_database!(a_failure_passes_down_once_all_dependencies_are_final);
async fn a_failure_passes_down_once_all_dependencies_are_final(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 9).await;
    let cleanup = TaskSpec { always_run: true, ..job_after("cleanup", &["d"]) };
    node.batch([job("a"), job("b"), job_after("c", &["a", "b"]), job_after("d", &["c"]), cleanup])
        .await;
    let (a, b) = (worker.assigned("a").await, worker.assigned("b").await);
    worker.fail_for_good(&a).await;
    worker.assert_idle().await;
    assert_eq!(node.get("c").await.state(), State::Waiting);

    worker.succeed(&b, "").await;
    assert_eq!(worker.next().await.task_id, "cleanup");
    node.submit(job("cancelled")).await;
    node.submit(job_after("e", &["cancelled"])).await;
    let attempt = worker.next().await;
    node.cancel("cancelled").await;
    worker.fail(&attempt).await;
    node.submit(job_after("late", &["a"])).await;
    for id in ["c", "d", "e", "late"] {
        let task = node.finished(id).await;
        assert_eq!(
            (task.state(), failure(&task).reason()),
            (State::Failed, FailureReason::DependencyFailed)
        );
        assert_eq!((task.attempts.len(), task.start_time), (0, None));
    }
}

on_every_database!(a_failure_passes_down_a_long_chain);
async fn a_failure_passes_down_a_long_chain(db: Database) {
    let node = db.serve("").await;
    let links = (1..3000).rev().map(|n: u32| job_after(&n.to_string(), &[&(n - 1).to_string()]));
    node.batch(links.chain([job("0")])).await;
    node.cancel("0").await;
    assert_eq!(node.drained("default").await, msg! {"cancelled": 1, "failed": 2999});
    assert_eq!(node.retry("2999").await.state(), State::Waiting);
    node.wait_for_counts("default", |counts| *counts == msg! {"queued": 1, "waiting": 2999}).await;
}

on_every_database!(a_cycle_is_refused_by_name_and_nothing_is_stored);
async fn a_cycle_is_refused_by_name_and_nothing_is_stored(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "parent", "kind": "group", "hold": true}).await;
    node.submit(job_after("stored", &["parent"])).await;
    let child_after =
        |dependency| TaskSpec { parent_id: "parent".into(), ..job_after("first", &[dependency]) };
    for mut tasks in [
        vec![job_after("first", &["first"])],
        vec![job_under("first", "first")],
        vec![job_after("first", &["b"]), job_after("b", &["c"]), job_after("c", &["first"])],
        vec![job_under("first", "b"), job_under("b", "first")],
        vec![child_after("parent")],
        vec![child_after("stored")],
        vec![child_after("b"), job_after("b", &["stored"])],
    ] {
        tasks.push(job("innocent"));
        let reply = node.try_batch(SubmitBatchRequest { tasks }).await;
        let status = refused(reply, Code::InvalidArgument, "CYCLE");
        assert!(status.message().contains("first"), "{status}");
    }
    assert_eq!(ids(&node.list(msg! {}).await), ["stored", "parent"]);
    assert_eq!(node.get("parent").await.children.unwrap_or_default(), msg! {});
}

on_every_database!(a_dependency_is_not_deleted_until_its_dependent_has_succeeded);
async fn a_dependency_is_not_deleted_until_its_dependent_has_succeeded(db: Database) {
    let node = db.serve("").await;
    node.run(msg! {"id": "a", "kind": "echo"}).await;
    node.submit(job_after("b", &["a"])).await;
    refused(node.try_delete(msg! {"id": "a"}).await, Code::FailedPrecondition, "TASK_IN_USE");
    assert_eq!(node.try_delete(msg! {"filter": {"kind": "echo"}}).await.unwrap().count, 0);

    node.cancel("b").await;
    refused(node.try_delete(msg! {"id": "a"}).await, Code::FailedPrecondition, "TASK_IN_USE");
    node.retry("b").await;
    let _worker = eager_worker(&[&node], 1);
    node.finished("b").await;
    assert_eq!(node.try_delete(msg! {"id": "a"}).await.unwrap().count, 1);
}

on_every_database!(a_dependency_that_ends_during_the_submit_is_not_missed);
async fn a_dependency_that_ends_during_the_submit_is_not_missed(db: Database) {
    let nodes = db.nodes("").await;
    let (node, other) = (&nodes[0], nodes.last().unwrap());
    let mut worker = node.worker("job", 100).await;
    node.batch(jobs(100, msg! {})).await;
    for attempt in worker.take(100).await {
        let dependent = msg! {"kind": "echo", "depends_on": [attempt.task_id]};
        tokio::join!(worker.succeed(&attempt, ""), other.submit(dependent));
    }
    assert_eq!(other.drained("default").await, msg! {"succeeded": 200});
}

on_every_database!(a_retry_reaches_more_dependents_than_one_commit_does_even_through_a_crash);
async fn a_retry_reaches_more_dependents_than_one_commit_does_even_through_a_crash(db: Database) {
    const WIDE: usize = 5_000;
    const LONG: usize = 600;
    let mut node = db.serve("").await;
    let step = |id: String, after: String| msg! {"id": id, "kind": "group", "depends_on": [after]};
    let fan = (0..WIDE).map(|n| step(format!("fan-{n}"), "link-0".into()));
    let chain = (1..=LONG).map(|n| step(format!("link-{n}"), format!("link-{}", n - 1)));
    node.batch([job("link-0")].into_iter().chain(fan).chain(chain)).await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    worker.fail_for_good(&attempt).await;
    drop(worker);
    let all = 1 + WIDE + LONG;
    assert_eq!(node.drained("default").await, msg! {"failed": all});
    let rehearsal = msg! {"filter": {"states": ["STATE_FAILED"]}, "dry_run": true};
    assert_eq!(node.try_retry(rehearsal).await.unwrap().count, all as u64);

    assert_eq!(node.retry("link-0").await.wait_reason(), WaitReason::Dependencies);
    node.restart().await;
    let _worker = eager_worker(&[&node], 1);
    assert_eq!(node.drained("default").await, msg! {"succeeded": all});
}
