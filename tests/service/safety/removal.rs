//! Delete and retention remove no more than was asked, and nothing that a Retry would need.

use super::*;

/// Tasks in this queue are pruned as soon as nothing needs them.
const BRIEF: &str = "[queues.brief]\nretention = '1ms'";

async fn assert_in_use(node: &Api, id: &str) {
    for dry_run in [true, false] {
        let reply = node.try_delete(msg! {"id": id, "dry_run": dry_run}).await;
        refused(reply, Code::FailedPrecondition, "TASK_IN_USE");
    }
}

/// Deletes by a filter, checks that its dry run counted the same, and gives the count.
async fn delete(node: &Api, filter: Filter) -> u64 {
    let target = Some(delete_request::Target::Filter(filter));
    let foreseen = node.try_delete(DeleteRequest { target: target.clone(), dry_run: true }).await;
    let count = node.try_delete(DeleteRequest { target, dry_run: false }).await.unwrap().count;
    assert_eq!(foreseen.unwrap().count, count, "the dry run");
    count
}

/// Runs "extract", which succeeds with a file, and "load", which fails. Both have the key `k`.
async fn fail_a_pipeline(node: &Api, extract: TaskSpec, load: TaskSpec) {
    let extract = TaskSpec { key: "k".into(), id: "extract".into(), kind: "job".into(), ..extract };
    let (id, kind, depends_on) = ("load".into(), "job".into(), vec!["extract".into()]);
    node.batch([extract, TaskSpec { key: "k".into(), id, kind, depends_on, ..load }]).await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    node.try_upload(&attempt, "rows", b"file").await.unwrap();
    worker.succeed(&attempt, "").await;
    let attempt = worker.next().await;
    worker.send(msg! {"drain": true});
    worker.fail_for_good(&attempt).await;
}

on_every_database!(a_filter_that_names_states_removes_no_task_in_another);
async fn a_filter_that_names_states_removes_no_task_in_another(db: Database) {
    let node = db.serve("").await;
    // With no payload, a `sleep` fails.
    let bad = msg! {"kind": "sleep", "parent_id": "g", "retry": {"max_attempts": 1}};
    let good = msg! {"kind": "echo", "parent_id": "g"};
    node.batch([vec![msg! {"id": "g", "kind": "group"}], vec![good; 497], vec![bad; 3]].concat())
        .await;
    assert_eq!(node.finished("g").await.state(), State::Failed);

    assert_eq!(delete(&node, msg! {"states": ["STATE_FAILED"]}).await, 3);
    assert_eq!(delete(&node, msg! {"states": ["STATE_SUCCEEDED"]}).await, 0);
    assert_eq!(node.queue("default").await.counts, Some(msg! {"failed": 1, "succeeded": 497}));
}

#[tokio::test]
async fn a_filter_for_successes_spares_a_parent_with_a_failure_at_any_depth() {
    let node = Database::sqlite().serve("").await;
    let inner = msg! {"id": "inner", "kind": "group", "parent_id": "top", "always_run": true};
    node.batch([msg! {"id": "top", "kind": "group"}, inner, job_under("leaf", "inner")]).await;
    node.cancel("leaf").await;
    assert_eq!(node.finished("top").await.state(), State::Succeeded);

    assert_eq!(delete(&node, msg! {"states": ["STATE_SUCCEEDED"]}).await, 0);
    assert_eq!(node.list(msg! {}).await.len(), 3);
}

on_every_database!(a_failed_pipeline_keeps_its_succeeded_steps_and_can_be_retried);
async fn a_failed_pipeline_keeps_its_succeeded_steps_and_can_be_retried(db: Database) {
    let node = db.serve(BRIEF).await;
    fail_a_pipeline(&node, msg! {"queue": "brief"}, msg! {}).await;
    pruning_passes(&node, "brief").await;
    assert_in_use(&node, "extract").await;
    assert_eq!(delete(&node, msg! {"states": ["STATE_SUCCEEDED"]}).await, 0);
    assert_eq!(node.download("extract", "rows").await, b"file");

    node.retry("load").await;
    let _worker = eager_worker(&[&node], 1);
    assert_eq!(node.finished("load").await.state(), State::Succeeded);
    eventually("the first step to go", async || !node.exists("extract").await).await;
}

