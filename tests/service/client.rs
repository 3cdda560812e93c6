//! The typed Rust client.

use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use taskyard::{
    Client,
    client::{Changes, Error, Transport},
};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::support::*;

/// A server, and a client that reaches it through a proxy.
async fn proxied() -> (Node, Proxy, Client) {
    let node = Database::sqlite().serve("").await;
    let proxy = Proxy::start(node.address).await;
    let client = Client::connect(proxy.address.to_string()).await.unwrap();
    (node, proxy, client)
}

#[tokio::test]
async fn a_typed_payload_comes_back_as_a_typed_result() {
    let node = Database::sqlite().serve("").await;
    let client = Client::connect(node.url("/")).await.unwrap();
    let spec = TaskSpec::new("echo").json(&[9_007_199_254_740_993_u64]).unwrap();
    let task = client.submit(spec).await.unwrap();
    assert_eq!(client.wait::<[u64; 1]>(&task.id).await.unwrap(), [9_007_199_254_740_993]);
    assert!(matches!(client.wait::<String>(&task.id).await, Err(Error::Json(_))));
}

#[tokio::test]
async fn a_refusal_gives_its_reason_and_its_hint() {
    let node = Database::sqlite().serve("queues.small = { concurrency = 1, capacity = 0 }").await;
    let spec = TaskSpec::new("unserved").queue("small");
    node.client.submit(spec.clone()).await.unwrap();
    let error = node.client.submit(spec).await.unwrap_err();
    assert_eq!(error.code(), Some(Code::ResourceExhausted));
    assert_eq!(error.reason().as_deref(), Some("QUEUE_FULL"));
    assert!(error.retry_after().is_some());
}

#[tokio::test]
async fn a_submit_whose_reply_is_lost_stores_one_task() {
    let (node, proxy, client) = proxied().await;
    let cut = proxy.cut_after("only-once");
    let (task, ()) = tokio::join!(client.submit(TaskSpec::new("only-once")), cut);
    assert_eq!(ids(&node.list(msg! {}).await), [task.unwrap().id]);

    let cut = proxy.cut_after("in-a-batch");
    let (batch, ()) = tokio::join!(client.submit_batch(vec![TaskSpec::new("in-a-batch"); 3]), cut);
    let stored = node.list(msg! {"kind": "in-a-batch"}).await;
    assert!(ids(&stored).iter().rev().eq(&batch.unwrap().ids));
}

#[tokio::test]
async fn a_stream_of_tasks_carries_on_through_a_restart_and_doubles_none() {
    let mut node = Database::sqlite().serve("").await;
    let client = Client::connect(node.address.to_string()).await.unwrap();
    let spec = |number: usize| TaskSpec::new(if number == 7 { "" } else { "job" });
    let mut answers = pin!(client.submit_stream(stream::iter(0..6_000).map(spec)));
    let mut all: Vec<_> = answers.as_mut().take(10).try_collect().await.unwrap();
    node.restart().await;
    all.extend(within("the answers", answers.try_collect::<Vec<_>>()).await.unwrap());

    assert_eq!(all.remove(7).refusal.unwrap().reason, "INVALID_FIELD");
    let listed: Vec<_> = client.list(Filter::default()).try_collect().await.unwrap();
    assert_eq!(listed.len(), 5_999);
    assert!(ids(&listed).into_iter().rev().eq(all.iter().map(|answer| &answer.id)));
}

#[tokio::test]
async fn a_watch_resumes_after_a_restart_and_never_goes_backwards() {
    let mut node = Database::sqlite().serve("").await;
    let client = Client::connect(node.address.to_string()).await.unwrap();
    let task = client.submit(TaskSpec::new("echo").json("late").unwrap().hold()).await.unwrap();
    let mut watch = pin!(client.watch(&task.id));
    let mut seen = vec![watch.try_next().await.unwrap().unwrap()];

    node.kill().await;
    let rest = within("the rest of the watch", watch.try_collect::<Vec<_>>());
    let (rest, released, ()) = tokio::join!(rest, client.release(&task.id), node.restart());
    released.unwrap();
    seen.extend(rest.unwrap());
    assert!(seen.is_sorted_by(|a, b| a.revision < b.revision || a.wait_reason != b.wait_reason));
    assert!(seen.is_sorted_by_key(|task| task.revision));
    assert_eq!(result(seen.last().unwrap()), "\"late\"");
}

