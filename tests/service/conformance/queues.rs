//! QueueService, and queue settings from the configuration file.

use super::*;

on_every_database!(an_update_changes_only_what_it_names);
async fn an_update_changes_only_what_it_names(db: Database) {
    let mut node = db.serve("").await;
    let all: QueueSettings = msg! {
        "paused": true, "concurrency": 2, "max_concurrency": u32::MAX, "keep_alive": "5s",
        "capacity": i64::MAX, "when_full": "WHEN_FULL_WAIT", "key_concurrency": 1, "key_capacity": 7,
        "rate": {"limit": 3, "per": "60s", "burst": 2}, "retention": "3600s",
        "key_rate": {"limit": u32::MAX, "per": "0.001s", "burst": u32::MAX},
    };
    let queue = node.set_queue("q", QueueSettings::clone(&all)).await;
    assert_eq!((queue.settings, queue.current_concurrency), (Some(all.clone()), Some(2)));

    let resized = QueueSettings { concurrency: Some(3), paused: Some(false), ..all };
    let queue = node.set_queue("q", msg! {"concurrency": 3, "paused": false}).await;
    assert_eq!(queue.settings, Some(resized.clone()));
    let masked = msg! {
        "name": "q", "update_mask": "rate,keyConcurrency",
        "settings": {"key_concurrency": 4, "concurrency": 9},
    };
    node.try_update_queue(masked).await.unwrap();

    node.restart().await;
    let expected = QueueSettings { rate: None, key_concurrency: Some(4), ..resized };
    assert_eq!(node.queue("q").await.settings, Some(expected));
    node.set_queue("q", msg! {"key_capacity": 1}).await;
    assert_eq!(
        node.run(msg! {"kind": "echo", "queue": "q", "key": "k"}).await.state(),
        State::Succeeded
    );
}

on_every_database!(bad_settings_are_refused_by_name);
async fn bad_settings_are_refused_by_name(db: Database) {
    let node = db.serve("").await;
    for (field, settings) in [
        ("concurrency", msg! {"concurrency": 0}),
        ("key_concurrency", msg! {"key_concurrency": 0}),
        ("max_concurrency", msg! {"concurrency": 1, "max_concurrency": 2}),
        ("max_concurrency", msg! {"concurrency": 3, "max_concurrency": 2, "capacity": 1}),
        ("capacity", msg! {"capacity": 1}),
        ("capacity", msg! {"concurrency": 1, "capacity": u64::MAX}),
        ("key_capacity", msg! {"key_capacity": u64::MAX}),
        ("rate", msg! {"rate": {"limit": 0}}),
        ("key_rate", msg! {"key_rate": {"limit": 1, "per": "-1s"}}),
        ("rate", msg! {"rate": {"limit": 1, "per": "0s"}}),
        ("keep_alive", msg! {"keep_alive": "-1s"}),
        ("retention", msg! {"retention": "320000000s"}),
        ("retention", msg! {"retention": "0s"}),
    ] {
        let request = msg! {"name": "q", "allow_missing": true};
        let request = UpdateQueueRequest { settings: Some(settings), ..request };
        invalid(node.try_update_queue(request).await, field);
    }
    invalid(node.try_update_queue(msg! {"name": "a b", "allow_missing": true}).await, "name");
    invalid(
        node.try_update_queue(msg! {"name": "default", "update_mask": "nope"}).await,
        "update_mask",
    );
    assert_eq!(node.try_list_queues(msg! {}).await.unwrap().queues.len(), 1);
}

on_every_database!(an_unknown_queue_is_not_found_by_any_call);
async fn an_unknown_queue_is_not_found_by_any_call(db: Database) {
    let node = db.serve("").await;
    for reply in [
        node.try_submit(msg! {"kind": "job", "queue": "nope"}).await.map(drop),
        node.try_update_queue(msg! {"name": "nope", "settings": {"paused": true}}).await.map(drop),
        node.try_get_queue(msg! {"name": "nope"}).await.map(drop),
        node.try_watch_queue(msg! {"name": "nope"}).await.map(drop),
        node.try_delete_queue(msg! {"name": "nope"}).await.map(drop),
        node.try_update_key(msg! {"queue": "nope", "key": "k", "settings": {"weight": 2}})
            .await
            .map(drop),
        node.try_list_keys(msg! {"queue": "nope"}).await.map(drop),
    ] {
        assert!(refused(reply, Code::NotFound, "QUEUE_NOT_FOUND").message().contains("nope"));
    }
}

on_every_database!(queues_are_listed_in_pages);
async fn queues_are_listed_in_pages(db: Database) {
    let node = db.serve("[queues.a]\n[queues.z]").await;
    let first = node.try_list_queues(msg! {"page_size": 2}).await.unwrap();
    let last = node.try_list_queues(msg! {"page_token": first.next_page_token}).await.unwrap();
    assert_eq!((first.queues.len(), &*last.next_page_token), (2, ""));
    assert!(first.queues.iter().chain(&last.queues).map(|q| &q.name).eq(["a", "default", "z"]));
}

