//! Cancel, Retry and Delete by filter.

use super::*;

on_every_database!(a_filter_changes_every_match_and_nothing_else);
async fn a_filter_changes_every_match_and_nothing_else(db: Database) {
    let node = db.serve("").await;
    node.batch(jobs(2500, msg! {"key": "k"})).await;
    node.run(msg! {"kind": "echo", "key": "k"}).await;
    node.submit(job("spared")).await;
    let counts = async || node.queue("default").await.counts.unwrap();
    let cancel = async |dry_run| {
        node.try_cancel(msg! {"filter": {"key": "k"}, "dry_run": dry_run}).await.unwrap().count
    };
    let retry = async |dry_run| {
        node.try_retry(msg! {"filter": {"key": "k"}, "dry_run": dry_run}).await.unwrap().count
    };
    let delete = async |dry_run| {
        node.try_delete(msg! {"filter": {"key": "k"}, "dry_run": dry_run}).await.unwrap().count
    };

    assert_eq!([cancel(true).await, cancel(false).await, cancel(false).await], [2500, 2500, 0]);
    assert_eq!(counts().await, msg! {"cancelled": 2500, "queued": 1, "succeeded": 1});
    assert_eq!([retry(true).await, retry(false).await, retry(false).await], [2500, 2500, 0]);
    assert_eq!(counts().await, msg! {"queued": 2501, "succeeded": 1});
    assert_eq!([delete(true).await, delete(false).await], [1, 1]);
    cancel(false).await;
    assert_eq!([delete(true).await, delete(false).await], [2500, 2500]);
    assert_eq!(counts().await, msg! {"queued": 1});
    assert_eq!(ids(&node.list(msg! {}).await), ["spared"]);
}

on_every_database!(a_filter_visits_each_task_once);
async fn a_filter_visits_each_task_once(db: Database) {
    let node = db.serve("").await;
    // Without a payload these fail at once, and so match again while the Retry is under way.
    node.batch(vec![msg! {"kind": "sleep", "retry": {"max_attempts": 1}}; 1500]).await;
    assert_eq!(node.drained("default").await, msg! {"failed": 1500});

    let reply = node.try_retry(msg! {"filter": {"states": ["STATE_FAILED"]}}).await.unwrap();
    assert_eq!(reply.count, 1500);
    node.drained("default").await;
    assert!(node.list(msg! {}).await.iter().all(|task| task.attempts.len() == 2));
}

on_every_database!(a_blank_value_does_not_widen_a_filter);
async fn a_blank_value_does_not_widen_a_filter(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "a", "kind": "job", "key": "k", "labels": {"user": "1"}}).await;
    for request in [
        msg! {"filter": {"key": ""}},
        msg! {"filter": {"queue": ""}},
        msg! {"filter": {"kind": ""}},
        msg! {"filter": {"labels": {"user": ""}}},
    ] {
        assert_eq!(node.try_cancel(request).await.unwrap().count, 0);
    }
    assert_eq!(node.get("a").await.state(), State::Queued);
}
