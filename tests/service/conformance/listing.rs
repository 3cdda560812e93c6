//! Get and List.

use super::*;

on_every_database!(get_waits_for_a_final_state_or_for_its_time);
async fn get_waits_for_a_final_state_or_for_its_time(db: Database) {
    let node = db.serve("").await;
    node.submit(job("a")).await;
    let asked = std::time::Instant::now();
    let unfinished = node.try_get(msg! {"id": "a", "wait": "0.2s"}).await.unwrap();
    assert!(asked.elapsed() >= ms(200));
    assert_eq!(unfinished.task.unwrap().state(), State::Queued);

    node.submit(msg! {"id": "b", "kind": "echo", "delay": "0.2s", "payload": {"text": "in"}}).await;
    let task = node.try_get(msg! {"id": "b", "wait": "600s"}).await.unwrap().task.unwrap();
    assert_eq!(result(&task), "in");
    assert_eq!(task.spec.unwrap().payload.unwrap().as_bytes(), b"in");
}

on_every_database!(a_filter_matches_the_tasks_that_meet_every_field);
async fn a_filter_matches_the_tasks_that_meet_every_field(db: Database) {
    let node = db.serve("[queues.q]").await;
    node.submit(msg! {"id": "a", "kind": "group", "hold": true, "labels": {"x": "1"}}).await;
    node.submit(msg! {"id": "b", "kind": "job", "parent_id": "a", "labels": {"x": "1", "y": "2"}})
        .await;
    tokio::time::sleep(ms(5)).await;
    let c = node.run(msg! {"id": "c", "kind": "echo", "key": "k", "labels": {"x": ""}}).await;
    node.submit(msg! {"id": "d", "kind": "job", "queue": "q", "key": "k"}).await;
    let between = rfc3339(time(c.create_time) - ms(1));

    let cases: Vec<(Filter, &str)> = vec![
        (msg! {}, "dcba"),
        (msg! {"queue": "q"}, "d"),
        (msg! {"queue": "default"}, "cba"),
        (msg! {"kind": "job"}, "db"),
        (msg! {"key": "k"}, "dc"),
        (msg! {"key": "k", "kind": "job"}, "d"),
        (msg! {"states": ["STATE_QUEUED"]}, "db"),
        (msg! {"states": ["STATE_WAITING", "STATE_SUCCEEDED"]}, "ca"),
        (msg! {"labels": {"x": "1"}}, "ba"),
        (msg! {"labels": {"x": "1", "y": "2"}}, "b"),
        (msg! {"labels": {"x": "2", "y": "1"}}, ""),
        (msg! {"labels": {"x": "1"}, "states": ["STATE_WAITING"]}, "a"),
        (msg! {"parent_id": "a"}, "b"),
        (msg! {"created_after": between}, "dc"),
        (msg! {"created_before": between}, "ba"),
        (
            msg! {"created_after": "0001-01-01T00:00:00Z", "created_before": "9999-01-01T00:00:00Z"},
            "dcba",
        ),
        // A blank value matches only what is blank.
        (msg! {"key": ""}, "ba"),
        (msg! {"labels": {"x": ""}}, "c"),
        (msg! {"parent_id": ""}, "dca"),
        (msg! {"kind": ""}, ""),
        (msg! {"queue": ""}, ""),
    ];
    for (filter, expected) in cases {
        assert_eq!(ids(&node.list(filter.clone()).await).concat(), expected, "{filter:?}");
    }
}

on_every_database!(keys_labels_and_names_are_compared_exactly);
async fn keys_labels_and_names_are_compared_exactly(db: Database) {
    let node = db.serve("[queues.default]\nkey_concurrency = 1").await;
    let keys = ["abc", "ABC", "ábc", "abc "];
    let spec = |key: &str| msg! {"kind": "job", "key": key, "labels": {"l": key, key: "v"}};
    let submitted = node.batch(keys.map(spec)).await;
    for (key, id) in keys.iter().zip(&submitted) {
        for filter in [msg! {"key": key}, msg! {"labels": {"l": key}}, msg! {"labels": {*key: "v"}}]
        {
            assert_eq!(ids(&node.list(filter).await), [id], "{key:?}");
        }
    }
    node.worker("job", 9).await.take(4).await;

    node.set_queue("Default", msg! {}).await;
    assert_eq!(node.queue("Default").await.settings.unwrap().key_concurrency, None);
    assert_eq!(node.list(msg! {"queue": "Default"}).await, []);
    assert_eq!(node.list(msg! {"kind": "JOB"}).await, []);
}

on_every_database!(pages_hold_each_task_once_newest_first);
async fn pages_hold_each_task_once_newest_first(db: Database) {
    let node = db.serve("").await;
    let mut expected = node.batch(jobs(1010, msg! {})).await;
    expected.reverse();
    assert_eq!(ids(&node.try_list(msg! {}).await.unwrap().tasks), expected[..50]);
    let first = node.try_list(msg! {"page_size": i32::MAX}).await.unwrap();
    assert_eq!(ids(&first.tasks), expected[..1000]);

    node.submit(job("newer")).await;
    let token = first.next_page_token;
    let last = node.try_list(msg! {"page_token": token, "page_size": 10}).await.unwrap();
    assert_eq!(ids(&last.tasks), expected[1000..]);
    assert_eq!(last.next_page_token, "");
    invalid(node.try_list(msg! {"page_token": token, "filter": {"key": "k"}}).await, "page_token");
}

on_every_database!(only_a_full_list_has_payloads_and_its_pages_fit_a_message);
async fn only_a_full_list_has_payloads_and_its_pages_fit_a_message(db: Database) {
    let node = db.serve("").await;
    let text = "x".repeat(700_000);
    node.batch(vec![msg! {"kind": "echo", "payload": {"text": text}}; 7]).await;
    node.drained("default").await;

    let brief = node.try_list(msg! {}).await.unwrap().tasks;
    assert_eq!(brief.len(), 7);
    assert!(
        brief
            .into_iter()
            .all(|task| task.outcome.is_none() && task.spec.unwrap().payload.is_none())
    );
    // The client refuses a message over 4 MiB.
    let full = node.list(msg! {}).await;
    assert_eq!(full.len(), 7);
    assert!(
        full.into_iter().all(|task| result(&task) == text && task.spec.unwrap().payload.is_some())
    );
}

on_every_database!(keys_and_labels_are_found_at_once_after_a_delete_and_after_a_crash);
async fn keys_and_labels_are_found_at_once_after_a_delete_and_after_a_crash(db: Database) {
    // Enough at once for their index entries to be kept back and stored later.
    let tasks = |key: &str| vec![msg! {"kind": "idle", "key": key, "labels": {"of": key}}; 100];
    let mut node = db.serve("").await;
    node.batch(tasks("first")).await;
    assert_eq!(node.list(msg! {"key": "first"}).await.len(), 100);

    let removed = node.batch(tasks("second")).await.remove(0);
    node.cancel(&removed).await;
    node.try_delete(msg! {"id": removed}).await.unwrap();
    node.restart().await;
    assert_eq!(node.list(msg! {"labels": {"of": "second"}}).await.len(), 99);
    assert_eq!(db.count("taskyard_tag").await, 2 * 199);
}
