//! A spawn that cannot be stored whole stores nothing, and its task says why.

use super::*;

/// Checks that a task failed at its first attempt, with no children, for a cause that has `words`.
async fn assert_failed_for(node: &Api, id: &str, words: &str) {
    let task = node.get(id).await;
    assert_eq!((task.state(), task.attempts.len(), task.spawns), (State::Failed, 1, 0), "{words}");
    assert_eq!(failure(&task).reason(), FailureReason::Error, "{words}");
    assert!(failure(&task).message.contains(words), "{words:?} is not in {:?}", failure(&task));
    assert_eq!(node.list(msg! {"parent_id": id}).await, []);
}

#[tokio::test]
async fn a_child_that_is_refused_fails_the_task_by_name() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.run(msg! {"id": "elsewhere", "kind": "echo"}).await;
    let cases: Vec<(&str, Vec<TaskSpec>)> = vec![
        ("children[1]", vec![msg! {"kind": "a b"}]),
        ("children[1]", vec![msg! {"kind": "echo", "unique": {"key": "k"}}]),
        ("twice", vec![job("twice"), job("twice")]),
        ("nope", vec![in_queue("nope", job(""))]),
        // Names are local, so a stored task's id is not one.
        ("elsewhere", vec![job_after("", &["elsewhere"])]),
        ("loop", vec![job_after("loop", &["loop"])]),
        ("000", jobs(10_000, msg! {})),
    ];
    for (words, bad) in cases {
        let id = node.submit(job("")).await.id;
        let attempt = worker.next().await;
        worker.finish(&attempt, spawn([msg! {"kind": "innocent"}].into_iter().chain(bad))).await;
        assert_failed_for(&node, &id, words).await;
    }
    assert_eq!(node.queue("default").await.counts, Some(msg! {"succeeded": 1, "failed": 7}));
}

#[tokio::test]
async fn a_spawn_after_result_files_fails_the_task() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("p")).await;
    let attempt = worker.next().await;
    node.try_upload(&attempt, "f", b"would be lost").await.unwrap();
    worker.finish(&attempt, spawn([job("")])).await;
    assert_failed_for(&node, "p", "file").await;
}

#[tokio::test]
async fn a_spawn_after_a_cancel_stores_nothing() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("p")).await;
    let attempt = worker.next().await;
    node.cancel("p").await;
    worker.finish(&attempt, spawn([job("")])).await;
    assert_eq!(node.queue("default").await.counts, Some(msg! {"cancelled": 1}));
}

#[tokio::test]
async fn a_spawn_from_a_lost_attempt_stores_nothing() {
    let node = Database::sqlite().serve("lease = '1s'").await;
    let mut frozen = node.worker("job", 1).await;
    node.submit(job("p")).await;
    let lost = frozen.next().await;
    frozen.send(msg! {"drain": true});
    frozen.silence();
    let mut successor = node.worker("job", 1).await;
    successor.next().await;

    frozen.reconnect(&node, &[&lost]).await.finish(&lost, spawn([msg! {"kind": "idle"}])).await;
    assert_eq!(node.queue("default").await.counts, Some(msg! {"running": 1}));
}

#[tokio::test]
async fn a_spawn_needs_the_role_submit_and_stays_within_its_tokens_queues() {
    let config = "
        [queues.other]
        [kinds.hook]
        queue = 'other'
        [tokens]
        admin = { secret = 'admin', roles = ['admin'] }
        plain = { secret = 'plain', roles = ['work'] }
        scoped = { secret = 'scoped', roles = ['work', 'submit'], queues = ['default'] }";
    let node = Database::sqlite().serve(config).await;
    let admin = node.with_token("admin");
    let spawn_as = async |token: &str, child: TaskSpec| {
        let kind = unique();
        let mut worker = node.with_token(token).worker(&kind, 1).await;
        let id = admin.submit(msg! {"kind": kind}).await.id;
        let attempt = worker.next().await;
        worker.finish(&attempt, spawn([child])).await;
        id
    };
    assert_failed_for(&admin, &spawn_as("plain", job("")).await, "submit").await;
    for child in [
        in_queue("other", job("")),
        msg! {"kind": "hook"},
        msg! {"kind": "job", "on_finish": "hook"},
    ] {
        assert_failed_for(&admin, &spawn_as("scoped", child).await, "queue").await;
    }
    let id = spawn_as("scoped", job("")).await;
    assert_eq!(admin.get(&id).await.children, Some(msg! {"queued": 1}));
}
