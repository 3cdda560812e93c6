//! No attempt starts after a task's expiry.

use super::*;

fn lasting(milliseconds: u64, spec: TaskSpec) -> TaskSpec {
    TaskSpec { expiry: Some(task_spec::Expiry::Ttl(ms(milliseconds).try_into().unwrap())), ..spec }
}

#[tokio::test]
async fn a_task_expires_whatever_it_was_waiting_for() {
    let node = Database::sqlite().serve("[queues.paused]\npaused = true").await;
    let mut worker = node.worker("job", 9).await;
    node.submit(msg! {"id": "never", "kind": "idle"}).await;
    let tasks = [
        msg! {"id": "backoff", "kind": "job", "retry": {"initial_backoff": "3600s"}},
        msg! {"id": "held", "kind": "job", "hold": true},
        msg! {"id": "unserved", "kind": "idle"},
        job_after("dependent", &["never"]),
        in_queue("paused", job("paused")),
    ];
    let ids = node.batch(tasks.map(|task| lasting(1500, task))).await;
    let attempt = worker.next().await;
    worker.fail(&attempt).await;

    for id in &ids {
        let task = expires(&node, id).await;
        assert_eq!(task.attempts.len(), usize::from(id == "backoff"));
        let lasted = time(task.expire_time).duration_since(time(task.create_time)).unwrap();
        assert!(lasted.abs_diff(ms(1500)) < ms(5), "{task:#?}");
    }
    node.set_queue("paused", msg! {"paused": false}).await;
    worker.assert_idle().await;
    shows_metric(&node, "expired_total{queue=default} 4").await;
    shows_metric(&node, "expired_total{queue=paused} 1").await;
}

#[tokio::test]
async fn a_running_attempt_is_left_alone_but_has_no_successor() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 9).await;
    let retry = Some(msg! {"initial_backoff": "0.001s"});
    node.batch(
        ["good", "bad", "snoozing", "spawning"]
            .map(|id| lasting(1000, TaskSpec { retry, ..job(id) })),
    )
    .await;
    node.submit(lasting(1000, msg! {"id": "clock", "kind": "idle"})).await;
    expires(&node, "clock").await;

    for (id, report) in [
        ("good", msg! {"result": {}}),
        ("bad", msg! {"failure": {"message": "boom"}}),
        ("snoozing", msg! {"snooze": {"delay": "0.001s"}}),
        ("spawning", spawn([msg! {"kind": "echo"}])),
    ] {
        let attempt = worker.assigned(id).await;
        worker.finish(&attempt, report).await;
    }
    assert_eq!(node.get("good").await.state(), State::Succeeded);
    for id in ["bad", "snoozing"] {
        assert_eq!(expires(&node, id).await.attempts.len(), 1);
    }
    // A spawn clears the expiry.
    assert_one_by_one(&mut worker, &["spawning"]).await;
    assert_eq!((node.get("spawning").await.expire_time, worker.stops), (None, [].into()));
}

on_every_database!(what_expired_while_the_service_was_down_does_not_start);
async fn what_expired_while_the_service_was_down_does_not_start(db: Database) {
    let mut node = db.serve("").await;
    node.batch(jobs(1500, msg! {"ttl": "1s"})).await;
    let last = node.submit(lasting(1000, job("last"))).await;
    let fresh = node.submit(lasting(3_600_000, TaskSpec { hold: true, ..job("fresh") })).await;
    node.kill().await;
    sleep_until(time(last.expire_time)).await;

    // The server itself now serves the kind, so a worker is there from the first moment.
    node.launch.config = "[kinds.job]\ncommand = ['true']".into();
    node.restart().await;
    node.wait_for_counts("default", |counts| *counts == msg! {"failed": 1501, "waiting": 1}).await;
    assert!(starts(&node.list(msg! {}).await).is_empty());
    assert_eq!(node.get("fresh").await.expire_time, fresh.expire_time);
}

#[tokio::test]
async fn a_start_is_not_booked_for_a_time_after_the_expiry() {
    let node = Database::sqlite().serve("[queues.default]\nrate = { limit = 200 }").await;
    node.batch(vec![msg! {"kind": "echo", "ttl": "0.5s"}; 300]).await;
    let counts = node.drained("default").await;
    assert!(counts.failed >= 199, "{counts:?}");
    for task in node.list(msg! {"states": ["STATE_SUCCEEDED"]}).await {
        assert!(time(task.start_time) <= time(task.expire_time), "{task:#?}");
    }
}

