//! Submit in its four forms, ids and payloads.

use futures::future::join_all;

use super::*;

on_every_database!(a_task_is_stored_as_it_was_sent);
async fn a_task_is_stored_as_it_was_sent(db: Database) {
    let node = db.serve("").await;
    let spec: TaskSpec = msg! {
        "kind": "job", "payload": {"text": "in", "content_type": "text/csv"}, "priority": -7,
        "key": "ténant 🦀", "labels": {"user": "42", "'; --": "<b>%_\\"}, "timeout": "90s",
        "retry": {"max_attempts": 5}, "always_run": true, "on_finish": "echo", "title": "Заказы",
    };
    let submitted = node.submit(spec.clone()).await;
    assert_eq!(submitted.spec.unwrap().payload, None);

    let task = node.get(&submitted.id).await;
    assert_eq!(standing(&task), (State::Queued, WaitReason::NoWorker));
    assert_eq!((task.start_time, task.end_time, task.attempts.len()), (None, None, 0));
    let stored = task.spec.unwrap();
    assert_eq!(stored.retry.unwrap().max_attempts, 5);
    assert_eq!(
        stored,
        TaskSpec { id: task.id, queue: "default".into(), retry: stored.retry, ..spec }
    );
}

on_every_database!(a_finished_task_has_its_result_times_and_attempt);
async fn a_finished_task_has_its_result_times_and_attempt(db: Database) {
    let node = db.serve("").await;
    let before = SystemTime::now() - ms(1000);
    let task = node.run(msg! {"kind": "sleep", "payload": {"json": {"seconds": 0.1}}}).await;

    assert_eq!(standing(&task), (State::Succeeded, WaitReason::Unspecified));
    let (start, end) = (time(task.start_time), time(task.end_time));
    assert!([before, time(task.create_time), start, end].is_sorted(), "{task:#?}");
    let ran = Duration::try_from(task.run_duration.unwrap()).unwrap();
    assert!(ran == end.duration_since(start).unwrap() && ran >= ms(99), "{task:#?}");
    let [attempt] = &task.attempts[..] else { panic!("{task:#?}") };
    assert_eq!((attempt.number, &attempt.failure), (1, &None));
    assert_eq!((attempt.start_time, attempt.end_time), (task.start_time, task.end_time));
    assert!(!attempt.worker.is_empty());
}

