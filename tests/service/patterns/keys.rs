//! Settings of one key, and the list of a queue's keys.

use super::*;

async fn keys(node: &Api, queue: &str) -> Vec<Key> {
    node.try_list_keys(msg! {"queue": queue}).await.unwrap().keys
}

fn count(attempts: &[Assignment], key: &str) -> usize {
    attempts.iter().filter(|attempt| attempt.key == key).count()
}

#[tokio::test]
async fn starts_are_shared_by_weight_and_priority_still_comes_first() {
    let node = Database::sqlite().serve("[queues.default.keys.gold]\nweight = 3").await;
    node.batch(["gold", "plain"].into_iter().flat_map(|key| jobs(60, msg! {"key": key}))).await;
    node.batch(jobs(4, msg! {"key": "urgent", "priority": 1})).await;
    let mut worker = node.worker("job", 1).await;
    assert_eq!(count(&run_next(&mut worker, 4).await, "urgent"), 4);
    let ran = run_next(&mut worker, 24).await;
    assert!((17..=19).contains(&count(&ran, "gold")), "{}", count(&ran, "gold"));

    set_key(&node, "default", "plain", msg! {"weight": 9}).await;
    let ran = run_next(&mut worker, 36).await;
    assert!((6..=12).contains(&count(&ran, "gold")), "{}", count(&ran, "gold"));
}

#[tokio::test]
async fn a_keys_concurrency_replaces_the_queues_either_way() {
    let mut node = Database::sqlite().serve("[queues.default]\nkey_concurrency = 2").await;
    set_key(&node, "default", "more", msg! {"concurrency": 3}).await;
    set_key(&node, "default", "less", msg! {"concurrency": 1}).await;
    node.restart().await;
    let ids = node
        .batch(["more", "less", "usual"].into_iter().flat_map(|key| jobs(5, msg! {"key": key})))
        .await;
    let mut worker = node.worker("job", 99).await;
    let running = worker.take(6).await;
    worker.assert_idle().await;
    assert_eq!(["more", "less", "usual"].map(|key| count(&running, key)), [3, 1, 2]);
    assert_queued_for(&node, &ids[4], WaitReason::KeyLimit).await;

    node.try_update_key(msg! {"queue": "default", "key": "less", "update_mask": "concurrency"})
        .await
        .unwrap();
    assert_eq!(worker.next().await.key, "less");
    worker.assert_idle().await;
}

#[tokio::test]
async fn a_keys_rate_replaces_the_queues_and_holds_through_a_restart() {
    let config = "
        [queues.default]
        key_rate = { limit = 1, per = '1h' }
        keys.'paying customer'.rate = { limit = 1, per = '1h', burst = 3 }";
    let mut node = Database::sqlite().serve(config).await;
    let ids = node
        .batch(["usual", "paying customer"].into_iter().flat_map(|key| jobs(5, msg! {"key": key})))
        .await;
    let ran = run_next(&mut node.worker("job", 99).await, 4).await;
    assert_eq!(count(&ran, "paying customer"), 3);

    node.restart().await;
    let mut worker = node.worker("job", 99).await;
    worker.assert_idle().await;
    assert_queued_for(&node, &ids[9], WaitReason::KeyLimit).await;
}

#[tokio::test]
async fn a_keys_capacity_replaces_the_queues() {
    let node =
        Database::sqlite().serve("[queues.default]\nkey_capacity = 1\nkeys.big.capacity = 3").await;
    for (key, room) in [("big", 3), ("usual", 1)] {
        node.batch(jobs(room, msg! {"key": key})).await;
        refused(node.try_submit(job_for("", key)).await, Code::ResourceExhausted, "KEY_FULL");
    }
    node.set_queue("default", msg! {"when_full": "WHEN_FULL_WAIT"}).await;
    let raise = async {
        node.barrier().await;
        set_key(&node, "default", "usual", msg! {"capacity": 2}).await;
    };
    tokio::join!(node.submit(job_for("waited", "usual")), raise);
}

#[tokio::test]
async fn a_paused_key_takes_tasks_starts_none_and_holds_up_no_other() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 9).await;
    node.submit(job_for("running", "abuser")).await;
    let running = worker.next().await;
    let request = json!({"queue": "default", "key": "abuser", "settings": {"paused": true}});
    let reply = over_json(&node, "QueueService/UpdateKey", request).await;
    assert_eq!(reply["key"]["settings"], json!({"paused": true}));

    node.batch([TaskSpec { priority: 9, ..job_for("paused", "abuser") }, job_for("other", "good")])
        .await;
    assert_one_by_one(&mut worker, &["other"]).await;
    assert_queued_for(&node, "paused", WaitReason::KeyPaused).await;
    shows_metric(&node, "paused_keys{queue=default} 1").await;
    let listed = over_json(&node, "QueueService/ListKeys", json!({"queue": "default"})).await;
    assert_eq!(listed["keys"][0]["counts"], json!({"queued": "1", "running": "1"}));
    worker.succeed(&running, "").await;
    worker.assert_idle().await;

    set_key(&node, "default", "abuser", msg! {"paused": false}).await;
    assert_eq!(worker.next().await.task_id, "paused");
    shows_metric(&node, "paused_keys{queue=default} 0").await;
}

