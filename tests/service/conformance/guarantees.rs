//! The two guarantees of `docs/guarantees.md` that span several topics. The others are with theirs.

use super::*;

on_every_database!(a_final_state_changes_only_by_retry);
async fn a_final_state_changes_only_by_retry(db: Database) {
    let mut node = db.serve("").await;
    let mut worker = node.worker("job", 3).await;
    let specs = ["succeeded", "failed", "cancelled"].map(job);
    node.batch(specs.clone()).await;
    let attempts = worker.take(3).await;
    node.cancel("cancelled").await;
    for attempt in &attempts {
        match attempt.task_id.as_str() {
            "succeeded" => worker.succeed(attempt, "first").await,
            _ => worker.fail_for_good(attempt).await,
        }
    }
    let ended = node.list(msg! {}).await;
    let states: Vec<_> = ended.iter().map(Task::state).collect();
    assert_eq!(states, [State::Cancelled, State::Failed, State::Succeeded]);

    for attempt in &attempts {
        worker.finish(attempt, msg! {"snooze": {"delay": "0s"}}).await;
        worker.fail(attempt).await;
        worker.succeed(attempt, "late").await;
        node.cancel(&attempt.task_id).await;
        node.release(&attempt.task_id).await;
    }
    node.batch(specs).await;
    node.restart().await;
    worker.reconnect(&node, &attempts.iter().collect::<Vec<_>>()).await.assert_idle().await;
    assert_eq!(node.list(msg! {}).await, ended);

    assert!(!node.retry("failed").await.state().is_final());
}

on_every_database!(nothing_starts_early_or_before_what_it_waits_for);
async fn nothing_starts_early_or_before_what_it_waits_for(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 10).await;
    let due = SystemTime::now() + ms(1_000);
    let delayed = msg! {"id": "delayed", "kind": "job", "run_time": rfc3339(due)};
    let held = TaskSpec { hold: true, ..job("held") };
    let dependent = job_after("dependent", &["delayed", "held"]);
    let child = TaskSpec { parent_id: "parent".into(), ..dependent };
    node.batch([delayed, held, child, job("parent")]).await;

    for id in ["delayed", "held", "dependent", "parent"] {
        if id == "held" {
            worker.assert_idle().await;
            node.release(id).await;
        }
        let attempt = worker.next().await;
        assert!(attempt.task_id == id && SystemTime::now() >= due, "{attempt:?} before {id}");
        worker.assert_idle().await;
        worker.succeed(&attempt, "").await;
    }
}