on_every_database!(a_parent_that_did_not_succeed_keeps_its_children);
async fn a_parent_that_did_not_succeed_keeps_its_children(db: Database) {
    let node = db.serve(BRIEF).await;
    for (parent, cancelled) in [("failed", "failed-bad"), ("cancelled", "cancelled")] {
        let (good, bad) = (format!("{parent}-good"), format!("{parent}-bad"));
        let first = msg! {"id": good, "kind": "echo", "queue": "brief", "parent_id": parent};
        let group = msg! {"id": parent, "kind": "group"};
        node.batch([group, first, in_queue("brief", job_under(&bad, parent))]).await;
        node.finished(&good).await;
        node.cancel(cancelled).await;
        node.finished(parent).await;

        pruning_passes(&node, "brief").await;
        assert_in_use(&node, &good).await;
        assert!(node.exists(&bad).await, "{bad}");
    }
    node.try_retry(msg! {"filter": {"kind": "group"}}).await.unwrap();
    let _worker = eager_worker(&[&node], 9);
    assert_eq!(node.drained("default").await, msg! {"succeeded": 2});
    node.wait_for_counts("brief", |counts| *counts == msg! {}).await;
}

#[tokio::test]
async fn a_report_that_ran_after_a_failure_keeps_its_other_inputs() {
    let node = Database::sqlite().serve(BRIEF).await;
    let report =
        msg! {"id": "report", "kind": "echo", "always_run": true, "depends_on": ["good", "bad"]};
    node.batch([msg! {"id": "good", "kind": "echo", "queue": "brief"}, job("bad"), report]).await;
    node.cancel("bad").await;
    node.finished("report").await;
    pruning_passes(&node, "brief").await;
    assert_in_use(&node, "good").await;

    node.retry("bad").await;
    let _worker = eager_worker(&[&node], 1);
    assert_eq!(node.drained("default").await, msg! {"succeeded": 2});
    assert_eq!(node.get("report").await.attempts.len(), 2);
}

on_every_database!(a_parent_is_deleted_whole_or_not_at_all);
async fn a_parent_is_deleted_whole_or_not_at_all(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "g", "kind": "group", "hold": true}).await;
    fail_a_pipeline(&node, msg! {"parent_id": "g"}, msg! {"parent_id": "g"}).await;
    node.release("g").await;
    node.finished("g").await;
    node.submit(job_after("outsider", &["extract"])).await;

    assert_in_use(&node, "g").await;
    assert_eq!(delete(&node, msg! {"kind": "group"}).await, 0);
    assert_eq!(node.list(msg! {}).await.len(), 4);

    // That "load" needs "extract" does not count, since both go.
    let _worker = eager_worker(&[&node], 1);
    node.finished("outsider").await;
    assert_eq!(node.try_delete(msg! {"id": "g"}).await.unwrap().count, 1);
    eventually("the children to go", async || ids(&node.list(msg! {}).await) == ["outsider"]).await;
}

on_every_database!(one_delete_by_filter_removes_a_failed_pipeline_whole);
async fn one_delete_by_filter_removes_a_failed_pipeline_whole(db: Database) {
    let node = db.serve("").await;
    // Longer than a page, and submitted in both directions, so that no order of visits suits both.
    let link = |chain: &str, n: u32| {
        let after: Vec<_> = n.checked_sub(1).map(|n| format!("{chain}-{n}")).into_iter().collect();
        msg! {"id": format!("{chain}-{n}"), "kind": "job", "key": "k", "depends_on": after}
    };
    node.batch((0..600).map(|n| link("up", n)).chain((0..600).rev().map(|n| link("down", n))))
        .await;
    node.cancel("up-0").await;
    node.cancel("down-0").await;
    node.drained("default").await;
    fail_a_pipeline(&node, msg! {}, msg! {}).await;

    assert_eq!(delete(&node, msg! {"key": "k"}).await, 1202);
    assert_eq!(node.list(msg! {}).await, []);
}

on_every_database!(retention_removes_a_failed_pipeline_once_all_of_it_is_old);
async fn retention_removes_a_failed_pipeline_once_all_of_it_is_old(db: Database) {
    let node = db.serve("retention = '1ms'").await;
    node.submit(msg! {"id": "g", "kind": "group", "hold": true}).await;
    fail_a_pipeline(&node, msg! {"parent_id": "g"}, msg! {"parent_id": "g"}).await;
    node.release("g").await;
    eventually("all to go", async || node.list(msg! {}).await.is_empty()).await;
}
