//! The Work stream: Hello, assignments, slots, draining and reconnecting.

use super::*;

async fn scripted_workers(node: &Api) -> Vec<Worker> {
    let all = node.try_list_workers(msg! {}).await.unwrap().workers;
    all.into_iter().filter(|worker| worker.name == "scripted").collect()
}

on_every_database!(an_assignment_carries_all_that_a_handler_needs);
async fn an_assignment_carries_all_that_a_handler_needs(db: Database) {
    let node = db.serve("lease = '9s'\n[queues.q]").await;
    node.run(msg! {"id": "before", "kind": "echo"}).await;
    let mut request = tonic::Request::<SubmitRequest>::new(msg! {"task": {
        "id": "a", "kind": "job", "queue": "q", "key": "k", "labels": {"l": "v"}, "timeout": "60s",
        "payload": {"text": "in", "content_type": "text/csv"}, "depends_on": ["before"],
    }});
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    request.metadata_mut().insert("traceparent", trace.parse().unwrap());
    node.client.tasks().submit(request).await.unwrap();

    let mut worker = node.worker("job", 1).await;
    assert_eq!(worker.lease, ms(9000));
    let attempt = worker.next().await;
    assert!(attempt.traceparent.starts_with(&trace[..36]), "{attempt:#?}");
    let expected = msg! {
        "attempt_id": attempt.attempt_id, "task_id": "a", "attempt": 1, "kind": "job", "queue": "q",
        "key": "k", "labels": {"l": "v"}, "timeout": "60s", "depends_on": ["before"],
        "payload": {"text": "in", "content_type": "text/csv"}, "traceparent": attempt.traceparent,
        "max_backoff": "3600s",
    };
    assert_eq!(attempt, expected);
    assert_eq!(node.get("a").await.attempts[0].worker, "scripted");
}

on_every_database!(a_worker_gets_only_its_kinds_and_queues_and_no_more_than_its_slots);
async fn a_worker_gets_only_its_kinds_and_queues_and_no_more_than_its_slots(db: Database) {
    let node = db.serve("[queues.q]").await;
    let spec = |(id, kind, queue)| msg! {"id": id, "kind": kind, "queue": queue};
    let tasks =
        [("x", "c", "q"), ("y", "a", ""), ("1", "a", "q"), ("2", "b", "q"), ("3", "a", "q")];
    node.batch(tasks.map(spec)).await;
    let hello = msg! {"worker_id": "w", "kinds": ["a", "b"], "queues": ["q"], "slots": 2};
    let mut worker = ScriptedWorker::connect(&node, hello).await.unwrap();

    let mut attempts = worker.take(2).await;
    worker.assert_idle().await;
    worker.succeed(&attempts[0], "").await;
    attempts.push(worker.next().await);
    worker.succeed(&attempts[1], "").await;
    worker.assert_idle().await;
    assert_eq!(task_ids(&attempts), ["1", "2", "3"]);
    assert_eq!(node.get("y").await.wait_reason(), WaitReason::NoWorker);
}

on_every_database!(large_assignments_come_in_messages_that_fit);
async fn large_assignments_come_in_messages_that_fit(db: Database) {
    let node = db.serve("").await;
    node.batch(jobs(9, msg! {"payload": {"text": "x".repeat(1 << 20)}})).await;
    // The client refuses a message over 4 MiB.
    node.worker("job", u32::MAX).await.take(9).await;
}

on_every_database!(a_bad_hello_is_refused_by_name);
async fn a_bad_hello_is_refused_by_name(db: Database) {
    let node = db.serve("").await;
    for (field, hello) in [
        ("worker_id", msg! {"kinds": ["job"], "slots": 1}),
        ("kinds", msg! {"worker_id": "w", "slots": 1}),
        ("kinds", msg! {"worker_id": "w", "kinds": ["a b"], "slots": 1}),
        (
            "name",
            msg! {"worker_id": "w", "name": "x".repeat(1 << 20), "kinds": ["job"], "slots": 1},
        ),
        ("slots", msg! {"worker_id": "w", "kinds": ["job"]}),
    ] {
        invalid(ScriptedWorker::connect(&node, hello).await.map(drop), field);
    }
    let reply = node.client.workers().work(tokio_stream::iter([WorkRequest::default()])).await;
    invalid(async { rest(reply?.into_inner()).await }.await, "hello");
}

on_every_database!(a_draining_worker_finishes_its_tasks_and_gets_no_more);
async fn a_draining_worker_finishes_its_tasks_and_gets_no_more(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 9).await;
    node.submit(job("a")).await;
    let attempt = worker.next().await;
    worker.send(msg! {"drain": true});
    worker.sync().await;
    node.submit(job("b")).await;
    worker.succeed(&attempt, "done").await;
    worker.assert_idle().await;
    assert_eq!(result(&node.get("a").await), "done");

    assert_eq!(worker.reconnect(&node, &[]).await.next().await.task_id, "b");
}

