//! Parents and children.

use super::*;

fn group(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "group"}
}

on_every_database!(a_parent_counts_its_children_and_runs_after_them);
async fn a_parent_counts_its_children_and_runs_after_them(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 2).await;
    node.batch([job_under("a", "p"), job_under("b", "p"), job_under("c", "p"), job("p")]).await;
    let (a, b) = (worker.assigned("a").await, worker.assigned("b").await);
    worker.succeed(&a, "").await;

    let counts = Some(msg! {"succeeded": 1, "running": 2});
    let parent = node.wait_for("p", |task| task.children == counts).await;
    assert_eq!(standing(&parent), (State::Waiting, WaitReason::Dependencies));
    assert_eq!(parent.progress.map(|progress| (progress.done, progress.total)), Some((1, 3)));
    assert_eq!(parent.start_time, node.get("a").await.start_time);

    let c = worker.next().await;
    worker.succeed(&b, "").await;
    worker.assert_idle().await;
    worker.succeed(&c, "").await;
    let summary = worker.assigned("p").await;
    worker.succeed(&summary, "summary").await;
    let task = node.get("p").await;
    assert_eq!((result(&task), task.children), ("summary", Some(msg! {"succeeded": 3})));
    assert_eq!(task.start_time, parent.start_time);
}

on_every_database!(a_held_group_takes_children_until_it_is_released);
async fn a_held_group_takes_children_until_it_is_released(db: Database) {
    let nodes = db.nodes("").await;
    let node = &nodes[0];
    let _worker = eager_worker(&[nodes.last().unwrap()], 100);
    node.submit(TaskSpec { hold: true, ..group("g") }).await;
    for other in nodes.iter().cycle().take(3) {
        other.batch(jobs(300, msg! {"parent_id": "g"})).await;
    }
    let done = node.wait_for("g", |task| task.children == Some(msg! {"succeeded": 900})).await;
    assert_eq!(standing(&done), (State::Waiting, WaitReason::Held));

    node.release("g").await;
    assert_eq!(node.finished("g").await.state(), State::Succeeded);
    node.batch([job_under("child", "unheld"), TaskSpec { kind: "idle".into(), ..group("unheld") }])
        .await;
    node.submit(TaskSpec { hold: true, ..group("cancelled") }).await;
    node.cancel("cancelled").await;
    for parent in ["g", "unheld", "cancelled"] {
        let reply = node.try_submit(job_under("", parent)).await;
        refused(reply, Code::FailedPrecondition, "PARENT_NOT_HELD");
    }
    refused(node.try_submit(job_under("", "nope")).await, Code::NotFound, "TASK_NOT_FOUND");
}

on_every_database!(a_child_that_does_not_succeed_fails_its_parent_unless_it_always_runs);
async fn a_child_that_does_not_succeed_fails_its_parent_unless_it_always_runs(db: Database) {
    let node = db.serve("").await;
    let top = TaskSpec { always_run: true, ..group("top") };
    node.batch([top, TaskSpec { parent_id: "top".into(), ..group("g") }, job_under("a", "g")])
        .await;
    node.cancel("a").await;

    let parent = node.finished("g").await;
    assert_eq!(
        (parent.state(), failure(&parent).reason()),
        (State::Failed, FailureReason::DependencyFailed)
    );
    assert_eq!(parent.children, Some(msg! {"cancelled": 1}));
    let top = node.finished("top").await;
    assert_eq!((top.state(), top.children), (State::Succeeded, Some(msg! {"failed": 1})));
}

on_every_database!(cancel_and_delete_pass_down_to_children);
async fn cancel_and_delete_pass_down_to_children(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    let inner = TaskSpec { parent_id: "top".into(), ..group("inner") };
    let done = msg! {"id": "done", "kind": "echo", "parent_id": "top"};
    node.batch([
        group("top"),
        inner,
        job_under("running", "inner"),
        job_under("queued", "inner"),
        done,
    ])
    .await;
    let attempt = worker.next().await;
    node.finished("done").await;

    assert_eq!(node.try_cancel(msg! {"id": "top"}).await.unwrap().count, 1);
    assert_eq!(worker.stop().await.attempt_id, attempt.attempt_id);
    node.reaches("queued", State::Cancelled).await;
    refused(node.try_delete(msg! {"id": "top"}).await, Code::FailedPrecondition, "TASK_IN_USE");
    worker.fail(&attempt).await;
    assert_eq!(node.drained("default").await, msg! {"cancelled": 4, "succeeded": 1});

    assert_eq!(node.try_delete(msg! {"id": "top"}).await.unwrap().count, 1);
    eventually("the children to go", async || node.list(msg! {}).await.is_empty()).await;
    assert_eq!(node.queue("default").await.counts.unwrap_or_default(), msg! {});
}