#[tokio::test]
async fn a_watch_does_not_take_a_new_task_for_the_one_whose_id_it_has() {
    let (node, proxy, client) = proxied().await;
    node.submit(TaskSpec::new("job").id("reused")).await;
    let mut watch = pin!(client.watch("reused"));
    watch.try_next().await.unwrap();
    proxy.cut();
    node.client.cancel("reused").await.unwrap();
    node.client.delete("reused").await.unwrap();
    node.run(TaskSpec::new("echo").id("reused")).await;
    proxy.restore();
    assert!(matches!(within("the watch", watch.try_next()).await, Err(Error::Replaced(_))));
}

#[tokio::test]
async fn retrying_is_bounded() {
    let mut node = Database::sqlite().serve("").await;
    let client = Client::connect(node.address.to_string()).await.unwrap().retry_for(ms(200));
    node.kill().await;
    let error = within("the last try", client.submit(TaskSpec::new("echo"))).await.unwrap_err();
    assert_eq!(error.code(), Some(Code::Unavailable));
    assert!(matches!(Client::connect(node.url("")).await, Err(Error::Connect { .. })));
}

#[tokio::test]
async fn a_download_resumes_after_a_break_and_is_checked() {
    let (node, proxy, client) = proxied().await;
    let content: Vec<u8> = (0..3_000_000_u32).flat_map(u32::to_le_bytes).collect();
    let mut worker = node.worker("job", 1).await;
    node.submit(TaskSpec::new("job").id("a")).await;
    let attempt = worker.next().await;
    node.try_upload(&attempt, "big", &content).await.unwrap();
    worker.succeed(&attempt, "").await;
    let mut task = client.get("a").await.unwrap();

    let (mut received, mut is_cut) = (Vec::new(), false);
    let breaking = tokio_util::io::InspectWriter::new(&mut received, |_| {
        if !std::mem::replace(&mut is_cut, true) {
            proxy.cut();
            proxy.restore();
        }
    });
    within("the download", client.download(&task, "big", breaking)).await.unwrap();
    assert!(received == content);

    task.files[0].sha256 = "0".repeat(64);
    let corrupt = client.download(&task, "big", tokio::io::sink()).await;
    assert!(matches!(corrupt, Err(Error::Corrupt(_))));
}

#[tokio::test]
async fn tasks_are_controlled_by_id_and_by_filter() {
    let node = Database::sqlite().serve("").await;
    let client = &node.client;
    let specs = ["a", "b", "c"].map(|id| TaskSpec::new("job").id(id).label("user", "42"));
    client.submit_batch(specs).await.unwrap();
    let theirs = || -> Filter {
        msg! {"labels": {"user": "42"}}
    };

    assert_eq!(client.cancel("a").await.unwrap().state(), State::Cancelled);
    assert!(matches!(client.wait::<()>("a").await, Err(Error::Unsuccessful(_))));
    assert_eq!(client.cancel_matching(theirs()).await.unwrap(), 2);
    assert_eq!(client.retry("a").await.unwrap().state(), State::Queued);
    client.delete("b").await.unwrap();
    assert_eq!(client.retry_matching(theirs()).await.unwrap(), 1);
    client.cancel("c").await.unwrap();
    assert_eq!(client.delete_matching(theirs()).await.unwrap(), 1);

    let hour = Duration::from_secs(3_600);
    for link in [client.share("a", hour).await, client.share_matching(theirs(), hour).await] {
        let shared = Client::builder(node.url("")).token(link.unwrap().token).connect().await;
        assert_eq!(shared.unwrap().get("a").await.unwrap().id, "a");
    }
}

