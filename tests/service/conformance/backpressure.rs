//! What a full queue does to its producers.

use std::pin::pin;

use tonic::Request;
use tonic_types::StatusExt;

use super::*;

const ROOM_FOR_TWO: &str = "[queues.default]\nconcurrency = 1\ncapacity = 1\n";

#[track_caller]
fn full<T: std::fmt::Debug>(reply: Result<T, Status>, reason: &str) {
    let hint = refused(reply, Code::ResourceExhausted, reason).get_details_retry_info();
    assert!(hint.unwrap().retry_delay.unwrap() > Duration::ZERO);
}

on_every_database!(a_full_queue_refuses_with_a_hint_until_there_is_room);
async fn a_full_queue_refuses_with_a_hint_until_there_is_room(db: Database) {
    let node = db.serve(ROOM_FOR_TWO).await;
    let batch =
        async |count| node.try_batch(SubmitBatchRequest { tasks: jobs(count, msg! {}) }).await;
    refused(batch(3).await, Code::FailedPrecondition, "BATCH_CANNOT_FIT");
    node.submit(job("a")).await;
    full(batch(2).await, "QUEUE_FULL");
    node.submit(job("b")).await;
    full(node.try_submit(job("c")).await, "QUEUE_FULL");
    node.cancel("a").await;
    node.submit(job("c")).await;
}

on_every_database!(only_a_new_task_that_would_be_queued_is_held_to_capacity);
async fn only_a_new_task_that_would_be_queued_is_held_to_capacity(db: Database) {
    let node = db.serve(ROOM_FOR_TWO).await;
    node.submit(msg! {"id": "retried", "kind": "job", "on_finish": "job"}).await;
    node.submit(job("a")).await;
    node.submit(msg! {"id": "held", "kind": "job", "hold": true}).await;
    node.submit(msg! {"id": "delayed", "kind": "job", "delay": "0.05s"}).await;
    node.submit(TaskSpec { always_run: true, ..job_after("dependent", &["retried"]) }).await;

    node.release("held").await;
    node.cancel("retried").await;
    node.wait_for_counts("default", |counts| counts.queued == 5).await;
    assert_eq!(node.retry("retried").await.state(), State::Queued);
}

on_every_database!(one_key_cannot_fill_the_queue);
async fn one_key_cannot_fill_the_queue(db: Database) {
    let node = db.serve("[queues.default]\nkey_capacity = 2").await;
    let tasks = jobs(3, msg! {"key": "a"});
    let reply = node.try_batch(SubmitBatchRequest { tasks }).await;
    refused(reply, Code::FailedPrecondition, "BATCH_CANNOT_FIT");
    node.batch(jobs(2, msg! {"key": "a"})).await;
    full(node.try_submit(msg! {"kind": "job", "key": "a"}).await, "KEY_FULL");
    node.batch(jobs(2, msg! {"key": "b"})).await;
    node.batch(jobs(3, msg! {})).await;

    let mut worker = node.worker("job", 3).await;
    worker.take(3).await;
    node.submit(msg! {"kind": "job", "key": "a"}).await;
}

on_every_database!(waiting_producers_are_served_in_order);
async fn waiting_producers_are_served_in_order(db: Database) {
    let node = db.serve(&format!("{ROOM_FOR_TWO}when_full = 'wait'")).await;
    node.batch([job("a"), job("b")]).await;
    let mut large = pin!(node.batch([job("c"), job("d")]));
    tokio::time::timeout(ms(500), &mut large).await.expect_err("the batch waits");
    node.barrier().await;
    let mut small = pin!(node.submit(job("e")));
    tokio::time::timeout(ms(100), &mut small).await.expect_err("the task waits");

    // The room for one must not go to the later, smaller request.
    node.cancel("a").await;
    tokio::time::timeout(ms(100), &mut small).await.expect_err("the task still waits");
    node.cancel("b").await;
    large.await;
    assert!(!node.exists("e").await);
    node.set_queue("default", msg! {"capacity": 2}).await;
    small.await;
}

on_every_database!(a_waiting_producer_is_refused_before_its_deadline);
async fn a_waiting_producer_is_refused_before_its_deadline(db: Database) {
    let node = db.serve(&format!("{ROOM_FOR_TWO}when_full = 'wait'")).await;
    node.batch([job("a"), job("b")]).await;
    let mut request = Request::new(SubmitRequest { task: Some(job("late")) });
    request.set_timeout(ms(8000));
    let began = std::time::Instant::now();
    full(node.client.tasks().submit(request).await, "QUEUE_FULL");
    assert!(began.elapsed() > ms(4000));

    // Neither that producer nor one that hangs up keeps its place.
    tokio::time::timeout(ms(100), node.submit(job("gone"))).await.expect_err("the task waits");
    node.barrier().await;
    node.cancel("a").await;
    node.submit(job("next")).await;
    assert!(!node.exists("late").await && !node.exists("gone").await);
}

on_every_database!(a_stream_runs_at_the_pace_of_the_slots);
async fn a_stream_runs_at_the_pace_of_the_slots(db: Database) {
    use std::sync::{Arc, atomic::*};

    let nodes = db.nodes("[queues.default]\nconcurrency = 2\ncapacity = 0").await;
    let node = &nodes[0];
    let pulled = Arc::new(AtomicUsize::new(0));
    let counter = pulled.clone();
    let payload = Some(Payload::text("x".repeat(1000), ""));
    let requests = (0..1_000_000).map(move |n| {
        counter.fetch_add(1, Ordering::Relaxed);
        SubmitStreamRequest {
            task: Some(TaskSpec { payload: payload.clone(), ..job(&n.to_string()) }),
        }
    });
    let stream = node.client.tasks().submit_stream(tokio_stream::iter(requests)).await;
    let mut answers = stream.unwrap().into_inner();

    let mut worker = nodes.last().unwrap().worker("job", 9).await;
    for n in 0..20 {
        assert_eq!(next(&mut answers).await, msg! {"id": n.to_string()});
        let attempt = worker.assigned(&n.to_string()).await;
        // Through the same connection, which the stalled stream must not block.
        assert!(!node.exists(&(n + 2).to_string()).await);
        worker.succeed(&attempt, "").await;
    }
    let pulled = pulled.load(Ordering::Relaxed);
    assert!(pulled < 30_000, "the server read {pulled} tasks ahead");
}

on_every_database!(capacity_holds_across_racing_producers);
async fn capacity_holds_across_racing_producers(db: Database) {
    let nodes = db.nodes("[queues.default]\nconcurrency = 2\ncapacity = 8").await;
    let submits = nodes.iter().cycle().take(60).map(|node| node.try_submit(job("")));
    let replies = futures::future::join_all(submits).await;
    assert_eq!(replies.iter().flatten().count(), 10);
    replies.into_iter().filter(Result::is_err).for_each(|reply| full(reply, "QUEUE_FULL"));
}
