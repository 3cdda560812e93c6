//! More than a server can take: it refuses clearly, stays within 512 MiB, keeps its leases, and
//! recovers. Connections and descriptors are tested with the rest of the port, in `web`.
#![cfg(target_os = "linux")]

use std::io::Write;

use bytes::Bytes;
use futures::{
    StreamExt,
    future::{join_all, ready},
    stream::{self, FuturesUnordered},
};
use tonic::{body::Body, codec::CompressionEncoding::Gzip};
use tower::ServiceExt;

use super::*;

const LEASE: &str = "lease = '6s'";

/// Puts a server under `strain` while a worker of its runs a task.
async fn survives(strain: impl AsyncFnOnce(&Node)) {
    all_survive(&[Database::sqlite().serve(LEASE).await], strain).await;
}

/// Likewise for several nodes, of which the last takes the calls.
async fn all_survive(nodes: &[Node], strain: impl AsyncFnOnce(&Node)) {
    let node = nodes.last().unwrap();
    let mut worker = node.worker("steady", 1).await;
    node.submit(msg! {"id": "steady", "kind": "steady"}).await;
    let attempt = worker.next().await;

    strain(node).await;

    worker.succeed(&attempt, "").await;
    assert_eq!(attempt_failures(&node.get("steady").await), [None]);
    let large = SubmitBatchRequest { tasks: vec![TaskSpec { id: String::new(), ..heavy("") }; 15] };
    eventually("room to come free", async || node.try_batch(large.clone()).await.is_ok()).await;
    let peaks: Vec<_> = nodes.iter().map(|node| memory(node.pid(), "VmHWM")).collect();
    println!("{}: {peaks:?} MiB", std::thread::current().name().unwrap());
    assert!(peaks.iter().all(|peak| *peak < 512), "the servers took {peaks:?} MiB");
}

/// A task with the largest payload, that nothing runs.
fn heavy(id: &str) -> TaskSpec {
    static DATA: [u8; 1 << 20] = [7; _];
    let body = Some(payload::Body::Data(Bytes::from_static(&DATA)));
    let payload = Some(Payload { body, ..Payload::default() });
    TaskSpec { id: id.into(), kind: "idle".into(), payload, ..TaskSpec::default() }
}

/// Says whether a call was served. If not, it must have been refused as one too many.
fn is_served<T: std::fmt::Debug>(reply: Result<T, Status>) -> bool {
    let is_served = reply.is_ok();
    if !is_served {
        refused(reply, Code::Unavailable, "OVERLOADED");
    }
    is_served
}

async fn large_submits(node: &Node) {
    node.set_queue("large", msg! {}).await;
    let request =
        SubmitBatchRequest { tasks: vec![TaskSpec { queue: "large".into(), ..heavy("") }; 12] };
    let submit = async |_| is_served(Api::new(node.address).try_batch(request.clone()).await);
    let served = join_all((0..80).map(submit)).await.into_iter().filter(|it| *it).count();
    assert_eq!(node.queue("large").await.counts.unwrap().queued, 12 * served as u64);
}

async fn small_submits(node: &Node) {
    node.set_queue("small", msg! {}).await;
    let spec: TaskSpec = msg! {"kind": "idle", "queue": "small"};
    let callers: Vec<_> = (0..4).map(|_| Api::new(node.address)).collect();
    let calls = callers.iter().cycle().take(setting("TEST_SUBMITS", 4_000) as usize);
    let calls = calls.map(async |api| is_served(api.try_submit(spec.clone()).await));
    let served = FuturesUnordered::from_iter(calls).filter(|it| ready(*it)).count().await;
    assert_eq!(node.queue("small").await.counts.unwrap().queued, served as u64);
}

async fn streams_into_a_full_queue(node: &Node) {
    node.set_queue("full", msg! {"concurrency": 1, "capacity": 0}).await;
    node.submit(msg! {"kind": "idle", "queue": "full"}).await;
    let request =
        SubmitStreamRequest { task: Some(TaskSpec { queue: "full".into(), ..heavy("") }) };
    let produce = async |_| {
        let requests = stream::iter(vec![request.clone(); 3]);
        let answers = Api::new(node.address).client.tasks().submit_stream(requests).await;
        // Through a node that forwards, the refusal may come before the reply has begun.
        assert!(!is_served(async { answers?.into_inner().message().await }.await));
    };
    // The server has room for a mebibyte from each of 24.
    let refusals = stream::iter(0..250).map(produce).buffer_unordered(250).take(250 - 24);
    within("the rest to be refused", refusals.count()).await;
}

