//! A unique key absorbs submits until its task starts.

use super::*;

/// A task with the unique key `k`.
fn once(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "job", "unique": {"key": "k"}}
}

/// Likewise, but it replaces the payload, and waits an hour.
fn debounced(id: &str, text: &str) -> TaskSpec {
    msg! {
        "id": id, "kind": "job", "unique": {"key": "k", "replace": true}, "delay": "3600s",
        "payload": {"text": text},
    }
}

/// Checks that a submit makes no task, and gives the task that it returned.
async fn duplicate(node: &Api, spec: TaskSpec) -> Task {
    let reply = node.try_submit(spec).await.unwrap();
    assert!(reply.duplicate, "{reply:#?}");
    reply.task.unwrap()
}

on_every_database!(a_key_absorbs_submits_until_the_first_start);
async fn a_key_absorbs_submits_until_the_first_start(db: Database) {
    let mut node = db.serve("").await;
    let first =
        msg! {"payload": {"text": "first"}, "retry": {"initial_backoff": "3600s"}, "hold": true};
    node.submit(TaskSpec { id: "a".into(), kind: "job".into(), unique: once("").unique, ..first })
        .await;
    assert_eq!(duplicate(&node, once("")).await.id, "a");
    node.release("a").await;
    node.restart().await;
    assert_eq!(
        duplicate(&node, TaskSpec { payload: Some(msg! {"text": "no"}), ..once("") }).await.id,
        "a"
    );

    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    assert_eq!(attempt.payload, Some(msg! {"text": "first"}));
    assert_eq!(node.submit(TaskSpec { hold: true, ..once("b") }).await.id, "b");
    // Backing off, "a" does not take the key again.
    worker.fail(&attempt).await;
    node.cancel("b").await;
    node.restart().await;
    assert_eq!(node.submit(once("c")).await.id, "c");
}

on_every_database!(a_key_is_exact_and_belongs_to_one_kind_and_queue);
async fn a_key_is_exact_and_belongs_to_one_kind_and_queue(db: Database) {
    let node = db.serve("[queues.q]").await;
    let keyed = |key: &str| msg! {"kind": "job", "unique": {"key": key}};
    let others = [keyed("K"), keyed("k "), keyed("é"), keyed("e"), in_queue("q", once(""))];
    for spec in [once(""), TaskSpec { kind: "other".into(), ..once("") }].into_iter().chain(others)
    {
        let first = node.try_submit(spec.clone()).await.unwrap();
        assert!(!first.duplicate, "{spec:?}");
        assert_eq!(duplicate(&node, spec).await.id, first.task.unwrap().id);
    }
}

on_every_database!(with_until_finished_only_a_final_state_frees_the_key);
async fn with_until_finished_only_a_final_state_frees_the_key(db: Database) {
    let mut node = db.serve("").await;
    let exclusive =
        |id: &str| msg! {"id": id, "kind": "job", "unique": {"key": "k", "until_finished": true}};
    let mut worker = node.worker("job", 9).await;
    node.submit(exclusive("a")).await;
    let attempt = worker.next().await;
    node.restart().await;
    assert_eq!(duplicate(&node, exclusive("")).await.state(), State::Running);
    let mut worker = worker.reconnect(&node, &[&attempt]).await;
    worker.finish(&attempt, msg! {"snooze": {"delay": "0.001s"}}).await;
    assert_eq!(duplicate(&node, exclusive("")).await.id, "a");
    let attempt = worker.next().await;
    worker.fail_for_good(&attempt).await;

    assert_eq!(node.submit(exclusive("b")).await.id, "b");
    let attempt = worker.next().await;
    refused(node.try_retry(msg! {"id": "a"}).await, Code::FailedPrecondition, "UNIQUE_KEY_HELD");
    worker.succeed(&attempt, "").await;
    node.retry("a").await;
    assert_eq!(duplicate(&node, exclusive("")).await.id, "a");
}

on_every_database!(replace_takes_the_new_payload_run_time_and_expiry);
async fn replace_takes_the_new_payload_run_time_and_expiry(db: Database) {
    let mut node = db.serve("").await;
    let mut worker = node.worker("job", 9).await;
    let first = node.submit(debounced("a", "one")).await;
    let expiry = Some(task_spec::Expiry::Ttl(ms(7_200_000).try_into().unwrap()));
    let second = duplicate(&node, TaskSpec { expiry, ..debounced("b", "two") }).await;
    assert!(
        second.revision > first.revision && time(second.next_run_time) > time(first.next_run_time)
    );
    assert_eq!(time(second.expire_time), time(second.next_run_time) + ms(3_600_000));
    worker.assert_idle().await;

    node.restart().await;
    let stored = node.get("a").await;
    assert_eq!(
        (payload(&stored), stored.next_run_time, stored.expire_time),
        ("two", second.next_run_time, second.expire_time)
    );
    let last = duplicate(&node, TaskSpec { not_before: None, ..debounced("c", "three") }).await;
    assert_eq!(last.expire_time, None);
    let attempt = node.worker("job", 9).await.next().await;
    assert_eq!((&*attempt.task_id, attempt.payload), ("a", Some(msg! {"text": "three"})));
}

