//! Several queues within the limits of one.

use super::*;

/// The queues `a` and `b`, within `vendor`, which has these settings.
fn sharing(vendor: &str) -> String {
    format!("queues.a.within = 'vendor'\nqueues.b.within = 'vendor'\n[queues.vendor]\n{vendor}")
}

on_every_database!(queues_share_one_concurrency_through_a_restart);
async fn queues_share_one_concurrency_through_a_restart(db: Database) {
    let mut node = db.serve(&sharing("concurrency = 3")).await;
    let mut worker = node.worker("job", 9).await;
    node.batch(["a", "b", "vendor"].map(|queue| in_queue(queue, job("")))).await;
    let running = worker.take(3).await;
    node.batch([in_queue("a", job("inside")), in_queue("vendor", job("itself"))]).await;

    node.restart().await;
    let mut worker = worker.reconnect(&node, &running.iter().collect::<Vec<_>>()).await;
    worker.assert_idle().await;
    assert_queued_for(&node, "inside", WaitReason::SharedLimit).await;
    assert_queued_for(&node, "itself", WaitReason::ConcurrencyLimit).await;
    shows_metric(&node, "shared_running{queue=vendor} 3").await;
    assert_eq!(node.queue("vendor").await.counts, Some(msg! {"running": 1, "queued": 1}));
    for attempt in &running[..2] {
        worker.succeed(attempt, "").await;
        worker.next().await;
        worker.assert_idle().await;
    }
}

#[tokio::test]
async fn queues_take_turns_at_a_shared_limit_whichever_workers_serve_them() {
    let node = Database::sqlite().serve(&sharing("concurrency = 1\npaused = true")).await;
    let _worker = eager_worker(&[&node], 9);
    node.batch(
        [jobs(20, msg! {"queue": "a"}), vec![msg! {"kind": "echo", "queue": "b"}; 20]].concat(),
    )
    .await;
    eventually("the worker", async || {
        let workers = node.try_list_workers(msg! {}).await.unwrap().workers;
        workers.iter().any(|worker| worker.kinds == ["job"])
    })
    .await;
    node.set_queue("vendor", msg! {"paused": false}).await;
    tokio::join!(node.drained("a"), node.drained("b"));

    let mut all = node.list(msg! {}).await;
    assert_eq!(most_at_once(&all), 1);
    all.sort_by_key(|task| time(task.start_time));
    let from_a = all[..20].iter().filter(|task| task.spec.as_ref().unwrap().queue == "a").count();
    assert!((8..=12).contains(&from_a), "{from_a}");
}

#[tokio::test]
async fn a_queues_own_limit_still_holds_and_a_pause_holds_inside() {
    let node = Database::sqlite().serve(&sharing("concurrency = 9")).await;
    node.set_queue("a", msg! {"concurrency": 1}).await;
    let mut worker = node.worker("job", 9).await;
    node.batch(["first", "second"].map(|id| in_queue("a", job(id)))).await;
    let first = worker.next().await;
    assert_queued_for(&node, "second", WaitReason::ConcurrencyLimit).await;

    node.set_queue("vendor", msg! {"paused": true}).await;
    worker.succeed(&first, "").await;
    worker.assert_idle().await;
    assert_queued_for(&node, "second", WaitReason::SharedLimit).await;
    node.set_queue("vendor", msg! {"paused": false}).await;
    assert_eq!(worker.next().await.task_id, "second");
}

#[tokio::test]
async fn limits_and_settings_of_a_key_are_shared_too() {
    let vendor = "key_concurrency = 1\nkeys.big.concurrency = 2\nkeys.barred.paused = true";
    let node = Database::sqlite().serve(&sharing(vendor)).await;
    let mut worker = node.worker("job", 9).await;
    let both =
        |key| ["a", "b"].map(|queue| in_queue(queue, job_for(&format!("{key}-{queue}"), key)));
    let [first, second] = both("usual");
    node.submit(first).await;
    let running = worker.next().await;
    node.batch([second].into_iter().chain(both("big")).chain(both("barred"))).await;
    assert_eq!(task_ids(&worker.take(2).await), ["big-a", "big-b"]);
    worker.assert_idle().await;
    assert_queued_for(&node, "usual-b", WaitReason::SharedLimit).await;
    worker.succeed(&running, "").await;
    assert_eq!(worker.next().await.task_id, "usual-b");
}

