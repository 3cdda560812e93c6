//! Queues, schedules and workers.

use super::*;

#[tokio::test]
async fn queue_set_changes_only_what_it_names() {
    let shell = Shell::new("").await;
    shell
        .run("queue set q --concurrency 5 --capacity 0 --rate 600/m --burst 10 --when-full wait")
        .await
        .ok();
    shell.run("queue pause q").await.ok();
    let queue: Queue =
        shell.run("queue set q --key-rate 2 --unset rate,when-full --json").await.message();
    let expected = msg! {"paused": true, "concurrency": 5, "capacity": 0, "key_rate": {"limit": 2, "per": "1s"}};
    assert_eq!(queue.settings, Some(expected));
    assert!(
        shell.run("queue list").await.ok().contains("concurrency 5, capacity 0, key_rate 2/1s")
    );

    shell.run("queue set q --unset speed").await.fails_with("no setting is named speed");
    shell.run("queue set q --concurrency 0").await.fails_with("concurrency");
    shell.run("queue pause other").await.fails_with("other");
    shell.run("queue delete q").await.ok();
    shell.run("queue get q").await.fails_with("\"q\"");
}

#[tokio::test]
async fn clear_spares_running_tasks_and_wait_outlasts_them() {
    let shell = Shell::new("").await;
    let mut worker = shell.node.worker("job", 1).await;
    let child = |id| TaskSpec::new("job").id(id).parent("group");
    shell.node.batch([TaskSpec::new("group").id("group"), child("a"), child("b")]).await;
    let attempt = worker.assigned("a").await;
    assert!(shell.run("workers").await.ok().contains("scripted"));

    assert_eq!(shell.run("queue clear default").await.ok(), "cancelled 1 task\n");
    shell.run("queue wait default --timeout 50ms").await.fails_with("still busy");
    let (waited, ()) = tokio::join!(shell.run("queue wait default"), worker.succeed(&attempt, ""));
    waited.ok();
    assert_eq!(shell.node.get("a").await.state(), State::Succeeded);

    shell.run("queue pause default").await.ok();
    shell.run("submit echo").await.ok();
    shell.run("queue wait default").await.ok();
    shell.run("queue resume default").await.ok();
    let queue: Queue = shell.run("queue wait default --json").await.message();
    assert_eq!(queue.counts.unwrap().succeeded, 2);
}

#[tokio::test]
async fn a_schedule_is_put_paused_triggered_and_deleted() {
    let shell = Shell::new("").await;
    let steps = "{\"id\": \"one\"}\n{\"id\": \"two\", \"depends_on\": [\"one\"]}";
    shell
        .pipe("schedule put s echo --cron @yearly --time-zone Asia/Tokyo --file -", steps)
        .await
        .ok();
    let paused: Schedule = shell.run("schedule pause s --json").await.message();
    assert_eq!((paused.paused(), paused.tasks.len()), (true, 2));
    assert!(shell.run("schedule list").await.ok().contains("Asia/Tokyo  paused"));

    shell.run("schedule trigger s --due-time 2020-01-01T00:00:00Z --watch").await.ok();
    let firing = shell.run("schedule trigger s --due-time 2020-01-01T00:00:00Z").await.ok();
    assert_eq!(shell.node.get(firing.trim()).await.children, Some(msg! {"succeeded": 2}));

    shell.run("schedule put t echo --cron @never").await.fails_with("cron");
    shell.pipe("schedule put t --cron @daily --file -", "\n{").await.fails_with("stdin:2: ");
    shell.run("schedule delete s").await.ok();
    assert_eq!(shell.run("schedule list --json").await.ok(), "");
}

#[tokio::test]
async fn completions_know_the_commands() {
    let script = Ran::of(taskyard().args(["completions", "bash"]), b"").await.ok();
    assert!(script.contains("--max-concurrency"));
}