#[tokio::test]
async fn replace_with_a_delay_takes_a_queued_task_back_to_waiting() {
    let node = Database::sqlite().serve("").await;
    node.submit(once("a")).await;
    let task = duplicate(&node, debounced("", "later")).await;
    assert_eq!(standing(&task), (State::Waiting, WaitReason::Delayed));
    node.worker("job", 1).await.assert_idle().await;
    assert_eq!(node.queue("default").await.counts, Some(msg! {"waiting": 1}));
}

on_every_database!(repeating_a_submit_never_replaces_again_or_makes_a_second_task);
async fn repeating_a_submit_never_replaces_again_or_makes_a_second_task(db: Database) {
    let mut node = db.serve("").await;
    let submits = [debounced("a", "one"), debounced("b", "two"), debounced("c", "three")];
    for spec in submits.clone() {
        assert_eq!(node.submit(spec).await.id, "a");
    }
    let repeat = async |node: &Api| {
        let before = node.get("a").await;
        for spec in submits.iter().rev() {
            assert_eq!(duplicate(node, spec.clone()).await.id, "a");
            let other = node.try_submit(debounced(&spec.id, "other")).await;
            refused(other, Code::AlreadyExists, "ID_TAKEN");
        }
        assert_eq!((payload(&before), &node.get("a").await), ("three", &before));
    };
    repeat(&node).await;
    node.cancel("a").await;
    node.restart().await;
    repeat(&node).await;

    node.try_delete(msg! {"id": "b"}).await.unwrap();
    assert!(!node.exists("a").await && !node.exists("c").await);
    assert_eq!(node.submit(job("c")).await.id, "c");
}

#[tokio::test]
async fn an_absorbed_id_names_the_task_in_every_call() {
    let node = Database::sqlite().serve("").await;
    node.submit(TaskSpec { hold: true, ..once("real") }).await;
    duplicate(&node, once("alias")).await;
    let watch = node.try_watch(msg! {"id": "alias"}).await.unwrap();
    let updated = node.try_update(msg! {"id": "alias", "priority": 1}).await.unwrap().task.unwrap();
    let replies =
        [updated, node.get("alias").await, node.release("alias").await, node.cancel("alias").await];
    assert_eq!(ids(&replies), ["real"; 4]);
    assert_eq!(rest(watch).await.unwrap().pop().unwrap().task.unwrap().state(), State::Cancelled);

    assert_eq!(node.retry("alias").await.id, "real");
    node.submit(job_after("next", &["alias"])).await;
    let mut worker = node.worker("job", 9).await;
    let attempt = worker.next().await;
    node.try_upload(&attempt, "f", b"file").await.unwrap();
    worker.finish(&attempt, msg! {"log": "said", "result": {}}).await;
    assert_eq!(worker.next().await.depends_on, ["alias"]);
    assert_eq!(
        (node.log("alias", 0).await, node.download("alias", "f").await),
        ("said".into(), b"file".into())
    );
    assert_eq!(ids(&node.list(msg! {}).await), ["next", "real"]);
}

#[tokio::test]
async fn a_batch_a_stream_and_json_absorb_too() {
    let node = Database::sqlite().serve("").await;
    let tasks = vec![debounced("a", "one"), job("plain"), debounced("b", "two")];
    let reply = node.try_batch(SubmitBatchRequest { tasks }).await.unwrap();
    assert_eq!(reply, msg! {"ids": ["a", "plain", "a"], "duplicates": 1});
    assert_eq!(payload(&node.get("b").await), "two");

    let requests = [debounced("c", "three"), debounced("d", "four")]
        .map(|task| SubmitStreamRequest { task: Some(task) });
    let replies = node.client.tasks().submit_stream(tokio_stream::iter(requests)).await.unwrap();
    assert_eq!(
        rest(replies.into_inner()).await.unwrap(),
        vec![msg! {"id": "a", "duplicate": true}; 2]
    );
    assert_eq!(payload(&node.get("a").await), "four");

    let request = json!({"task": {"kind": "job", "unique": {"key": "k"}}});
    let reply = over_json(&node, "TaskService/Submit", request).await;
    assert_eq!((&reply["task"]["id"], &reply["duplicate"]), (&json!("a"), &json!(true)));
    shows_metric(&node, "absorbed_total{queue=default} 4").await;
    shows_metric(&node, "submitted_total{queue=default} 2").await;
}

