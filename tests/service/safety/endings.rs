//! Tasks end as their relatives and their kinds' settings say that they should.

use super::*;

#[tokio::test]
async fn a_parent_that_also_depends_on_its_child_runs_if_that_is_retried_in_time() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 9).await;
    for retried_ends_first in [true, false] {
        let [parent, flaky, slow] = [(); 3].map(|()| unique());
        let children = [job_under(&flaky, &parent), job_under(&slow, &parent)];
        node.batch(children.into_iter().chain([job_after(&parent, &[&flaky])])).await;
        let (first, other) = (worker.assigned(&flaky).await, worker.assigned(&slow).await);
        worker.fail_for_good(&first).await;
        node.retry(&flaky).await;

        let second = worker.assigned(&flaky).await;
        for attempt in if retried_ends_first { [second, other] } else { [other, second] } {
            worker.assert_idle().await;
            worker.succeed(&attempt, "").await;
        }
        let attempt = worker.assigned(&parent).await;
        worker.succeed(&attempt, "").await;
        assert_eq!(node.get(&parent).await.children, Some(msg! {"succeeded": 2}));
    }
}

#[tokio::test]
async fn a_held_task_fails_unstarted_once_its_dependencies_have_ended_badly() {
    let node = Database::sqlite().serve("").await;
    let held = |id| TaskSpec { hold: true, ..job_after(id, &["bad", "slow"]) };
    node.batch([
        job("bad"),
        job("slow"),
        held("held"),
        TaskSpec { always_run: true, ..held("report") },
    ])
    .await;
    node.cancel("bad").await;
    node.barrier().await;
    assert_eq!(node.get("held").await.state(), State::Waiting);

    let _worker = eager_worker(&[&node], 9);
    node.finished("slow").await;
    node.submit(held("late")).await;
    for id in ["held", "late"] {
        let task = node.finished(id).await;
        assert_eq!(
            (failure(&task).reason(), task.attempts.len()),
            (FailureReason::DependencyFailed, 0)
        );
    }
    assert_eq!(standing(&node.get("report").await), (State::Waiting, WaitReason::Held));

    node.retry("held").await;
    node.reaches("bad", State::Succeeded).await;
    assert_eq!(standing(&node.get("held").await), (State::Waiting, WaitReason::Held));
    node.release("held").await;
    assert_eq!(node.finished("held").await.state(), State::Succeeded);
}

#[tokio::test]
async fn a_held_parent_still_takes_children_after_one_has_failed() {
    let node = Database::sqlite().serve("").await;
    node.batch([msg! {"id": "g", "kind": "group", "hold": true}, job_under("a", "g")]).await;
    node.cancel("a").await;
    node.run(msg! {"kind": "echo", "parent_id": "g"}).await;
    node.release("g").await;
    assert_eq!(node.finished("g").await.children, Some(msg! {"cancelled": 1, "succeeded": 1}));
}

on_every_database!(a_retry_takes_the_kinds_present_settings_beneath_the_tasks_own);
async fn a_retry_takes_the_kinds_present_settings_beneath_the_tasks_own(db: Database) {
    let kind = |timeout: &str, attempts: u32| {
        let retry = format!("{{ max_attempts = {attempts}, initial_backoff = '1ms' }}");
        format!("[kinds.job]\ntimeout = '{timeout}'\nretry = {retry}")
    };
    let mut node = db.serve(&kind("100s", 1)).await;
    let own = msg! {"id": "own", "kind": "job", "timeout": "300s"};
    node.batch([
        job("named"),
        job("matched"),
        own,
        job_under("child", "g"),
        msg! {"id": "g", "kind": "group"},
    ])
    .await;
    let mut worker = node.worker("job", 9).await;
    for attempt in worker.take(4).await {
        worker.fail(&attempt).await;
    }
    assert_eq!(node.drained("default").await, msg! {"failed": 5});
    drop(worker);

    node.terminate().await;
    node.launch.config = kind("200s", 2);
    node.restart().await;
    node.retry("named").await;
    node.retry("g").await;
    node.try_retry(msg! {"filter": {"states": ["STATE_FAILED"]}}).await.unwrap();
    let mut worker = node.worker("job", 9).await;
    for _ in 0..8 {
        let attempt = worker.next().await;
        let expected = if attempt.task_id == "own" { 300 } else { 200 };
        assert_eq!(attempt.timeout.unwrap().seconds, expected, "{}", attempt.task_id);
        worker.fail(&attempt).await;
    }
    assert_eq!(node.drained("default").await, msg! {"failed": 5});
}

#[tokio::test]
async fn a_webhook_has_attempts_for_more_than_a_day_by_default() {
    let config = "[kinds.hook]\nretry = { initial_backoff = '1ms', max_backoff = '1ms' }
        [kinds.strict]\nretry = { max_attempts = 1 }";
    let node = Database::sqlite().serve(config).await;
    for (kind, attempts) in [("hook", 48), ("strict", 1)] {
        let mut worker = node.worker(kind, 1).await;
        node.submit(msg! {"kind": "echo", "on_finish": kind}).await;
        for _ in 0..attempts {
            let attempt = worker.next().await;
            assert!(attempt.is_on_finish);
            worker.fail(&attempt).await;
        }
        assert_eq!(node.list(msg! {"kind": kind}).await[0].state(), State::Failed);
    }
}

#[tokio::test]
async fn an_attempt_that_a_worker_declines_is_not_charged_to_the_task() {
    let node = Database::sqlite().serve("").await;
    node.submit(msg! {"id": "a", "kind": "job", "retry": {"max_attempts": 1}}).await;
    for _ in 0..3 {
        let mut broken = node.worker("job", 1).await;
        let attempt = broken.next().await;
        broken.send(msg! {"drain": true});
        broken.finish(&attempt, msg! {"decline": "convert: no such program"}).await;
        assert_eq!(node.get("a").await.state(), State::Queued);
    }
    let _sound = eager_worker(&[&node], 1);
    assert_eq!(node.finished("a").await.state(), State::Succeeded);
    shows_metric(&node, "attempts_total{queue=default,kind=job,outcome=declined} 3").await;
}