#[tokio::test]
async fn rates_are_shared_through_a_restart() {
    for rate in ["rate", "key_rate"] {
        let vendor = format!("{rate} = {{ limit = 1, per = '1h', burst = 3 }}");
        let mut node = Database::sqlite().serve(&sharing(&vendor)).await;
        node.batch(
            ["a", "b"].into_iter().flat_map(|queue| jobs(4, msg! {"queue": queue, "key": "k"})),
        )
        .await;
        run_next(&mut node.worker("job", 9).await, 3).await;

        node.restart().await;
        let mut worker = node.worker("job", 9).await;
        worker.assert_idle().await;
        let queued = node.list(msg! {"states": ["STATE_QUEUED"]}).await;
        assert_eq!(
            queued.iter().map(Task::wait_reason).collect::<Vec<_>>(),
            [WaitReason::SharedLimit; 5],
            "{rate}"
        );
    }
}

#[tokio::test]
async fn a_queue_that_joins_or_leaves_brings_its_running_tasks_along() {
    let node = Database::sqlite().serve(&sharing("concurrency = 2")).await;
    let mut worker = node.worker("job", 9).await;
    node.batch(jobs(2, msg! {})).await;
    let running = worker.take(2).await;
    let request = json!({"name": "default", "settings": {"within": "vendor"}});
    assert_eq!(
        over_json(&node, "QueueService/UpdateQueue", request).await["queue"]["settings"]["within"],
        "vendor"
    );
    node.batch(jobs(3, msg! {"queue": "a"})).await;
    worker.assert_idle().await;

    node.try_update_queue(msg! {"name": "default", "update_mask": "within"}).await.unwrap();
    worker.take(2).await;
    // These no longer count against the vendor, so their end frees nothing.
    for attempt in &running {
        worker.succeed(attempt, "").await;
    }
    worker.assert_idle().await;
}

#[tokio::test]
async fn capacity_is_not_shared_and_a_group_is_not_counted() {
    let node = Database::sqlite().serve(&sharing("concurrency = 1\ncapacity = 0")).await;
    node.submit(in_queue("vendor", job(""))).await;
    let mut worker = node.worker("job", 9).await;
    worker.next().await;
    let ids = node.batch(jobs(5, msg! {"queue": "a"})).await;
    assert_queued_for(&node, &ids[0], WaitReason::SharedLimit).await;
    assert_eq!(node.run(msg! {"kind": "group", "queue": "a"}).await.state(), State::Succeeded);
}

#[tokio::test]
async fn only_one_level_is_allowed_and_a_shared_queue_is_not_deleted() {
    let node = Database::sqlite().serve(&sharing("")).await;
    let put = async |name: &str, outer: &str| {
        node.try_update_queue(
            msg! {"name": name, "allow_missing": true, "settings": {"within": outer}},
        )
        .await
    };
    for (name, outer) in
        [("default", "default"), ("new", "a"), ("vendor", "default"), ("vendor", "a")]
    {
        invalid(put(name, outer).await, "within");
    }
    assert!(put("new", "nope").await.unwrap_err().message().contains("nope"));
    assert_eq!(node.try_list_queues(msg! {}).await.unwrap().queues.len(), 4);

    for inner in ["a", "b"] {
        refused(
            node.try_delete_queue(msg! {"name": "vendor"}).await,
            Code::FailedPrecondition,
            "QUEUE_IN_USE",
        );
        node.try_delete_queue(msg! {"name": inner}).await.unwrap();
    }
    node.try_delete_queue(msg! {"name": "vendor"}).await.unwrap();
}

#[tokio::test]
async fn joining_or_leaving_needs_access_to_both_queues() {
    let tokens = "[tokens]
        admin = { secret = 'admin', roles = ['admin'] }
        inner = { secret = 'inner', roles = ['admin'], queues = ['a', 'default'] }
        outer = { secret = 'outer', roles = ['admin'], queues = ['vendor'] }";
    let node = Database::sqlite().serve(&sharing(tokens)).await;
    let (admin, inner) = (node.with_token("admin"), node.with_token("inner"));
    for request in [
        msg! {"name": "default", "settings": {"within": "vendor"}},
        msg! {"name": "a", "settings": {"within": "default"}},
        msg! {"name": "a", "update_mask": "within"},
    ] {
        let status = inner.try_update_queue(request).await.unwrap_err();
        assert!(matches!(status.code(), Code::NotFound | Code::PermissionDenied), "{status}");
    }
    inner.set_queue("a", msg! {"concurrency": 1}).await;
    assert_eq!(admin.queue("a").await.settings.unwrap().within(), "vendor");
    assert_eq!(admin.queue("default").await.settings.unwrap_or_default().within, None);

    let reply = node.with_token("outer").try_delete_queue(msg! {"name": "vendor"}).await;
    let status = refused(reply, Code::FailedPrecondition, "QUEUE_IN_USE");
    assert!(!status.message().contains("\"a\""), "{status}");
}
