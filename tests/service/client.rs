//! The typed Rust client.

use std::pin::pin;

use futures::{StreamExt, TryStreamExt, stream};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use taskyard::{
    Client,
    client::{Error, Transport},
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