async fn large_uploads(node: &Node) {
    let mut worker = node.worker("uploader", 1).await;
    node.submit(msg! {"kind": "uploader"}).await;
    let attempt = worker.next().await;
    let data = heavy("").payload.unwrap().as_bytes().to_vec();
    let piece = UploadRequest { data: data.into(), ..UploadRequest::default() };
    let upload = async |name: usize| {
        let first: UploadRequest =
            msg! {"attempt_id": attempt.attempt_id, "name": name.to_string()};
        let mut stub = Api::new(node.address).client.workers();
        loop {
            let pieces = stream::iter([first.clone()]).chain(stream::repeat(piece.clone()).take(7));
            let size = stub.upload(pieces).await.map(|reply| reply.into_inner().file.unwrap().size);
            if is_served(size.inspect(|size| assert_eq!(*size, 7 << 20))) {
                break;
            }
            // As a worker backs off. Without it, the refused take the time of those that are served.
            tokio::time::sleep(ms(250)).await;
        }
    };
    // One of them must always be about to end, however long the last waits for its turn.
    let mut uploads = FuturesUnordered::from_iter((0..100).map(upload));
    while within("an upload to end", uploads.next()).await.is_some() {}
}

async fn watchers_that_never_read(node: &Node) {
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "watched", "kind": "job"}).await;
    let attempt = worker.next().await;
    let deaf = Api::slow(node.address);
    let (one, all): (WatchRequest, _) = (msg! {"id": "watched"}, WatchManyRequest::default());
    let open = async |_| loop {
        // Their connection is closed if others need the room that they sit on.
        if let (Ok(one), Ok(all)) =
            (deaf.try_watch(one.clone()).await, deaf.try_watch_many(all.clone()).await)
        {
            return (one, all);
        }
    };
    let pairs = stream::iter(0..setting("TEST_WATCHERS", 1_200) / 2).map(open).buffered(16);
    let _watchers: Vec<_> = within("the watches to open", pairs.collect()).await;

    let mut reader = node.try_watch_many(msg! {"filter": {"key": "read"}}).await.unwrap();
    // Their results would take hundreds of mebibytes, and they are sent no more than the budget.
    worker.succeed(&attempt, &"x".repeat(1 << 20)).await;
    for _ in 0..100 {
        let batch = SubmitBatchRequest { tasks: vec![msg! {"kind": "idle"}; 100] };
        eventually("a batch", async || is_served(node.try_batch(batch.clone()).await)).await;
    }
    let news: TaskSpec = msg! {"kind": "idle", "key": "read"};
    eventually("a submit", async || is_served(node.try_submit(news.clone()).await)).await;
    while next(&mut reader).await.tasks.is_empty() {}
    let get = async || is_served(node.try_get(msg! {"id": "watched"}).await);
    eventually("the room that they sit on to be taken back", get).await;
}

/// A test of each strain alone.
macro_rules! alone {
    ($($test:ident: $strain:ident,)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $test() {
            survives($strain).await;
        }
    )*};
}

alone! {
    a_flood_of_large_submits_is_stored_or_refused: large_submits,
    a_flood_of_small_submits_is_stored_or_refused: small_submits,
    streams_of_large_tasks_into_a_full_queue_wait_or_are_refused: streams_into_a_full_queue,
    many_large_uploads_take_turns: large_uploads,
    watchers_that_never_read_hold_up_nobody: watchers_that_never_read,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs the release build of scripts/test-long"]
async fn every_strain_at_once_stays_within_the_same_memory() {
    survives(every_strain).await;
}

on_databases!(every_strain_at_once_through_a_node_that_forwards: postgres Postgres);
async fn every_strain_at_once_through_a_node_that_forwards(db: Database) {
    all_survive(&db.in_turn([LEASE; 2]).await, every_strain).await;
}

async fn every_strain(node: &Node) {
    let connect = |_| tokio::net::TcpStream::connect(node.address);
    let _silent = join_all((0..200).map(connect)).await;
    tokio::join!(
        large_submits(node),
        small_submits(node),
        streams_into_a_full_queue(node),
        large_uploads(node),
        watchers_that_never_read(node),
    );
}

/// The bytes of a field that holds text or a message.
fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
    bytes
}

