//! Connect and gRPC-Web byte by byte, for what the real clients in `tests/browser` never send.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;

use super::*;
use crate::conformance::job;

const CONNECT_STREAM: &str = "application/connect+proto";
const GRPC_WEB: &str = "application/grpc-web+proto";
const GRPC_WEB_TEXT: &str = "application/grpc-web-text";

fn envelope(message: &impl Message) -> Vec<u8> {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat()
}

fn call(node: &Node, method: &str, content_type: &str, body: Vec<u8>) -> RequestBuilder {
    let request = http_client().post(node.url(&format!("/taskyard.v1.{method}")));
    request.header("content-type", content_type).header("accept", content_type).body(body)
}

/// The code of a refusal, in lower case, and its message.
async fn refusal(request: RequestBuilder) -> String {
    let response = send(request).await;
    assert_eq!(response.status(), 200);
    if let Some(status) = Status::from_header_map(response.headers()) {
        return format!("{:?}: {}", status.code(), status.message()).to_lowercase();
    }
    let body = response.bytes().await.unwrap();
    assert_eq!(body[0], 2, "the stream did not end at once");
    let error = &serde_json::from_slice::<Value>(&body[5..]).unwrap()["error"];
    let text = |field: &str| error[field].as_str().unwrap();
    format!("{}: {}", text("code").replace('_', ""), text("message")).to_lowercase()
}

#[track_caller]
fn assert_has(text: String, code: &str, words: &str) {
    assert!(text.starts_with(code) && text.contains(words), "{text}");
}

#[tokio::test]
async fn the_guards_and_limits_of_json_hold_and_refuse_in_the_callers_protocol() {
    let node = open_server().await;
    let request = envelope(&SubmitAndWatchRequest { task: Some(job("a")) });
    for protocol in [CONNECT_STREAM, GRPC_WEB] {
        let submit = |body| call(&node, "TaskService/SubmitAndWatch", protocol, body);
        let foreign = submit(request.clone()).header("origin", "https://example.com");
        assert_has(refusal(foreign).await, "permissiondenied", "allowed_origins");
        let rebound = submit(request.clone()).header("host", "rebound.example");
        assert_has(refusal(rebound).await, "permissiondenied", "loopback host");
        let huge = submit(vec![0; (16 << 20) + 1]).header("transfer-encoding", "chunked");
        assert_has(refusal(huge).await, "invalidargument", "16 mib");
        assert_has(refusal(submit(request[..8].into())).await, "invalidargument", "message");
        let work = call(&node, "WorkerService/Work", protocol, Vec::new());
        assert_has(refusal(work).await, "invalidargument", "over grpc");
    }
    let as_json = call(&node, "TaskService/Submit", "application/grpc-web+json", Vec::new());
    assert_has(refusal(as_json).await, "invalidargument", GRPC_WEB);
    assert_eq!(node.list(msg! {}).await, []);
}

#[tokio::test]
async fn the_server_keeps_a_connect_deadline_and_names_a_header_that_it_cannot_honour() {
    let node = open_server().await;
    node.submit(job("a")).await;
    let get = |name, value| {
        let request = post(&node, "TaskService/Get", r#"{"id": "a", "wait": "600s"}"#);
        request.header("connect-protocol-version", "1").header(name, value)
    };
    assert_eq!(answer(get("connect-timeout-ms", "50"), 504).await["code"], "deadline_exceeded");
    assert_says(&answer(get("connect-timeout-ms", "1s"), 400).await, "connect-timeout-ms");
    assert_eq!(answer(get("content-encoding", "gzip"), 501).await["code"], "unimplemented");

    let watch = call(&node, "TaskService/Watch", CONNECT_STREAM, envelope(&watch_of("a")));
    let body = send(watch.header("connect-timeout-ms", "200")).await.text();
    assert!(within("the deadline", body).await.unwrap().contains("deadline_exceeded"));
}

fn watch_of(id: &str) -> WatchRequest {
    msg! {"id": id}
}

#[tokio::test]
async fn a_stream_is_told_of_a_shutdown() {
    let endings = [(CONNECT_STREAM, r#""code":"unavailable""#), (GRPC_WEB, "grpc-status:14")];
    for (protocol, ending) in endings {
        let mut node = open_server().await;
        node.submit(job("a")).await;
        let watch =
            send(call(&node, "TaskService/Watch", protocol, envelope(&watch_of("a")))).await;
        node.terminate().await;
        let body = watch.text().await.unwrap();
        assert!(body.contains(ending), "{body}");
    }
}

#[tokio::test]
async fn grpc_web_speaks_base64_and_answers_health_checks() {
    let node = server_with_token().await;
    let payload = "x".repeat(100_000);
    let request: SubmitAndWatchRequest =
        msg! {"task": {"kind": "echo", "payload": {"text": payload}}};
    let body = BASE64_STANDARD.encode(envelope(&request)).into();
    let submit = call(&node, "TaskService/SubmitAndWatch", GRPC_WEB_TEXT, body).bearer_auth(SECRET);
    let text = send(submit).await.bytes().await.unwrap();
    // Each frame is padded on its own.
    let bytes: Vec<_> = text.chunks(4).flat_map(|it| BASE64_STANDARD.decode(it).unwrap()).collect();
    let replies = String::from_utf8_lossy(&bytes);
    assert!(replies.contains(&payload) && replies.ends_with("grpc-status:0\r\n"));

    let check = http_client().post(node.url("/grpc.health.v1.Health/Check"));
    let reply = send(check.header("content-type", GRPC_WEB).body(envelope(&()))).await;
    let serving = tonic_health::pb::HealthCheckResponse { status: 1 };
    assert!(reply.bytes().await.unwrap().starts_with(&envelope(&serving)));
}

#[tokio::test]
async fn replies_that_nobody_reads_count_against_the_memory_budget() {
    for protocol in [CONNECT_STREAM, GRPC_WEB, GRPC_WEB_TEXT] {
        let node = open_server().await;
        // Six times as large in JSON, so that the Get below needs more room than a stream leaves.
        let text = "\u{1}".repeat(1 << 20);
        node.run(msg! {"id": "a", "kind": "echo", "payload": {"text": text}}).await;
        let mut body = envelope(&watch_of("a"));
        if protocol == GRPC_WEB_TEXT {
            body = BASE64_STANDARD.encode(body).into();
        }
        let deaf = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge();
        let deaf = deaf.http2_initial_stream_window_size(1024).build().unwrap();
        let mut unread = Vec::new();
        for _ in 0..60 {
            let watch = call(&node, "TaskService/Watch", protocol, body.clone()).build().unwrap();
            unread.push(deaf.execute(watch).await);
        }
        let get = || send(post(&node, "TaskService/Get", r#"{"id": "a"}"#));
        eventually(protocol, async || get().await.status() == 503).await;
    }
}