on_every_database!(only_an_unused_queue_is_deleted);
async fn only_an_unused_queue_is_deleted(db: Database) {
    let node = db.serve("").await;
    node.set_queue("q", msg! {"concurrency": 1}).await;
    let in_use = async |name| {
        refused(
            node.try_delete_queue(msg! {"name": name}).await,
            Code::FailedPrecondition,
            "QUEUE_IN_USE",
        )
    };
    in_use("default").await;
    node.run(msg! {"id": "a", "kind": "echo", "queue": "q"}).await;
    in_use("q").await;
    node.try_delete(msg! {"id": "a"}).await.unwrap();
    let schedule = msg! {"schedule": {"name": "s", "cron": "@yearly", "tasks": [{"kind": "job", "queue": "q"}]}};
    node.try_put_schedule(schedule).await.unwrap();
    in_use("q").await;
    node.try_delete_schedule(msg! {"name": "s"}).await.unwrap();

    node.try_delete_queue(msg! {"name": "q"}).await.unwrap();
    refused(
        node.try_submit(msg! {"kind": "job", "queue": "q"}).await,
        Code::NotFound,
        "QUEUE_NOT_FOUND",
    );
    assert_eq!(node.set_queue("q", msg! {}).await.current_concurrency, None);
}

on_every_database!(a_queue_counts_its_tasks_in_every_state);
async fn a_queue_counts_its_tasks_in_every_state(db: Database) {
    let mut node = db.serve("").await;
    assert_eq!(node.queue("default").await.oldest_queued_age.unwrap_or_default().seconds, 0);
    let mut worker = node.worker("job", 3).await;
    node.batch(jobs(3, msg! {})).await;
    let attempts = worker.take(3).await;
    worker.succeed(&attempts[0], "").await;
    worker.fail_for_good(&attempts[1]).await;
    node.batch([msg! {"kind": "idle", "hold": true}, msg! {"id": "a", "kind": "idle"}]).await;
    node.cancel("a").await;
    let queued = node.submit(msg! {"kind": "idle"}).await;

    let one_each =
        msg! {"waiting": 1, "queued": 1, "running": 1, "succeeded": 1, "failed": 1, "cancelled": 1};
    assert_eq!(node.queue("default").await.counts, Some(one_each));
    node.restart().await;
    let waited = time(queued.create_time).elapsed().unwrap();
    let queue = node.queue("default").await;
    assert_eq!(queue.counts, Some(one_each));
    let age = Duration::try_from(queue.oldest_queued_age.unwrap()).unwrap();
    let now_waited = time(queued.create_time).elapsed().unwrap();
    assert!((waited / 2..now_waited + ms(100)).contains(&age), "{age:?} after {waited:?}");
}

on_every_database!(a_queues_watch_sends_changes_at_most_ten_times_a_second);
async fn a_queues_watch_sends_changes_at_most_ten_times_a_second(db: Database) {
    let node = db.serve("").await;
    let began = std::time::Instant::now();
    let mut stream = node.try_watch_queue(msg! {"name": "default"}).await.unwrap();
    for _ in 0..50 {
        node.submit(job("")).await;
    }
    node.set_queue("default", msg! {"paused": true}).await;

    for count in 0.. {
        let queue = next(&mut stream).await.queue.unwrap();
        assert!(ms(100 * count) <= began.elapsed() + ms(100));
        if queue.settings.unwrap_or_default().paused() {
            assert_eq!(queue.counts, Some(msg! {"queued": 50}));
            break;
        }
    }
}

on_every_database!(a_restart_applies_only_what_was_edited_in_the_file);
async fn a_restart_applies_only_what_was_edited_in_the_file(db: Database) {
    let config = "[queues.q]
        paused = false
        concurrency = 5
        capacity = 20
        when_full = 'wait'
        key_concurrency = 1";
    let mut node = db.serve(config).await;
    let live = msg! {"paused": true, "concurrency": 2, "capacity": 3};
    let mut expected = node.set_queue("q", live).await.settings.unwrap();
    assert_eq!((expected.when_full(), expected.key_concurrency), (WhenFull::Wait, Some(1)));
    node.restart().await;
    assert_eq!(node.queue("q").await.settings, Some(QueueSettings::clone(&expected)));

    node.launch.config =
        config.replace("20", "30") + "\nrate = { limit = 10, per = '1s', burst = 2 }";
    node.restart().await;
    expected.capacity = Some(30);
    expected.rate = Some(msg! {"limit": 10, "per": "1s", "burst": 2});
    assert_eq!(node.queue("q").await.settings, Some(expected));
}
