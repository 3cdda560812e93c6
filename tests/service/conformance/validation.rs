//! Input at each limit is taken, and input past it is refused by name.

use std::collections::BTreeMap;

use super::*;

fn x(length: usize) -> String {
    "x".repeat(length)
}

fn labels(count: usize) -> BTreeMap<String, String> {
    (0..count).map(|n| (format!("{n:x>255}"), x(255))).collect()
}

on_every_database!(a_task_at_every_limit_is_stored_and_run);
async fn a_task_at_every_limit_is_stored_and_run(db: Database) {
    let node = db.serve("").await;
    node.set_queue(&x(100), msg! {}).await;
    let dependencies = node.batch((0..1000).map(|n| job(&format!("{n:x>200}")))).await;
    let id = format!("0._:-{}", x(195));
    let spec: TaskSpec = msg! {
        "id": id, "kind": x(100), "queue": x(100), "key": format!("{}é", x(253)), "title": x(255),
        "labels": labels(32), "payload": {"text": x(1 << 20), "content_type": x(255)},
        "priority": i32::MIN, "timeout": "315360000s", "depends_on": dependencies,
        "retry": {"max_attempts": u32::MAX, "max_snoozes": u32::MAX, "max_backoff": "315360000s"},
    };
    node.submit(spec.clone()).await;

    let _others = eager_worker(&[&node], 500);
    let mut worker = node.worker(&x(100), 1).await;
    let attempt = worker.next().await;
    worker.succeed(&attempt, &x(1 << 20)).await;
    let task = node.get(&id).await;
    assert_eq!(result(&task).len(), 1 << 20);
    assert!(TaskSpec { retry: spec.retry, ..task.spec.unwrap() } == spec);
}

on_every_database!(a_bad_field_of_a_task_is_refused_by_name);
async fn a_bad_field_of_a_task_is_refused_by_name(db: Database) {
    let node = db.serve("").await;
    invalid(node.try_submit(msg! {}).await, "kind");
    invalid(node.client.tasks().submit(SubmitRequest { task: None }).await, "task");

    let too_many: Vec<_> = (0..1001).map(|n| n.to_string()).collect();
    let span = |seconds, nanos| Some(prost_types::Duration { seconds, nanos });
    let at =
        |seconds| Some(task_spec::NotBefore::RunTime(prost_types::Timestamp { seconds, nanos: 0 }));
    let cases: Vec<(&str, &str, TaskSpec)> = vec![
        ("kind", "100", msg! {"kind": x(101)}),
        ("kind", "", msg! {"kind": "a b"}),
        ("id", "200", msg! {"id": x(201)}),
        ("id", "", msg! {"id": "_reserved"}),
        ("id", "", msg! {"id": "a/b"}),
        ("id", "", msg! {"id": "é"}),
        ("queue", "100", msg! {"queue": x(101)}),
        ("on_finish", "", msg! {"on_finish": "-a"}),
        ("key", "255", msg! {"key": format!("{}é", x(254))}),
        ("key", "", msg! {"key": "a\0b"}),
        ("title", "255", msg! {"title": x(256)}),
        ("title", "", msg! {"title": "a\nb"}),
        ("labels", "32", msg! {"labels": labels(33)}),
        ("labels", "255", msg! {"labels": {"a": x(256)}}),
        ("labels", "255", msg! {"labels": {x(256): "a"}}),
        ("labels", "", msg! {"labels": {"a": "\u{7f}"}}),
        ("depends_on", "000", msg! {"depends_on": too_many}),
        ("payload", "1", msg! {"payload": {"text": x((1 << 20) + 1)}}),
        ("payload", "1", msg! {"payload": {"json": x(1 << 20)}}),
        ("payload", "", msg! {"payload": {"json": {"n": [9007199254740992_u64]}}}),
        ("payload", "", msg! {"payload": {"json": -1e300}}),
        ("content_type", "255", msg! {"payload": {"text": "", "content_type": x(256)}}),
        ("delay", "", msg! {"delay": "-1s"}),
        ("delay", "10", msg! {"delay": "320000000s"}),
        ("timeout", "", msg! {"timeout": "-0.001s"}),
        ("timeout", "", TaskSpec { timeout: span(i64::MAX, i32::MAX), ..msg! {} }),
        ("timeout", "", TaskSpec { timeout: span(i64::MIN, i32::MIN), ..msg! {} }),
        ("run_time", "", TaskSpec { not_before: at(i64::MAX), ..msg! {} }),
        ("run_time", "", TaskSpec { not_before: at(i64::MIN), ..msg! {} }),
        ("initial_backoff", "", msg! {"retry": {"initial_backoff": "-1s"}}),
        ("max_backoff", "10", msg! {"retry": {"max_backoff": "320000000s"}}),
    ];
    for (field, limit, mut spec) in cases {
        if spec.kind.is_empty() {
            spec.kind = "job".into();
        }
        let status = invalid(node.try_submit(spec).await, field);
        assert!(status.message().contains(limit), "{field}: no limit in {status}");
    }
    invalid(node.try_batch(SubmitBatchRequest { tasks: jobs(10_001, msg! {}) }).await, "tasks");
    assert_eq!(node.list(msg! {}).await, []);
}

#[tokio::test]
async fn a_request_over_sixteen_mebibytes_is_refused() {
    let node = Database::sqlite().serve("").await;
    let tasks = jobs(17, msg! {"payload": {"text": x(1 << 20)}});
    let status = node.try_batch(SubmitBatchRequest { tasks }).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument, "{status}");
    assert!(status.message().contains("16"), "{status}");
    assert_eq!(node.list(msg! {}).await, []);
}

