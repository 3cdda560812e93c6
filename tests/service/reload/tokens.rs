//! Tokens that come, change and go.

use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;
use crate::web::websocket::{Socket, handshake};

const KEPT: &str = "queues.other = {}\ntokens.kept = { secret = 'kept', roles = ['admin'] }\n";

fn with(rights: &str) -> String {
    format!("{KEPT}tokens.app = {{ secret = 'app', {rights} }}")
}

on_every_database!(a_removed_token_loses_its_streams_and_links_and_no_other_does);
async fn a_removed_token_loses_its_streams_and_links_and_no_other_does(db: Database) {
    let mut nodes = nodes(&db, &with("roles = ['admin']")).await;
    let node = nodes.last_mut().unwrap();
    let (app, kept) = (node.with_token("app"), node.with_token("kept"));
    app.submit(msg! {"id": "a", "kind": "nobody"}).await;
    let link = node.with_token(&app.try_share(msg! {"id": "a"}).await.unwrap().token);
    let watch = async |api: &Api| api.try_watch(msg! {"id": "a"}).await.unwrap();
    let (lost, linked, unharmed) = (watch(&app).await, watch(&link).await, watch(&kept).await);
    let waiter = app.clone();
    let waiting =
        tokio::spawn(async move { waiter.try_get(msg! {"id": "a", "wait": "30s"}).await });
    let mut worker = app.worker("job", 1).await;
    let (_submits, requests) = tokio::sync::mpsc::unbounded_channel();
    let answers = app.client.tasks().submit_stream(UnboundedReceiverStream::new(requests)).await;
    let greeting = handshake(node, "Watch").with_sub_protocol("bearer.app");
    let mut socket = Socket::open(greeting, r#"{"id": "a"}"#).await;
    socket.frame().await;

    let replaced = format!("{KEPT}tokens.app = {{ secret = 'new', roles = ['read'] }}");
    assert_reloaded(node.reload(&replaced).await);
    for end in [
        rest(lost).await.map(drop),
        rest(linked).await.map(drop),
        rest(answers.unwrap().into_inner()).await.map(drop),
        waiting.await.unwrap().map(drop),
        Err(worker.ended().await),
        app.try_list(msg! {}).await.map(drop),
        link.try_get(msg! {"id": "a"}).await.map(drop),
    ] {
        refused(end, Code::Unauthenticated, "BAD_TOKEN");
    }
    socket.fails(Code::Unauthenticated, "BAD_TOKEN").await;
    node.with_token("new").get("a").await;
    kept.cancel("a").await;
    let last = rest(unharmed).await.unwrap().pop().unwrap().task.unwrap();
    assert_eq!(last.state(), State::Cancelled);
}

on_every_database!(a_narrowed_token_must_call_again_and_its_worker_keeps_its_attempt);
async fn a_narrowed_token_must_call_again_and_its_worker_keeps_its_attempt(db: Database) {
    let mut nodes = nodes(&db, &with("roles = ['read', 'work']")).await;
    let node = nodes.last_mut().unwrap();
    let (app, kept) = (node.with_token("app"), node.with_token("kept"));
    kept.submit(msg! {"id": "a", "kind": "job"}).await;
    let mut worker = app.worker("job", 2).await;
    let attempt = worker.next().await;
    let watch = app.try_watch_many(msg! {}).await.unwrap();

    assert_reloaded(node.reload(&with("roles = ['work'], queues = ['default']")).await);
    refused(rest(watch).await, Code::Unavailable, "TOKEN_CHANGED");
    refused(app.try_watch_many(msg! {}).await, Code::PermissionDenied, "NOT_ALLOWED");
    refused::<()>(Err(worker.ended().await), Code::Unavailable, "TOKEN_CHANGED");
    let mut worker = worker.reconnect(&app, &[&attempt]).await;
    kept.submit(msg! {"kind": "job", "queue": "other"}).await;
    worker.succeed(&attempt, "done").await;
    worker.assert_idle().await;
    assert_eq!(attempt_failures(&kept.get("a").await), [None]);
}

#[tokio::test]
async fn the_first_token_closes_an_open_server() {
    let mut node = Database::sqlite().serve("").await;
    let watch = node.try_watch_many(msg! {}).await.unwrap();
    assert_reloaded(node.reload(KEPT).await);
    refused(rest(watch).await, Code::Unauthenticated, "BAD_TOKEN");
    // As at a start with tokens, it now answers to any name.
    let request = http_client().get(node.url("/metrics")).header("host", "tasks.example.com");
    assert_eq!(request.bearer_auth("kept").send().await.unwrap().status(), 200);
}
