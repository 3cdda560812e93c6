//! Which queued task starts next, how many run at once, and why the others wait.

use super::*;

/// Runs every task, one at a time, and returns their ids in the order of starting.
async fn order_of(node: &Api, count: usize) -> Vec<String> {
    let mut worker = node.worker("job", 1).await;
    let mut order = Vec::new();
    for _ in 0..count {
        let attempt = worker.next().await;
        worker.succeed(&attempt, "").await;
        order.push(attempt.task_id);
    }
    order
}

/// A task whose key is the first letter of its id.
fn keyed(id: &str) -> TaskSpec {
    TaskSpec { key: id[..1].into(), ..job(id) }
}

on_every_database!(higher_priority_starts_first_and_equals_in_order);
async fn higher_priority_starts_first_and_equals_in_order(db: Database) {
    let mut node = db.serve("").await;
    let tasks = [("z", 0), ("low", i32::MIN), ("high", i32::MAX), ("a", 0), ("one", 1), ("m", 0)];
    node.batch(tasks.map(|(id, priority)| TaskSpec { priority, ..job(id) })).await;
    node.restart().await;
    assert_eq!(order_of(&node, 6).await, ["high", "one", "z", "a", "m", "low"]);
}

on_every_database!(keys_take_turns_each_in_its_own_order);
async fn keys_take_turns_each_in_its_own_order(db: Database) {
    let node = db.serve("").await;
    node.batch(["a1", "a2", "a3", "b1", "b2", "b3"].map(keyed)).await;
    node.batch(["n1", "n2", "n3"].map(job)).await;
    for (turn, round) in (1..).zip(order_of(&node, 9).await.chunks_mut(3)) {
        round.sort();
        assert_eq!(round, ["a", "b", "n"].map(|key| format!("{key}{turn}")));
    }
}

on_every_database!(a_new_key_neither_waits_behind_a_backlog_nor_starves_it);
async fn a_new_key_neither_waits_behind_a_backlog_nor_starves_it(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.batch(jobs(30, msg! {"key": "a"})).await;
    let mut keys = String::new();
    for n in 0..20 {
        let attempt = worker.next().await;
        if n == 10 {
            node.batch(jobs(30, msg! {"key": "b"})).await;
        }
        worker.succeed(&attempt, "").await;
        keys += &attempt.key;
    }
    assert!(!keys[11..].contains("aaa") && !keys.contains("bbb"), "{keys}");
}

on_every_database!(a_key_at_its_limit_holds_back_no_other);
async fn a_key_at_its_limit_holds_back_no_other(db: Database) {
    let node = db.serve("[queues.default]\nkey_concurrency = 1").await;
    let mut worker = node.worker("job", 9).await;
    node.batch([keyed("a1"), keyed("a2"), keyed("b1"), job("n1"), job("n2")]).await;
    let running = worker.take(4).await;
    assert_eq!(task_ids(&running), ["a1", "b1", "n1", "n2"]);
    worker.assert_idle().await;

    worker.succeed(running.iter().find(|attempt| attempt.key == "a").unwrap(), "").await;
    assert_eq!(worker.next().await.task_id, "a2");
}

on_every_database!(a_change_of_settings_acts_at_once_and_stops_nothing);
async fn a_change_of_settings_acts_at_once_and_stops_nothing(db: Database) {
    let node = db.serve("[queues.default]\nconcurrency = 1").await;
    let mut worker = node.worker("job", 9).await;
    node.batch(jobs(6, msg! {})).await;
    node.set_queue("default", msg! {"concurrency": 3}).await;
    let running = worker.take(3).await;

    node.set_queue("default", msg! {"concurrency": 2}).await;
    worker.succeed(&running[0], "").await;
    worker.assert_idle().await;
    node.set_queue("default", msg! {"paused": true}).await;
    worker.succeed(&running[1], "").await;
    node.submit(job("")).await;
    worker.assert_idle().await;
    assert!(worker.stops.is_empty());

    node.set_queue("default", msg! {"paused": false}).await;
    worker.next().await;
    worker.assert_idle().await;
    node.try_update_queue(msg! {"name": "default", "update_mask": "concurrency"}).await.unwrap();
    worker.take(3).await;
}

