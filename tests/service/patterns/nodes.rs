//! The patterns through nodes that do not lead, and through changes of leader.

use super::*;

const CONFIG: &str = "
    [queues.events]
    ordered = true
    [queues.vendor]
    concurrency = 1
    [queues.a]
    within = 'vendor'
    [queues.b]
    within = 'vendor'";

on_server_databases!(racing_submits_on_every_node_make_one_task_for_each_unique_key);
async fn racing_submits_on_every_node_make_one_task_for_each_unique_key(db: Database) {
    let nodes = db.cluster("").await;
    let submit = |(n, node): (usize, &Node)| {
        let (api, spec) =
            (Api::clone(node), msg! {"kind": "job", "unique": {"key": format!("{}", n % 5)}});
        async move { api.try_submit(spec).await.unwrap().duplicate }
    };
    let duplicates =
        futures::future::join_all(nodes.iter().cycle().take(60).enumerate().map(submit)).await;
    assert_eq!(duplicates.iter().filter(|duplicate| !**duplicate).count(), 5);
    assert_eq!(nodes[0].list(msg! {}).await.len(), 5);
}

on_server_databases!(every_pattern_holds_through_a_handover_and_a_crash_of_the_leader);
async fn every_pattern_holds_through_a_handover_and_a_crash_of_the_leader(db: Database) {
    let mut nodes = Vec::from(db.cluster(CONFIG).await);
    let follower = Api::clone(&nodes[(leader(&nodes).await + 1) % 3]);
    let edit = |id: &str, text: &str| {
        msg! {
            "id": id, "kind": "reindex", "unique": {"key": "k", "replace": true}, "payload": {"text": text},
        }
    };
    let event = |id: &str| {
        msg! {
            "id": id, "kind": "job", "queue": "events", "key": "k", "retry": {"initial_backoff": "3600s"},
        }
    };
    set_key(&follower, "default", "barred", msg! {"paused": true}).await;
    follower
        .batch([
            edit("edit-1", "one"),
            edit("edit-2", "two"),
            event("event-1"),
            event("event-2"),
            job("parent"),
            job_for("barred", "barred"),
            in_queue("a", job("call-1")),
            msg! {"id": "approval", "kind": "echo", "hold": true},
            msg! {"id": "low", "kind": "ranked"},
            msg! {"id": "raised", "kind": "ranked"},
        ])
        .await;
    follower.try_update(msg! {"id": "raised", "priority": 1}).await.unwrap();
    let path = follower
        .try_share(msg! {"id": "approval", "may_release": true})
        .await
        .unwrap()
        .release_path;
    let mut worker = follower.worker("job", 9).await;
    let attempt = worker.assigned("event-1").await;
    worker.fail(&attempt).await;
    let (parent, call) = (worker.assigned("parent").await, worker.assigned("call-1").await);
    let fan_out = spawn(vec![msg! {"kind": "part"}; 3]);
    worker.finish(&parent, fan_out.clone()).await;
    follower
        .batch([in_queue("b", job("call-2")), msg! {"id": "code", "kind": "sms", "ttl": "2s"}])
        .await;

    for crash in [false, true] {
        let mut old = nodes.remove(leader(&nodes).await);
        match crash {
            true => old.kill().await,
            false => old.terminate().await,
        }
        // While there are two, this is the one that does not lead.
        let node = &nodes[(leader(&nodes).await + 1) % nodes.len()];
        eventually("the new leader", async || node.try_get(msg! {"id": "parent"}).await.is_ok())
            .await;

        worker = worker.reconnect(node, &[&call]).await;
        worker.finish(&parent, fan_out.clone()).await;
        worker.assert_idle().await;
        assert_eq!(node.get("parent").await.children, Some(msg! {"queued": 3}));
        assert_queued_for(node, "event-2", WaitReason::Order).await;
        assert_queued_for(node, "call-2", WaitReason::SharedLimit).await;
        assert_queued_for(node, "barred", WaitReason::KeyPaused).await;
        assert_eq!(node.submit(edit("", "three")).await.id, "edit-1");
        assert_eq!(node.submit(edit("edit-2", "two")).await.id, "edit-1");
        assert_eq!(payload(&node.get("edit-2").await), "three");
        let posted = http_client().post(node.url(&path)).body("yes").send().await.unwrap();
        assert!(posted.status().is_success(), "{posted:?}");
    }

    let node = &nodes[0];
    expires(node, "code").await;
    assert_eq!(result(&node.finished("approval").await), "yes");
    assert_one_by_one(&mut node.worker("ranked", 1).await, &["raised", "low"]).await;
    worker.succeed(&call, "").await;
    assert_one_by_one(&mut worker, &["call-2"]).await;
    node.try_update(msg! {"id": "event-1", "run_time": "2020-01-01T00:00:00Z"}).await.unwrap();
    assert_one_by_one(&mut worker, &["event-1", "event-2"]).await;
    run_next(&mut node.worker("part", 9).await, 3).await;
    assert_eq!(worker.next().await.spawns, 1);
}
