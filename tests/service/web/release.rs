//! Release paths, as vendors' servers and browsers call them.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use taskyard::limits;

use super::*;

/// Submits a held task, and gives the URL that releases it.
async fn held(node: &Node, id: &str) -> String {
    let admin = node.with_token(SECRET);
    admin.submit(msg! {"id": id, "kind": "echo", "hold": true, "payload": {"text": "old"}}).await;
    let share = admin.try_share(msg! {"id": id, "may_release": true}).await.unwrap();
    node.url(&share.release_path)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn any_body_becomes_the_payload_with_its_type() {
    let node = server_with_token().await;
    let largest = vec![b'x'; limits::PAYLOAD_BYTES];
    for (id, content_type, encoding, body) in [
        ("json", JSON, "identity", &br#"{"n": 9007199254740993}"#[..]),
        ("form", "application/x-www-form-urlencoded", "identity", b"approved=yes"),
        ("binary", "image/png", "identity", b"\x89PNG\x00"),
        ("largest", "text/plain", "identity", &largest),
        ("packed", "text/csv", "gzip", b"a,b\r\n"),
    ] {
        let request = http_client().post(held(&node, id).await + "?vendor=1");
        let request = request
            .header("content-type", content_type)
            .header("content-encoding", encoding)
            .bearer_auth("the vendor's own")
            .body(if encoding == "gzip" { gzip(body) } else { body.to_vec() });
        assert_eq!(answer(request, 200).await, serde_json::json!({}));
        let outcome = node.with_token(SECRET).finished(id).await.outcome;
        assert!(
            outcome == Some(task::Outcome::Result(Payload::from_bytes(body, content_type))),
            "{id}"
        );
    }
}

#[tokio::test]
async fn a_repeat_is_safe_and_another_body_is_refused() {
    let node = server_with_token().await;
    let url = held(&node, "a").await;
    let form = |body| http_client().post(&url).header("origin", "https://mail.example").body(body);
    let page = send(form("yes").header("accept", "text/html,*/*;q=0.8")).await;
    assert_eq!(page.text().await.unwrap(), "Received. Thank you.\n");
    answer(form("yes"), 200).await;
    assert_eq!(answer(form("no"), 400).await["status"], "FAILED_PRECONDITION");
    assert_eq!(result(&node.with_token(SECRET).finished("a").await), "yes");
}

#[tokio::test]
async fn only_a_post_releases_and_the_secret_is_not_logged() {
    let config = format!("[tokens.ops]\nsecret = '{SECRET}'\nroles = ['admin']");
    let node = Database::sqlite().launch(&config).env([("RUST_LOG", "debug")]).start().await;
    let url = held(&node, "a").await;
    // Mail scanners and link previews fetch every address that they see.
    for request in [http_client().get(&url), http_client().head(&url)] {
        assert_eq!(send(request).await.status(), 405);
    }
    answer(http_client().post(format!("{url}x")), 401).await;
    assert_eq!(node.with_token(SECRET).get("a").await.state(), State::Waiting);

    answer(http_client().post(&url), 200).await;
    assert_eq!(node.with_token(SECRET).finished("a").await.state(), State::Succeeded);
    assert!(!node.server_log().contains(url.rsplit('/').next().unwrap()));
}

#[tokio::test]
async fn any_page_may_call_a_release_path_and_read_its_answer() {
    let node = server_with_token().await;
    let from_elsewhere = |method: &str| {
        let request = http_client().request(method.parse().unwrap(), node.url("/release/forged"));
        request.header("origin", "https://elsewhere.example")
    };
    let preflight = from_elsewhere("OPTIONS")
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", "content-type");
    for (request, status) in
        [(preflight, 200), (from_elsewhere("POST"), 401), (from_elsewhere("GET"), 405)]
    {
        let response = send(request).await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers()["access-control-allow-origin"], "*");
        assert_eq!(response.headers()["cache-control"], "no-store");
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_a_payload_is_refused() {
    let node = server_with_token().await;
    let encoded = |encoding: &str, body: Vec<u8>| {
        http_client().post(node.url("/release/x")).header("content-encoding", encoding).body(body)
    };
    let too_large = gzip(&vec![0; limits::PAYLOAD_BYTES + 1]);
    assert_says(&answer(encoded("gzip", too_large), 413).await, "1 MiB");
    assert_says(&answer(encoded("gzip", b"plain".into()), 400).await, "gzip");
    assert_says(&answer(encoded("br", b"plain".into()), 415).await, "Content-Encoding");
}
