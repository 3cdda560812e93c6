//! Unary calls as JSON.

use serde_json::json;
use taskyard::limits;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::*;

#[tokio::test]
async fn a_task_goes_in_and_comes_out_with_every_digit() {
    let node = open_server().await;
    let mut worker = node.worker("job", 1).await;
    let text = r#"{"n": 9007199254740993, "x": 1.10}"#;
    let task = json!({"id": "a", "kind": "job", "payload": {"text": text}});
    answer(post(&node, "TaskService/Submit", json!({"task": task})), 200).await;
    let attempt = worker.next().await;
    worker.report(&attempt, msg! {"progress": {"done": "9007199254740993"}});
    node.wait_for("a", |task| task.progress.is_some()).await;

    let task = &answer(post(&node, "TaskService/Get", json!({"id": "a"})), 200).await["task"];
    assert_eq!(task["spec"]["payload"]["text"], text);
    assert_eq!(task["progress"]["done"], "9007199254740993");

    let settings = r#"{"name": "default", "settings": {"key_capacity": 9007199254740993}}"#;
    let reply = answer(post(&node, "QueueService/UpdateQueue", settings), 200).await;
    assert_eq!(reply["queue"]["settings"]["keyCapacity"], "9007199254740993");
}

#[tokio::test]
async fn every_unary_method_is_reachable_and_the_others_say_how_to_call_them() {
    let node = server_with_token().await;
    for service in DESCRIPTORS.services() {
        for method in service.methods() {
            let url = node.url(&format!("/{}/{}", service.full_name(), method.name()));
            let request = http_client().post(url).header("content-type", "application/json");
            if method.is_client_streaming() {
                assert_says(&answer(request, 400).await, "over gRPC");
            } else if method.is_server_streaming() {
                assert_says(&answer(request, 400).await, "/ws/");
            } else {
                assert_eq!(answer(request, 401).await["reason"], "BAD_TOKEN");
            }
        }
    }
    assert_says(&answer(post(&node, "TaskService/Sumbit", "{}"), 404).await, "Sumbit");
    let get = send(http_client().get(node.url("/taskyard.v1.TaskService/List"))).await;
    assert_eq!((get.status().as_u16(), get.headers()["allow"].as_bytes()), (405, &b"POST"[..]));
    answer(post(&node, "TaskService/List", "{}").bearer_auth(SECRET), 200).await;
}

#[tokio::test]
async fn an_error_has_its_code_reason_details_and_http_status() {
    let node = open_server().await;
    let error = answer(post(&node, "TaskService/Get", json!({"id": "nope"})), 404).await;
    assert_eq!((&error["code"], &error["status"]), (&json!(5), &json!("NOT_FOUND")));
    assert_eq!(error["reason"], "TASK_NOT_FOUND");

    let error = answer(post(&node, "TaskService/Submit", json!({"task": {}})), 400).await;
    let details = error["details"].as_array().unwrap();
    let bad = details.iter().find(|it| it["@type"] == "type.googleapis.com/google.rpc.BadRequest");
    assert!(bad.unwrap()["fieldViolations"][0]["field"].as_str().unwrap().contains("kind"));

    node.set_queue("default", msg! {"concurrency": 1, "capacity": 0}).await;
    node.submit(msg! {"kind": "unserved"}).await;
    let full = send(post(&node, "TaskService/Submit", json!({"task": {"kind": "echo"}}))).await;
    assert_eq!(full.status(), 429);
    assert!(full.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap() >= 1);
}