on_every_database!(a_bad_field_of_any_other_request_is_refused_by_name);
async fn a_bad_field_of_any_other_request_is_refused_by_name(db: Database) {
    let node = db.serve("").await;
    node.submit(job("a")).await;
    invalid(node.try_get(msg! {"id": "a", "wait": "-1s"}).await, "wait");
    invalid(node.try_list(msg! {"page_size": -1}).await, "page_size");
    invalid(node.try_list(msg! {"page_token": "nonsense"}).await, "page_token");
    invalid(node.try_list_queues(msg! {"page_size": -1}).await, "page_size");
    invalid(node.try_list_queues(msg! {"page_token": "?"}).await, "page_token");
    invalid(node.try_list_schedules(msg! {"page_size": -1}).await, "page_size");
    invalid(node.try_list_workers(msg! {"page_size": -1}).await, "page_size");
    invalid(node.try_watch_many(msg! {"filter": {"states": ["STATE_QUEUED"]}}).await, "states");
    invalid(node.try_cancel(msg! {"filter": {}}).await, "filter");
    invalid(node.try_retry(msg! {"filter": {}}).await, "filter");
    invalid(node.try_delete(msg! {"filter": {}}).await, "filter");
    invalid(node.try_retry(msg! {"filter": {"kind": "job"}, "payload": {}}).await, "payload");
    refused(node.try_cancel(msg! {}).await, Code::InvalidArgument, "INVALID_FIELD");
    assert_eq!(node.get("a").await.state(), State::Queued);
}

on_every_database!(text_that_no_task_can_hold_finds_nothing);
async fn text_that_no_task_can_hold_finds_nothing(db: Database) {
    let node = db.serve("").await;
    node.submit(msg! {"id": "a", "kind": "job", "key": "a", "labels": {"a": "a"}}).await;
    let harmless = |status: Status| {
        assert!(matches!(status.code(), Code::InvalidArgument | Code::NotFound), "{status}");
    };
    for text in ["a\0", "a ", "á🦀", "%", "' OR ''='", &x(100_000)] {
        harmless(node.try_get(msg! {"id": text}).await.unwrap_err());
        harmless(node.try_cancel(msg! {"id": text}).await.unwrap_err());
        harmless(node.try_submit(job_after("", &[text])).await.unwrap_err());
        harmless(node.try_submit(job_under("", text)).await.unwrap_err());
        harmless(node.try_get_queue(msg! {"name": text}).await.unwrap_err());
        harmless(node.try_get_schedule(msg! {"name": text}).await.unwrap_err());
        for request in [
            msg! {"filter": {"key": text}},
            msg! {"filter": {"kind": text}},
            msg! {"filter": {"queue": text}},
            msg! {"filter": {"parent_id": text}},
            msg! {"filter": {"labels": {"a": text}}},
        ] {
            node.try_list(request).await.map_or_else(harmless, |page| assert_eq!(page.tasks, []));
        }
    }
}

on_every_database!(an_unknown_task_is_not_found_by_any_call);
async fn an_unknown_task_is_not_found_by_any_call(db: Database) {
    let node = db.serve("").await;
    for reply in [
        node.try_get(msg! {"id": "nope", "wait": "600s"}).await.map(drop),
        node.try_watch(msg! {"id": "nope"}).await.map(drop),
        node.try_read_log(msg! {"id": "nope"}).await.map(drop),
        node.try_download(msg! {"id": "nope", "name": "a"}).await.map(drop),
        node.try_release(msg! {"id": "nope"}).await.map(drop),
        node.try_cancel(msg! {"id": "nope"}).await.map(drop),
        node.try_retry(msg! {"id": "nope"}).await.map(drop),
        node.try_delete(msg! {"id": "nope"}).await.map(drop),
        node.try_share(msg! {"id": "nope"}).await.map(drop),
    ] {
        assert!(refused(reply, Code::NotFound, "TASK_NOT_FOUND").message().contains("nope"));
    }
}

#[tokio::test]
async fn values_that_only_binary_protobuf_can_carry_are_refused() {
    use prost_types::{Value, value::Kind};

    let node = Database::sqlite().serve("").await;
    for number in [f64::NAN, f64::INFINITY] {
        let json = payload::Body::Json(Value { kind: Some(Kind::NumberValue(number)) });
        let payload = Some(Payload { body: Some(json), ..msg! {} });
        invalid(node.try_submit(TaskSpec { payload, ..job("") }).await, "payload");
    }
    for state in [0, -1, 99] {
        let filter = Some(Filter { states: vec![state], ..msg! {} });
        invalid(node.try_list(ListRequest { filter, ..msg! {} }).await, "states");
    }
    let settings = Some(QueueSettings { when_full: 99, ..msg! {} });
    let request = UpdateQueueRequest { settings, ..msg! {"name": "default"} };
    invalid(node.try_update_queue(request).await, "when_full");
    invalid(node.try_list(msg! {"filter": {"labels": labels(1000)}}).await, "labels");
}

#[tokio::test]
async fn a_call_that_takes_one_message_is_refused_a_stream_of_them() {
    let node = Database::sqlite().serve("").await;
    let mut raw = tonic::client::Grpc::new(node.channel.clone());
    raw.ready().await.unwrap();
    let endless = futures::stream::repeat(GetRequest { id: "x".repeat(10_000), wait: None });
    let path = "/taskyard.v1.TaskService/Get".parse().unwrap();
    let codec = tonic_prost::ProstCodec::<GetRequest, GetResponse>::default();
    let reply = raw.client_streaming(tonic::Request::new(endless), path, codec);
    invalid(within("a refusal", reply).await, "request");
}