/// A client whose calls are answered in turn with these messages, as if by a proxy that ends all
/// but the last stream with no status. Also gives the bodies of its requests.
fn cut_short<M: prost::Message>(
    streams: Vec<Vec<M>>,
) -> (Client, std::sync::mpsc::Receiver<bytes::Bytes>) {
    use http_body_util::{BodyExt, Full};
    let frame = |message: M| {
        let length = (message.encoded_len() as u32).to_be_bytes();
        [&[0], &length[..], &message.encode_to_vec()].concat()
    };
    let bodies = streams.into_iter().rev().map(|all| all.into_iter().flat_map(frame).collect());
    let bodies = std::sync::Arc::new(parking_lot::Mutex::new(bodies.collect::<Vec<Vec<u8>>>()));
    let (sender, requests) = std::sync::mpsc::channel();
    let service = tower::service_fn(move |request: http::Request<tonic::body::Body>| {
        let (bodies, sender) = (bodies.clone(), sender.clone());
        async move {
            sender.send(request.into_body().collect().await?.to_bytes().slice(5..)).unwrap();
            let body = bodies.lock().pop().expect("no further call");
            let ok = || Ok(http::HeaderMap::from_iter([(Status::GRPC_STATUS, 0.into())]));
            let trailers = std::future::ready(bodies.lock().is_empty().then(ok));
            let body = Full::new(bytes::Bytes::from(body)).with_trailers(trailers);
            Ok::<_, Status>(http::Response::new(tonic::body::Body::new(body)))
        }
    });
    (Client::new(Transport::new(service)), requests)
}

#[tokio::test]
async fn a_log_that_a_proxy_cuts_short_resumes_at_its_last_cursor() {
    let part = |text: &str, cursor: &str| -> ReadLogResponse {
        msg! {"text": text, "cursor": cursor}
    };
    let first = vec![part("one\n", "c1"), part("two\n", "c2"), part("", "")];
    let (client, requests) = cut_short(vec![first, vec![], vec![part("three\n", "c3")]]);
    let log = client.logs("a", 0, true).await.unwrap().map_ok(|part| part.text);
    assert_eq!(log.try_collect::<String>().await.unwrap(), "one\ntwo\nthree\n");
    let cursor = |body| <ReadLogRequest as prost::Message>::decode(body).unwrap().cursor;
    assert_eq!(requests.try_iter().map(cursor).collect::<Vec<_>>(), ["", "c2", "c2"]);

    let (client, _requests) = cut_short(vec![vec![part("one\n", "")]; 2]);
    let log = client.logs("a", 0, true).await.unwrap();
    assert!(log.try_collect::<Vec<_>>().await.is_err(), "with no cursor it would double");
}

#[tokio::test]
async fn a_watch_follows_the_replys_id_and_ends_though_the_database_went_back() {
    let update = |state: &str, revision: u64| -> WatchResponse {
        msg! {"task": {"id": "real", "state": state, "revision": revision}}
    };
    let after = vec![update("STATE_RUNNING", 2), update("STATE_SUCCEEDED", 3)];
    let (client, requests) = cut_short(vec![vec![update("STATE_RUNNING", 9)], after]);
    let states: Vec<_> =
        client.watch("alias").map_ok(|task| task.state()).try_collect().await.unwrap();
    assert_eq!(states, [State::Running, State::Succeeded]);
    let id = |body| <WatchRequest as prost::Message>::decode(body).unwrap().id;
    assert_eq!(requests.try_iter().map(id).collect::<Vec<_>>(), ["alias", "real"]);
}

#[tokio::test]
async fn a_log_resumes_after_a_break_across_attempts_with_each_line_once() {
    let (node, proxy, client) = proxied().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(TaskSpec::new("job").id("a").backoff(ms(1), ms(1))).await;
    let attempt = worker.next().await;
    worker.report(&attempt, msg! {"log": "één\n"});
    let log = client.logs("a", 0, true).await.unwrap();
    let mut log = pin!(log.map_ok(|part| part.text));
    assert_eq!(within("the first line", log.try_next()).await.unwrap().unwrap(), "één\n");

    proxy.cut();
    worker.finish(&attempt, msg! {"log": "two\n", "failure": {"message": "boom"}}).await;
    let attempt = worker.next().await;
    worker.finish(&attempt, msg! {"log": "three\n", "result": {"text": ""}}).await;
    proxy.restore();
    assert_eq!(within("the rest", log.try_collect::<String>()).await.unwrap(), "two\nthree\n");
}