/// Sends a message as it is, and gives the status with which it is refused at once.
async fn send(node: &Node, method: &str, compressed: bool, message: &[u8]) -> Result<(), Status> {
    let body = [&[compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let request = http::Request::post(node.url(&format!("/taskyard.v1.{method}")))
        .header("content-type", "application/grpc")
        .header("grpc-encoding", "gzip")
        .body(Body::new(http_body_util::Full::new(Bytes::from(body))));
    let response = within(method, node.channel.clone().oneshot(request.unwrap())).await.unwrap();
    Status::from_header_map(response.headers()).map_or(Ok(()), Err)
}

fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(message).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_request_that_would_expand_hugely_is_refused() {
    survives(async |node| {
        let empties = |number| field(number, &[]).repeat(8_000_000);
        let payload = |json: &[u8]| field(1, &field(2, &field(3, json)));
        for (method, message) in [
            ("TaskService/SubmitBatch", empties(1)),
            ("TaskService/Submit", field(1, &empties(13))),
            ("TaskService/Submit", payload(&field(6, &empties(1)))),
            ("WorkerService/Work", empties(2)),
            ("ScheduleService/PutSchedule", field(1, &empties(4))),
        ] {
            let status = invalid(send(node, method, false, &message).await, "request");
            assert!(status.message().contains("too many parts"), "{status}");
        }
        invalid(send(node, "TaskService/SubmitBatch", true, &gzip(&empties(1))).await, "request");

        let nested = (0..5_000).fold(Vec::new(), |value, _| field(6, &field(1, &value)));
        invalid(send(node, "TaskService/Submit", false, &payload(&nested)).await, "request");
        let zeros = gzip(&vec![0; 17 << 20]);
        let status = invalid(send(node, "TaskService/Submit", true, &zeros).await, "request");
        assert!(status.message().contains("16 MiB"), "{status}");
        invalid(send(node, "TaskService/Submit", true, b"not gzip").await, "request");
    })
    .await;
}

#[tokio::test]
async fn messages_of_any_size_pass_whether_or_not_they_are_compressed() {
    let node = Database::sqlite().serve("").await;
    let sizes = [0, 10, 9_000, 9_000, 16_380, 300_000, 1, 1 << 20, 5];
    for mut stub in [node.client.tasks(), node.client.tasks().send_compressed(Gzip)] {
        let request = |size| msg! {"task": {"kind": "idle", "payload": {"text": "x".repeat(size)}}};
        let requests: [SubmitStreamRequest; _] = sizes.map(request);
        let answers = stub.submit_stream(stream::iter(requests)).await.unwrap().into_inner();
        let answers = rest(answers).await.unwrap();
        let stored = join_all(answers.iter().map(|answer| node.get(&answer.id))).await;
        let size = |task: Task| task.spec.unwrap().payload.unwrap().as_bytes().len();
        assert_eq!(stored.into_iter().map(size).collect::<Vec<_>>(), sizes);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_small_batch_of_taken_ids_does_not_read_their_large_payloads() {
    let mut node = Database::sqlite().serve("").await;
    let ids: Vec<_> = (0..100).map(|number| format!("task-{number}")).collect();
    for ids in ids.chunks(10) {
        node.batch(ids.iter().map(|id| heavy(id))).await;
    }
    node.restart().await;
    let before = memory(node.pid(), "VmHWM");
    let tasks = ids.iter().map(|id| msg! {"id": id, "kind": "idle"}).collect();
    refused(node.try_batch(SubmitBatchRequest { tasks }).await, Code::AlreadyExists, "ID_TAKEN");
    assert!(memory(node.pid(), "VmHWM") < before + 50);
}

on_server_databases!(a_node_that_was_frozen_has_nothing_to_catch_up_on);
async fn a_node_that_was_frozen_has_nothing_to_catch_up_on(db: Database) {
    // The first to start leads.
    let (busy, frozen) = (db.serve("").await, db.serve("").await);
    let labels = (0..32).map(|name| (format!("{name:255}"), "x".repeat(255))).collect();
    let batch = vec![TaskSpec { labels, ..msg! {"kind": "idle"} }; 100];
    let before = memory(frozen.pid(), "VmHWM");

    frozen.freeze();
    for _ in 0..20 {
        busy.batch(batch.clone()).await;
    }
    frozen.thaw();
    eventually("a submit", async || {
        frozen.try_submit(msg! {"id": "a", "kind": "idle"}).await.is_ok()
    })
    .await;
    assert_eq!(frozen.queue("default").await.counts, Some(msg! {"queued": 2_001}));
    let grown = memory(frozen.pid(), "VmHWM") - before;
    assert!(grown < 30, "it took {grown} MiB more, after commits of 32 MiB");
}

on_server_databases!(calls_that_time_out_together_do_not_each_open_a_connection);
async fn calls_that_time_out_together_do_not_each_open_a_connection(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let node = proxied.serve("").await;
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count();
    // Slow enough that readers queue for longer than they may, while each commit gets through.
    proxy.delay(ms(100));
    let calls = stream::iter(0..1_400).then(async |_| tokio::time::sleep(ms(4)).await);
    let get = async |()| (node.try_get(msg! {"id": "a"}).await.unwrap_err(), descriptors());
    let replies: Vec<_> = calls.map(get).buffer_unordered(1_400).collect().await;
    let is_crowded_out =
        |status: &Status| status.message().contains("more in hand than it can hold");
    assert!(replies.iter().any(|(status, _)| is_crowded_out(status)), "no call timed out");
    let most = replies.iter().map(|(_, open)| *open).max().unwrap();
    assert!(most < 80, "{most} descriptors were open");
}

on_server_databases!(reads_that_queue_for_a_silent_database_are_not_called_an_overload);
async fn reads_that_queue_for_a_silent_database_are_not_called_an_overload(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let node = proxied.serve("").await;
    proxy.black_hole();
    for reply in join_all((0..200).map(|_| node.try_get(msg! {"id": "a"}))).await {
        let status = reply.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        assert!(!status.message().contains("more in hand than it can hold"), "{status}");
    }
}
