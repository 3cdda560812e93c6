//! Several server processes on one database are one service.

use futures::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

on_server_databases!(any_node_takes_any_call);
async fn any_node_takes_any_call(db: Database) {
    let [a, b, c] = db.cluster("").await;
    a.set_queue("q", msg! {"paused": true}).await;
    b.submit(msg! {"id": "t", "kind": "job", "queue": "q"}).await;
    assert_eq!(c.get("t").await.wait_reason(), WaitReason::QueuePaused);
    assert_eq!(a.queue("q").await.counts, Some(msg! {"queued": 1}));

    let mut worker = c.worker("job", 1).await;
    b.set_queue("q", msg! {"paused": false}).await;
    let attempt = worker.next().await;
    worker.report(&attempt, msg! {"progress": {"done": 1}});
    a.wait_for("t", |task| task.progress == Some(msg! {"done": 1})).await;
    b.cancel("t").await;
    assert_eq!(worker.stop().await.reason(), FailureReason::Cancelled);
    let (task, ()) = tokio::join!(a.finished("t"), worker.fail(&attempt));
    assert_eq!(task.state(), State::Cancelled);

    a.retry("t").await;
    let attempt = worker.next().await;
    b.try_upload(&attempt, "f", b"file").await.unwrap();
    worker.succeed(&attempt, "").await;
    assert_eq!(a.download("t", "f").await, b"file");
    b.try_delete(msg! {"id": "t"}).await.unwrap();
    assert!(!a.exists("t").await && !c.exists("t").await);
}

on_server_databases!(a_key_limit_holds_across_nodes_and_moves_on_from_a_dead_leader);
async fn a_key_limit_holds_across_nodes_and_moves_on_from_a_dead_leader(db: Database) {
    let [mut a, b, c] =
        db.in_turn(["lease = '2s'\n[queues.default]\nkey_concurrency = 1"; 3]).await;
    let mut holder = a.worker("job", 9).await;
    b.batch(jobs(50, msg! {"key": "k"})).await;
    let held = holder.next().await;
    let _workers = [eager_worker(&[&b], 9), eager_worker(&[&c], 9)];
    holder.assert_idle().await;
    assert_eq!(c.queue("default").await.counts, Some(msg! {"running": 1, "queued": 49}));

    a.kill().await;
    assert_eq!(c.drained("default").await, msg! {"succeeded": 50});
    assert_eq!(most_at_once(&b.list(msg! {}).await), 1);
    assert_eq!(
        attempt_failures(&b.get(&held.task_id).await),
        [Some(FailureReason::WorkerLost), None]
    );
}

on_server_databases!(a_queues_limit_holds_across_nodes);
async fn a_queues_limit_holds_across_nodes(db: Database) {
    let nodes = db.cluster("[queues.default]\nconcurrency = 4").await;
    let specs = vec![msg! {"kind": "sleep", "payload": {"json": {"seconds": 0.02}}}; 20];
    join_all(nodes.iter().map(|node| node.batch(specs.clone()))).await;
    assert_eq!(nodes[0].drained("default").await, msg! {"succeeded": 60});
    assert_eq!(most_at_once(&nodes[0].list(msg! {}).await), 4);
}

on_server_databases!(a_worker_moves_from_a_dead_follower_with_its_attempts);
async fn a_worker_moves_from_a_dead_follower_with_its_attempts(db: Database) {
    let [c, mut a, b] = db.in_turn(["lease = '5s'"; 3]).await;
    let mut worker = a.worker("job", 1).await;
    a.batch([job("t"), msg! {"id": "later", "kind": "echo", "delay": "7s"}]).await;
    let attempt = worker.next().await;
    a.kill().await;

    let mut worker = worker.reconnect(&b, &[&attempt]).await;
    // By its time the dead node's leases have all run out.
    c.finished("later").await;
    worker.succeed(&attempt, "done").await;
    assert_eq!(attempt_failures(&c.get("t").await), [None]);
}