#[tokio::test]
async fn a_request_that_is_not_the_methods_json_is_refused_with_its_place() {
    let node = open_server().await;
    for (body, words) in [
        (r#"{"task": {"knid": "echo"}}"#, "knid"),
        (r#"{"task": {"kind": "echo", "delay": "soon"}}"#, "task.delay"),
        (r#"{"task": {"kind": "echo"}"#, "line 1"),
        (r#"{"task": {"kind": "echo"}} {}"#, "trailing"),
    ] {
        let error = answer(post(&node, "TaskService/Submit", body), 400).await;
        assert_eq!(error["reason"], "INVALID_FIELD");
        assert_says(&error, words);
    }
    let form = http_client().post(node.url("/taskyard.v1.TaskService/Submit"));
    let form = form.header("content-type", "text/plain").body(r#"{"task": {"kind": "echo"}}"#);
    assert_says(&answer(form, 415).await, "application/json");
    assert_eq!(node.list(msg! {}).await, []);

    let saved = "\u{feff}{\r\n\"task\": {\"kind\": \"echo\"}\r\n}\r\n";
    answer(post(&node, "TaskService/Submit", saved), 200).await;
}

#[tokio::test]
async fn nesting_and_values_are_bounded_and_text_is_not_counted() {
    let node = open_server().await;
    let submit = |payload: String| {
        let body = format!(r#"{{"task": {{"kind": "echo", "payload": {payload}}}}}"#);
        post(&node, "TaskService/Submit", body)
    };
    let nested = |n| format!(r#"{{"json": {}1{}}}"#, r#"{"a":"#.repeat(n), "}".repeat(n));
    answer(submit(nested(29)), 200).await;
    assert_says(&answer(submit(nested(30)), 400).await, "32 deep");
    assert_says(&answer(submit(nested(200_000)), 400).await, "32 deep");

    let many = format!("[{}0]", "0,".repeat(100_000));
    assert_says(&answer(submit(format!(r#"{{"json": {many}}}"#)), 400).await, "100000 values");
    answer(submit(json!({"text": format!("\\\"{many}")}).to_string()), 200).await;
}

#[tokio::test]
async fn an_oversized_request_is_refused_without_being_read_to_its_end() {
    let node = open_server().await;
    let over = limits::REQUEST_BYTES + 1;
    let declared = format!("Content-Length: {over}\r\n\r\n");
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{over:x}\r\n{}", " ".repeat(over));
    for rest in [declared, chunked] {
        let mut stream = TcpStream::connect(node.address).await.unwrap();
        let request = format!(
            "POST /taskyard.v1.TaskService/Submit HTTP/1.1\r\nHost: localhost\r\n\
             Content-Type: application/json\r\n{rest}"
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        let line = within("the refusal", BufReader::new(stream).lines().next_line()).await;
        assert_eq!(line.unwrap().unwrap(), "HTTP/1.1 413 Payload Too Large");
    }
}

#[tokio::test]
async fn the_callers_trace_reaches_the_worker() {
    let node = open_server().await;
    let mut worker = node.worker("job", 1).await;
    let trace = "1234567890abcdef1234567890abcdef";
    let request = post(&node, "TaskService/Submit", json!({"task": {"kind": "job"}}));
    answer(request.header("traceparent", format!("00-{trace}-1234567890abcdef-01")), 200).await;
    assert!(worker.next().await.traceparent.contains(trace));
}

#[tokio::test]
async fn a_waiting_call_ends_at_its_grpc_timeout() {
    let node = open_server().await;
    node.submit(msg! {"id": "a", "kind": "echo", "hold": true}).await;
    let get = |wait: &str, timeout: &str| {
        let request = post(&node, "TaskService/Get", json!({"id": "a", "wait": wait}));
        request.header("grpc-timeout", timeout)
    };
    assert_eq!(answer(get("600s", "100m"), 504).await["status"], "DEADLINE_EXCEEDED");
    answer(get("0s", "99999999H"), 200).await;
    assert_says(&answer(get("0s", "5s"), 400).await, "grpc-timeout");
}

#[tokio::test]
async fn tasks_keys_and_nodes_can_be_managed() {
    let node = open_server().await;
    node.submit(msg! {"id": "a", "kind": "job", "key": "acme"}).await;
    let call = async |method, request: Value| answer(post(&node, method, request), 200).await;

    let updated = call("TaskService/Update", json!({"id": "a", "priority": 7})).await;
    assert_eq!(updated["task"]["spec"]["priority"], 7);
    let key = json!({"queue": "default", "key": "acme", "settings": {"paused": true}});
    call("QueueService/UpdateKey", key).await;
    let keys = call("QueueService/ListKeys", json!({"queue": "default"})).await;
    assert_eq!(keys["keys"][0]["settings"]["paused"], true);
    assert_eq!(call("NodeService/ListNodes", json!({})).await["nodes"][0]["leader"], true);
}
