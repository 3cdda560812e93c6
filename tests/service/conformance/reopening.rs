//! Retry through a graph.

use super::*;

/// Runs tasks until none is unfinished, failing those named, and returns the ids of all that ran.
async fn run_all(node: &Api, failing: &[&str]) -> Vec<String> {
    let mut worker = node.worker("job", 9).await;
    let mut ran = Vec::new();
    let work = async {
        loop {
            let attempt = worker.next().await;
            ran.push(attempt.task_id.clone());
            match failing.contains(&&*attempt.task_id) {
                true => worker.fail_for_good(&attempt).await,
                false => worker.succeed(&attempt, "").await,
            }
        }
    };
    tokio::select! {
        _ = node.drained("default") => {}
        () = work => {}
    }
    worker.send(msg! {"drain": true});
    worker.sync().await;
    ran.sort();
    ran
}

/// extract, then left and right, then load, then a report that always runs; all under one group.
async fn submit_pipeline(node: &Api) {
    let steps = [
        job("extract"),
        job_after("left", &["extract"]),
        job_after("right", &["extract"]),
        job_after("load", &["left", "right"]),
        TaskSpec { always_run: true, ..job_after("report", &["load"]) },
    ];
    let steps = steps.map(|step| TaskSpec { parent_id: "all".into(), ..step });
    node.batch(steps.into_iter().chain([msg! {"id": "all", "kind": "group"}])).await;
}

on_every_database!(a_pipeline_reruns_from_its_failed_step_whichever_task_is_retried);
async fn a_pipeline_reruns_from_its_failed_step_whichever_task_is_retried(db: Database) {
    let node = db.serve("").await;
    submit_pipeline(&node).await;
    assert_eq!(run_all(&node, &["left"]).await, ["extract", "left", "report", "right"]);
    for id in ["all", "left", "load"] {
        assert_eq!(node.try_retry(msg! {"id": id}).await.unwrap().count, 1);
        assert_eq!(run_all(&node, &["left"]).await, ["left", "report"], "after a Retry of {id}");
        assert_eq!(node.get("all").await.children, Some(msg! {"succeeded": 3, "failed": 2}));
    }

    node.try_retry(msg! {"filter": {"states": ["STATE_FAILED"]}}).await.unwrap();
    assert_eq!(run_all(&node, &[]).await, ["left", "load", "report"]);
    let all = node.get("all").await;
    assert_eq!((all.state(), all.children), (State::Succeeded, Some(msg! {"succeeded": 5})));
}

on_every_database!(retry_reopens_nothing_else);
async fn retry_reopens_nothing_else(db: Database) {
    let node = db.serve("").await;
    let parent = msg! {"id": "parent", "kind": "group"};
    let tasks = [
        parent,
        job_under("a", "parent"),
        job_under("sibling", "parent"),
        job_after("cancelled", &["a"]),
    ];
    node.batch(tasks).await;
    node.cancel("cancelled").await;
    run_all(&node, &["a", "sibling"]).await;

    node.retry("a").await;
    node.reaches("parent", State::Waiting).await;
    assert_eq!(run_all(&node, &[]).await, ["a"]);
    assert_eq!(node.get("cancelled").await.state(), State::Cancelled);
    let parent = node.get("parent").await;
    assert_eq!(
        (parent.state(), parent.children),
        (State::Failed, Some(msg! {"succeeded": 1, "failed": 1}))
    );
}

on_every_database!(retry_is_refused_while_a_task_that_it_would_reopen_runs);
async fn retry_is_refused_while_a_task_that_it_would_reopen_runs(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 9).await;
    node.batch([job("a"), TaskSpec { always_run: true, ..job_after("report", &["a"]) }]).await;
    let attempt = worker.next().await;
    worker.fail_for_good(&attempt).await;
    let report = worker.next().await;

    refused(node.try_retry(msg! {"id": "a"}).await, Code::FailedPrecondition, "TASK_IN_USE");
    assert_eq!(node.get("a").await.state(), State::Failed);
    worker.succeed(&report, "stale").await;
    node.retry("a").await;
    assert_eq!(node.reaches("report", State::Waiting).await.outcome, None);
}

on_every_database!(a_queued_report_waits_again_when_its_dependency_reopens);
async fn a_queued_report_waits_again_when_its_dependency_reopens(db: Database) {
    let node = db.serve("").await;
    node.batch([
        job("a"),
        msg! {"id": "report", "kind": "report", "always_run": true, "depends_on": ["a"]},
    ])
    .await;
    node.cancel("a").await;
    node.reaches("report", State::Queued).await;

    node.retry("a").await;
    node.worker("report", 1).await.assert_idle().await;
    assert_eq!(standing(&node.get("report").await), (State::Waiting, WaitReason::Dependencies));
}

on_every_database!(a_parent_that_always_runs_is_retried_for_its_children_only_by_id);
async fn a_parent_that_always_runs_is_retried_for_its_children_only_by_id(db: Database) {
    let node = db.serve("").await;
    let parent = TaskSpec { always_run: true, key: "p".into(), ..job("parent") };
    node.batch([parent, job_under("bad", "parent"), job_under("good", "parent")]).await;
    assert_eq!(run_all(&node, &["bad"]).await, ["bad", "good", "parent"]);
    assert_eq!(node.try_retry(msg! {"filter": {"key": "p"}}).await.unwrap().count, 0);

    node.retry("parent").await;
    assert_eq!(run_all(&node, &[]).await, ["bad", "parent"]);
    assert_eq!(node.try_retry(msg! {"id": "parent"}).await.unwrap().count, 0);
}