on_server_databases!(a_frozen_leader_holds_up_no_other_and_overwrites_nothing);
async fn a_frozen_leader_holds_up_no_other_and_overwrites_nothing(db: Database) {
    let [a, b, c] = db.in_turn(["lease = '2s'"; 3]).await;
    let _busy = eager_worker(&[&a], 10);
    b.batch(jobs(2000, msg! {})).await;
    b.wait_for_counts("default", |counts| counts.succeeded > 0).await;
    // It is all but always in a commit, and so is frozen with one under way.
    a.freeze();
    eventually("a successor", async || b.leads().await || c.leads().await).await;
    let _other = eager_worker(&[&c], 200);
    assert_eq!(b.drained("default").await, msg! {"succeeded": 2000});
    let before = b.list(msg! {}).await;

    a.thaw();
    eventually("the node to serve again", async || a.try_submit(job("after")).await.is_ok()).await;
    a.finished("after").await;
    assert!(a.list(msg! {}).await[1..] == before);
}

on_server_databases!(nodes_ten_minutes_apart_steal_nothing_start_nothing_early_and_mint_nothing);
async fn nodes_ten_minutes_apart_steal_nothing_start_nothing_early_and_mint_nothing(db: Database) {
    let config = "lease = '2s'\n[queues.paced]\nrate = { limit = 10 }";
    let start = |skew| db.launch(config).env(outside::skewed_clock(skew)).start();
    // The leader is the node that is ahead.
    let [ahead, behind] = [start(600).await, start(-600).await];
    let nodes = [behind, start(0).await, ahead];
    let (behind, ahead) = (&nodes[0], &nodes[2]);
    let mut worker = behind.worker("job", 1).await;
    behind.submit(msg! {"id": "long", "kind": "job", "timeout": "300s"}).await;
    let attempt = worker.next().await;
    let soon = rfc3339(SystemTime::now() + ms(300_000));
    behind.submit(msg! {"id": "delayed", "kind": "echo", "delay": "300s"}).await;
    ahead.submit(msg! {"id": "timed", "kind": "echo", "run_time": soon}).await;

    let began = SystemTime::now();
    for node in &nodes {
        node.batch(vec![msg! {"kind": "echo", "queue": "paced"}; 10]).await;
    }
    ahead.drained("paced").await;
    assert!(began.elapsed().unwrap() >= ms(2900));
    let paced = ahead.list(msg! {"queue": "paced"}).await;
    assert_rate(&paced, 10.0, 1);
    assert!(
        starts(&paced)
            .iter()
            .all(|start| (began - ms(1000)..SystemTime::now() + ms(1000)).contains(start))
    );

    worker.succeed(&attempt, "done").await;
    assert!(worker.stops.is_empty());
    assert_eq!(attempt_failures(&ahead.get("long").await), [None]);
    assert_eq!(ahead.queue("default").await.counts, Some(msg! {"succeeded": 1, "waiting": 2}));
}

on_every_database!(sixty_four_clients_on_shared_keys_meet_no_lock_error_and_lose_no_lease);
async fn sixty_four_clients_on_shared_keys_meet_no_lock_error_and_lose_no_lease(db: Database) {
    let config = "lease = '3s'\nretention = '1ms'\n[queues.default]\nkey_concurrency = 2";
    let nodes = db.nodes(config).await;
    let _workers: Vec<_> = nodes.iter().map(|node| eager_worker(&[node], 4)).collect();
    let mut healthy = nodes[0].worker("long", 1).await;
    nodes[0].submit(msg! {"id": "long", "kind": "long"}).await;
    let attempt = healthy.next().await;

    let until = SystemTime::now() + healthy.lease + ms(500);
    let client = async |seed| {
        let mut random = StdRng::seed_from_u64(seed);
        while SystemTime::now() < until {
            let (node, key) =
                (&nodes[random.random_range(0..nodes.len())], random.random_range(0..4));
            let ids = node.batch(jobs(2, msg! {"key": key.to_string()})).await;
            if let Err(pruned) = node.try_cancel(msg! {"id": ids[0]}).await {
                assert_eq!(pruned.code(), Code::NotFound, "{pruned}");
            }
            if random.random_bool(0.2) {
                node.try_cancel(msg! {"filter": {"key": key.to_string()}}).await.unwrap();
            }
        }
    };
    join_all((0..64).map(client)).await;

    healthy.assert_idle().await;
    assert!(healthy.stops.is_empty());
    assert_eq!(attempt_failures(&nodes[0].get("long").await), [None]);
    healthy.succeed(&attempt, "").await;
    nodes[0].wait_for_counts("default", |counts| *counts == msg! {}).await;
}