on_every_database!(the_pool_grows_when_its_queue_overflows_and_shrinks_when_idle);
async fn the_pool_grows_when_its_queue_overflows_and_shrinks_when_idle(db: Database) {
    let config = "[queues.default]
        concurrency = 5
        max_concurrency = 10
        capacity = 20
        keep_alive = '200ms'";
    let node = db.serve(config).await;
    let mut worker = node.worker("job", 100).await;
    let mut running = Vec::new();
    for n in 1..=30 {
        node.submit(job("")).await;
        if n <= 5 || n > 25 {
            running.push(worker.next().await);
        }
        let queue = node.queue("default").await;
        assert_eq!(
            queue.counts,
            Some(msg! {"running": running.len(), "queued": n - running.len()})
        );
        assert_eq!(queue.current_concurrency, Some(running.len().max(5) as u32));
    }
    refused(node.try_submit(job("")).await, Code::ResourceExhausted, "QUEUE_FULL");

    worker.assignments.extend(running);
    for _ in 0..30 {
        let attempt = worker.next().await;
        worker.succeed(&attempt, "").await;
    }
    eventually("the pool to shrink", async || {
        node.queue("default").await.current_concurrency == Some(5)
    })
    .await;
    node.batch(jobs(6, msg! {})).await;
    worker.take(5).await;
    worker.assert_idle().await;
}

on_every_database!(a_queued_task_says_why_it_waits);
async fn a_queued_task_says_why_it_waits(db: Database) {
    let node = db.serve("").await;
    let cases = [
        (msg! {"paused": true}, 9, WaitReason::QueuePaused),
        (msg! {"concurrency": 1}, 9, WaitReason::ConcurrencyLimit),
        (msg! {"rate": {"limit": 1, "per": "3600s"}}, 9, WaitReason::RateLimit),
        (msg! {"key_concurrency": 1}, 9, WaitReason::KeyLimit),
        (msg! {}, 1, WaitReason::WorkersBusy),
    ];
    for (settings, slots, reason) in cases {
        let name = unique();
        node.set_queue(&name, QueueSettings::clone(&settings)).await;
        let _worker = node.worker(&name, slots).await;
        let id = &node.batch(vec![msg! {"kind": name, "queue": name, "key": "k"}; 2]).await[1];
        node.wait_for_counts(&name, |counts| counts.running == 1 || settings.paused()).await;
        assert_eq!(standing(&node.get(id).await), (State::Queued, reason));
        assert_eq!(node.list(msg! {"queue": name}).await[0].wait_reason(), reason);
    }

    let before = node.submit(job("a")).await;
    assert_eq!(before.wait_reason(), WaitReason::NoWorker);
    node.set_queue("default", msg! {"paused": true}).await;
    let after = node.get("a").await;
    assert_eq!((after.wait_reason(), after.revision), (WaitReason::QueuePaused, before.revision));
}

on_every_database!(no_limit_counts_a_group);
async fn no_limit_counts_a_group(db: Database) {
    let config = "[queues.default]
        concurrency = 1
        capacity = 0
        rate = { limit = 1, per = '1h' }";
    let node = db.serve(config).await;
    let mut worker = node.worker("job", 9).await;
    node.submit(job("")).await;
    worker.next().await;
    assert_eq!(node.run(msg! {"kind": "group"}).await.state(), State::Succeeded);
}

on_every_database!(a_busy_queue_does_not_starve_another_of_workers);
async fn a_busy_queue_does_not_starve_another_of_workers(db: Database) {
    let node = db.serve("[queues.a]\n[queues.z]").await;
    for queue in ["a", "z"] {
        node.batch(
            (0..20).map(|n| msg! {"id": format!("{queue}{n}"), "kind": "job", "queue": queue}),
        )
        .await;
    }
    let order = order_of(&node, 10).await;
    assert!(["a0", "z0"].iter().all(|id| order.contains(&id.to_string())), "{order:?}");
}
