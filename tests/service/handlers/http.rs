//! The HTTP handler, against a server of the test's own.

mod replies;
mod webhooks;

use ::http::{HeaderMap, Method, StatusCode, Uri};
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use taskyard::limits;
use tokio::{net::TcpListener, sync::oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// A request that waits for the test to answer it.
struct Call {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
    reply: oneshot::Sender<Response>,
}

impl Call {
    fn header(&self, name: &str) -> String {
        self.headers[name].to_str().unwrap().into()
    }

    fn answer(self, response: impl IntoResponse) {
        self.reply.send(response.into_response()).unwrap();
    }
}

/// A server whose kind `call` goes to `path` here.
struct Hook {
    node: Node,
    calls: mpsc::UnboundedReceiver<Call>,
    _listener: AbortOnDropHandle<std::io::Result<()>>,
}

impl Hook {
    async fn start(path: &str, settings: &str) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let take = move |method, uri, headers, body| async move {
            let (reply, answer) = oneshot::channel();
            let _ = sender.send(Call { method, uri, headers, body, reply });
            answer.await.unwrap_or_default()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{path}", listener.local_addr().unwrap());
        let serve = axum::serve(listener, axum::Router::new().fallback(take)).into_future();
        let config = format!("stop_grace = '1h'\n[kinds.call]\nurl = '{url}'\n{settings}");
        let node = Database::sqlite().serve(&config).await;
        Hook { node, calls, _listener: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }

    async fn next(&mut self) -> Call {
        told(&mut self.calls).await
    }

    /// Runs a task whose first call gets `response`, and whose second, if any, succeeds.
    async fn run(&mut self, response: impl IntoResponse) -> Task {
        let id = self.node.submit(thrice("call", "")).await.id;
        self.next().await.answer(response);
        loop {
            tokio::select! {
                task = self.node.finished(&id) => return task,
                call = told(&mut self.calls) => call.answer("second"),
            }
        }
    }
}

#[tokio::test]
async fn the_payload_is_the_request_and_the_body_is_the_result() {
    let settings = "method = 'PUT'\nheaders = { Authorization = 'Bearer abc' }";
    let mut hook = Hook::start("/contacts/{name}?n={big}&x={exact}", settings).await;
    let payload = r#"{"name": "a/b?c é", "big": 9007199254740993, "exact": 1.10}"#;
    let spec = once("call", "").payload(Payload::text(payload, JSON));

    let answer = async {
        let call = told(&mut hook.calls).await;
        assert_eq!(call.uri, "/contacts/a%2Fb%3Fc%20%C3%A9?n=9007199254740993&x=1.10");
        assert_eq!((&call.method, &*call.body), (&Method::PUT, payload));
        let headers =
            ["authorization", "content-type", "traceparent"].map(|name| call.header(name));
        assert_eq!(headers, ["Bearer abc", JSON, TRACEPARENT]);
        call.answer(([("content-type", JSON)], payload));
    };
    let (task, ()) = tokio::join!(run_traced(&hook.node, spec), answer);
    assert_eq!(task.outcome, Some(task::Outcome::Result(Payload::text(payload, JSON))));

    for (name, problem) in [("..", ". or .."), ("", "empty")] {
        let payload = format!(r#"{{"name": "{name}", "big": 1, "exact": 1}}"#);
        assert_failed(&hook.node.run(thrice("call", &payload)).await, 1, problem);
    }
}

#[tokio::test]
async fn a_request_is_signed_and_its_key_changes_only_with_the_task_or_payload() {
    let settings = format!("signing_secret = 'whsec_{}'", BASE64_STANDARD.encode("the key"));
    let mut hook = Hook::start("/", &settings).await;
    let key_of_next = async |hook: &mut Hook, status: StatusCode| {
        let call = hook.next().await;
        let signed =
            [call.header("webhook-id"), call.header("webhook-timestamp"), call.body.clone()];
        let mac = Hmac::<sha2::Sha256>::new_from_slice(b"the key").unwrap();
        let mac = mac.chain_update(signed.join(".")).finalize().into_bytes();
        assert_eq!(call.header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(mac)));
        let key = call.header("idempotency-key");
        call.answer(status);
        key
    };

    hook.node.submit(thrice("call", "one").id("a")).await;
    let first = key_of_next(&mut hook, StatusCode::BAD_GATEWAY).await;
    assert_eq!(key_of_next(&mut hook, StatusCode::BAD_REQUEST).await, first);
    hook.node.finished("a").await;
    hook.node.try_retry(msg! {"id": "a", "payload": {"text": "two"}}).await.unwrap();
    assert_ne!(key_of_next(&mut hook, StatusCode::OK).await, first);
    hook.node.submit(thrice("call", "one").id("b")).await;
    assert_ne!(key_of_next(&mut hook, StatusCode::OK).await, first);
}

#[tokio::test]
async fn the_status_decides_whether_the_task_is_tried_again() {
    let mut hook = Hook::start("/", "").await;
    for code in [408, 409, 421, 425, 429, 500, 503] {
        let task = hook.run(StatusCode::from_u16(code).unwrap()).await;
        assert_eq!(attempt_failures(&task), [Some(FailureReason::Error), None], "{code}");
    }
    assert_failed(&hook.run((StatusCode::NOT_FOUND, "who?")).await, 1, "404 Not Found: who?");
    assert_failed(&hook.run(axum::response::Redirect::temporary("/next")).await, 1, "307");
}

#[tokio::test]
async fn retry_after_snoozes_within_bounds_and_holds_back_similar_tasks() {
    let mut hook = Hook::start("/", "retry = { max_backoff = '10m' }").await;
    let in_five_minutes = std::time::SystemTime::now() + Duration::from_secs(300);
    for (key, (header, seconds)) in [
        ("120", 120..=120),
        (&*httpdate::fmt_http_date(in_five_minutes), 250..=300),
        ("99999999999999999999999999", 600..=600),
        ("-5", 1..=1),
    ]
    .into_iter()
    .enumerate()
    {
        let id = hook.node.submit(once("call", "").key(key.to_string())).await.id;
        let call = hook.next().await;
        let answer =
            async { call.answer((StatusCode::TOO_MANY_REQUESTS, [("retry-after", header)])) };
        let task = hook.node.after(&id, answer, |task| task.next_run_time.is_some()).await;
        assert_eq!(attempt_failures(&task), [Some(FailureReason::Snoozed)]);
        let delay = time(task.next_run_time).duration_since(time(task.attempts[0].end_time));
        assert!(seconds.contains(&(delay.unwrap().as_secs_f64().round() as u64)), "{task:#?}");
    }
    let similar = hook.node.submit(once("call", "").key("0")).await;
    assert_eq!(hook.node.get(&similar.id).await.wait_reason(), WaitReason::RateLimit);
}

#[tokio::test]
async fn a_body_too_large_for_a_result_becomes_a_result_file() {
    let mut hook = Hook::start("/", "").await;
    assert_eq!(result(&hook.run("x".repeat(limits::PAYLOAD_BYTES)).await).len(), 1 << 20);
    for (size, content_type, name) in [
        (limits::PAYLOAD_BYTES + 1, "application/vnd.api+json", "body.json"),
        (5 << 20, "application/octet-stream", "body"),
    ] {
        let body: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
        let task = hook.run(([("content-type", content_type)], body.clone())).await;
        let pointer: serde_json::Value = serde_json::from_str(result(&task)).unwrap();
        assert_eq!(
            pointer,
            serde_json::json!({"file": name, "size": size, "content_type": content_type})
        );
        assert!(hook.node.download(&task.id, name).await == body);
    }
    let endless = Body::from_stream(futures::stream::repeat(Ok::<_, String>(vec![0x80; 4096])));
    assert_failed(&hook.run((StatusCode::GONE, endless)).await, 1, "410 Gone: \u{fffd}");
}

#[tokio::test]
async fn the_endpoint_is_told_the_task_its_attempt_and_its_key() {
    let mut hook = Hook::start("/", "").await;
    hook.node.submit(thrice("call", "").id("order:7").key(" Zoë 100%")).await;
    for attempt in ["1", "2"] {
        let call = hook.next().await;
        let told =
            ["task-id", "attempt", "key"].map(|name| call.header(&format!("taskyard-{name}")));
        assert_eq!(told, ["order:7", attempt, "%20Zo%C3%AB%20100%25"]);
        call.answer(if attempt == "1" { StatusCode::CONFLICT } else { StatusCode::OK });
    }
    hook.node.submit(once("call", "")).await;
    assert!(!hook.next().await.headers.contains_key("taskyard-key"));
}

#[tokio::test]
async fn a_machine_with_no_certificate_authorities_starts_and_calls() {
    let mut hook = Hook::start("/", "[kinds.secure]\nurl = 'https://127.0.0.1:1/'").await;
    hook.node.terminate().await;
    hook.node.launch = hook.node.launch.clone().env([("SSL_CERT_FILE", "/dev/null")]);
    hook.node.restart().await;
    assert_eq!(result(&hook.run("plain").await), "plain");
    assert!(hook.node.server_log().contains("no certificate authorities"));
}

#[tokio::test]
async fn a_cancel_abandons_the_request_at_once() {
    let mut hook = Hook::start("/", "").await;
    let id = hook.node.submit(once("call", "")).await.id;
    let _unanswered = hook.next().await;
    hook.node.cancel(&id).await;
    hook.node.reaches(&id, State::Cancelled).await;
}

#[tokio::test]
async fn a_network_error_is_retried_and_does_not_quote_the_url() {
    // Bound but not listening, so that it refuses and no other test can take its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let config = format!("[kinds.call]\nurl = 'http://{}/hunter2'", socket.local_addr().unwrap());
    let node = Database::sqlite().serve(&config).await;
    let task = node.run(thrice("call", "")).await;
    assert_failed(&task, 3, "refused");
    assert!(!failure(&task).message.contains("hunter2"));
}