#[tokio::test]
async fn an_expiry_passes_through_a_graph_and_a_retry_clears_it() {
    let node = Database::sqlite().serve("").await;
    let parent = msg! {"id": "p", "kind": "group", "ttl": "1s", "on_finish": "hook"};
    let mut worker = node.worker("job", 1).await;
    node.batch([
        parent,
        job_under("running", "p"),
        job_under("queued", "p"),
        job_after("next", &["p"]),
    ])
    .await;
    let attempt = worker.next().await;

    assert_eq!(worker.stop().await.reason(), FailureReason::Cancelled);
    node.reaches("queued", State::Cancelled).await;
    worker.fail(&attempt).await;
    expires(&node, "p").await;
    assert_eq!(node.get("running").await.state(), State::Cancelled);
    assert_eq!(failure(&node.finished("next").await).reason(), FailureReason::DependencyFailed);
    let hooks = node.list(msg! {"kind": "hook"}).await;
    assert!(
        hooks.len() == 1 && payload(&hooks[0]).contains("FAILURE_REASON_EXPIRED"),
        "{hooks:#?}"
    );

    assert_eq!(node.retry("p").await.expire_time, None);
    assert_eq!(task_ids(&run_next(&mut worker, 3).await), ["next", "queued", "running"]);
}

#[tokio::test]
async fn a_kinds_ttl_applies_unless_the_task_has_its_own() {
    let node = Database::sqlite().serve("[kinds.job]\nttl = '50ms'").await;
    let far = "2100-01-01T00:00:00Z";
    let request = json!({"task": {"id": "own", "kind": "job", "expireTime": far}});
    assert_eq!(over_json(&node, "TaskService/Submit", request).await["task"]["expireTime"], far);
    assert_eq!(node.submit(lasting(0, job("never"))).await.expire_time, None);
    node.submit(job("usual")).await;
    expires(&node, "usual").await;
    assert_eq!(node.retry("usual").await.expire_time, None);
    assert_eq!(node.queue("default").await.counts, Some(msg! {"queued": 3}));
}

#[tokio::test]
async fn a_steps_ttl_counts_from_its_firing() {
    let node = Database::sqlite().serve("").await;
    try_schedule(&node, vec![lasting(50, job("step"))]).await.unwrap();
    let firing = node
        .try_trigger(msg! {"name": "s", "due_time": "2020-01-01T00:00:00Z"})
        .await
        .unwrap()
        .task_id;
    let step = expires(&node, &format!("{firing}:step")).await;
    assert!(time(step.expire_time) > time(step.create_time));
    assert_eq!(node.finished(&firing).await.state(), State::Failed);
}

#[tokio::test]
async fn an_expired_task_makes_room_and_its_submit_is_still_safe_to_repeat() {
    let config = "[queues.default]\nconcurrency = 1\ncapacity = 0\nwhen_full = 'wait'";
    let node = Database::sqlite().serve(config).await;
    let spec: TaskSpec =
        msg! {"id": "a", "kind": "job", "expire_time": rfc3339(SystemTime::now() + ms(1000))};
    node.submit(spec.clone()).await;
    node.submit(job("b")).await;
    let again = node.try_submit(spec).await.unwrap();
    assert_eq!((again.duplicate, again.task.unwrap().state()), (true, State::Failed));
}

#[tokio::test]
async fn an_expiry_that_could_never_be_met_is_refused() {
    let node = Database::sqlite().serve("").await;
    let (early, late) = ("2100-01-01T00:00:00Z", "2100-01-02T00:00:00Z");
    for (field, spec) in [
        ("expire_time", msg! {"kind": "job", "expire_time": early, "run_time": late}),
        ("ttl", msg! {"kind": "job", "ttl": "60s", "delay": "61s"}),
        ("ttl", msg! {"kind": "job", "ttl": "60s", "run_time": late}),
        ("ttl", msg! {"kind": "job", "ttl": "-1s"}),
        ("ttl", msg! {"kind": "job", "ttl": "320000000s"}),
    ] {
        invalid(node.try_submit(spec).await, field);
    }
    invalid(
        try_schedule(&node, vec![msg! {"kind": "job", "expire_time": late}]).await,
        "expire_time",
    );
    assert_eq!(node.list(msg! {}).await, []);
}
