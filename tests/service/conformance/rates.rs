//! Rate limits, and snoozes that hold back similar tasks.

use super::*;

on_every_database!(a_rate_holds_across_nodes_idling_a_resume_and_a_restart);
async fn a_rate_holds_across_nodes_idling_a_resume_and_a_restart(db: Database) {
    let mut nodes = db.nodes("[queues.default]\nrate = { limit = 10 }").await;
    let run = async |node: &Api| {
        node.batch(vec![msg! {"kind": "echo"}; 4]).await;
        node.set_queue("default", msg! {"paused": false}).await;
        node.drained("default").await;
    };
    run(&nodes[0]).await;
    tokio::time::sleep(ms(400)).await;
    run(nodes.last().unwrap()).await;
    nodes[0].set_queue("default", msg! {"paused": true}).await;
    tokio::time::sleep(ms(400)).await;
    run(&nodes[0]).await;
    nodes[0].restart().await;
    run(&nodes[0]).await;

    let tasks = nodes[0].list(msg! {}).await;
    assert_eq!(starts(&tasks).len(), 16);
    assert_rate(&tasks, 10.0, 1);
}

on_every_database!(a_spent_burst_is_not_refilled_by_a_restart_or_an_update);
async fn a_spent_burst_is_not_refilled_by_a_restart_or_an_update(db: Database) {
    let rate = "rate = { limit = 1, per = '1h', burst = 3 }";
    let mut node = db.serve(&format!("[queues.whole]\n{rate}\n[queues.keyed]\nkey_{rate}")).await;
    for queue in ["whole", "keyed"] {
        node.batch(vec![msg! {"kind": "echo", "queue": queue, "key": "k"}; 3]).await;
        node.drained(queue).await;
    }
    node.restart().await;
    for queue in ["whole", "keyed"] {
        node.submit(msg! {"kind": "echo", "queue": queue, "key": "k"}).await;
        node.set_queue(queue, msg! {"paused": true}).await;
        node.set_queue(queue, msg! {"paused": false, "concurrency": 9}).await;
        node.run(msg! {"kind": "echo"}).await;
        assert_eq!(
            node.queue(queue).await.counts,
            Some(msg! {"succeeded": 3, "queued": 1}),
            "{queue}"
        );
    }
}

on_every_database!(retries_count_against_a_rate);
async fn retries_count_against_a_rate(db: Database) {
    let node = db.serve("[queues.default]\nrate = { limit = 1, per = '100ms' }").await;
    let mut worker = node.worker("job", 9).await;
    node.batch(jobs(2, msg! {"retry": {"initial_backoff": "0.001s"}})).await;
    for _ in 0..6 {
        let attempt = worker.next().await;
        worker.fail(&attempt).await;
    }
    assert_rate(&node.list(msg! {}).await, 10.0, 1);
}

on_every_database!(each_key_has_a_rate_of_its_own);
async fn each_key_has_a_rate_of_its_own(db: Database) {
    let nodes = db.nodes("[queues.default]\nkey_rate = { limit = 20, burst = 2 }").await;
    let node = &nodes[0];
    node.batch(["a", "b"].repeat(8).iter().map(|key| msg! {"kind": "echo", "key": key})).await;
    node.drained("default").await;
    for key in ["a", "b"] {
        assert_rate(&node.list(msg! {"key": key}).await, 20.0, 2);
    }

    node.set_queue("slow", msg! {"key_rate": {"limit": 1, "per": "3600s"}}).await;
    node.batch(
        ["a", "a", "b", "", ""].map(|key| msg! {"kind": "echo", "queue": "slow", "key": key}),
    )
    .await;
    node.wait_for_counts("slow", |counts| counts.succeeded == 4).await;
    let waiting = &node.list(msg! {"queue": "slow", "key": "a"}).await[0];
    assert_eq!(standing(waiting), (State::Queued, WaitReason::KeyLimit));
}

on_every_database!(a_snooze_can_hold_back_the_same_queue_kind_and_key);
async fn a_snooze_can_hold_back_the_same_queue_kind_and_key(db: Database) {
    let mut node = db.serve("[queues.other]").await;
    let mut worker = node.worker("job", 9).await;
    for (key, delay) in [("long", "3600s"), ("short", "0.3s")] {
        node.submit(msg! {"id": key, "kind": "job", "key": key}).await;
        let attempt = worker.next().await;
        worker.finish(&attempt, msg! {"snooze": {"delay": delay, "hold_similar": true}}).await;
    }
    node.submit(msg! {"id": "soon", "kind": "job", "key": "short"}).await;
    assert_eq!(task_ids(&worker.take(2).await), ["short", "soon"]);
    let snoozed = time(node.get("short").await.attempts[0].end_time);
    assert!(time(node.get("soon").await.start_time) >= snoozed + ms(300));

    node.restart().await;
    let mut worker = node.worker("job", 9).await;
    node.submit(msg! {"id": "similar", "kind": "job", "key": "long"}).await;
    node.run(msg! {"kind": "echo", "key": "long"}).await;
    node.submit(msg! {"id": "elsewhere", "kind": "job", "key": "long", "queue": "other"}).await;
    assert_eq!(worker.next().await.task_id, "elsewhere");
    assert_eq!(standing(&node.get("similar").await), (State::Queued, WaitReason::RateLimit));
}