#[tokio::test]
async fn every_way_to_submit_gives_the_id_of_the_task_that_holds_the_unique_key() {
    let (node, proxy, client) = proxied().await;
    let edit = |number: u32| {
        let spec = TaskSpec::new("echo").json(&number).unwrap();
        spec.unique_replacing("debounced").delay(Duration::from_secs(3_600))
    };
    let id = client.submit(edit(1)).await.unwrap().id;
    let cut = proxy.cut_after("debounced");
    let (task, ()) = tokio::join!(client.submit(edit(2)), cut);
    assert_eq!(task.unwrap().id, id);
    assert_eq!(client.submit_batch([edit(3), edit(4)]).await.unwrap().ids, [id.as_str(); 2]);
    let answers = client.submit_stream(stream::iter([edit(5), edit(6)]));
    let answered: Vec<_> = answers.map_ok(|answer| answer.id).try_collect().await.unwrap();
    assert_eq!(answered, [id.as_str(); 2]);

    let now = Changes { run_time: Some(SystemTime::now()), ..Changes::default() };
    client.update(&id, now).await.unwrap();
    assert_eq!(within("the result", client.wait::<u32>(&id)).await.unwrap(), 6);
    assert_eq!(ids(&node.list(msg! {}).await), [id]);
}

#[tokio::test]
async fn a_key_that_is_unique_until_finished_is_held_while_its_task_runs() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    let spec = TaskSpec::new("job").unique_until_finished("only");
    let submit = async || node.client.submit(spec.clone()).await.unwrap().id;
    let first = submit().await;
    let attempt = worker.next().await;
    assert_eq!(submit().await, first);
    worker.succeed(&attempt, "").await;
    assert_ne!(submit().await, first);
}

#[tokio::test]
async fn a_held_task_is_updated_and_then_released_with_a_payload_or_expires() {
    let node = Database::sqlite().serve("").await;
    let client = &node.client;
    let hour = Duration::from_secs(3_600);
    let held = |id: &str| TaskSpec::new("echo").id(id).hold();
    client.submit(held("late").ttl(ms(50))).await.unwrap();
    let late = within("the expiry", client.finished("late")).await.unwrap();
    assert_eq!(failure(&late).reason(), FailureReason::Expired);

    client.submit(held("a").key("k").expire_time(SystemTime::now() + hour)).await.unwrap();
    let first = Changes { priority: Some(9), ..Changes::default() };
    assert_eq!(client.update_matching(msg! {"key": "k"}, first).await.unwrap(), 1);
    assert!(client.share_release("a", None).await.unwrap().release_path.starts_with('/'));
    let task = client.release_with("a", Payload::text("true", JSON)).await.unwrap();
    assert_eq!(task.spec.unwrap().priority, 9);
    assert!(within("the result", client.wait::<bool>("a")).await.unwrap());
}

#[tokio::test]
async fn a_keys_settings_add_up_and_are_listed() {
    let node = Database::sqlite().serve("").await;
    node.client.set_key("default", "b", msg! {"weight": 3}).await.unwrap();
    node.client.set_key("default", "b", msg! {"paused": true}).await.unwrap();
    node.submit(TaskSpec::new("job").key("a")).await;
    let keys: Vec<_> = node.client.keys("default").try_collect().await.unwrap();
    assert_eq!(keys.iter().map(|key| &key.key).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(keys[1].settings, Some(msg! {"weight": 3, "paused": true}));
}

#[tokio::test]
async fn a_call_carries_the_current_trace() {
    let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder().build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _subscribed = tracing_subscriber::registry().with(layer).set_default();
    let echo_header = tower::service_fn(|request: http::Request<tonic::body::Body>| async move {
        let header =
            request.headers().get("traceparent").map_or("none", |value| value.to_str().unwrap());
        Ok::<_, Status>(Status::aborted(header).into_http())
    });
    let client = Client::new(Transport::new(echo_header));
    assert_eq!(client.get("a").await.unwrap_err().to_string(), "none");

    let span = tracing::info_span!("caller");
    let ids = span.context().span().span_context().clone();
    let sent = client.get("a").instrument(span).await.unwrap_err().to_string();
    assert_eq!(sent, format!("00-{}-{}-01", ids.trace_id(), ids.span_id()));
}
