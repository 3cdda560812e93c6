//! Which hosts and web pages may reach the server, and what browsers are told.

use taskyard::{Client, Config, Server, client::Transport};
use tonic::transport::Channel;

use super::*;

const FRIEND: &str = "https://app.example.com";

fn list(node: &Node) -> RequestBuilder {
    post(node, "TaskService/List", "{}")
}

#[tokio::test]
async fn an_open_server_refuses_to_listen_beyond_loopback() {
    let config = Config { listen: "0.0.0.0:0".into(), ..Config::default() };
    let refusal = Server::new(config).start().await.unwrap_err().to_string();
    assert!(refusal.contains("tokens") && refusal.contains("--insecure"), "{refusal}");
}

#[tokio::test]
async fn an_open_server_answers_only_a_loopback_host() {
    let node = open_server().await;
    for host in ["localhost", "LOCALHOST:80", "127.0.0.1:1", "127.0.0.2", "[::1]:50051"] {
        answer(list(&node).header("host", host), 200).await;
    }
    for host in ["rebound.example", "127.0.0.1.example", "localhost.example:80", "192.0.2.1"] {
        assert_says(&answer(list(&node).header("host", host), 403).await, "loopback Host");
        answer(http_client().get(node.url("/")).header("host", host), 403).await;
    }

    let endpoint = Channel::from_shared(node.url("")).unwrap();
    let channel = endpoint.origin("http://rebound.example".parse().unwrap()).connect_lazy();
    let reply = Client::new(Transport::new(channel)).tasks().list(ListRequest::default()).await;
    refused(reply, Code::PermissionDenied, "NOT_ALLOWED");
}

#[tokio::test]
async fn a_server_with_tokens_answers_any_host() {
    let node = server_with_token().await;
    answer(list(&node).bearer_auth(SECRET).header("host", "tasks.example.com"), 200).await;
}

#[tokio::test]
async fn only_the_servers_own_pages_and_allowed_origins_may_call() {
    let node = Database::sqlite().serve(&format!("allowed_origins = ['{FRIEND}']")).await;
    answer(list(&node).header("origin", node.url("")), 200).await;
    let friendly = send(list(&node).header("origin", FRIEND)).await;
    assert_eq!(friendly.status(), 200);
    assert_eq!(friendly.headers()["access-control-allow-origin"], FRIEND);

    let submit = || post(&node, "TaskService/Submit", r#"{"task": {"kind": "echo"}}"#);
    for origin in ["null", "http://127.0.0.1:1", "http://app.example.com", "https://example.com"] {
        assert_says(&answer(submit().header("origin", origin), 403).await, "allowed_origins");
    }
    let mut request = tonic::Request::new(msg! {"task": {"kind": "echo"}});
    request.metadata_mut().insert("origin", "https://example.com".parse().unwrap());
    let reply = node.client.tasks().submit(request as tonic::Request<SubmitRequest>).await;
    refused(reply, Code::PermissionDenied, "NOT_ALLOWED");
    assert_eq!(node.list(msg! {}).await, []);
}

#[tokio::test]
async fn a_preflight_is_granted_only_to_an_allowed_origin() {
    let node = Database::sqlite().serve(&format!("allowed_origins = ['{FRIEND}']")).await;
    let preflight = |origin| {
        http_client()
            .request(http::Method::OPTIONS, node.url("/taskyard.v1.TaskService/Submit"))
            .header("origin", origin)
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization,content-type")
    };
    let granted = send(preflight(FRIEND)).await;
    assert_eq!(granted.headers()["access-control-allow-origin"], FRIEND);
    assert_eq!(granted.headers()["access-control-allow-headers"], "authorization,content-type");
    let denied = send(preflight("https://example.com")).await;
    assert!(!denied.headers().contains_key("access-control-allow-origin"));
}

#[tokio::test]
async fn the_pages_need_no_token_and_may_load_only_their_own_files() {
    let node = server_with_token().await;
    for (path, content_type) in [("/", "html"), ("/share", "html"), ("/center/main.js", "script")] {
        let page = send(http_client().get(node.url(path))).await;
        let header = |name| page.headers()[name].to_str().unwrap();
        assert_eq!(page.status(), 200);
        assert!(header("content-type").contains(content_type));
        assert!(header("content-security-policy").contains("script-src 'self';"));
        assert_eq!(header("x-frame-options"), "DENY");
        let again = http_client().get(node.url(path)).header("if-none-match", header("etag"));
        assert_eq!(send(again).await.status(), 304);
    }
    answer(http_client().get(node.url("/center/..%2Fmod.rs")), 404).await;
}