on_every_database!(payloads_and_results_are_kept_byte_for_byte);
async fn payloads_and_results_are_kept_byte_for_byte(db: Database) {
    let node = db.serve("").await;
    let every_byte = (0..=255).cycle().take(1 << 20).collect();
    for payload in [
        Payload::text("nul \0 crab 🦀 trailing ", "text/plain"),
        Payload::text(r#"{"b": 9007199254740993,  "a": 1.10}"#, JSON),
        Payload::text("", ""),
        Payload { body: Some(payload::Body::Data(every_byte)), content_type: "x/y".into() },
        msg! {"data": "dGV4dA=="},
    ] {
        let spec = TaskSpec { payload: Some(payload.clone()), ..msg! {"kind": "echo"} };
        let task = node.get(&node.run(spec).await.id).await;
        assert!(task.spec.unwrap().payload.as_ref() == Some(&payload), "{}", payload.content_type);
        let Some(task::Outcome::Result(result)) = task.outcome else { panic!("no result") };
        assert!(result.as_bytes() == payload.as_bytes(), "{}", payload.content_type);
    }
}

on_every_database!(a_json_payload_becomes_text_with_whole_numbers);
async fn a_json_payload_becomes_text_with_whole_numbers(db: Database) {
    let node = db.serve("").await;
    let json = serde_json::json!({"n": [3, -9007199254740991_i64, 0.5], "s": "é\"", "z": null});
    node.submit(msg! {"id": "a", "kind": "job", "payload": {"json": json}}).await;

    let payload = node.get("a").await.spec.unwrap().payload.unwrap();
    assert!(matches!(payload.body, Some(payload::Body::Text(_))) && payload.content_type == JSON);
    assert_eq!(serde_json::from_slice::<serde_json::Value>(payload.as_bytes()).unwrap(), json);
}

on_every_database!(an_id_makes_a_submit_safe_to_repeat);
async fn an_id_makes_a_submit_safe_to_repeat(db: Database) {
    let node = db.serve("[queues.other]").await;
    let spec: TaskSpec =
        msg! {"id": "a", "kind": "echo", "payload": {"text": "1"}, "delay": "0.01s"};
    assert!(!node.try_submit(spec.clone()).await.unwrap().duplicate);
    let first = node.finished("a").await;

    let again = node.try_submit(spec.clone()).await.unwrap();
    assert!(again.duplicate);
    assert_eq!(again.task.unwrap().revision, first.revision);
    for other in [
        TaskSpec { payload: Some(msg! {"text": "2"}), ..spec.clone() },
        TaskSpec { queue: "other".into(), ..spec.clone() },
        TaskSpec { queue: "default".into(), ..spec.clone() },
        TaskSpec { title: "t".into(), ..spec.clone() },
    ] {
        refused(node.try_submit(other).await, Code::AlreadyExists, "ID_TAKEN");
    }
    assert!(!node.try_submit(TaskSpec { id: "A".into(), ..spec }).await.unwrap().duplicate);

    node.try_delete(msg! {"id": "a"}).await.unwrap();
    assert!(time(node.submit(job("a")).await.create_time) > time(first.create_time));
}

on_every_database!(a_repeat_is_answered_before_any_other_check);
async fn a_repeat_is_answered_before_any_other_check(db: Database) {
    let node = db.serve("[queues.default]\nconcurrency = 1\ncapacity = 0").await;
    node.submit(msg! {"id": "parent", "kind": "group", "hold": true}).await;
    node.submit(job_under("child", "parent")).await;
    node.release("parent").await;

    // By now the queue is full, and the parent is no longer held.
    assert!(node.try_submit(job_under("child", "parent")).await.unwrap().duplicate);
}

on_every_database!(racing_submits_of_one_id_make_one_task);
async fn racing_submits_of_one_id_make_one_task(db: Database) {
    let nodes = db.nodes("").await;
    let submits = nodes.iter().cycle().take(30).map(|node| node.try_submit(job("a")));
    let replies = join_all(submits).await.into_iter().map(Result::unwrap);
    assert_eq!(replies.filter(|reply| !reply.duplicate).count(), 1);
    assert_eq!(nodes[0].queue("default").await.counts, Some(msg! {"queued": 1}));
}

on_every_database!(a_refused_submit_does_not_fail_its_neighbours);
async fn a_refused_submit_does_not_fail_its_neighbours(db: Database) {
    let node = db.serve("").await;
    node.submit(job("taken")).await;
    let specs = [job(""), msg! {"id": "taken", "kind": "other"}, job_after("", &["missing"])];
    let replies = join_all((0..60).map(|n| node.try_submit(specs[n % 3].clone()))).await;
    for (n, reply) in replies.iter().enumerate() {
        assert_eq!(reply.is_ok(), n % 3 == 0, "{reply:?}");
    }
    assert_eq!(node.list(msg! {}).await.len(), 21);
}

on_every_database!(a_batch_is_stored_whole_or_not_at_all);
async fn a_batch_is_stored_whole_or_not_at_all(db: Database) {
    let node = db.serve("").await;
    node.submit(job("old")).await;
    for (bad, code, reason) in [
        (msg! {}, Code::InvalidArgument, "INVALID_FIELD"),
        (job("new"), Code::InvalidArgument, "INVALID_FIELD"),
        (msg! {"id": "old", "kind": "other"}, Code::AlreadyExists, "ID_TAKEN"),
        (msg! {"kind": "job", "queue": "missing"}, Code::NotFound, "QUEUE_NOT_FOUND"),
        (job_after("", &["missing"]), Code::NotFound, "TASK_NOT_FOUND"),
    ] {
        let tasks = vec![job("new"), bad];
        refused(node.try_batch(SubmitBatchRequest { tasks }).await, code, reason);
        assert_eq!(ids(&node.list(msg! {}).await), ["old"]);
    }

    let tasks = vec![job("z"), job("old"), job(""), job("new")];
    let reply = node.try_batch(SubmitBatchRequest { tasks }).await.unwrap();
    assert_eq!([&reply.ids[0], &reply.ids[1], &reply.ids[3]], ["z", "old", "new"]);
    assert_eq!(reply.duplicates, 1);
    assert!(node.exists(&reply.ids[2]).await);
}

on_every_database!(the_largest_batches_are_stored);
async fn the_largest_batches_are_stored(db: Database) {
    let node = db.serve("").await;
    node.batch(jobs(10_000, msg! {"labels": {"a": "1"}, "payload": {"text": "x"}})).await;
    node.batch(jobs(15, msg! {"payload": {"text": "x".repeat(1 << 20)}})).await;
    assert_eq!(node.queue("default").await.counts, Some(msg! {"queued": 10_015}));
}

on_every_database!(a_stream_answers_in_order_and_carries_on_past_refusals);
async fn a_stream_answers_in_order_and_carries_on_past_refusals(db: Database) {
    let node = db.serve("").await;
    let taken = msg! {"id": "a", "kind": "other"};
    let specs =
        [job("a"), msg! {}, job("a"), taken, job_after("b", &["a"]), job_after("c", &["d"])];
    let requests = specs.map(|spec| SubmitStreamRequest { task: Some(spec) });
    let stream = node.client.tasks().submit_stream(tokio_stream::iter(requests)).await.unwrap();

    let replies = rest(stream.into_inner()).await.unwrap();
    let answers = replies.iter().map(|reply| match &reply.refusal {
        Some(refusal) => format!("{:?} {}", Code::from(refusal.code), refusal.reason),
        None => format!("{} {}", reply.id, reply.duplicate),
    });
    let expected = [
        "a false",
        "InvalidArgument INVALID_FIELD",
        "a true",
        "AlreadyExists ID_TAKEN",
        "b false",
        "NotFound TASK_NOT_FOUND",
    ];
    assert_eq!(answers.collect::<Vec<_>>(), expected);
}

on_every_database!(submit_and_watch_follows_a_task_that_outlives_its_caller);
async fn submit_and_watch_follows_a_task_that_outlives_its_caller(db: Database) {
    let node = db.serve("").await;
    let request = SubmitAndWatchRequest { task: Some(job("a")) };
    let mut abandoned = node.try_submit_and_watch(request.clone()).await.unwrap();
    assert_eq!(next(&mut abandoned).await.task.unwrap().state(), State::Queued);
    drop(abandoned);

    let stream = node.try_submit_and_watch(request).await.unwrap();
    let _worker = eager_worker(&[&node], 1);
    assert_eq!(result(&rest(stream).await.unwrap().pop().unwrap().task.unwrap()), "1");
}

on_every_database!(a_kind_supplies_its_queue_and_defaults);
async fn a_kind_supplies_its_queue_and_defaults(db: Database) {
    let config = "[queues.exports]
        [kinds.job]
        queue = 'exports'
        timeout = '1h'
        retry = { max_attempts = 1 }";
    let node = db.serve(config).await;
    invalid(node.try_submit(msg! {"kind": "job", "queue": "default"}).await, "queue");
    let own = msg! {"id": "own", "kind": "job", "timeout": "60s", "retry": {"max_attempts": 2}};
    node.batch([job("plain"), own]).await;

    let mut worker = node.worker("job", 2).await;
    for (id, timeout, retried) in [("plain", 3600, false), ("own", 60, true)] {
        let attempt = worker.assigned(id).await;
        assert_eq!(
            (attempt.queue.as_str(), attempt.timeout.unwrap().seconds),
            ("exports", timeout)
        );
        worker.fail(&attempt).await;
        assert_eq!(node.get(id).await.state() != State::Failed, retried);
    }
}

on_every_database!(run_times_come_back_exactly_and_nothing_starts_early);
async fn run_times_come_back_exactly_and_nothing_starts_early(db: Database) {
    let node = db.launch("").env([("TZ", "Pacific/Chatham")]).start().await;
    let _worker = eager_worker(&[&node], 9);
    let second = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1;
    let soon = |millis| rfc3339(SystemTime::UNIX_EPOCH + ms(second * 1000 + millis));
    for (id, at) in [("a", soon(499)), ("b", soon(501)), ("far", "2040-02-29T12:00:00.123Z".into())]
    {
        node.submit(msg! {"id": id, "kind": "job", "run_time": at}).await;
        let stored = node.get(id).await.spec.unwrap().not_before;
        assert_eq!(stored, Some(task_spec::NotBefore::RunTime(at.parse().unwrap())));
    }
    let delayed = node.submit(msg! {"id": "c", "kind": "job", "delay": "0.3s"}).await;
    assert_eq!(standing(&delayed), (State::Waiting, WaitReason::Delayed));
    assert_eq!(time(delayed.next_run_time), time(delayed.create_time) + ms(300));

    for (id, due) in
        [("a", soon(499)), ("b", soon(501)), ("c", rfc3339(time(delayed.next_run_time)))]
    {
        assert!(time(node.finished(id).await.start_time) >= time(due.parse().ok()), "{id}");
    }
    let far = node.get("far").await;
    assert_eq!(standing(&far), (State::Waiting, WaitReason::Delayed));
    assert_eq!(rfc3339(time(far.next_run_time)), "2040-02-29T12:00:00.123Z");
    let past = node.run(msg! {"kind": "job", "run_time": "1969-07-20T20:17:40Z"}).await;
    assert_eq!(past.state(), State::Succeeded);
}