#[tokio::test]
async fn a_batch_that_is_refused_replaces_nothing_and_takes_no_key() {
    let node = Database::sqlite().serve("").await;
    node.submit(debounced("a", "one")).await;
    let fresh = msg! {"id": "fresh", "kind": "job", "unique": {"key": "other"}};
    let tasks = vec![debounced("b", "two"), TaskSpec::clone(&fresh), job_after("", &["nope"])];
    refused(node.try_batch(SubmitBatchRequest { tasks }).await, Code::NotFound, "TASK_NOT_FOUND");
    assert!(payload(&node.get("a").await) == "one" && !node.exists("b").await);
    assert!(!node.try_submit(fresh).await.unwrap().duplicate);
}

#[tokio::test]
async fn a_retry_takes_the_key_again_unless_it_is_held() {
    let node = Database::sqlite().serve("").await;
    node.submit(TaskSpec {
        expiry: Some(task_spec::Expiry::Ttl(ms(1).try_into().unwrap())),
        ..once("a")
    })
    .await;
    expires(&node, "a").await;
    assert_eq!(node.submit(once("b")).await.id, "b");
    node.run(job_after("dependent", &["a"])).await;
    for id in ["a", "dependent"] {
        refused(node.try_retry(msg! {"id": id}).await, Code::FailedPrecondition, "UNIQUE_KEY_HELD");
        assert_eq!(node.get(id).await.state(), State::Failed);
    }
    node.try_delete(msg! {"id": "dependent"}).await.unwrap();

    node.cancel("b").await;
    assert_eq!(node.try_retry(msg! {"filter": {"kind": "job"}}).await.unwrap().count, 1);
    let queued = node.list(msg! {"states": ["STATE_QUEUED"]}).await;
    assert_eq!(ids(&queued), [duplicate(&node, once("")).await.id]);
}

#[tokio::test]
async fn an_absorbed_submit_is_not_held_to_capacity() {
    let node = Database::sqlite().serve("[queues.default]\nconcurrency = 1\ncapacity = 0").await;
    assert_eq!(node.batch([once("a"), once("b"), once("c")]).await, ["a"; 3]);
    refused(node.try_submit(job("")).await, Code::ResourceExhausted, "QUEUE_FULL");
    assert_eq!(duplicate(&node, once("")).await.id, "a");
}

#[tokio::test]
async fn an_absorbed_id_is_hidden_as_its_task_is_and_is_pruned_with_it() {
    let config = "
        [queues.other]
        [tokens]
        admin = { secret = 'admin', roles = ['admin'] }
        other = { secret = 'other', roles = ['admin'], queues = ['other'] }";
    let node = Database::sqlite().serve(config).await;
    let (admin, other) = (node.with_token("admin"), node.with_token("other"));
    assert_eq!(admin.batch([once("real"), once("alias")]).await, ["real"; 2]);
    let status =
        refused(other.try_cancel(msg! {"id": "alias"}).await, Code::NotFound, "TASK_NOT_FOUND");
    assert!(!status.message().contains("real"), "{status}");
    let status = refused(
        other.try_submit(in_queue("other", once("alias"))).await,
        Code::AlreadyExists,
        "ID_TAKEN",
    );
    assert!(!status.message().contains("real"), "{status}");

    admin.cancel("real").await;
    admin.set_queue("default", msg! {"retention": "0.001s"}).await;
    eventually("pruning", async || !admin.exists("real").await).await;
    assert_eq!(admin.submit(job("alias")).await.id, "alias");
}

#[tokio::test]
async fn mixtures_with_no_clear_meaning_are_refused() {
    let node = Database::sqlite().serve("").await;
    node.submit(TaskSpec { hold: true, ..job("held") }).await;
    let with = |unique: Unique| TaskSpec { unique: Some(unique), ..job("") };
    for tasks in [
        vec![with(msg! {})],
        vec![with(msg! {"key": "x".repeat(256)})],
        vec![with(msg! {"key": "k", "replace": true, "until_finished": true})],
        vec![TaskSpec { parent_id: "held".into(), ..once("") }],
        vec![TaskSpec { depends_on: vec!["held".into()], ..once("") }],
        vec![once("a"), job_under("", "a")],
        vec![job_after("", &["a"]), once("a")],
    ] {
        invalid(node.try_batch(SubmitBatchRequest { tasks }).await, "unique");
    }
    invalid(try_schedule(&node, vec![once("")]).await, "unique");
    assert_eq!(ids(&node.list(msg! {}).await), ["held"]);

    node.submit(TaskSpec { hold: true, ..once("a") }).await;
    let status =
        refused(node.try_submit(job_under("", "a")).await, Code::InvalidArgument, "INVALID_FIELD");
    assert!(status.message().contains("unique"), "{status}");
}
