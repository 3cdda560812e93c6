//! Expiry, unique keys, callbacks, updates, and the settings of keys.

use super::*;

#[tokio::test]
async fn a_task_that_does_not_start_in_time_expires() {
    let shell = Shell::new("kinds.code.ttl = '50ms'").await;
    for line in ["submit unserved --ttl 50ms --watch", "submit code --watch"] {
        let ran = shell.run(line).await;
        assert!(ran.code == Some(1) && ran.err.contains("failed: expired"), "{ran:?}");
    }
    shell.run("submit code --id dated --expire-at 2035-06-15T12:00:00Z").await.ok();
    assert!(shell.words("get dated").await.contains("Expires 2035-06-1"));

    let line = r#"{"id": "own", "ttl": "3600s"}"#;
    shell.pipe("submit job --file - --ttl 1500ms", line).await.ok();
    let expiry = shell.node.get("own").await.spec.unwrap().expiry;
    assert_eq!(expiry, from_json::<TaskSpec>(serde_json::json!({"ttl": "3600s"})).expiry);
}

#[tokio::test]
async fn a_unique_key_gives_the_earlier_tasks_id_and_its_result() {
    let shell = Shell::new("").await;
    assert_eq!(shell.run("submit echo old --id a --unique u --delay 1h").await.ok(), "a\n");
    assert_eq!(shell.run("submit echo lost --id b --unique u").await.ok(), "a\n");
    let line = r#"{"kind": "echo", "unique": {"key": "u"}}"#;
    assert_eq!(shell.pipe("submit --file -", line).await.ok(), "a\n");
    assert_eq!(
        shell.run("submit echo new --unique u --replace --delay 1ms --watch").await.ok(),
        "new"
    );

    shell.run("submit job --id c --unique v --until-finished").await.ok();
    assert!(shell.words("get c").await.contains("Unique v (until finished)"));
}

#[tokio::test]
async fn flags_that_would_lose_tasks_or_do_nothing_are_refused() {
    for line in [
        "submit echo --replace",
        "submit echo --unique=",
        "submit echo --unique u --replace --until-finished",
        "submit echo --unique u --file -",
        "submit echo --replace --file -",
        "submit echo --ttl 1s --expire-at 2035-01-01",
        "update a",
        "update a --now --run-time 2035-01-01",
        "share --key k --may-release",
    ] {
        let mut command = taskyard();
        command.args(line.split(' ')).env("TASKYARD_SERVER", "ftp://unused");
        assert_eq!(Ran::of(&mut command, b"").await.code, Some(2), "{line}");
    }
}

#[tokio::test]
async fn a_held_task_is_released_with_a_payload_by_command_or_by_url() {
    let shell = Shell::new("").await;
    for id in ["a", "b"] {
        shell.run(&format!("submit echo old --id {id} --hold --ttl 1h")).await.ok();
    }
    shell.pipe("release a --payload -", "[1.10]").await.ok();
    assert_eq!(shell.run("watch a").await.ok(), "[1.10]");

    let url = shell.run("share b --may-release").await.ok();
    let reply = within("the release", http_client().post(url.trim()).body("yes").send()).await;
    reply.unwrap().error_for_status().unwrap();
    assert_eq!(shell.run("watch b").await.ok(), "yes");
}

#[tokio::test]
async fn update_changes_priority_and_run_time_by_id_and_by_filter() {
    let shell = Shell::new("").await;
    for id in ["a", "b"] {
        shell.run(&format!("submit echo --id {id} --key acme --delay 1h")).await.ok();
    }
    let priority = async |id| shell.node.get(id).await.spec.unwrap().priority;
    let counted = shell.run("update --key acme --priority -3 --dry-run").await.ok();
    assert_eq!((counted.as_str(), priority("a").await), ("would update 2 tasks\n", 0));
    assert_eq!(shell.run("update --key acme --priority -3").await.ok(), "updated 2 tasks\n");
    assert_eq!(priority("b").await, -3);

    let moved = shell.run("update b --run-time 2035-01-01T00:00:00Z").await.ok();
    assert_eq!(moved, "b waiting (delayed)\n");
    assert_eq!(
        shell.node.get("b").await.next_run_time.unwrap().to_string(),
        "2035-01-01T00:00:00Z"
    );
    shell.run("update a --now").await.ok();
    shell.run("watch a").await.ok();
    assert_eq!(shell.run("update a --now").await.ok(), "a succeeded, unchanged\n");
    shell.run("update --now").await.fails_with("give a task's id, or a filter");
}

#[tokio::test]
async fn a_key_is_set_paused_and_listed() {
    let shell = Shell::new("queues.q.keys.filed.weight = 2").await;
    shell.run("key set q acme --weight 3 --rate 600/m --burst 10 --capacity 5").await.ok();
    shell.run("key pause q acme").await.ok();
    let key: Key = shell.run("key set q acme --concurrency 2 --unset rate --json").await.message();
    let expected = msg! {"weight": 3, "concurrency": 2, "capacity": 5, "paused": true};
    assert_eq!(key.settings, Some(expected));

    shell.run("submit echo --id a --queue q --key acme").await.ok();
    assert!(shell.words("get a").await.contains("queued (key paused)"));
    assert_eq!(
        shell.words("key list q").await,
        "KEY QUEUED RUNNING SETTINGS acme 1 0 paused true, weight 3, concurrency 2, capacity 5 \
         filed 0 0 weight 2"
    );
    shell.run("key resume q acme").await.ok();
    shell.run("watch a").await.ok();
    shell.run("key list missing").await.fails_with("missing");
}

#[tokio::test]
async fn ordered_and_within_are_set_and_say_why_a_task_waits() {
    let shell = Shell::new("queues.vendor.concurrency = 2").await;
    shell.run("queue set q --ordered --within vendor").await.ok();
    assert!(shell.words("queue list").await.contains("ordered true, within vendor"));
    let mut worker = shell.node.worker("job", 10).await;
    for (id, key) in [("first", "a"), ("second", "a")] {
        shell.run(&format!("submit job --queue q --id {id} --key {key}")).await.ok();
    }
    worker.assigned("first").await;
    assert!(shell.words("get second").await.contains("behind an earlier task of its key"));
    shell.run("queue pause vendor").await.ok();
    shell.run("submit job --queue q --id other --key b").await.ok();
    assert!(shell.words("get other").await.contains("queued (shared limit)"));

    let queue: Queue = shell.run("queue set q --unset ordered,within --json").await.message();
    let settings = queue.settings.unwrap_or_default();
    assert_eq!((settings.ordered(), settings.within), (false, None));
}

#[tokio::test]
async fn get_counts_a_tasks_spawns() {
    let shell = Shell::new("").await;
    let mut worker = shell.node.worker("job", 1).await;
    shell.run("submit job --id a").await.ok();
    let attempt = worker.next().await;
    worker.finish(&attempt, msg! {"spawn": {"children": [{"kind": "unserved"}]}}).await;
    assert!(shell.words("get a").await.contains("Spawns 1"));
}