on_every_database!(keys_with_settings_or_tasks_are_listed_by_name);
async fn keys_with_settings_or_tasks_are_listed_by_name(db: Database) {
    let mut node = db.serve("[queues.other]").await;
    let all: KeySettings = msg! {
        "weight": 1_000_000, "concurrency": 2, "capacity": 9, "paused": true,
        "rate": {"limit": 3, "per": "60s", "burst": 2},
    };
    set_key(&node, "default", "Zoë", all).await;
    set_key(&node, "default", "zoë", msg! {"weight": 2}).await;
    set_key(&node, "other", "elsewhere", msg! {"weight": 2}).await;
    let masked = msg! {"queue": "default", "key": "Zoë", "update_mask": "rate,weight", "settings": {"weight": 4, "capacity": 1}};
    node.try_update_key(masked).await.unwrap();
    node.batch([job_for("", "busy"), job_for("", "busy"), job("")]).await;
    node.run(msg! {"kind": "echo", "key": "done"}).await;

    node.restart().await;
    let first = node.try_list_keys(msg! {"queue": "default", "page_size": 2}).await.unwrap();
    let last = node
        .try_list_keys(msg! {"queue": "default", "page_token": first.next_page_token})
        .await
        .unwrap();
    assert_eq!((first.keys.len(), &*last.next_page_token), (2, ""));
    let listed = [first.keys, last.keys].concat();
    assert!(listed.iter().map(|key| &key.key).eq(["Zoë", "busy", "zoë"]), "{listed:#?}");
    assert_eq!(listed[0].settings, Some(KeySettings { weight: Some(4), rate: None, ..all }));
    assert_eq!(listed[1].counts, Some(msg! {"queued": 2}));

    node.try_update_key(msg! {"queue": "default", "key": "zoë", "update_mask": "weight"})
        .await
        .unwrap();
    assert_eq!(keys(&node, "default").await, listed[..2]);
}

#[tokio::test]
async fn a_restart_applies_only_what_was_edited_in_a_keys_table() {
    let config = "[queues.q.keys.acme]\nweight = 2\npaused = false";
    let mut node = Database::sqlite().serve(config).await;
    set_key(&node, "q", "acme", msg! {"paused": true}).await;
    node.launch.config = config.replace('2', "5");
    node.restart().await;
    assert_eq!(keys(&node, "q").await[0].settings, Some(msg! {"weight": 5, "paused": true}));
}

#[tokio::test]
async fn a_deleted_queue_takes_its_keys_settings_along() {
    let mut node = Database::sqlite().serve("").await;
    node.set_queue("q", msg! {}).await;
    set_key(&node, "q", "k", msg! {"paused": true}).await;
    node.try_delete_queue(msg! {"name": "q"}).await.unwrap();
    node.set_queue("q", msg! {}).await;
    assert_eq!(keys(&node, "q").await, []);
    node.restart().await;
    assert_eq!(keys(&node, "q").await, []);
}

#[tokio::test]
async fn bad_settings_of_a_key_are_refused_by_name() {
    let node = Database::sqlite().serve("").await;
    for (field, settings) in [
        ("weight", json!({"weight": 0})),
        ("weight", json!({"weight": 1_000_001})),
        ("concurrency", json!({"concurrency": 0})),
        ("capacity", json!({"capacity": u64::MAX})),
        ("rate", json!({"rate": {"limit": 0}})),
    ] {
        invalid(
            node.try_update_key(msg! {"queue": "default", "key": "k", "settings": settings}).await,
            field,
        );
    }
    for key in ["", "a\nb", &"x".repeat(256)] {
        invalid(
            node.try_update_key(msg! {"queue": "default", "key": key, "settings": {"weight": 2}})
                .await,
            "key",
        );
    }
    invalid(
        node.try_update_key(msg! {"queue": "default", "key": "k", "update_mask": "nope"}).await,
        "update_mask",
    );
    invalid(node.try_list_keys(msg! {"queue": "default", "page_size": -1}).await, "page_size");
    assert_eq!(keys(&node, "default").await, []);
}