on_every_database!(workers_are_listed_from_any_node_until_their_lease_ends);
async fn workers_are_listed_from_any_node_until_their_lease_ends(db: Database) {
    let nodes = db.nodes("lease = '2s'").await;
    let other = nodes.last().unwrap();
    let mut worker = nodes[0].worker("job", 3).await;
    nodes[0].submit(job("a")).await;
    worker.next().await;

    let [listed] = &scripted_workers(other).await[..] else { panic!("not listed once") };
    assert_eq!((&listed.kinds[..], listed.slots, listed.running), (&["job".to_owned()][..], 3, 1));
    assert!(time(listed.last_seen_time) > SystemTime::now() - PATIENCE);
    let all = other.try_list_workers(msg! {}).await.unwrap().workers;
    let first = other.try_list_workers(msg! {"page_size": 1}).await.unwrap();
    let others = other.try_list_workers(msg! {"page_token": first.next_page_token}).await.unwrap();
    assert_eq!((first.workers.len(), others.workers.len()), (1, all.len() - 1));

    drop(worker);
    eventually("the worker to go", async || scripted_workers(other).await.is_empty()).await;
}

on_every_database!(a_new_stream_resumes_attempts_and_gets_those_that_never_arrived);
async fn a_new_stream_resumes_attempts_and_gets_those_that_never_arrived(db: Database) {
    let nodes = db.nodes("").await;
    let (node, other) = (&nodes[0], nodes.last().unwrap());
    let mut old = node.worker("job", 3).await;
    node.batch([job("held"), job("missed"), job("stopped")]).await;
    let (held, missed) = (old.assigned("held").await, old.assigned("missed").await);
    let stopped = old.assigned("stopped").await;
    node.submit(job("queued")).await;
    node.cancel("stopped").await;

    let mut new = old.reconnect(other, &[&held, &stopped]).await;
    old.ended().await;
    assert_eq!(new.next().await, missed);
    assert_eq!(new.stop().await.attempt_id, stopped.attempt_id);
    new.assert_idle().await;
    new.succeed(&held, "done").await;
    let task = node.get("held").await;
    assert_eq!((result(&task), task.attempts.len()), ("done", 1));
    assert_eq!(new.next().await.task_id, "queued");
}

on_every_database!(an_attempt_that_never_arrived_is_not_sent_again_once_cancelled);
async fn an_attempt_that_never_arrived_is_not_sent_again_once_cancelled(db: Database) {
    let node = db.serve("stop_grace = '1h'").await;
    let mut old = node.worker("job", 1).await;
    node.submit(job("a")).await;
    old.next().await;
    node.cancel("a").await;

    let mut new = old.reconnect(&node, &[]).await;
    assert_eq!(node.finished("a").await.state(), State::Cancelled);
    new.assert_idle().await;
}

on_every_database!(an_outcome_sent_twice_counts_once);
async fn an_outcome_sent_twice_counts_once(db: Database) {
    let node = db.serve("").await;
    let mut old = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = old.next().await;
    old.succeed(&attempt, "first").await;
    let recorded = node.get("a").await;

    old.fail(&attempt).await;
    assert!(old.stops.is_empty());
    old.reconnect(&node, &[&attempt]).await.succeed(&attempt, "second").await;
    assert_eq!(node.get("a").await, recorded);
}

on_every_database!(a_report_on_anothers_attempt_changes_nothing);
async fn a_report_on_anothers_attempt_changes_nothing(db: Database) {
    let node = db.serve("").await;
    let mut owner = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let attempt = owner.next().await;
    let before = node.get("a").await;

    let mut other = node.worker("job", 1).await.reconnect(&node, &[&attempt]).await;
    other.finish(&attempt, msg! {"progress": {"done": 1}, "log": "x", "result": {}}).await;
    assert_eq!(node.get("a").await, before);
    owner.succeed(&attempt, "mine").await;
    assert_eq!((result(&node.get("a").await), &*node.log("a", 0).await), ("mine", ""));
}

on_every_database!(an_attempt_id_is_not_reused_with_its_task_id);
async fn an_attempt_id_is_not_reused_with_its_task_id(db: Database) {
    let mut node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let old = worker.next().await;
    worker.succeed(&old, "old").await;
    node.try_delete(msg! {"id": "a"}).await.unwrap();

    node.restart().await;
    let mut worker = worker.reconnect(&node, &[]).await;
    node.submit(job("a")).await;
    assert_ne!(worker.next().await.attempt_id, old.attempt_id);
    worker.succeed(&old, "old").await;
    assert_eq!(node.get("a").await.state(), State::Running);
}