on_every_database!(a_removed_child_stays_counted_but_no_longer_fails_its_parent);
async fn a_removed_child_stays_counted_but_no_longer_fails_its_parent(db: Database) {
    let node = db.serve("").await;
    node.batch([group("g"), job_under("a", "g")]).await;
    node.cancel("a").await;
    assert_eq!(node.finished("g").await.state(), State::Failed);
    node.try_delete(msg! {"id": "a"}).await.unwrap();

    node.retry("g").await;
    let parent = node.finished("g").await;
    assert_eq!((parent.state(), parent.children), (State::Succeeded, Some(msg! {"cancelled": 1})));
}

on_every_database!(a_cascade_cut_short_by_a_crash_is_finished_afterwards);
async fn a_cascade_cut_short_by_a_crash_is_finished_afterwards(db: Database) {
    let mut node = db.serve("").await;
    node.batch([group("g")].into_iter().chain(jobs(6000, msg! {"parent_id": "g"}))).await;

    node.cancel("g").await;
    node.restart().await;
    assert_eq!(node.drained("default").await, msg! {"cancelled": 6001});
    assert_eq!(node.get("g").await.children, Some(msg! {"cancelled": 6000}));

    node.retry("g").await;
    node.restart().await;
    node.wait_for("g", |task| task.children == Some(msg! {"queued": 6000})).await;
    assert_eq!(node.queue("default").await.counts, Some(msg! {"queued": 6000, "waiting": 1}));

    node.cancel("g").await;
    node.drained("default").await;
    node.try_delete(msg! {"id": "g"}).await.unwrap();
    node.restart().await;
    node.wait_for_counts("default", |counts| *counts == msg! {}).await;
    assert_eq!(node.list(msg! {}).await, []);
}

on_every_database!(deeply_nested_groups_are_cancelled_retried_and_finished);
async fn deeply_nested_groups_are_cancelled_retried_and_finished(db: Database) {
    let node = db.serve("").await;
    let nested =
        (1..300).map(|n| TaskSpec { parent_id: (n - 1).to_string(), ..group(&n.to_string()) });
    node.batch(nested.chain([group("0"), job_under("leaf", "299")])).await;
    node.cancel("0").await;
    assert_eq!(node.drained("default").await, msg! {"cancelled": 301});
    node.retry("0").await;
    let _worker = eager_worker(&[&node], 1);
    assert_eq!(node.finished("0").await.state(), State::Succeeded);
    assert_eq!(node.drained("default").await, msg! {"succeeded": 301});
}

on_every_database!(a_cancel_reaches_a_last_step_before_it_can_run_or_fail);
async fn a_cancel_reaches_a_last_step_before_it_can_run_or_fail(db: Database) {
    let node = db.serve("").await;
    let last = |always_run| msg! {"kind": "echo", "parent_id": "g", "depends_on": ["first"], "always_run": always_run};
    let between = jobs(3000, msg! {"parent_id": "g"});
    node.batch(
        [vec![group("g"), job_under("first", "g")], between, vec![last(true), last(false)]]
            .concat(),
    )
    .await;
    node.cancel("g").await;
    assert_eq!(node.drained("default").await, msg! {"cancelled": 3004});
}

on_every_database!(a_retry_hard_on_the_heels_of_a_cancel_undoes_it);
async fn a_retry_hard_on_the_heels_of_a_cancel_undoes_it(db: Database) {
    let node = db.serve("").await;
    let inner = TaskSpec { parent_id: "top".into(), ..group("inner") };
    node.batch([vec![group("top"), inner], jobs(5000, msg! {"parent_id": "inner"})].concat()).await;
    node.cancel("top").await;
    node.retry("top").await;
    let _worker = eager_worker(&[&node], 500);
    assert_eq!(node.drained("default").await, msg! {"succeeded": 5002});
}
